//! Answering a scheduler that asks what has become of its tasks.

use tender_mesos::scheduler::{Event, ReconcileTask};
use tender_mesos::status::{Source, State, TaskStatus};
use tender_mesos::values::Id;
use tender_protocol::limits;

use super::statuses::status;
use super::tasks::Task;
use super::{Bridge, Effect};

const REASON: &str = "RECONCILIATION";

/// What the cluster has stored of an agent.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AgentStatus {
    Registered,
    Unreachable,
    Gone,
    Unknown,
}

fn told(answer: TaskStatus) -> Effect {
    Effect::Event(Event::Update { status: Box::new(answer) })
}

impl Bridge {
    /// With no doubts, it reports every task on an agent that is registered.
    pub(super) fn reconcile(&mut self, doubts: Vec<ReconcileTask>) {
        if doubts.is_empty() {
            self.unreconciled = Some(Id::default());
            return self.reconcile_some();
        }
        for doubt in doubts {
            let answer = match self.by_name.get(&doubt.task_id) {
                Some(id) => self.known(&self.tasks[id]),
                None => self.unknown(doubt),
            };
            self.effects.extend(answer.map(told));
        }
    }

    /// Goes on with the report on every task.
    pub(super) fn reconcile_some(&mut self) {
        let Some(first) = self.unreconciled.take() else { return };
        let mut rest = self.by_name.range(first..);
        let tasks = rest.by_ref().take(limits::PAGE_ROWS).map(|(_, id)| &self.tasks[id]);
        let registered = tasks.filter(|task| (self.standing)(task.agent) == AgentStatus::Registered);
        let answers: Vec<_> = registered.filter_map(|task| self.known(task)).map(told).collect();
        self.unreconciled = rest.next().map(|(name, _)| name.clone());
        self.effects.extend(answers);
    }

    fn known(&self, task: &Task) -> Option<TaskStatus> {
        let is_cut_off = !task.state.is_some_and(State::is_terminal)
            && (self.standing)(task.agent) == AgentStatus::Unreachable;
        let state = if is_cut_off { State::TaskUnreachable } else { task.state? };
        let answer = status(&task.note.id, (state, REASON), Source::Master, self.now);
        Some(self.addressed(task, TaskStatus { healthy: task.healthy, ..answer }))
    }

    /// Nothing while an agent that may have it has yet to report to a new leader.
    fn unknown(&self, ReconcileTask { task_id, agent_id }: ReconcileTask) -> Option<TaskStatus> {
        let standing =
            agent_id.as_ref().map(|id| id.value.parse().map_or(AgentStatus::Unknown, &self.standing));
        let state = match standing {
            None | Some(AgentStatus::Registered) if !self.is_recovered => return None,
            None | Some(AgentStatus::Unknown) => State::TaskUnknown,
            Some(AgentStatus::Registered) => State::TaskGone,
            Some(AgentStatus::Unreachable) => State::TaskUnreachable,
            Some(AgentStatus::Gone) => State::TaskGoneByOperator,
        };
        let answer = status(&task_id, (state, REASON), Source::Master, self.now);
        Some(TaskStatus {
            state: self.as_told(state),
            agent_id,
            message: Some("the master has no such task".into()),
            ..answer
        })
    }
}
