//! The part of the agent's state that survives a restart.
//!
//! It changes only by [`Record`]s, the same way when running and when replaying the journal. These types are
//! the stored format; see [`crate::journal`].

use std::collections::BTreeMap;

use tender_protocol::codec::Versioned;
use tender_protocol::messages::agent::HeldTask;
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::{
    AgentEpoch, Amount, FrameworkId, Health, Output, Quantities, Reason, Status, TaskId, TaskState, Term,
    Time, VolumeId, limits,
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
    /// An end that the masters may lack. Only a snapshot has this record, as otherwise the last status implies it.
    #[since(2)]
    Unrecorded(Box<TaskRecord>),
    /// The masters have these tasks' ends.
    #[since(2)]
    Recorded(Vec<TaskId>),
    /// The tasks that are live here were still so at this time.
    #[since(2)]
    Alive(Time),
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
    /// When the task began to run.
    #[since(2, optional)]
    started: Option<Time>,
    /// The time of the task's latest status.
    #[since(2, optional)]
    reported: Option<Time>,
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
            started: None,
            reported: None,
        }
    }

    pub fn is_live(&self) -> bool {
        !self.held.state.is_terminal()
    }

    /// When the task took its latest step, which may be its launch.
    pub fn last_step(&self) -> Time {
        self.reported.unwrap_or(self.held.launched)
    }

    fn apply(&mut self, status: Status) {
        self.reported = Some(status.at);
        (self.held.state, self.held.sequence) = (status.state, status.sequence);
        if status.state == TaskState::Running {
            self.started.get_or_insert(status.at);
        }
        if let Some(Reason::Wrote(output)) = status.reason {
            self.announced.push(output);
        }
        if let Some(health) = health_in(&status) {
            self.held.health = health;
            // Only the latest matters, and they must not pile up while a scheduler is away.
            self.unacknowledged.retain(|earlier| health_in(earlier).is_none());
        }
        if let Some(Reason::Found(_)) = status.reason {
            self.unacknowledged.retain(|earlier| !matches!(earlier.reason, Some(Reason::Found(_))));
        }
        self.unacknowledged.push(status);
    }

    /// The task as the history is to have it, given its last status.
    fn record_of(&self, end: &Status) -> TaskRecord {
        let held = &self.held;
        let (state, reason) = match (end.state, &held.eviction) {
            (TaskState::Killed, Some(eviction)) => (TaskState::Preempted, Some(Reason::clone(eviction))),
            _ => (end.state, end.reason.clone()),
        };
        TaskRecord {
            id: held.id,
            name: held.name.clone(),
            kind: held.kind,
            agent: held.epoch.agent,
            agent_name: None,
            command: held.command.clone(),
            resources: held.resources.clone(),
            gang: None,
            wanted: None,
            launched: held.launched,
            started: self.started,
            ended: end.at,
            state,
            reason,
            cost: end.cost,
            is_presumed: false,
        }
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
    alive: Option<Time>,
    tasks: BTreeMap<TaskId, Task>,
    result_bytes: BTreeMap<FrameworkId, usize>,
    /// The ends that no leader has said are in the history. They outlast their schedulers' acknowledgements.
    unrecorded: BTreeMap<TaskId, TaskRecord>,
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
            Record::Alive(at) => self.alive = Some(at),
            Record::Term(term) => self.term = term,
            Record::Kept(task, epoch) => self.update(task, |task| task.held.epoch = epoch),
            Record::MostAssigned(..) => {}
            Record::Evicted(task, reason) => {
                self.update(task, |task| task.held.eviction = reason.map(Box::new));
            }
            Record::Task(task) => self.insert(Task { most_assigned: Quantities::default(), ..*task }),
            Record::Spawning(task) => self.update(task, |task| task.spawned = true),
            Record::Status(status) => {
                if status.state.is_terminal()
                    && let Some(task) = self.get_live(status.task)
                {
                    self.keep_end(task.record_of(&status));
                }
                self.update(status.task, |task| task.apply(status));
            }
            Record::Unrecorded(task) => self.keep_end(*task),
            Record::Recorded(tasks) => {
                for task in tasks {
                    self.unrecorded.remove(&task);
                }
            }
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
            self.alive.map(Record::Alive),
        ];
        let tasks = self.tasks().map(|task| Record::Task(Box::new(task.clone())));
        let ends = self.unrecorded().map(|task| Record::Unrecorded(Box::new(task.clone())));
        header.into_iter().flatten().chain(tasks).chain(ends)
    }

    pub fn epoch(&self) -> Option<AgentEpoch> {
        self.epoch
    }

    pub fn term(&self) -> Term {
        self.term
    }

    /// When the agent last noted that its tasks were alive.
    pub fn last_alive(&self) -> Option<Time> {
        self.alive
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

    pub fn unrecorded(&self) -> impl Iterator<Item = &TaskRecord> {
        self.unrecorded.values()
    }

    /// Keeps an end until it is confirmed. A master of version 1 confirms none, so their number is bounded.
    fn keep_end(&mut self, task: TaskRecord) {
        self.unrecorded.insert(task.id, task);
        if self.unrecorded.len() > limits::UNRECORDED_TASKS {
            self.unrecorded.pop_first();
        }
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
