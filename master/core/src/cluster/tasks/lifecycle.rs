//! Every change of a task's state, with what that means for the ledger.
//!
//! A task's resources are charged for as long as it is live and its agent has an account. Accepting an offer charges
//! them, and nothing outside this file charges or releases anything else.

use tender_allocator::{AgentSpec, Allocator};
use tender_protocol::messages::agent::HeldTask;
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::messages::views::Step;
use tender_protocol::{
    AgentEpoch, AgentId, FrameworkId, Health, Reason, Status, TaskId, TaskKind, TaskSpec, TaskState, Time,
};

use super::TaskTable;
use super::task::Task;

/// Strays are charged to this id, which no framework has.
pub(crate) const NOBODY: FrameworkId = FrameworkId(0);

impl TaskTable {
    /// Adds a task for which an offer has just been accepted.
    pub(crate) fn launch(&mut self, allocator: &mut Allocator, spec: &TaskSpec, task: Task) {
        let epoch = task.epoch;
        self.insert(spec.id, task);
        if let Some(part) = &spec.unreserved {
            allocator.exempt(spec.id.framework, epoch.agent, part);
        }
    }

    /// Gives back what an accepted offer has granted to a task that will not be launched after all.
    pub(crate) fn refund(allocator: &mut Allocator, spec: &TaskSpec, agent: AgentId) {
        allocator.release(spec.id, agent, &spec.resources, None);
    }

    /// Follows a status of an open task. An agent reports an evicted task as killed, which this puts right.
    ///
    /// If it is the first news of the end, this gives the record.
    pub(crate) fn apply_status(
        &mut self,
        allocator: &mut Allocator,
        status: &mut Status,
        now: Time,
    ) -> Option<TaskRecord> {
        let task = self.get(status.task)?;
        // The resources are free as soon as the task has ended, not when its scheduler has heard.
        if task.is_live() && status.state.is_terminal() {
            allocator.release(status.task, task.epoch.agent, &task.resources, task.unreserved.as_deref());
        }
        if status.state == TaskState::Killed
            && let Some(reason) = self.eviction_of(task)
        {
            status.state = TaskState::Preempted;
            status.reason = Some(reason.clone());
        }
        self.update(status.task, |task| {
            if task.is_live() {
                task.state = status.state;
            }
            if status.sequence > task.sequence {
                task.sequence = status.sequence;
                task.reported_health =
                    status.reason.as_ref().and_then(Health::after).unwrap_or(task.reported_health);
            }
            if status.sequence > task.recorded {
                task.recorded = status.sequence;
                task.has_result = !status.data.is_empty();
                task.record(Step { at: status.at, state: status.state, reason: status.reason.clone() });
            }
            if !status.state.is_terminal() || task.ended.is_some() {
                return None;
            }
            task.ended = Some(if task.has_agents_time { status.at } else { now });
            task.cost = status.cost;
            Some(task.as_record(status.task, now))
        })?
    }

    /// Why the cluster has evicted the task, or the executor that it runs in.
    fn eviction_of<'a>(&'a self, task: &'a Task) -> Option<&'a Reason> {
        match task.kind {
            TaskKind::Assigned(executor) if !task.kill_requested => self.get(executor)?.eviction.as_deref(),
            _ => task.eviction.as_deref(),
        }
    }

    /// Opens a new account for an agent that has reported, with a charge for each live task. Each task is then to be
    /// adopted, as a stray if it `is_stray`.
    pub(crate) fn open_account(
        &mut self,
        allocator: &mut Allocator,
        (agent, spec): (AgentId, AgentSpec),
        tasks: &[(HeldTask, bool)],
    ) {
        self.strays.retain(|&(holder, _), _| holder != agent);
        let live = tasks.iter().filter(|(held, _)| !held.state.is_terminal());
        let charges = live
            .map(|(held, is_stray)| (if *is_stray { NOBODY } else { held.id.framework }, &held.resources));
        allocator.add_agent(agent, spec, charges);
    }

    /// Takes up a task that its agent reports, and that [`TaskTable::open_account`] has charged for.
    pub(crate) fn adopt(
        &mut self,
        allocator: &mut Allocator,
        held: HeldTask,
        epoch: AgentEpoch,
        is_kill_stored: bool,
    ) {
        let id = held.id;
        if !held.state.is_terminal()
            && let Some(part) = &held.unreserved
        {
            allocator.exempt(id.framework, epoch.agent, part);
        }
        if self.get(id).is_none() {
            let mut task = Task::new(held.kind, epoch, held.launched);
            // The last leader may have counted an end that its scheduler has yet to acknowledge.
            task.is_uncharged = !held.state.is_terminal();
            self.insert(id, task);
        }
        self.update(id, |task| {
            task.name = held.name;
            task.kind = held.kind;
            task.resources = held.resources;
            task.launched = held.launched;
            task.has_agents_time = true;
            task.ended = None;
            task.command = held.command.or(task.command.take());
            task.state = held.state;
            task.sequence = held.sequence;
            task.reported_health = held.health;
            task.note = held.note;
            task.unreserved = held.unreserved;
            task.epoch = epoch;
            task.retired = false;
            task.is_unheard = false;
            if is_kill_stored {
                task.kill_requested = true;
                task.eviction = None;
            } else if !task.kill_requested {
                task.kill_requested = held.eviction.is_some();
                task.eviction = held.eviction;
            }
            if task.state == TaskState::Killed && task.eviction.is_some() {
                task.state = TaskState::Preempted;
            }
        });
    }

    /// Notes a live task that an agent reports, but that cannot be its own. Its account has the charge.
    pub(crate) fn adopt_stray(&mut self, agent: AgentId, held: HeldTask) {
        self.strays.insert((agent, held.id), held.resources);
    }

    /// Releases what the task used, if it was a stray.
    pub(crate) fn end_stray(&mut self, allocator: &mut Allocator, agent: AgentId, id: TaskId) {
        if let Some(resources) = self.strays.remove(&(agent, id)) {
            allocator.release(TaskId { framework: NOBODY, ..id }, agent, &resources, None);
        }
    }

    /// Releases all that is charged on an agent. Each of its tasks is then adopted again, waited for, or written off.
    pub(crate) fn close_account(&mut self, allocator: &mut Allocator, agent: AgentId) {
        self.strays.retain(|&(holder, _), _| holder != agent);
        allocator.remove_agent(agent);
    }

    /// If a task has been retired with no status of its end, takes that to be now, and gives its record.
    pub(crate) fn presume_end(&mut self, id: TaskId, now: Time) -> Option<TaskRecord> {
        self.get(id).filter(|task| task.retired && task.ended.is_none())?;
        self.update(id, |task| {
            task.ended = Some(now);

            TaskRecord { is_presumed: true, ..task.as_record(id, now) }
        })
    }

    /// Retires a task that its agent will never report on again, with the `end` that the master gives it if it was live.
    /// The agent's account is about to be closed, or has been, so nothing is released.
    pub(crate) fn write_off(&mut self, id: TaskId, end: Option<(TaskState, Reason)>, at: Time) {
        self.update(id, |task| {
            task.retired = true;
            task.is_unheard = true;
            if let Some((state, reason)) = end {
                task.state = state;
                task.record(Step { at, state, reason: Some(reason) });
            }
        });
    }
}
