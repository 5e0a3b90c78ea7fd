//! The framework's tasks and executors, from their launches until the scheduler has acknowledged their ends.

use std::collections::VecDeque;

use tender_mesos::payloads::Note;
use tender_mesos::scheduler::Capability;
use tender_mesos::status::{State, TaskStatus};
use tender_protocol::messages::scheduler::RecoveredTask;
use tender_protocol::{AgentId, Health, Status, TaskId, TaskKind, TaskState};

use super::Bridge;
use super::delivery::Unacknowledged;

/// A task or an executor of the framework.
pub(super) struct Task {
    pub(super) note: Note,
    pub(super) kind: TaskKind,
    pub(super) agent: AgentId,
    /// The state that the scheduler was last told. It is `None` for a task that was found ended, until its agent says
    /// how.
    pub(super) state: Option<State>,
    pub(super) healthy: Option<bool>,
    /// The highest sequence number that has come from the agent.
    pub(super) received: u32,
    /// The highest sequence number that has been acknowledged to the agent.
    pub(super) acknowledged: u32,
    /// The updates that the scheduler has not acknowledged. Only the first can have been sent.
    pub(super) queue: VecDeque<Queued>,
    pub(super) has_ended: bool,
    pub(super) is_shutting_down: bool,
    /// The last statuses of the tasks that have ended with this executor. They wait for its own, which says why.
    pub(super) task_ends: Vec<Status>,
}

/// An update that awaits the scheduler's acknowledgement.
pub(super) struct Queued {
    pub(super) update: TaskStatus,
    /// The sequence number to acknowledge to the agent along with this update, or 0 for none.
    pub(super) sequence: u32,
    /// The size of the executor's data in the update.
    pub(super) bytes: usize,
}

impl Bridge {
    /// Starts to keep a task or an executor, and indexes it.
    pub(super) fn track(&mut self, id: TaskId, kind: TaskKind, agent: AgentId, note: Note, is_live: bool) {
        if kind != TaskKind::Executor && (is_live || !self.by_name.contains_key(&note.id)) {
            self.by_name.insert(note.id.clone(), id);
        }
        if is_live && note.fingerprint.is_some() {
            self.executors.insert((agent, note.executor.clone()), id);
        }
        if is_live && !note.reserved.is_empty() {
            self.reserving.insert((agent, id));
        }
        let task = Task {
            note,
            kind,
            agent,
            state: Some(State::TaskStaging),
            healthy: None,
            received: 0,
            acknowledged: 0,
            queue: VecDeque::new(),
            has_ended: false,
            is_shutting_down: false,
            task_ends: Vec::new(),
        };
        self.tasks.insert(id, task);
    }

    /// Recovers a task of an earlier subscription.
    pub(super) fn adopt(&mut self, found: &RecoveredTask) {
        let id = found.claim.task;
        let Some(note) = Note::unpack(&found.note).filter(|_| !self.tasks.contains_key(&id)) else { return };
        self.track(id, found.claim.kind, found.claim.epoch.agent, note, !found.state.is_terminal());
        let reports_killing = self.profile.info.can(Capability::TaskKillingState);
        let Some(task) = self.tasks.get_mut(&id) else { return };
        task.state = match found.state {
            TaskState::Staging => Some(State::TaskStaging),
            TaskState::Running if found.health == Health::Stopping && reports_killing => {
                Some(State::TaskKilling)
            }
            TaskState::Running => Some(State::TaskRunning),
            _ => None,
        };
        task.healthy = healthy(found.health);
    }

    /// Records that a task holds no reservation and stands for no executor any more.
    pub(super) fn release(&mut self, id: TaskId) {
        let Some(Task { agent, note, .. }) = self.tasks.get(&id) else { return };
        let executor = (*agent, note.executor.clone());
        self.reserving.remove(&(*agent, id));
        if self.executors.get(&executor) == Some(&id) {
            self.executors.remove(&executor);
        }
    }

    /// Removes a task, with its updates and retries.
    pub(super) fn forget(&mut self, id: TaskId) -> Option<Task> {
        self.release(id);
        let task = self.tasks.remove(&id)?;
        if self.by_name.get(&task.note.id) == Some(&id) {
            self.by_name.remove(&task.note.id);
        }
        if let Some(uuid) = task.queue.front().and_then(|first| first.update.uuid.clone()) {
            self.in_flight.remove(&(task.note.id.clone(), uuid));
        }
        self.retries.stop(Unacknowledged::Update(id));
        self.queued_bytes -= task.queue.iter().map(|queued| queued.bytes).sum::<usize>();
        Some(task)
    }
}

/// The `healthy` field of an update, which is unset unless a check has decided it.
pub(super) fn healthy(health: Health) -> Option<bool> {
    matches!(health, Health::Healthy | Health::Unhealthy).then_some(health == Health::Healthy)
}
