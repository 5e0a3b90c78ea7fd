//! Ending tasks before their time, so that neither the order nor its reason is lost at an election.
//!
//! A scheduler repeats its own kills on each connection. Why the cluster has evicted a task is kept by its agent.
//! A kill that was asked for by a request is stored until the task's end has been heard.

use tender_protocol::messages::agent::ToAgent;
use tender_protocol::messages::request::Reply;
use tender_protocol::{AgentId, Reason, Refusal, Status, TaskId, TaskKind, TaskState};

use super::requests::{Outcome, no_task};
use super::{Core, Permit, Waiter};
use crate::state::Command;

impl Core {
    pub(super) fn serve_kill(&mut self, id: TaskId) -> Result<Outcome, Refusal> {
        let task = self.tasks.get(id).ok_or_else(|| no_task(id))?;
        let (agent, command) = (task.tenure.agent, Command::KillTask(task.tenure.agent, id));
        match self.check_cluster_version(&command) {
            _ if !task.is_live() => {}
            Ok(()) => return Ok(Outcome::OnceStored(command)),
            Err(_) if self.agent_session(agent).is_some() => self.kill(id),
            Err(_) => return Err(Refusal::Unavailable(format!("the agent of {id} is away; try again"))),
        }
        Ok(Outcome::Now(Permit::Reply(Reply::Done)))
    }

    pub(super) fn kill_stored(&mut self, agent: AgentId, id: TaskId) {
        self.kill(id);
        self.forget_kill_if_done(agent, id);
    }

    /// The task may still run for as long as its agent is away, whatever has been said of it. One that is unknown here
    /// may never have been delivered, and its scheduler may yet ask.
    pub(super) fn forget_kill_if_done(&mut self, agent: AgentId, id: TaskId) {
        if self.registry.is_to_be_killed(agent, id)
            && self.agent_session(agent).is_some()
            && self.tasks.get(id).map_or(!self.frameworks.contains_key(&id.framework), |task| task.retired)
        {
            self.store(Command::ForgetKill(agent, id), Waiter::Nobody);
        }
    }

    pub(super) fn kill(&mut self, id: TaskId) {
        self.order_kill(id, None);
    }

    /// Kills a task so that it ends as preempted. One that its owner has killed is not to be run again.
    pub(super) fn evict(&mut self, id: TaskId, reason: Reason) {
        if self.tasks.get(id).is_some_and(|task| !task.kill_requested) {
            self.order_kill(id, Some(reason.clone()));
            // It may have ended just now, by an earlier leader's order to an agent of version 1.
            self.tasks.update(id, |task| task.eviction = Some(Box::new(reason)));
        }
    }

    /// If the agent is away, it is told when it returns.
    pub(super) fn order_kill(&mut self, id: TaskId, eviction: Option<Reason>) {
        let Some(agent) = self.tasks.get(id).filter(|task| task.is_live()).map(|task| task.tenure.agent)
        else {
            return;
        };
        if id.is_driver() && self.registry.is_driving(id) {
            self.end_run(id, None);
        } else {
            self.tasks.update(id, |task| {
                (task.kill_requested, task.eviction) = (true, eviction.clone().map(Box::new));
            });
            self.send_to_agent(agent, ToAgent::Kill(id, eviction));
        }
    }

    /// An agent reports an evicted task as killed.
    pub(super) fn note_if_preempted(&self, status: &mut Status) {
        let Some(task) = self.tasks.get(status.task).filter(|_| status.state == TaskState::Killed) else {
            return;
        };
        let victim = match task.kind {
            TaskKind::Assigned(executor) if !task.kill_requested => self.tasks.get(executor),
            _ => Some(task),
        };
        if let Some(reason) = victim.and_then(|victim| victim.eviction.clone()) {
            (status.state, status.reason) = (TaskState::Preempted, Some(*reason));
        }
    }
}
