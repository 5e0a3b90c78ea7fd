//! Giving an agent up, and waiting for it on behalf of the frameworks that have chosen to.

use std::time::Duration;

use tender_protocol::messages::scheduler::Notice;
use tender_protocol::{AgentId, Reason, Refusal, Status, TaskId, TaskState, Tenure, Time};
use tracing::warn;

use super::{Core, Presence, Waiter};
use crate::state::Command;

/// When the frameworks of this patience stop waiting for an agent that is unreachable in this epoch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wait {
    pub(super) until: Time,
    agent: AgentId,
    epoch: u32,
    patience: Duration,
}

impl Core {
    pub(super) fn give_up_overdue_agents(&mut self) {
        while let Some((_, id)) = self.absences.next_loss().filter(|&(due, _)| due <= self.now) {
            self.set_agent_presence(id, Presence::Leaving);
            self.store(Command::LoseAgent(self.registry.tenure(id), self.now), Waiter::Nobody);
        }
        while let Some(&wait) = self.waits.first().filter(|wait| wait.until <= self.now) {
            self.waits.pop_first();
            let tenure = Tenure { agent: wait.agent, epoch: wait.epoch };
            if self.is_unreachable(wait.agent) && self.registry.tenure(wait.agent) == tenure {
                self.store(Command::StopWaiting(tenure, wait.patience), Waiter::Nobody);
            }
        }
    }

    pub(super) fn agent_lost(&mut self, id: AgentId) {
        warn!("agent {} ({id}) is unreachable", self.registry.agents[&id].info.name);
        if let Some(session) = self.agent_session(id) {
            self.close(session, Refusal::Unavailable("the master has given this agent up".into()));
        }
        self.give_up_agent(id);
    }

    pub(super) fn give_up_agent(&mut self, id: AgentId) {
        self.set_agent_presence(id, Presence::Gone);
        self.agents.modify(id, |agent| (agent.is_in_ledger, agent.strays) = Default::default());
        self.allocator.remove_agent(id);
        self.review_warnings_soon();
        self.write_off_tasks_given_up(id);
        self.tasks.open_on(id).collect::<Vec<_>>().into_iter().for_each(|task| self.wait_for(task));
        self.tell_watchers(&Notice::AgentLost(id));
        self.stop_awaiting(id);
    }

    /// The agent is unreachable, or no longer in the registry.
    pub(super) fn write_off_tasks_given_up(&mut self, agent: AgentId) {
        let is_given_up = |&id: &TaskId| {
            self.tasks.get(id).is_some_and(|task| !self.registry.stands(task.tenure, id.framework))
        };
        for task in self.tasks.open_on(agent).filter(is_given_up).collect::<Vec<_>>() {
            self.write_off(task);
        }
        if let Some(state) = self.agents.get_mut(&agent) {
            state.postponed.retain(|id| self.tasks.get(id).is_some_and(|task| !task.retired));
        }
    }

    /// If an open task's agent is unreachable, tells its scheduler so and sees that the wait will end.
    pub(super) fn wait_for(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get(id) else { return };
        let (agent, is_live) = (task.tenure.agent, task.is_live());
        let Some(lost) = self.registry.agents[&agent].lost else { return };
        let patience = self.registry.patience_of(id.framework);
        // The agent may have come back while there was no leader to come back to.
        let until = (lost + patience).max(self.elected + self.absences.timeout);
        self.waits.insert(Wait { until, agent, epoch: self.registry.tenure(agent).epoch, patience });
        if is_live {
            let status = Status::verdict(id, TaskState::Unreachable, Reason::AgentLost, self.now);
            self.notify(id.framework, Notice::Status { agent, status });
        }
    }

    pub(super) fn is_unreachable(&self, agent: AgentId) -> bool {
        self.registry.agents.get(&agent).is_some_and(|agent| agent.lost.is_some())
    }
}
