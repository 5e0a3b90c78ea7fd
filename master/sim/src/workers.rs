//! A simulated provider of workers.

use std::collections::BTreeMap;
use std::time::Duration;

use tender_protocol::messages::autoscale::{Decision, Group};
use tender_protocol::{Name, Resources, Time};

use super::WorkersOutcome;

/// The workers that the provider has started, and what they have cost.
#[derive(Default)]
pub(super) struct Workers {
    pub(super) boot: Duration,
    /// What a worker has where its declaration is silent.
    pub(super) detected: Resources,
    live: BTreeMap<Name, Worker>,
    /// How long the stopped workers were there, by group.
    spent: [Duration; 2],
    most: u64,
}

/// A worker that is up or booting.
#[derive(Clone, Copy)]
pub(super) struct Worker {
    pub(super) machine: usize,
    pub(super) group: Group,
    pub(super) ordered: Time,
    pub(super) joins: Time,
}

impl Workers {
    pub(super) fn new(detected: Resources) -> Self {
        Workers { detected, ..Workers::default() }
    }

    pub(super) fn start(&mut self, name: Name, worker: Worker) {
        self.live.insert(name, worker);
        self.most = self.most.max(self.live.len() as u64);
    }

    pub(super) fn stop(&mut self, name: &Name, now: Time) -> Option<Worker> {
        let worker = self.live.remove(name)?;
        self.spent[worker.group as usize] += now.since(worker.ordered);
        Some(worker)
    }

    pub(super) fn names(&self) -> Vec<Name> {
        self.live.keys().cloned().collect()
    }

    pub(super) fn is_up(&self, name: &Name, now: Time) -> bool {
        self.live.get(name).is_some_and(|worker| worker.joins <= now)
    }

    pub(super) fn conclude(mut self, decisions: Vec<Decision>, now: Time) -> WorkersOutcome {
        let mut counts = [0; 2];
        for worker in self.live.values() {
            counts[worker.group as usize] += 1;
            self.spent[worker.group as usize] += now.since(worker.ordered);
        }
        let hours = self.spent.map(|time| time.as_secs_f64() / 3600.0);
        WorkersOutcome { counts, most: self.most, hours, decisions }
    }
}
