//! One cooldown period: the means over it, and the resize that follows from them.

use std::collections::BTreeMap;
use std::time::Duration;

use tender_allocator::Forecast;
use tender_policy::autoscale::Policy;
use tender_protocol::messages::autoscale::{Group, Inputs};
use tender_protocol::{AgentId, Amount, Kind, Quantities, Time};

/// The cluster at one moment.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Sample {
    pub(crate) forecast: Forecast,
    pub(crate) used: Quantities,
    /// How many workers are up or starting.
    pub(crate) workers: u64,
    /// How many of the workers have yet to join.
    pub(crate) starting: u64,
    pub(crate) are_starts_failing: bool,
}

/// One cooldown period, with the samples that it has had.
pub(crate) struct Period {
    start: Time,
    length: Duration,
    latest: Sample,
    sums: Sums,
    /// Whether every sample so far has been the same.
    is_even: bool,
    /// Whether the period before was even and led to nothing, so that this one need not end unless something changes.
    is_dormant: bool,
}

/// The sums of samples, each times the microseconds for which it held.
#[derive(Default)]
struct Sums {
    time: u128,
    lacking: u128,
    spare: u128,
    pending: BTreeMap<Kind, u128>,
    used: BTreeMap<Kind, u128>,
    most_additions: Vec<Group>,
    /// Whether workers were starting at any time.
    had_starts: bool,
}

/// The resize that a period calls for, with its reasons.
pub(crate) struct Verdict {
    pub(crate) additions: Vec<Group>,
    pub(crate) removals: Vec<AgentId>,
    pub(crate) why: String,
    pub(crate) inputs: Inputs,
}

impl Sums {
    fn extend_to(&mut self, time: Duration, Sample { forecast, used, starting, .. }: &Sample) {
        let held = time.as_micros().saturating_sub(self.time);
        let add = |sum: &mut u128, value: u64| *sum = sum.saturating_add(held.saturating_mul(value.into()));
        self.time += held;
        self.had_starts |= *starting > 0;
        add(&mut self.lacking, forecast.lacking);
        add(&mut self.spare, forecast.spare);
        for (sums, amounts) in [(&mut self.pending, &forecast.pending), (&mut self.used, used)] {
            for (kind, amount) in amounts.iter() {
                add(sums.entry(kind).or_default(), amount.milli());
            }
        }
        if held > 0 && forecast.additions.len() > self.most_additions.len() {
            self.most_additions.clone_from(&forecast.additions);
        }
    }

    /// The means of these sums, rounded to a tenth unless they are less.
    fn mean(&self, sums: &BTreeMap<Kind, u128>) -> Quantities {
        let rounded = |milli: u64| {
            Amount::from_milli(if milli < 100 { milli } else { milli.saturating_add(50) / 100 * 100 })
        };
        sums.iter().map(|(kind, sum)| (kind.clone(), rounded((sum / self.time) as u64))).collect()
    }
}

impl Period {
    pub(crate) fn new(start: Time, length: Duration, latest: Sample) -> Self {
        Period { start, length, latest, sums: Sums::default(), is_even: true, is_dormant: false }
    }

    /// Takes a sample, which holds until the next.
    pub(crate) fn note(&mut self, sample: Sample, now: Time) {
        let differs = sample != self.latest;
        if self.is_dormant {
            self.start = self.start_as_of(now);
            self.is_dormant = !differs;
        }
        if !self.is_dormant {
            self.sums.extend_to(now.since(self.start), &self.latest);
            self.is_even &= !differs || now == self.start;
            self.latest = sample;
        }
    }

    fn start_as_of(&self, now: Time) -> Time {
        let into_period = now.since(self.start).as_micros() % self.length.as_micros();
        if self.is_dormant { Time(now.0 - into_period as u64) } else { self.start }
    }

    /// When a decision would be made, if there were anything to decide.
    pub(crate) fn next_end(&self, now: Time) -> Time {
        self.start_as_of(now) + self.length
    }

    pub(crate) fn end(&self) -> Option<Time> {
        (!self.is_dormant).then(|| self.start + self.length)
    }

    /// The period after one whose verdict has changed nothing.
    pub(crate) fn next(self, now: Time) -> Self {
        Period { is_dormant: self.is_even, ..Period::new(now, self.length, self.latest) }
    }

    /// How many workers were lacking, on average. Workers that were started during the period, such as in place of
    /// failed ones, have met a lack that is still in the mean. So then no more count than are lacking at the end.
    fn lacking(&self) -> u64 {
        let mean = self.sums.lacking.div_ceil(self.sums.time) as u64;
        let had_starts = self.sums.had_starts || self.latest.starting > 0;
        if had_starts { mean.min(self.latest.forecast.lacking) } else { mean }
    }

