//! Launched tasks: statuses up, acknowledgements down, messages both ways, and kills.
//!
//! Neither a kill nor its reason may be lost at an election. A scheduler repeats its own kills on each connection. Why
//! the cluster has evicted a task is kept by its agent. A kill that a request has asked for is stored until the task's
//! end has been heard.

use std::time::Duration;

use bytes::Bytes;
use tender_allocator::Preemption;
use tender_protocol::messages::agent::{ToAgent, Usage};
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::messages::request::Reply;
use tender_protocol::messages::scheduler::Notice;
use tender_protocol::{AgentId, Reason, Refusal, Status, TaskId, TaskKind, TaskState, Version, Work, limits};

use super::Core;
use crate::admission::Outcome;
use crate::cluster::no_task;
use crate::events::Waiter;
use crate::state::Command;

impl Core {
    pub(super) fn handle_status(&mut self, agent: AgentId, mut status: Status) -> Result<(), Refusal> {
        status.check()?;
        let id = status.task;
        if status.sequence == 0
            || matches!(status.state, TaskState::Staging | TaskState::Preempted | TaskState::Unreachable)
        {
            return Err(Refusal::Violation(format!("{agent} cannot report that of {id}")));
        }
        if self.tasks.get(id).is_none_or(|task| task.retired || task.epoch.agent != agent) {
            self.dismiss_status(agent, &status);
            return Ok(());
        }
        if let Some(task) = self.tasks.apply_status(&mut self.allocator, &mut status, self.now) {
            self.record_end(task);
        }
        if !self.frameworks.contains_key(&id.framework) {
            self.acknowledge(id, agent, status.sequence);
        } else if id.is_driver() || !self.watchers.is_held_back(agent, id.framework) {
            self.notify(id.framework, Notice::Status { agent, status });
        }
        Ok(())
    }

    /// Takes an end that an agent has kept, as no leader has confirmed it.
    pub(super) fn record_reported(&mut self, agent: AgentId, task: TaskRecord) -> Result<(), Refusal> {
        task.check()?;
        let known = self.tasks.get(task.id);
        // Agents know neither of gangs nor of demand.
        let (gang, wanted) = known.map_or((None, None), |known| (known.gang, known.wanted));
        let is_stray = known.is_some_and(|known| known.epoch.agent != agent);
        if is_stray
            || !self.registry.has_issued(task.id.framework)
            || self.registry.version() == Version::FIRST
        {
            self.confirm_records(agent, vec![task.id]);
        } else {
            self.record_end(TaskRecord { agent, gang, wanted, is_presumed: false, ..task });
        }
        Ok(())
    }

    pub(super) fn record_end(&mut self, task: TaskRecord) {
        if self.tasks.take_charge(task.id)
            && let Some(framework) = self.registry.frameworks.get(&task.id.framework)
        {
            self.metrics.charge(&framework.user, framework.present_pool(), &task);
        }
        let (view, controllers) = self.parts();
        controllers.recorder.note_task(&view, task);
    }

    /// Records a retired task whose end no status has told: one that is written off, or that its agent only listed.
    pub(super) fn presume_end(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.presume_end(id, self.now) {
            self.record_end(task);
        }
    }

    /// Tells an agent which ends it need not keep.
    pub(super) fn confirm_records(&mut self, agent: AgentId, tasks: Vec<TaskId>) {
        if !tasks.is_empty() && self.view().keeps_ends(agent) {
            self.send_to_agent(agent, ToAgent::Recorded(tasks));
        }
    }

    pub(super) fn note_usage(&mut self, agent: AgentId, measured: Vec<(TaskId, Usage)>) {
        for (id, usage) in measured {
            self.tasks.update(id, |task| {
                if task.epoch.agent == agent {
                    task.usage = usage;
                }
            });
        }
    }

    /// Passes an acknowledgement to the agent, and retires the task if it is of its end. The master's own verdicts have
    /// the sequence 0.
    pub(super) fn acknowledge(&mut self, id: TaskId, agent: AgentId, sequence: u32) {
        if sequence == 0 {
            self.tasks.update(id, |task| task.is_unheard = false);
            return;
        }
        self.send_to_agent(agent, ToAgent::Acknowledge { task: id, sequence });
        self.tasks.update(id, |task| {
            task.retired |= task.epoch.agent == agent && !task.is_live() && sequence >= task.sequence;
        });
        self.presume_end(id);
        self.forget_kill_if_done(agent, id);
    }

