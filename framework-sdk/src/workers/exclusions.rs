//! The agents on which a group's workers fail to start.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::events::Worker;
use crate::{AgentId, Name, Status};

/// An agent is excluded after so many failures in a row. One alone may be chance.
const FAILURES: u32 = 2;
/// If workers start on none of so many agents, the fault is theirs.
pub(super) const MAX_AGENTS: usize = 16;
/// How long an agent stays excluded from a group whose workers are known to start elsewhere.
pub(super) const TERM: Duration = Duration::from_secs(60);

/// The failures in a row on one agent, with the last of them.
struct Record {
    failures: u32,
    worker: Worker,
    status: Status,
    /// When the agent is tried again. That is not set until the exclusion has been announced.
    until: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Exclusions(BTreeMap<AgentId, Record>);

impl Exclusions {
    pub(super) fn note_failure(&mut self, worker: Worker, status: Status) {
        let (failures, until) = self.0.get(&worker.agent).map_or((0, None), |old| (old.failures, old.until));
        self.0.insert(worker.agent, Record { failures: failures + 1, worker, status, until });
    }

    pub(super) fn pardon(&mut self, agent: AgentId) {
        self.0.remove(&agent);
    }

    fn excluded(&self) -> impl Iterator<Item = &Record> {
        self.0.values().filter(|record| record.failures >= FAILURES)
    }

    pub(super) fn names(&self) -> Vec<Name> {
        self.excluded().map(|record| record.worker.agent_name.clone()).collect()
    }

    pub(super) fn is_full(&self) -> bool {
        self.excluded().count() >= MAX_AGENTS
    }

    /// Starts the term of each new exclusion, and gives the failures that led to them.
    pub(super) fn announce(&mut self, now: Instant) -> Vec<(Worker, Status)> {
        let new = self.0.values_mut().filter(|record| record.failures >= FAILURES && record.until.is_none());
        let announce = |record: &mut Record| {
            record.until = Some(now + TERM);
            (record.worker.clone(), record.status.clone())
        };
        new.map(announce).collect()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.0.values().filter_map(|record| record.until).min()
    }

    pub(super) fn advance(&mut self, now: Instant) {
        self.0.retain(|_, record| record.until.is_none_or(|until| now < until));
    }

    pub(super) fn into_last_failure(self) -> Option<(Worker, Status)> {
        let last = self.0.into_values().max_by_key(|record| record.worker.id)?;
        Some((last.worker, last.status))
    }
}
