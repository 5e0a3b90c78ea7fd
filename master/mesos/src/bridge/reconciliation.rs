//! Answering a scheduler that asks what has become of its tasks.

use tender_mesos::scheduler::ReconcileTask;
use tender_mesos::status::{Source, State, TaskStatus};
use tender_mesos::values::Id;
use tender_protocol::limits;

use super::Bridge;
use super::tasks::Task;
use super::updates::new_update;

const REASON: &str = "RECONCILIATION";

/// What the cluster has stored of an agent.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AgentStatus {
    Registered,
    Unreachable,
    Gone,
    Unknown,
}

impl Bridge {
    /// Reports on the named tasks. If none is named, it reports on every task whose agent is registered.
    pub(super) fn reconcile(&mut self, queries: Vec<ReconcileTask>) {
        if queries.is_empty() {
            self.unreconciled = Some(Id::default());
            return self.reconcile_some();
        }
        for query in queries {
            let answer = match self.by_name.get(&query.task_id) {
                Some(id) => self.report_known(&self.tasks[id]),
                None => self.report_unknown(query),
            };
            if let Some(answer) = answer {
                self.send_update(answer);
            }
        }
    }

    /// Sends the next page of an implicit reconciliation, if one is under way.
    pub(super) fn reconcile_some(&mut self) {
        let Some(first) = self.unreconciled.take() else { return };
        let mut rest = self.by_name.range(first..);
        let tasks = rest.by_ref().take(limits::PAGE_ROWS).map(|(_, id)| &self.tasks[id]);
        let registered = tasks.filter(|task| (self.agent_status)(task.agent) == AgentStatus::Registered);
        let answers: Vec<_> = registered.filter_map(|task| self.report_known(task)).collect();
        self.unreconciled = rest.next().map(|(name, _)| name.clone());
        for answer in answers {
            self.send_update(answer);
        }
    }

    /// The report on a task that the bridge has, or `None` while its agent has yet to say how it ended.
    fn report_known(&self, task: &Task) -> Option<TaskStatus> {
        let is_cut_off = !task.state.is_some_and(State::is_terminal)
            && (self.agent_status)(task.agent) == AgentStatus::Unreachable;
        let state = if is_cut_off { State::TaskUnreachable } else { task.state? };
        let answer = new_update(&task.note.id, (state, REASON), Source::Master, self.now);
        Some(self.addressed(task, TaskStatus { healthy: task.healthy, ..answer }))
    }

    /// The report on a task that the bridge lacks, or `None` while an agent that may have it has yet to report to a
    /// new leader.
    fn report_unknown(&self, ReconcileTask { task_id, agent_id }: ReconcileTask) -> Option<TaskStatus> {
        let agent =
            agent_id.as_ref().map(|id| id.value.parse().map_or(AgentStatus::Unknown, &self.agent_status));
        let state = match agent {
            None | Some(AgentStatus::Registered) if !self.is_recovered => return None,
            None | Some(AgentStatus::Unknown) => State::TaskUnknown,
            Some(AgentStatus::Registered) => State::TaskGone,
            Some(AgentStatus::Unreachable) => State::TaskUnreachable,
            Some(AgentStatus::Gone) => State::TaskGoneByOperator,
        };
        let answer = new_update(&task_id, (state, REASON), Source::Master, self.now);
        let message = Some("the master has no such task".into());
        Some(TaskStatus { state: self.visible_state(state), agent_id, message, ..answer })
    }
}
