//! What the master knows of one task.

use bytes::Bytes;
use tender_protocol::messages::agent::Usage;
use tender_protocol::messages::scheduler::{Bequest, Claim};
use tender_protocol::messages::views::Step;
use tender_protocol::{
    AgentId, Health, Name, Quantities, Reason, Resources, TaskId, TaskKind, TaskSpec, TaskState, Tenure, Time,
};

const LONGEST_HISTORY: usize = 16;

pub(super) struct Task {
    pub(super) name: Option<Name>,
    pub(super) note: Bytes,
    pub(super) unreserved: Option<Box<Quantities>>,
    pub(super) kind: TaskKind,
    pub(super) resources: Resources,
    /// Where, and in which stay of that agent, it was launched.
    pub(super) tenure: Tenure,
    pub(super) launched: Time,
    pub(super) state: TaskState,
    /// By this leader. Of another's task, `Staging` means only that no more is known yet.
    is_launched_here: bool,
    /// As its agent last said.
    pub(super) reported_health: Health,
    /// Of the latest status that its agent is known to have made.
    pub(super) sequence: u32,
    /// Of the latest status in `history`.
    pub(super) recorded: u32,
    pub(super) history: Vec<Step>,
    /// Its end came with a result, which only its agent keeps.
    pub(super) has_result: bool,
    pub(super) kill_requested: bool,
    /// Why, if that was the cluster's doing and not its owner's.
    pub(super) eviction: Option<Box<Reason>>,
    pub(super) usage: Usage,
    /// The first member of its gang.
    pub(super) gang: Option<TaskId>,
    /// Its end was acknowledged, or decided here. It is kept only for readers.
    pub(super) retired: bool,
    /// Its end was decided here, and no scheduler has acknowledged that.
    pub(super) is_unheard: bool,
}

impl Task {
    pub(super) fn new(kind: TaskKind, tenure: Tenure, launched: Time) -> Self {
        Task {
            name: None,
            note: Bytes::new(),
            unreserved: None,
            kind,
            resources: Resources::default(),
            tenure,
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
        }
    }

    pub(super) fn launched(spec: &TaskSpec, tenure: Tenure, now: Time) -> Self {
        let (name, resources) = (spec.name.clone(), spec.resources.clone());
        Task {
            name,
            note: spec.note.clone(),
            unreserved: spec.unreserved.clone(),
            resources,
            reported_health: spec.work.first_health(),
            is_launched_here: true,
            ..Task::new(spec.work.kind(), tenure, now)
        }
    }

    pub(super) fn is_live(&self) -> bool {
        !self.state.is_terminal()
    }

    pub(super) fn health(&self) -> Health {
        if self.kill_requested { Health::Stopping } else { self.reported_health }
    }

    /// What caused its present state, if that is known.
    pub(super) fn reason(&self) -> Option<&Reason> {
        let told = self.history.last().filter(|step| step.state == self.state);
        let eviction = self.eviction.as_deref().filter(|_| self.state == TaskState::Preempted);
        told.and_then(|step| step.reason.as_ref()).or(eviction)
    }

    pub(super) fn bequest(&self, id: TaskId) -> Bequest {
        Bequest {
            claim: Claim { task: id, kind: self.kind, tenure: self.tenure, gang: self.gang },
            name: self.name.clone(),
            resources: self.resources.clone(),
            state: self.state,
            health: self.health(),
            sequence: self.sequence,
            note: self.note.clone(),
        }
    }

    pub(super) fn change_from(&self, id: TaskId, before: Option<TaskState>) -> TaskChange {
        TaskChange {
            id,
            agent: self.tenure.agent,
            launched: self.is_launched_here.then_some(self.launched),
            before,
            state: self.state,
        }
    }

    pub(super) fn record(&mut self, step: Step) {
        if self.history.len() == LONGEST_HISTORY {
            self.history.remove(0);
        }
        // Most tasks have one step or two.
        self.history.reserve_exact(1);
        self.history.push(step);
    }
}

/// A task that is new to the table, or has come to another state.
pub(super) struct TaskChange {
    pub(super) id: TaskId,
    pub(super) agent: AgentId,
    /// If this leader has launched it.
    pub(super) launched: Option<Time>,
    pub(super) before: Option<TaskState>,
    pub(super) state: TaskState,
}

impl TaskChange {
    pub(super) fn has_ended(&self) -> bool {
        self.state.is_terminal() && !self.before.is_some_and(TaskState::is_terminal)
    }
}
