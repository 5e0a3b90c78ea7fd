//! The waits of any number of tasks, in bounded memory.

use std::collections::BTreeMap;
use std::time::Duration;

/// A percentile is rounded down to this many digits.
const DIGITS: u32 = 3;

/// How long some tasks have waited for room. A task that had to start over counts once, with all its waits together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Waits {
    /// How many tasks there are.
    pub tasks: u64,
    /// How many of the tasks have a wait that is not known. They are in none of the figures for waits.
    pub unknown: u64,
    /// How many times a task was preempted.
    pub preempted: u64,
    micros: u128,
    longest: Duration,
    /// How many tasks have waited for each rounded number of microseconds.
    histogram: BTreeMap<u128, u64>,
}

impl Waits {
    pub(super) fn add(&mut self, wait: Duration) {
        let micros = wait.as_micros();
        let digits = micros.checked_ilog10().map_or(0, |log| log + 1);
        let unit = 10u128.pow(digits.saturating_sub(DIGITS));
        *self.histogram.entry(micros / unit * unit).or_default() += 1;
        self.tasks += 1;
        self.micros += micros;
        self.longest = self.longest.max(wait);
    }

    pub(super) fn add_unknown(&mut self) {
        self.tasks += 1;
        self.unknown += 1;
    }

    fn known(&self) -> u64 {
        self.tasks - self.unknown
    }

    /// The mean wait; nothing if no wait is known.
    pub fn mean(&self) -> Option<Duration> {
        self.micros.checked_div(self.known().into()).map(|micros| Duration::from_micros(micros as u64))
    }

    /// The 95th percentile, to within 1%.
    pub fn p95(&self) -> Option<Duration> {
        let mut above = self.known() / 20;
        for (&micros, &tasks) in self.histogram.iter().rev() {
            if tasks > above {
                return Some(Duration::from_micros(micros as u64));
            }
            above -= tasks;
        }
        None
    }

    /// The longest wait.
    pub fn longest(&self) -> Option<Duration> {
        (self.known() > 0).then_some(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_are_unknown_without_tasks_and_only_the_percentile_is_rounded() {
        let mut waits = Waits::default();
        assert_eq!([waits.mean(), waits.p95(), waits.longest()], [None; 3]);
        for step in 0..100 {
            waits.add(Duration::from_millis(step * 1002));
        }
        let expected = [49_599, 94_100, 99_198].map(|millis| Some(Duration::from_millis(millis)));
        assert_eq!([waits.mean(), waits.p95(), waits.longest()], expected);
    }
}