    /// Decides on a resize. The period must have had a sample at its end.
    pub(crate) fn verdict(&self, policy: &Policy) -> Verdict {
        let (sums, Sample { forecast, workers, starting, .. }) = (&self.sums, &self.latest);
        let (lacking, spare) = (self.lacking(), (sums.spare / sums.time) as u64);
        let short = lacking.saturating_add(forecast.out_of_reach);
        let mut inputs = Inputs {
            workers: *workers,
            needed: if short == 0 { workers.saturating_sub(spare) } else { workers.saturating_add(short) },
            pending: sums.mean(&sums.pending),
            used: sums.mean(&sums.used),
            blocked: forecast.blocked,
            unfit: forecast.unfit,
        };
        let (mut additions, mut removals) = (Vec::new(), Vec::new());
        let why = if lacking > 0 && !sums.most_additions.is_empty() {
            let why = self.grow(lacking, policy, &mut additions);
            if self.latest.are_starts_failing { format!("{why}; starts are failing") } else { why }
        } else if spare > 0 && (short == 0 || !forecast.removals.is_empty()) {
            self.shrink(spare, policy, &mut removals)
        } else if self.latest.are_starts_failing && *starting > 0 {
            "workers are needed, but their starts are failing".into()
        } else if short > 0 {
            "more workers are needed than the maximum allows".into()
        } else if *starting > 0 {
            "the workers that were started have yet to join".into()
        } else if forecast.blocked > 0 || forecast.unfit > 0 {
            "more workers would not help what is waiting".into()
        } else {
            "the workers match the demand".into()
        };
        if !additions.is_empty() {
            inputs.needed = inputs.needed.max(workers + additions.len() as u64);
        }
        Verdict { additions, removals, why, inputs }
    }

    /// Chooses the workers to add, and gives the reason for their number.
    fn grow(&self, lacking: u64, policy: &Policy, additions: &mut Vec<Group>) -> String {
        let (pace, Sample { forecast, workers, .. }) = (policy.up, &self.latest);
        let mut count = pace.factor.rounded_up(lacking);
        let mut why = format!("{lacking} lacking, times scaleUpFactor {}", pace.factor);
        let is_too_few = (1..pace.least.rounded_up(*workers)).contains(&count);
        if count > 0 && forecast.for_gang > 0 && (count < forecast.for_gang || is_too_few) {
            count = forecast.for_gang;
            why = format!("a gang needs {count} more at once");
        } else if is_too_few {
            return format!("{why}, is below scaleUpMinWorkerFraction {}", pace.least);
        }
        // Demand that has passed counts in the mean, and only its own time knew which groups suited it.
        let choice = if forecast.additions.len() as u64 >= count {
            &forecast.additions
        } else {
            &self.sums.most_additions
        };
        additions.extend(choice.iter().take(count as usize));
        if (additions.len() as u64) < count { format!("{why}, up to the maximum") } else { why }
    }

    /// Chooses the workers to drain, and gives the reason for their number.
    fn shrink(&self, spare: u64, policy: &Policy, removals: &mut Vec<AgentId>) -> String {
        let (pace, Sample { forecast, workers, .. }) = (policy.down, &self.latest);
        let count = pace.factor.rounded_down(spare);
        let why = format!("{spare} spare, times scaleDownFactor {}", pace.factor);
        if (1..pace.least.rounded_up(*workers)).contains(&count) {
            return format!("{why}, is below scaleDownMinWorkerFraction {}", pace.least);
        }
        removals.extend(forecast.removals.iter().take(count as usize));
        match removals.len() as u64 {
            gone if gone == count => why,
            _ if forecast.spare < count => format!("{why}, less those that are needed again"),
            _ => format!("{why}, down to the minimum"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTH: Duration = Duration::from_secs(100);

    fn at(seconds: u64) -> Time {
        Time(0) + Duration::from_secs(seconds)
    }

    /// A negative number is of spare workers.
    fn sample(lacking: i64) -> Sample {
        let (lacking, spare) = (lacking.max(0) as u64, (-lacking).max(0) as u64);
        let (additions, removals) =
            (vec![Group::Primary; lacking as usize], (0..spare).map(AgentId).collect());
        Sample {
            forecast: Forecast { lacking, additions, spare, removals, ..Forecast::default() },
            workers: 10,
            ..Sample::default()
        }
    }

    /// The change after a period that had `first` up to this second, and then `second`.
    fn change(first: i64, until: u64, second: i64) -> i64 {
        let text = "workerConfig: {maxInstances: 99}\nbasicAlgorithm: {yarnConfig: \
            {scaleUpFactor: 0.5, scaleDownFactor: 0.5, gracefulDecommissionTimeout: 0s}}";
        let mut period = Period::new(at(0), LENGTH, sample(first));
        for seconds in [until, 100] {
            period.note(sample(second), at(seconds));
        }
        let verdict = period.verdict(&Policy::parse(text).unwrap());
        verdict.additions.len() as i64 - verdict.removals.len() as i64
    }

    #[test]
    fn at_factor_one_half_the_means_round_as_in_googles_figures() {
        // The means are 5, 0.8, -5, -0.8 and -1.5.
        let changes =
            [change(5, 0, 5), change(0, 20, 1), change(-5, 0, -5), change(0, 20, -1), change(-1, 50, -2)];
        assert_eq!(changes, [3, 1, -2, 0, 0]);
    }

    #[test]
    fn a_burst_counts_for_as_long_as_it_lasted() {
        assert_eq!([change(40, 10, 0), change(0, 90, 40), change(-8, 90, 0)], [2, 2, 0]);
    }

    #[test]
    fn a_lack_that_a_replacement_has_met_is_not_met_again() {
        let mut period = Period::new(at(0), LENGTH, sample(2));
        period.note(Sample { starting: 2, ..sample(0) }, at(10));
        for seconds in [20, 100] {
            period.note(sample(0), at(seconds));
        }
        assert_eq!(period.lacking(), 0);
    }

    #[test]
    fn a_dormant_period_keeps_its_rhythm() {
        let mut period = Period::new(at(0), LENGTH, sample(0)).next(at(100));
        period.note(sample(0), at(450));
        assert_eq!(period.end(), None);
        period.note(sample(1), at(730));
        assert_eq!(period.end(), Some(at(800)));
        assert_eq!(period.next(at(800)).end(), Some(at(900)));
    }
}
