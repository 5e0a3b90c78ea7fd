//! The agents that replicas must leave, and how long those can wait for their turn to move.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tender_sdk::AgentId;

/// The time that is allowed for an offer and a launch, and for a clock that differs from the master's.
const MARGIN: Duration = Duration::from_secs(5);
/// How often the deadlines are looked at. A move that drags on shortens the time that others can wait.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// The drains of the agents that have replicas.
#[derive(Default)]
pub(super) struct Drains {
    deadlines: BTreeMap<AgentId, Instant>,
    /// The longest that a successor has taken to settle, or has taken so far, during these drains.
    longest_move: Duration,
}

impl Drains {
    /// Sets or moves an agent's deadline. With none, its drain is over.
    pub(super) fn set(&mut self, agent: AgentId, deadline: Option<Instant>) {
        if let Some(deadline) = deadline {
            self.deadlines.insert(agent, deadline);
        } else {
            self.deadlines.remove(&agent);
        }
        if self.deadlines.is_empty() {
            self.longest_move = Duration::ZERO;
        }
    }

    pub(super) fn deadline(&self, agent: AgentId) -> Option<Instant> {
        self.deadlines.get(&agent).copied()
    }

    pub(super) fn has(&self, agent: AgentId) -> bool {
        self.deadlines.contains_key(&agent)
    }

    /// Notes how long a move has taken so far.
    pub(super) fn note_move(&mut self, duration: Duration) {
        self.longest_move = self.longest_move.max(duration);
    }

    /// Whether the replicas on an agent can wait no longer: its deadline leaves time for one move, at half the pace of
    /// the slowest so far. No move takes less than `settle`.
    pub(super) fn is_urgent(&self, agent: AgentId, settle: Duration, now: Instant) -> bool {
        let needed = self.longest_move.max(settle).saturating_mul(2).saturating_add(MARGIN);
        self.deadline(agent).is_some_and(|deadline| deadline.saturating_duration_since(now) <= needed)
    }

    /// When to look at the deadlines again, if any is still to come.
    pub(super) fn next_review(&self, now: Instant) -> Option<Instant> {
        self.deadlines.values().any(|&deadline| deadline > now).then(|| now + REVIEW_INTERVAL)
    }
}
