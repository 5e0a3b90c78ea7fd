//! What an agent reports as it connects, and what has waited for its return.

use std::collections::BTreeMap;

use tender_protocol::compat::check_note_length;
use tender_protocol::messages::agent::{Gpu, HeldTask};
use tender_protocol::{
    Amount, ContainerSupport, Kind, Reason, Refusal, Resources, TaskId, TaskSpec, TaskState, Version, codec,
    limits,
};

use super::seats::Seat;

/// What an agent says of itself as it connects.
#[derive(Default)]
pub(crate) struct Report {
    pub(crate) incarnation: u64,
    /// The latest version that both the agent and its keeper have.
    pub(crate) version: Version,
    pub(crate) fault: Option<String>,
    pub(crate) seat: Seat,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) containers: ContainerSupport,
    pub(crate) tasks: BTreeMap<TaskId, HeldTask>,
    bytes: usize,
}

impl Report {
    /// Adds a task that the agent holds, unless that breaks the protocol.
    pub(crate) fn add(&mut self, task: HeldTask, gpus: &[u32]) -> Result<(), Refusal> {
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
        self.tasks.insert(id, HeldTask { resources: task.resources.on_gpus(gpus), ..task });
        Ok(())
    }

    /// Takes the agent's GPUs, which must be those of its total. One of version 1 lists none.
    pub(crate) fn set_gpus(&mut self, gpus: Vec<Gpu>, total: &Resources) -> Result<(), Refusal> {
        total.check_for_agent()?;
        self.gpus = gpus;
        let working = self.gpus.iter().filter(|gpu| gpu.fault.is_none()).count() as u64;
        if self.gpus.len() > limits::GPUS_PER_AGENT
            || !self.gpus.is_sorted_by(|one, next| one.number < next.number)
            || !(self.gpus.is_empty() || Amount::whole(working) == total.get(&Kind::Gpus))
        {
            return Err(Refusal::Violation("the agent's GPUs are not those of its total".into()));
        }
        Ok(())
    }

    /// The agent's total, on the GPUs that work.
    pub(crate) fn located(&self, total: &Resources) -> Resources {
        let working = self.gpus.iter().filter(|gpu| gpu.fault.is_none());
        total.clone().on_gpus(&Vec::from_iter(working.map(|gpu| gpu.number))).with_numbered_gpus()
    }

    /// Checks that the live tasks fit in the agent's total together, and gives devices to those that came with none.
    /// Such an agent chooses whole GPUs by itself, so any will do.
    pub(crate) fn fit_within(&mut self, total: &Resources) -> Result<(), Refusal> {
        let mut left = self.located(total);
        let mut live = Vec::from_iter(self.tasks.values_mut().filter(|task| !task.state.is_terminal()));
        live.sort_by_key(|task| task.resources.gpus().next().is_none());
        for task in live {
            let Some(taken) = left.take(&task.resources.clone().with_volumes([])) else {
                return Err(Refusal::Invalid(format!(
                    "{} and the agent's other running tasks need more resources than the agent now has; restart it with its former --resources",
                    task.id
                )));
            };
            task.resources = taken.with_volumes(task.resources.volumes().iter().copied());
        }
        Ok(())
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
