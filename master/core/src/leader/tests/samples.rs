//! The samples for charts, across elections.

use tender_protocol::messages::history::Span;

use super::*;
use crate::SAMPLE_INTERVAL;

impl Harness {
    fn sample(&mut self) {
        self.wait(SAMPLE_INTERVAL);
        self.handle(Event::Sample);
    }

    /// How many tasks each sample has.
    fn chart(&mut self) -> Vec<u64> {
        let Reply::History(samples) = self.read(Request::History(Span::FiveMinutes, Time(0))) else {
            panic!()
        };
        samples.iter().map(|sample| sample.totals.running).collect()
    }
}

#[test]
fn the_samples_outlast_an_election_which_draws_no_fall() {
    let mut harness = Harness::new();
    let (_, scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    harness.sample();
    let tasks = harness.launch::<2>(scheduler);
    harness.sample();
    harness.wait(SAMPLE_INTERVAL);
    assert_eq!(harness.chart(), [0, 2]);

    harness.restart();
    harness.sample();
    assert_eq!(harness.chart(), [0, 2], "the agent has not reported yet");
    harness.agent("a", tasks.map(|task| held(task, TaskState::Running, 1)).into());
    harness.sample();
    assert_eq!(harness.chart(), [0, 2, 2]);
}

#[test]
fn an_idle_cluster_seldom_writes_and_still_stores_every_sample() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let committed = harness.committed;
    for _ in 0..30 {
        harness.sample();
    }
    harness.wait(SAMPLE_INTERVAL);
    assert_eq!(harness.committed - committed, 2);
    harness.restart();
    assert_eq!(harness.chart().len(), 30);
}

#[test]
fn a_leader_whose_clock_was_ahead_does_not_freeze_the_charts() {
    let mut harness = Harness::new();
    harness.now = Time(0) + Duration::from_secs(365 * 24 * 3600);
    harness.sample();
    harness.wait(30 * SAMPLE_INTERVAL);

    harness.now = Time(0);
    harness.restart();
    harness.sample();
    harness.sample();
    assert_eq!(harness.chart().len(), 2);
}
