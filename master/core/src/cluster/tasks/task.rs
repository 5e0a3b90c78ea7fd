//! What the master knows of one task.

use bytes::Bytes;
use tender_protocol::messages::agent::Usage;
use tender_protocol::messages::records::{CommandLine, TaskRecord};
use tender_protocol::messages::scheduler::{Claim, RecoveredTask};
use tender_protocol::messages::views::Step;
use tender_protocol::{
    AgentEpoch, AgentId, Cost, Health, Name, Quantities, Reason, Resources, TaskId, TaskKind, TaskSpec,
    TaskState, Time,
};

const LONGEST_HISTORY: usize = 16;

/// A task as the leader knows it.
pub(crate) struct Task {
    pub(crate) name: Option<Name>,
    pub(crate) note: Bytes,
    pub(crate) unreserved: Option<Box<Quantities>>,
    pub(crate) kind: TaskKind,
    pub(crate) resources: Resources,
    /// The agent on which the task was launched, and that agent's epoch.
    pub(crate) epoch: AgentEpoch,
    pub(crate) launched: Time,
    /// The task's state. Only `lifecycle` changes it, so that the ledger follows.
    pub(super) state: TaskState,
    /// Whether this leader has launched the task. Of another's, `Staging` means only that no more is known yet.
    is_launched_here: bool,
    /// The task's health, as its agent last said.
    pub(crate) reported_health: Health,
    /// The number of the latest status that the agent is known to have made.
    pub(crate) sequence: u32,
    /// The number of the latest status in `history`.
    pub(crate) recorded: u32,
    pub(crate) history: Vec<Step>,
    /// Whether the task's end came with a result, which only its agent keeps.
    pub(crate) has_result: bool,
    pub(crate) kill_requested: bool,
    /// Why the task is being killed, if that is the cluster's doing and not its owner's.
    pub(crate) eviction: Option<Box<Reason>>,
    pub(crate) usage: Usage,
    /// The first member of the task's gang.
    pub(crate) gang: Option<TaskId>,
    /// Whether the task's end was acknowledged, or decided here. Such a task is kept only for readers.
    pub(crate) retired: bool,
    /// Whether the task's end was decided here, and no scheduler has acknowledged that.
    pub(crate) is_unheard: bool,
    pub(crate) command: Option<CommandLine>,
    /// When its framework asked for room for it.
    pub(crate) wanted: Option<Time>,
    /// Whether `launched` is by its agent's clock, and not by this leader's.
    pub(super) has_agents_time: bool,
    /// When the task ended, by the same clock as `launched`, if this leader has seen that.
    pub(crate) ended: Option<Time>,
    pub(crate) cost: Cost,
    /// Whether the task has been live under this leader, and is not yet in its counters of usage.
    pub(super) is_uncharged: bool,
}

impl Task {
    pub(crate) fn new(kind: TaskKind, epoch: AgentEpoch, launched: Time) -> Self {
        Task {
            name: None,
            note: Bytes::new(),
            unreserved: None,
            kind,
            resources: Resources::default(),
            epoch,
            launched,
            state: TaskState::Staging,
            is_launched_here: false,
            reported_health: Health::Unchecked,
            sequence: 0,
            recorded: 0,
            history: Vec::new(),
            has_result: false,
            kill_requested: false,
            eviction: None,
            usage: Usage::default(),
            gang: None,
            retired: false,
            is_unheard: false,
            command: None,
            wanted: None,
            has_agents_time: false,
            ended: None,
            cost: Cost::default(),
            is_uncharged: true,
        }
    }

    pub(crate) fn launched(spec: &TaskSpec, epoch: AgentEpoch, now: Time) -> Self {
        Task {
            name: spec.name.clone(),
            note: spec.note.clone(),
            unreserved: spec.unreserved.clone(),
            resources: spec.resources.clone(),
            reported_health: spec.work.first_health(),
            is_launched_here: true,
            ..Task::new(spec.work.kind(), epoch, now)
        }
    }

    pub(crate) fn state(&self) -> TaskState {
        self.state
    }

    pub(crate) fn is_live(&self) -> bool {
        !self.state.is_terminal()
    }

    /// Whether the task has a process of its own, and is not assigned to an executor.
    pub(crate) fn is_process(&self) -> bool {
        !matches!(self.kind, TaskKind::Assigned(_))
    }

    pub(crate) fn health(&self) -> Health {
        if self.kill_requested { Health::Stopping } else { self.reported_health }
    }

    /// What caused the task's present state, if that is known.
    pub(crate) fn reason(&self) -> Option<&Reason> {
        let told = self.history.last().filter(|step| step.state == self.state);
        let eviction = self.eviction.as_deref().filter(|_| self.state == TaskState::Preempted);
        told.and_then(|step| step.reason.as_ref()).or(eviction)
    }

    /// The task as it is told to a scheduler that takes over.
    pub(crate) fn recovered_task(&self, id: TaskId) -> RecoveredTask {
        RecoveredTask {
            claim: Claim { task: id, kind: self.kind, epoch: self.epoch, gang: self.gang },
            name: self.name.clone(),
            resources: self.resources.clone(),
            state: self.state,
            health: self.health(),
            sequence: self.sequence,
            note: self.note.clone(),
        }
    }

    /// The task as the history has it. A live one is given as if it had ended now.
    pub(crate) fn as_record(&self, id: TaskId, now: Time) -> TaskRecord {
        let ended = self.ended.unwrap_or(now).max(self.launched);
        // The steps are by the agent's clock, so only the time between them can be used.
        let start =
            self.history.iter().find(|step| step.state == TaskState::Running).zip(self.history.last());
        let started =
            start.map(|(start, end)| Time(ended.0.saturating_sub(end.at.0.saturating_sub(start.at.0))));
        let so_far = Cost { cpu_seconds: self.usage.cpu_seconds, peak_mem: None };
        TaskRecord {
            id,
            name: self.name.clone(),
            kind: self.kind,
            agent: self.epoch.agent,
            agent_name: None,
            command: self.command.clone(),
            resources: self.resources.clone(),
            gang: self.gang,
            wanted: self.wanted,
            launched: self.launched,
            started: started.filter(|_| !self.has_agents_time).map(|started| started.max(self.launched)),
            ended,
            state: self.state,
            reason: self.reason().cloned(),
            cost: if self.is_live() { so_far } else { self.cost },
            is_presumed: false,
        }
    }

    pub(crate) fn change_from(&self, id: TaskId, before: Option<TaskState>) -> TaskChange {
        TaskChange {
            id,
            agent: self.epoch.agent,
            launched: self.is_launched_here.then_some(self.launched),
            before,
            state: self.state,
        }
    }

    pub(crate) fn record(&mut self, step: Step) {
        if self.history.len() == LONGEST_HISTORY {
            self.history.remove(0);
        }
        // Most tasks have one step or two.
        self.history.reserve_exact(1);
        self.history.push(step);
    }
}

/// A task that is new to the table, or has come to another state.
pub(crate) struct TaskChange {
    pub(crate) id: TaskId,
    pub(crate) agent: AgentId,
    /// When the task was launched, if this leader launched it.
    pub(crate) launched: Option<Time>,
    pub(crate) before: Option<TaskState>,
    pub(crate) state: TaskState,
}

impl TaskChange {
    pub(crate) fn has_ended(&self) -> bool {
        self.state.is_terminal() && !self.before.is_some_and(TaskState::is_terminal)
    }
}
