//! Draining agents, and marking them gone.

use std::collections::BTreeSet;

use tender_protocol::messages::scheduler::Notice;
use tender_protocol::messages::views::DrainView;
use tender_protocol::{AgentId, FrameworkId, Reason, Refusal, TaskKind, Time};
use tracing::info;

use super::Core;

impl Core {
    pub(super) fn drain_set(&mut self, agent: AgentId, old: Option<Time>) {
        old.map(|old| self.drain_deadlines.remove(&(old, agent)));
        let name = &self.registry.agents[&agent].info.name;
        match self.drain_deadline(agent) {
            Some(deadline) => {
                info!(
                    "agent {name} ({agent}) is being drained until {}",
                    humantime::format_rfc3339_seconds(deadline.into())
                );
                self.follow_drain(agent);
            }
            None if old.is_some() => {
                info!("agent {name} ({agent}) is no longer being drained");
                self.allocator.resume_agent(agent);
                if self.agent_session(agent).is_none() {
                    self.allocator.suspend_agent(agent);
                }
                self.announce_drain(agent);
            }
            None => {}
        }
    }

    /// Acts on the agent's drain, if it has one: when that is stored, and again whenever the agent reports.
    pub(super) fn follow_drain(&mut self, agent: AgentId) {
        let Some(deadline) = self.drain_deadline(agent) else { return };
        let rescinded = self.allocator.drain_agent(agent);
        self.rescind(rescinded);
        self.drain_deadlines.insert((deadline, agent));
        self.announce_drain(agent);
        // Before the agent repeats the ends that an earlier leader's kills have caused.
        self.enforce_drains();
    }

    pub(super) fn enforce_drains(&mut self) {
        while let Some(&(_, agent)) = self.drain_deadlines.first().filter(|&&(due, _)| due <= self.now) {
            self.drain_deadlines.pop_first();
            // An executor's tasks end with it.
            let is_process =
                |id: &_| self.tasks.get(*id).is_some_and(|task| !matches!(task.kind, TaskKind::Assigned(_)));
            for id in self.tasks.open_on(agent).filter(is_process).collect::<Vec<_>>() {
                self.evict(id, Reason::Drained);
            }
        }
    }

    fn announce_drain(&mut self, agent: AgentId) {
        let frameworks: BTreeSet<_> = self.tasks.live_on(agent).map(|(id, _)| id.framework).collect();
        for id in frameworks {
            self.tell_of_drain(id, agent);
            self.move_driver_if_drained(id);
        }
    }

    pub(super) fn tell_of_drain(&mut self, framework: FrameworkId, agent: AgentId) {
        self.notify(framework, Notice::Drain(agent, self.drain_deadline(agent)));
    }

    pub(super) fn drain_deadline(&self, agent: AgentId) -> Option<Time> {
        self.registry.agents.get(&agent)?.drain
    }

    pub(super) fn drain_view(&self, agent: AgentId) -> Option<DrainView> {
        let deadline = self.drain_deadline(agent)?;
        let is_idle = self.tasks.live_on(agent).next().is_none() && self.allocator.used_on(agent).is_empty();
        Some(DrainView { deadline, is_done: is_idle && !self.awaited.contains(&agent) })
    }

    /// The registry no longer has it.
    pub(super) fn agent_gone(&mut self, id: AgentId) {
        info!("agent {id} is gone for good");
        if let Some(session) = self.agent_session(id) {
            self.close(session, Refusal::AgentGone);
        }
        self.give_up_agent(id);
        self.agents.remove(&id);
    }
}
