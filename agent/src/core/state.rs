//! The part of the agent's state that survives a restart.
//!
//! It changes only by [`Record`]s, the same way when running and when replaying the journal. These types are
//! the stored format; see [`crate::journal`].

use std::collections::BTreeMap;

use tender_protocol::codec::Versioned;
use tender_protocol::messages::agent::HeldTask;
use tender_protocol::{
    AgentEpoch, Amount, FrameworkId, Health, Output, Quantities, Reason, Status, TaskId, Term, VolumeId,
};

/// How many sequence numbers are skipped when statuses may have been forgotten. Were one used again, a late
/// acknowledgement of the old status would settle the new.
const FORGOTTEN_STATUSES: u32 = 1000;

/// The least that an update with data counts for, as an executor can make any number of them for one task.
const SMALLEST_UPDATE: usize = 4096;

/// One change of the [`AgentState`], as the journal stores it.
#[derive(Clone, Debug, PartialEq, Versioned)]
#[original(..=MostAssigned)]
pub enum Record {
    AgentEpoch(AgentEpoch),
    /// Records may be missing, so this epoch must not go on.
    StateLost,
    Task(Box<Task>),
    /// The task is being handed to the keeper. Without this record, it has certainly not run.
    Spawning(TaskId),
    Status(Status),
    Acknowledged {
        task: TaskId,
        sequence: u32,
    },
    /// The term of the latest leader that the agent has reported to.
    Term(Term),
    /// The task goes on in this later epoch.
    Kept(TaskId, AgentEpoch),
    /// A record that only version 1 writes, and that is ignored.
    MostAssigned(TaskId, Quantities),
    /// Why the cluster is having the task killed, or that its owner is.
    #[since(2)]
    Evicted(TaskId, Option<Reason>),
}

/// A task, from its launch until its end is acknowledged.
#[derive(Clone, Debug, PartialEq, Versioned)]
pub struct Task {
    pub held: HeldTask,
    /// Whether the task has been handed to the keeper.
    pub spawned: bool,
    /// The streams of which the scheduler has been told that they have output.
    pub announced: Vec<Output>,
    pub unacknowledged: Vec<Status>,
    pub gpus: Vec<u32>,
    /// The task's volumes, each with its size.
    pub volumes: Vec<(VolumeId, Amount)>,
    #[until(1)]
    most_assigned: Quantities,
}

impl Task {
    pub fn new(held: HeldTask, gpus: Vec<u32>, volumes: Vec<(VolumeId, Amount)>) -> Self {
        Task {
            held,
            spawned: false,
            announced: Vec::new(),
            unacknowledged: Vec::new(),
            gpus,
            volumes,
            most_assigned: Quantities::default(),
        }
    }

    pub fn is_live(&self) -> bool {
        !self.held.state.is_terminal()
    }

    /// What the data in the task's unacknowledged statuses counts for.
    fn result_bytes(&self) -> usize {
        let weight = |status: &Status| match status.data.len() {
            bytes @ 1.. if !status.state.is_terminal() => bytes.max(SMALLEST_UPDATE),
            bytes => bytes,
        };
        self.unacknowledged.iter().map(weight).sum()
    }
}

/// The agent's epoch and tasks, as the journal's records make them.
#[derive(Debug, Default, PartialEq)]
pub struct AgentState {
    epoch: Option<AgentEpoch>,
    term: Term,
    state_lost: bool,
    tasks: BTreeMap<TaskId, Task>,
    result_bytes: BTreeMap<FrameworkId, usize>,
}

impl AgentState {
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::AgentEpoch(epoch) => (self.epoch, self.state_lost) = (Some(epoch), false),
            Record::StateLost => {
                self.state_lost = true;
                for task in self.tasks.values_mut().filter(|task| task.is_live()) {
                    task.held.sequence = task.held.sequence.saturating_add(FORGOTTEN_STATUSES);
                }
            }
            Record::Term(term) => self.term = term,
            Record::Kept(task, epoch) => self.update(task, |task| task.held.epoch = epoch),
            Record::MostAssigned(..) => {}
            Record::Evicted(task, reason) => {
                self.update(task, |task| task.held.eviction = reason.map(Box::new));
            }
            Record::Task(task) => self.insert(Task { most_assigned: Quantities::default(), ..*task }),
            Record::Spawning(task) => self.update(task, |task| task.spawned = true),
            Record::Status(status) => self.update(status.task, |task| {
                (task.held.state, task.held.sequence) = (status.state, status.sequence);
                if let Some(Reason::Wrote(output)) = status.reason {
                    task.announced.push(output);
                }
                if let Some(health) = health_in(&status) {
                    task.held.health = health;
                    // Only the latest matters, and they must not pile up while a scheduler is away.
                    task.unacknowledged.retain(|earlier| health_in(earlier).is_none());
                }
                if let Some(Reason::Found(_)) = status.reason {
                    task.unacknowledged.retain(|earlier| !matches!(earlier.reason, Some(Reason::Found(_))));
                }
                task.unacknowledged.push(status);
            }),
            Record::Acknowledged { task, sequence } => {
                self.update(task, |task| task.unacknowledged.retain(|status| status.sequence > sequence));
            }
        }
    }

    /// The fewest records that make this state.
    pub fn snapshot(&self) -> impl Iterator<Item = Record> {
        let header = [
            self.epoch.map(Record::AgentEpoch),
            self.state_lost.then_some(Record::StateLost),
            (self.term > Term(0)).then_some(Record::Term(self.term)),
        ];
        header.into_iter().flatten().chain(self.tasks().map(|task| Record::Task(Box::new(task.clone()))))
    }

    pub fn epoch(&self) -> Option<AgentEpoch> {
        self.epoch
    }

    pub fn term(&self) -> Term {
        self.term
    }

    /// Whether records of the present epoch may be missing.
    pub fn has_lost_state(&self) -> bool {
        self.state_lost
    }

    pub fn get(&self, id: TaskId) -> Option<&Task> {
        self.tasks.get(&id)
    }

    /// The task with this id, unless it is unknown or has ended.
    pub fn get_live(&self, id: TaskId) -> Option<&Task> {
        self.get(id).filter(|task| task.is_live())
    }

    /// Every task whose end has not been acknowledged.
    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values()
    }

    pub fn live(&self) -> impl Iterator<Item = &Task> {
        self.tasks().filter(|task| task.is_live())
    }

    /// The size of a framework's unacknowledged results.
    pub fn result_bytes(&self, framework: FrameworkId) -> usize {
        self.result_bytes.get(&framework).copied().unwrap_or(0)
    }

    fn insert(&mut self, task: Task) {
        self.count_results(task.held.id.framework, task.result_bytes(), 0);
        self.tasks.insert(task.held.id, task);
    }

    /// Changes a task, and drops it once its end is acknowledged.
    fn update(&mut self, id: TaskId, change: impl FnOnce(&mut Task)) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let before = task.result_bytes();
        change(task);
        let after = task.result_bytes();
        if !task.is_live() && task.unacknowledged.is_empty() {
            self.tasks.remove(&id);
        }
        self.count_results(id.framework, after, before);
    }

    fn count_results(&mut self, framework: FrameworkId, added: usize, removed: usize) {
        match self.result_bytes(framework) + added - removed {
            0 => self.result_bytes.remove(&framework),
            bytes => self.result_bytes.insert(framework, bytes),
        };
    }
}

fn health_in(status: &Status) -> Option<Health> {
    status.reason.as_ref().and_then(Health::after)
}
