//! Answering a scheduler that asks what has become of its tasks.

use tender_mesos::scheduler::{Doubt, Event};
use tender_mesos::status::{Source, State, TaskStatus};

use super::Bridge;
use super::statuses::status;
use super::updates::Task;

const REASON: &str = "RECONCILIATION";

/// What the cluster has stored of an agent.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::mesos) enum Standing {
    Registered,
    Unreachable,
    Gone,
    Unknown,
}

impl Bridge {
    /// With no doubts, it reports every task on an agent that is registered.
    pub(super) fn reconcile(&mut self, doubts: Vec<Doubt>) {
        let answers: Vec<_> = if doubts.is_empty() {
            let tasks = self.by_name.values().map(|id| &self.tasks[id]);
            tasks
                .filter(|task| (self.standing)(task.agent) == Standing::Registered)
                .map(|task| self.known(task))
                .collect()
        } else {
            let answer = |doubt: Doubt| match self.by_name.get(&doubt.task_id) {
                Some(id) => Some(self.known(&self.tasks[id])),
                None => self.unknown(doubt),
            };
            doubts.into_iter().filter_map(answer).collect()
        };
        answers.into_iter().for_each(|answer| self.tell(Event::Update { status: Box::new(answer) }));
    }

    fn known(&self, task: &Task) -> TaskStatus {
        let is_cut_off = !task.state.is_terminal() && (self.standing)(task.agent) == Standing::Unreachable;
        let answer = status(
            &task.note.id,
            (if is_cut_off { State::TaskUnreachable } else { task.state }, REASON),
            Source::Master,
            self.now,
        );
        self.addressed(task, TaskStatus { healthy: task.healthy, ..answer })
    }

    /// Nothing while an agent that may have it has yet to report to a new leader.
    fn unknown(&self, Doubt { task_id, agent_id }: Doubt) -> Option<TaskStatus> {
        let standing = agent_id.as_ref().map(|id| id.value.parse().map_or(Standing::Unknown, &self.standing));
        let state = match standing {
            None | Some(Standing::Registered) if !self.is_recovered => return None,
            None | Some(Standing::Unknown) => State::TaskUnknown,
            Some(Standing::Registered) => State::TaskGone,
            Some(Standing::Unreachable) => State::TaskUnreachable,
            Some(Standing::Gone) => State::TaskGoneByOperator,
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
