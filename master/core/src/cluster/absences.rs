//! When agents that are away are given up.
//!
//! If most go silent at once, the fault is more likely the master's or its network's than theirs. Giving them
//! all up would kill every task when they return, so the master then gives up only a tenth in each timeout.

use std::collections::BTreeSet;
use std::time::Duration;

use tender_protocol::{AgentId, Time};

use super::presence::Presence;

/// Fewer can well fail together.
const FEWEST_TO_DOUBT: usize = 3;
const NEVER: Time = Time(u64::MAX);

pub(crate) struct Absences {
    pub(crate) timeout: Duration,
    /// With the end of each one's timeout.
    away: BTreeSet<(Time, AgentId)>,
    connected: usize,
    /// The doubt outlasts its cause by a timeout, as those that return do not all come at once.
    doubt_until: Time,
    /// How many agents there were when it began.
    population: usize,
    last_loss: Time,
}

impl Absences {
    pub(super) fn new(timeout: Duration) -> Self {
        Absences {
            timeout,
            away: BTreeSet::new(),
            connected: 0,
            doubt_until: Time(0),
            population: 0,
            last_loss: Time(0),
        }
    }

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
        let earlier = if now < self.doubt_until { self.population } else { 0 };
        self.population = earlier.max(self.away.len() + self.connected);
        self.doubt_until = if self.are_most() { NEVER } else { self.doubt_until.min(now + self.timeout) };
    }

    pub(crate) fn are_most(&self) -> bool {
        self.away.len() >= FEWEST_TO_DOUBT && self.away.len() > self.connected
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
        Some((slowed.min(self.doubt_until).max(until), agent))
    }
}
