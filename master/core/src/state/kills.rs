//! The tasks that somebody has been promised are killed.

use tender_protocol::{AgentId, TaskId};

use super::{Change, Registry};

impl Registry {
    pub(crate) fn is_to_be_killed(&self, agent: AgentId, task: TaskId) -> bool {
        self.kills.get(&agent).is_some_and(|tasks| tasks.contains(&task))
    }

    pub(crate) fn to_be_killed_on(&self, agent: AgentId) -> impl Iterator<Item = TaskId> {
        self.kills.get(&agent).into_iter().flatten().copied()
    }

    pub(super) fn note_kill(&mut self, agent: AgentId, task: TaskId) -> Change {
        if !self.agents.contains_key(&agent) {
            return Change::Nothing;
        }
        self.kills.entry(agent).or_default().insert(task);
        Change::KillStored(agent, task)
    }

    pub(super) fn forget_kill(&mut self, agent: AgentId, task: TaskId) -> Change {
        if self.kills.get_mut(&agent).is_some_and(|tasks| tasks.remove(&task) && tasks.is_empty()) {
            self.kills.remove(&agent);
        }
        Change::Nothing
    }
}