    /// Acknowledges a task's latest status, in place of a scheduler that will not be back.
    pub(super) fn acknowledge_latest(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get(id) {
            self.acknowledge(id, task.epoch.agent, task.sequence);
        }
    }

    pub(super) fn set_grace(&mut self, id: TaskId, grace: Duration) {
        if let Some(task) = self.tasks.get(id).filter(|task| task.is_live()) {
            self.send_to_agent(task.epoch.agent, ToAgent::SetGrace(id, grace.min(limits::LONGEST_GRACE)));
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
        Some(executor.epoch.agent)
    }

    /// Stores a kill that a request asks for. A cluster of version 1 cannot, and so needs the agent to be connected.
    pub(super) fn serve_kill(&mut self, id: TaskId) -> Result<Outcome, Refusal> {
        let task = self.tasks.get(id).ok_or_else(|| no_task(id))?;
        let (agent, command) = (task.epoch.agent, Command::KillTask(task.epoch.agent, id));
        match self.registry.check_version(&command) {
            _ if !task.is_live() => {}
            Ok(()) => return Ok(Outcome::OnceStored(command)),
            Err(_) if self.agents.session(agent).is_some() => self.kill(id),
            Err(_) => {
                return Err(Refusal::Unavailable(format!("the agent of {id} is not connected; try again")));
            }
        }
        Ok(Reply::Done.into())
    }

    /// Forgets a stored kill that has been seen through. The task may still run for as long as its agent is away,
    /// whatever has been said of it. One that is unknown here may never have been delivered, and its scheduler may yet
    /// ask.
    pub(super) fn forget_kill_if_done(&mut self, agent: AgentId, id: TaskId) {
        if self.registry.is_to_be_killed(agent, id)
            && self.agents.session(agent).is_some()
            && self.tasks.get(id).map_or(!self.frameworks.contains_key(&id.framework), |task| task.retired)
        {
            self.store(Command::ForgetKill(agent, id), Waiter::Nobody);
        }
    }

    pub(super) fn kill(&mut self, id: TaskId) {
        self.send_kill(id, None);
    }

    /// Kills a task so that it ends as preempted. One that its owner has killed is not to be run again.
    pub(super) fn evict(&mut self, id: TaskId, reason: Reason) {
        if self.tasks.get(id).is_some_and(|task| !task.kill_requested) {
            self.send_kill(id, Some(reason.clone()));
            // The task may have ended just now, by an earlier leader's order to an agent of version 1.
            self.tasks.update(id, |task| task.eviction = Some(Box::new(reason)));
        }
    }

    /// Has a live task killed. An agent that is away is told when it returns, and a driver's end is stored first.
    pub(super) fn send_kill(&mut self, id: TaskId, eviction: Option<Reason>) {
        let Some(task) = self.tasks.get(id).filter(|task| task.is_live()) else { return };
        let agent = task.epoch.agent;
        if id.is_driver() && self.registry.is_driving(id) {
            self.consult(|controllers, _| controllers.drivers.end_run(id, None));
        } else {
            self.tasks.update(id, |task| {
                task.kill_requested = true;
                task.eviction = eviction.clone().map(Box::new);
            });
            self.send_to_agent(agent, ToAgent::Kill(id, eviction));
        }
    }

    pub(super) fn preempt(&mut self, steps: Vec<Preemption>) {
        for step in steps {
            match step {
                Preemption::Rescind(offer) => self.rescind(vec![offer]),
                Preemption::Warn(task, grace, pool) => {
                    self.notify(task.framework, Notice::Preempting { task, pool, grace });
                }
                Preemption::Spare(task) => self.notify(task.framework, Notice::Spared(task)),
                Preemption::Kill(id, pool) => {
                    self.metrics.preemptions.inc();
                    self.evict(id, Reason::RoomNeeded(pool));
                }
                Preemption::Force(id) => {
                    if let Some(task) = self.tasks.get(id) {
                        self.send_to_agent(task.epoch.agent, ToAgent::KillNow(id));
                    }
                }
            }
        }
    }
}
