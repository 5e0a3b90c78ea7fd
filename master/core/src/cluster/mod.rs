//! What the leader knows beyond the stored state: its sessions, agents, frameworks and tasks.
//!
//! None of it is stored, so a new leader learns it again from those who connect. Each table keeps its own indexes in
//! step. Only `leader` changes the tables; everything else reads them through a [`View`].

mod agents;
mod arrivals;
mod frameworks;
mod report;
mod seats;
mod sessions;
mod tasks;
mod vault;

use tender_allocator::Query;
use tender_policy::Policy;
use tender_protocol::messages::views::DrainView;
use tender_protocol::{AgentId, Time, Version};

use crate::state::Registry;

pub(crate) use agents::{Agents, recovering};
pub(crate) use frameworks::Frameworks;
pub(crate) use report::Report;
pub(crate) use seats::{Claimant, Seat};
pub use sessions::SessionId;
pub(crate) use sessions::{Phase, Presence, Session, Sessions, forbidden, out_of_turn, outdated};
pub(crate) use tasks::{NOBODY, Task, TaskChange, TaskTable, gang_ids, groups_on, no_task};
pub(crate) use vault::{Revealed, Vault};

/// The cluster at one moment, for those who may look at it but not change it.
///
/// Some questions to the allocator fill its caches, which is the only reason for which a view is ever mutable.
pub(crate) struct View<'a> {
    pub(crate) now: Time,
    /// When this leader's term began.
    pub(crate) elected: Time,
    pub(crate) policy: &'a Policy,
    pub(crate) registry: &'a Registry,
    pub(crate) allocator: Query<'a>,
    pub(crate) sessions: &'a Sessions,
    pub(crate) agents: &'a Agents,
    pub(crate) frameworks: &'a Frameworks,
    pub(crate) tasks: &'a TaskTable,
    pub(crate) vault: &'a Vault,
}

impl View<'_> {
    pub(crate) fn drain_view(&self, agent: AgentId) -> Option<DrainView> {
        let deadline = self.registry.drain_deadline(agent)?;
        let is_idle = self.tasks.live_on(agent).next().is_none() && self.allocator.used_on(agent).is_empty();
        Some(DrainView { deadline, is_done: is_idle && !self.agents.is_awaited(agent) })
    }

    /// Whether the agent is connected, and keeps each end until it is told that the masters have it.
    pub(crate) fn keeps_ends(&self, agent: AgentId) -> bool {
        self.agents.session(agent).is_some_and(|session| self.sessions.version(session) > Version::FIRST)
    }

    /// Whether the agent's admission is being stored, after which it will be offered again.
    pub(crate) fn is_returning(&self, id: AgentId) -> bool {
        matches!(self.sessions.phase(self.agents[&id].latest.1), Some(Phase::Admitting(_)))
    }
}
