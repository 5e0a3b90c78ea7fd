//! The stored agents as this leader finds them: connected, away, or given up.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::time::Duration;

use tender_allocator::IdMap;
use tender_protocol::{AgentId, Refusal, Time, Version};

use super::absences::Absences;
use super::report::Postponed;
use super::seats::Seat;
use super::sessions::{Presence, SessionId};
use crate::state::Registry;

/// The leader's state of the agents, with one entry for each of the registry's.
pub(crate) struct Agents {
    by_id: IdMap<AgentId, Agent>,
    pub(crate) absences: Absences,
    /// The agents that this leader has neither heard from nor given up.
    awaited: BTreeSet<AgentId>,
}

/// What the leader knows of an agent beyond what is stored.
#[derive(Default)]
pub(crate) struct Agent {
    presence: Presence,
    /// The incarnation and the session of the agent's latest report. A report that the network has delayed is out of
    /// date.
    pub(crate) latest: (u64, SessionId),
    /// Whether the agent's tasks are charged, as they are from its report to this leader until it is given up.
    pub(crate) is_in_ledger: bool,
    /// The version whose work the agent can run, by its last report to this leader.
    pub(crate) version: Option<Version>,
    pub(crate) postponed: Postponed,
    /// Why the agent cannot start tasks, by its own account.
    pub(crate) fault: Option<String>,
    /// Where the process that is connected, or last was, runs.
    pub(crate) seat: Seat,
}

impl Agents {
    /// Starts the timeout of each stored agent that has not been given up.
    pub(crate) fn awaiting_all(registry: &Registry, timeout: Duration, now: Time) -> Self {
        let absences = Absences::new(timeout);
        let mut agents = Agents { by_id: IdMap::default(), absences, awaited: BTreeSet::new() };
        for &id in registry.agents.keys() {
            if registry.is_unreachable(id) {
                agents.set_presence(id, Presence::Gone, now);
            } else {
                agents.await_return(id, Duration::ZERO, now);
                agents.awaited.insert(id);
            }
        }
        agents
    }

    pub(crate) fn session(&self, id: AgentId) -> Option<SessionId> {
        self.get(&id)?.presence.session()
    }

    /// Whether a new leader still waits for some agent's report, and so may not know every task.
    pub(crate) fn is_recovering(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub(crate) fn is_awaited(&self, id: AgentId) -> bool {
        self.awaited.contains(&id)
    }

    /// Notes that the agent has reported or has been given up, and says whether that ends the recovery.
    pub(crate) fn stop_awaiting(&mut self, id: AgentId) -> bool {
        self.awaited.remove(&id) && self.awaited.is_empty()
    }

    /// Gives the agent what is left of its timeout to connect.
    pub(crate) fn await_return(&mut self, id: AgentId, silent_for: Duration, now: Time) {
        let until = now + self.absences.timeout.saturating_sub(silent_for);
        self.set_presence(id, Presence::Away { until }, now);
    }

    /// Sets the agent's presence, and adds the agent if it is new.
    pub(crate) fn set_presence(&mut self, id: AgentId, presence: Presence, now: Time) {
        let old = std::mem::replace(&mut self.by_id.get_or_insert(id, Agent::default()).presence, presence);
        self.absences.follow(id, old, presence, now);
    }

    pub(crate) fn get_mut(&mut self, id: &AgentId) -> Option<&mut Agent> {
        self.by_id.get_mut(id)
    }

    pub(crate) fn modify(&mut self, id: AgentId, change: impl FnOnce(&mut Agent)) {
        self.by_id.modify(id, change);
    }

    pub(crate) fn remove(&mut self, id: &AgentId) {
        self.by_id.remove(id);
    }
}

impl Deref for Agents {
    type Target = IdMap<AgentId, Agent>;

    fn deref(&self) -> &Self::Target {
        &self.by_id
    }
}

impl Agent {
    pub(crate) fn presence(&self) -> Presence {
        self.presence
    }
}

/// The refusal of what cannot be judged before every agent has reported.
pub(crate) fn recovering() -> Refusal {
    Refusal::Unavailable("a new leader is still waiting for agents to report; try again".into())
}
