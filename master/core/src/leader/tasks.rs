//! Launched tasks: statuses up, acknowledgements and kills down, and messages both ways.

use std::time::Duration;

use bytes::Bytes;
use tender_protocol::messages::agent::{ToAgent, Usage};
use tender_protocol::messages::scheduler::Notice;
use tender_protocol::messages::views::Step;
use tender_protocol::{AgentId, Health, Refusal, Status, TaskId, TaskKind, TaskState, Work, limits};

use super::Core;

impl Core {
    pub(super) fn handle_status(&mut self, agent: AgentId, mut status: Status) -> Result<(), Refusal> {
        status.check()?;
        let id = status.task;
        if status.sequence == 0
            || matches!(status.state, TaskState::Staging | TaskState::Preempted | TaskState::Unreachable)
        {
            return Err(Refusal::Violation(format!("{agent} cannot report that of {id}")));
        }
        let Some(task) = self.tasks.get(id).filter(|task| !task.retired && task.tenure.agent == agent) else {
            self.dismiss_status(agent, &status);
            return Ok(());
        };

        // The room is free as soon as the task has ended, not when its scheduler has heard.
        if task.is_live() && status.state.is_terminal() {
            self.allocator.exempt(id.framework, agent, task.unreserved.as_deref(), false);
            self.allocator.release(id.framework, agent, &task.resources);
            self.allocator.task_ended(id);
        }
        self.note_if_preempted(&mut status);
        self.tasks.update(id, |task| {
            if task.is_live() {
                task.state = status.state;
            }
            let health =
                status.reason.as_ref().and_then(Health::after).filter(|_| status.sequence > task.sequence);
            task.reported_health = health.unwrap_or(task.reported_health);
            task.sequence = task.sequence.max(status.sequence);
            if status.sequence > task.recorded {
                (task.recorded, task.has_result) = (status.sequence, !status.data.is_empty());
                task.record(Step { at: status.at, state: status.state, reason: status.reason.clone() });
            }
        });

        if !self.frameworks.contains_key(&id.framework) {
            self.acknowledge(id, agent, status.sequence);
        } else if id.is_driver() || !self.agents[&agent].resending.contains(&id.framework) {
            self.notify(id.framework, Notice::Status { agent, status });
        }
        Ok(())
    }

    pub(super) fn note_usage(&mut self, agent: AgentId, measured: Vec<(TaskId, Usage)>) {
        for (id, usage) in measured {
            self.tasks.update(id, |task| {
                if task.tenure.agent == agent {
                    task.usage = usage;
                }
            });
        }
    }

    pub(super) fn acknowledge(&mut self, id: TaskId, agent: AgentId, sequence: u32) {
        if sequence == 0 {
            self.tasks.update(id, |task| task.is_unheard = false);
            return;
        }
        self.send_to_agent(agent, ToAgent::Acknowledge { task: id, sequence });
        self.tasks.update(id, |task| {
            task.retired |= task.tenure.agent == agent && !task.is_live() && sequence >= task.sequence;
        });
        self.forget_kill_if_done(agent, id);
    }

    /// Stands in for a scheduler that will not be back.
    pub(super) fn acknowledge_latest(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get(id) {
            self.acknowledge(id, task.tenure.agent, task.sequence);
        }
    }

    pub(super) fn set_grace(&mut self, id: TaskId, grace: Duration) {
        if let Some(task) = self.tasks.get(id).filter(|task| task.is_live()) {
            self.send_to_agent(task.tenure.agent, ToAgent::SetGrace(id, grace.min(limits::LONGEST_GRACE)));
        }
    }

    pub(super) fn pass_to_executor(&mut self, executor: TaskId, data: Bytes) -> Result<(), Refusal> {
        Work::check_data(&data)?;
        if let Some(agent) = self.agent_of_executor(executor) {
            self.send_to_agent(agent, ToAgent::Message { executor, data });
        }
        Ok(())
    }

    pub(super) fn pass_to_scheduler(
        &mut self,
        agent: AgentId,
        executor: TaskId,
        data: Bytes,
    ) -> Result<(), Refusal> {
        Work::check_data(&data)?;
        if self.agent_of_executor(executor) == Some(agent) {
            self.notify(executor.framework, Notice::Message { executor, data });
        }
        Ok(())
    }

    fn agent_of_executor(&self, id: TaskId) -> Option<AgentId> {
        let executor = self.tasks.get(id).filter(|task| task.kind == TaskKind::Executor && !task.retired)?;
        Some(executor.tenure.agent)
    }
}
