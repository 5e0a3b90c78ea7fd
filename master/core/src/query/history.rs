//! How full the cluster is, and has been during this leader's term.

use std::collections::VecDeque;
use std::time::Duration;

use tender_protocol::messages::history::{Sample, Span, Totals};
use tender_protocol::{Time, limits};

use crate::cluster::View;

/// How often the event loop is to ask for a sample.
pub const SAMPLE_INTERVAL: Duration =
    Duration::from_secs(Span::FiveMinutes.length().as_secs() / limits::SAMPLES as u64);

/// The samples of each span, the oldest first.
#[derive(Default)]
pub(crate) struct History([VecDeque<Sample>; Span::ALL.len()]);

impl History {
    /// Offers a sample to each span, which keeps the first in each of its steps.
    pub(crate) fn add(&mut self, sample: &Sample) {
        for (samples, span) in self.0.iter_mut().zip(Span::ALL) {
            let step = span.length() / limits::SAMPLES as u32;
            // A timer can be a little late one time, and on time the next.
            if samples.back().is_none_or(|last| sample.at.since(last.at) + SAMPLE_INTERVAL / 2 >= step) {
                samples.push_back(sample.clone());
                samples.drain(..samples.len().saturating_sub(limits::SAMPLES));
            }
        }
    }

    pub(crate) fn after(&self, span: Span, time: Time) -> Vec<Sample> {
        self.0[span as usize].iter().filter(|sample| sample.at > time).cloned().collect()
    }
}

pub(crate) fn totals(view: &View<'_>) -> Totals {
    let (total, used) = (view.allocator.total().clone(), view.allocator.used().clone());
    Totals { total, used, running: view.tasks.live_total() }
}

pub(crate) fn sample(view: &View<'_>) -> Sample {
    // Readers get times in milliseconds, and ask for what came after one.
    let at = Time(view.now.0 / 1000 * 1000);
    Sample { at, totals: totals(view), pools: view.allocator.largest_pools(limits::SAMPLED_POOLS) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_span_keeps_as_many_samples_and_covers_its_length() {
        let (mut history, mut at) = (History::default(), Time(0));
        let totals = Totals { total: Default::default(), used: Default::default(), running: 0 };
        for _ in 0..50_000 {
            at = at + SAMPLE_INTERVAL;
            history.add(&Sample { at, totals: totals.clone(), pools: Vec::new() });
        }
        for span in Span::ALL {
            let samples = history.after(span, Time(0));
            let step = samples[1].at.since(samples[0].at);
            assert_eq!((samples.len(), step * 150), (150, span.length()));
            assert!(at.since(samples[149].at) < step);
            assert_eq!(history.after(span, samples[147].at), samples[148..]);
        }
    }
}
