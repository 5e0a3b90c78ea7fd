//! What really happened, against which all that schedulers are told is checked.

use std::collections::{BTreeMap, BTreeSet};

use tender_master::machine::Command;
use tender_protocol::messages::views::Ending;
use tender_protocol::{AgentId, FrameworkId, Name, Status, TaskId, TaskState};

#[derive(Default)]
pub(super) struct Truth {
    tasks: BTreeMap<TaskId, Life>,
    pub(super) agents: BTreeMap<Name, AgentId>,
    /// The machines that have rebooted or lost a keeper.
    pub(super) wrecked: BTreeSet<Name>,
    /// The agents that have been stored as unreachable.
    given_up: BTreeSet<AgentId>,
    pub(super) timed_out: BTreeSet<FrameworkId>,
    pub(super) counts: BTreeMap<String, u64>,
}

#[derive(Default)]
struct Life {
    agent: Option<AgentId>,
    executor: Option<TaskId>,
    has_started: bool,
    /// Whether it succeeded, once it has stopped.
    outcome: Option<bool>,
    is_said_never_to_start: bool,
    is_end_heard: bool,
}

impl Truth {
    pub(super) fn note(&mut self, what: impl ToString) {
        *self.counts.entry(what.to_string()).or_default() += 1;
    }

    pub(super) fn stored(&mut self, command: &Command) {
        match *command {
            Command::LoseAgent(tenure, _) => _ = self.given_up.insert(tenure.agent),
            Command::EndFramework(id, Ending::TimedOut) => _ = self.timed_out.insert(id),
            _ => {}
        }
    }

    pub(super) fn launched(&mut self, task: TaskId, agent: AgentId) {
        let earlier = self.tasks.insert(task, Life { agent: Some(agent), ..Life::default() });
        assert!(earlier.is_none(), "two launches got the id {task}");
    }

    pub(super) fn started(&mut self, task: TaskId, executor: Option<TaskId>) {
        let life = self.tasks.get_mut(&task).unwrap();
        assert!(!life.has_started, "{task} runs twice");
        assert!(!life.is_said_never_to_start, "{task} starts, after it was said never to have");
        (life.has_started, life.executor) = (true, executor);
    }

    pub(super) fn stopped(&mut self, task: TaskId, has_succeeded: bool) {
        self.tasks.get_mut(&task).unwrap().outcome = Some(has_succeeded);
        for inside in self.tasks.values_mut().filter(|life| life.executor == Some(task)) {
            inside.outcome.get_or_insert(false);
        }
    }

    /// A scheduler is given this status.
    pub(super) fn told(&mut self, agent: AgentId, status: &Status) {
        self.note(status.state);
        let (task, has_suffered) = (status.task, self.has_suffered(agent));
        let life = self.tasks.get_mut(&task).unwrap();
        let is_true = match status.state {
            TaskState::Running => life.has_started,
            TaskState::Finished => {
                life.outcome == Some(true) && (life.executor.is_none() || status.data == task.to_string())
            }
            TaskState::Failed | TaskState::Killed | TaskState::Preempted => {
                !life.has_started || life.outcome.is_some()
            }
            TaskState::NeverStarted => !life.has_started,
            TaskState::Lost | TaskState::Unreachable => has_suffered,
            _ => false,
        };
        assert!(is_true, "this is untrue: {status:?}");
        life.is_said_never_to_start |=
            !life.has_started && status.state.is_terminal() && status.state != TaskState::Lost;
        life.is_end_heard |= status.state.is_terminal();
    }

    pub(super) fn is_running_any_of(&self, framework: FrameworkId) -> Option<TaskId> {
        self.of(framework).find(|(_, life)| life.has_started && life.outcome.is_none()).map(|(task, _)| task)
    }

    /// Only with the loss of its agent can a task that a dead scheduler launched go unannounced.
    pub(super) fn check_all_announced(
        &self,
        framework: FrameworkId,
        in_checkpoints: Option<&BTreeSet<TaskId>>,
    ) {
        for (task, life) in self.of(framework).filter(|(_, life)| life.has_started) {
            let is_heard = in_checkpoints.map_or(life.is_end_heard, |ended| ended.contains(&task));
            assert!(
                is_heard || self.has_suffered(life.agent.unwrap()),
                "{task} ran, and its end was never announced"
            );
        }
    }

    fn of(&self, framework: FrameworkId) -> impl Iterator<Item = (TaskId, &Life)> {
        self.tasks.range(TaskId::all_of(framework)).map(|(&task, life)| (task, life))
    }

    fn has_suffered(&self, agent: AgentId) -> bool {
        self.given_up.contains(&agent)
            || self.wrecked.iter().any(|name| self.agents.get(name) == Some(&agent))
    }
}
