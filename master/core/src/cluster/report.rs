//! What an agent reports as it connects, and what has waited for its return.

use std::collections::BTreeMap;

use tender_protocol::compat::check_note_length;
use tender_protocol::messages::agent::HeldTask;
use tender_protocol::{Reason, Refusal, Resources, TaskId, TaskSpec, TaskState, Version, codec, limits};

use super::seats::Seat;

/// What an agent says of itself as it connects.
#[derive(Default)]
pub(crate) struct Report {
    pub(crate) incarnation: u64,
    /// The latest version that both the agent and its keeper have.
    pub(crate) version: Version,
    pub(crate) fault: Option<String>,
    pub(crate) seat: Seat,
    pub(crate) tasks: BTreeMap<TaskId, HeldTask>,
    bytes: usize,
}

impl Report {
    /// Adds a task that the agent holds, unless that breaks the protocol.
    pub(crate) fn add(&mut self, task: HeldTask) -> Result<(), Refusal> {
        self.bytes += codec::encoded_len(&task);
        // An agent can hold tasks that were written off, on top of those that the master counts.
        if self.tasks.len() >= 2 * limits::TASKS_PER_AGENT || self.bytes > limits::BACKLOG_BYTES {
            return Err(Refusal::Violation("the agent reports too many tasks".into()));
        }
        let HeldTask { id, state, .. } = task;
        if matches!(state, TaskState::Preempted | TaskState::Unreachable) {
            return Err(Refusal::Violation(format!("an agent cannot report that {id} is {state}")));
        }
        task.eviction.as_deref().map(Reason::check).transpose()?;
        check_note_length(task.note.len(), limits::TASK_NOTE_BYTES)?;
        if !task.resources.is_concrete() {
            return Err(Refusal::Violation(format!("the ports of {id} are not named")));
        }
        self.tasks.insert(task.id, task);
        Ok(())
    }

    /// Checks that the live tasks fit in the agent's total together.
    pub(crate) fn check_against(&self, total: &Resources) -> Result<(), Refusal> {
        let mut left = total.clone();
        let mut live = self.tasks.values().filter(|task| !task.state.is_terminal());
        match live.find(|task| left.take(&task.resources.clone().with_volumes([])).is_none()) {
            None => Ok(()),
            Some(task) => Err(Refusal::Invalid(format!(
                "{} and the agent's other running tasks hold more than it now has; give it its former --resources",
                task.id
            ))),
        }
    }
}

/// Tasks that were assigned to an agent's executors while it was away. Refusing them would have schedulers
/// launch them again and again.
#[derive(Default)]
pub(crate) struct Postponed {
    tasks: BTreeMap<TaskId, TaskSpec>,
    bytes: usize,
}

impl Postponed {
    pub(crate) fn push(&mut self, task: TaskSpec) {
        self.bytes += codec::encoded_len(&task);
        self.tasks.insert(task.id, task);
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(TaskId) -> bool) {
        self.tasks.retain(|&id, _| keep(id));
        self.bytes = self.tasks.values().map(codec::encoded_len).sum();
    }

    pub(crate) fn take(&mut self) -> BTreeMap<TaskId, TaskSpec> {
        std::mem::take(self).tasks
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes > limits::POSTPONED_BYTES
    }
}
