//! When agents that are away are given up.
//!
//! If most go silent at once, the fault is more likely the master's or its network's than theirs. Giving them
//! all up would kill every task when they return, so the master then gives up only a tenth in each timeout.

use std::collections::BTreeSet;
use std::time::Duration;

use tender_protocol::{AgentId, Time};

use super::sessions::Presence;

/// The fewest absent agents for which losses are throttled. Fewer can well fail together.
const FEWEST_TO_THROTTLE: usize = 3;
const NEVER: Time = Time(u64::MAX);

/// The agents that are away, and the pace at which they are given up.
#[derive(Default)]
pub(crate) struct Absences {
    pub(crate) timeout: Duration,
    /// The absent agents, each with the end of its timeout.
    away: BTreeSet<(Time, AgentId)>,
    connected: usize,
    /// When the throttling ends. It outlasts its cause by a timeout, as agents do not all return at once.
    throttled_until: Time,
    /// How many agents there were when the throttling began.
    population: usize,
    last_loss: Time,
}

impl Absences {
    pub(super) fn new(timeout: Duration) -> Self {
        Absences { timeout, ..Absences::default() }
    }

    /// Follows a change of an agent's presence.
    pub(super) fn follow(&mut self, agent: AgentId, old: Presence, new: Presence, now: Time) {
        match old {
            Presence::Connected(_) => self.connected -= 1,
            Presence::Away { until } => _ = self.away.remove(&(until, agent)),
            Presence::Leaving | Presence::Gone => {}
        }
        match new {
            Presence::Connected(_) => self.connected += 1,
            Presence::Away { until } => _ = self.away.insert((until, agent)),
            Presence::Leaving => self.last_loss = now,
            Presence::Gone => {}
        }
        let earlier = if now < self.throttled_until { self.population } else { 0 };
        self.population = earlier.max(self.away.len() + self.connected);
        self.throttled_until =
            if self.are_most_away() { NEVER } else { self.throttled_until.min(now + self.timeout) };
    }

    pub(crate) fn are_most_away(&self) -> bool {
        self.away.len() >= FEWEST_TO_THROTTLE && self.away.len() > self.connected
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.away.is_empty()
    }

    pub(crate) fn contains(&self, agent: AgentId, until: Time) -> bool {
        self.away.contains(&(until, agent))
    }

    /// The agent to give up next, and when.
    pub(crate) fn next_loss(&self) -> Option<(Time, AgentId)> {
        let &(until, agent) = self.away.first()?;
        let per_timeout = (self.population / 10).max(1) as u32;
        let slowed = until.max(self.last_loss) + self.timeout / per_timeout;
        Some((slowed.min(self.throttled_until).max(until), agent))
    }
}
