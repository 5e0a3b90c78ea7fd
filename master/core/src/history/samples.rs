//! How full the cluster has been over the last day, for charts.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tender_protocol::messages::history::{Sample, Span};
use tender_protocol::{Time, limits};

/// How often the event loop is to ask for a sample.
pub const SAMPLE_INTERVAL: Duration =
    Duration::from_secs(Span::FiveMinutes.length().as_secs() / limits::SAMPLES as u64);

/// The samples of each span, the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Samples([VecDeque<Sample>; Span::ALL.len()]);

impl Samples {
    /// Offers a sample to each span, which keeps the first in each of its steps.
    pub(crate) fn add(&mut self, sample: &Sample) {
        for (samples, span) in self.0.iter_mut().zip(Span::ALL) {
            let step = span.length() / limits::SAMPLES as u32;
            // Those are from a leader whose clock was ahead, and would keep out every sample until that time.
            while samples.pop_back_if(|last| last.at > sample.at).is_some() {}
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

#[cfg(test)]
mod tests {
    use tender_protocol::messages::history::Totals;

    use super::*;

    #[test]
    fn each_span_keeps_as_many_samples_and_covers_its_length() {
        let (mut history, mut at) = (Samples::default(), Time(0));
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
