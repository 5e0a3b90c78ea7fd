//! When a framework asked for each task that it has yet to launch. Demand is only a level, so tasks are taken to be
//! launched in the order in which the level rose for them.

use std::collections::VecDeque;

use tender_protocol::Time;

/// How many rises are told apart. Further ones count as part of the last.
const MOST_RISES: usize = 4096;

/// The rises in one framework's demand that are still unmet, the oldest first.
#[derive(Default)]
pub(crate) struct Arrivals {
    rises: VecDeque<(Time, u64)>,
    level: u64,
}

impl Arrivals {
    /// Follows the framework's demand. A fall gives up what was asked for last.
    pub(crate) fn follow(&mut self, level: u64, now: Time) {
        let old = std::mem::replace(&mut self.level, level);
        let is_full = self.rises.len() >= MOST_RISES;
        match self.rises.back_mut() {
            _ if level <= old => {}
            Some((_, tasks)) if is_full => *tasks += level - old,
            _ => self.rises.push_back((now, level - old)),
        }
        let mut fall = old.saturating_sub(level);
        while fall > 0
            && let Some((at, tasks)) = self.rises.pop_back()
        {
            if tasks > fall {
                self.rises.push_back((at, tasks - fall));
            }
            fall = fall.saturating_sub(tasks);
        }
    }

    /// Notes a launch, and gives the time at which it was asked for.
    pub(crate) fn take(&mut self) -> Option<Time> {
        let (at, tasks) = self.rises.pop_front()?;
        self.level -= 1;
        if tasks > 1 {
            self.rises.push_front((at, tasks - 1));
        }
        Some(at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_take_the_oldest_rise_and_falls_the_newest() {
        let mut arrivals = Arrivals::default();
        for (level, at) in [(2, 10), (5, 20), (6, 30), (3, 40)] {
            arrivals.follow(level, Time(at));
        }
        let launches = [(); 4].map(|()| arrivals.take().map(|time| time.0));
        assert_eq!(launches, [Some(10), Some(10), Some(20), None]);
    }
}
