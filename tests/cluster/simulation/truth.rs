//! What really happened, against which all that schedulers are told is checked.

use std::collections::{BTreeMap, BTreeSet};

use tender_master::machine::Command;
use tender_protocol::messages::scheduler::Instance;
use tender_protocol::messages::views::Ending;
use tender_protocol::{AgentId, FrameworkId, Name, Reason, Status, TaskId, TaskState, Tenure, Time};

#[derive(Default)]
pub(super) struct Truth {
    tasks: BTreeMap<TaskId, Life>,
    /// As each machine was last told.
    tenures: BTreeMap<Name, Tenure>,
    /// For a machine that has rebooted or lost a keeper, how many launches there were before it next registered.
    wrecked: BTreeMap<Name, usize>,
    /// The last epoch in which each agent was stored as unreachable, and when.
    given_up: BTreeMap<AgentId, (u32, Time)>,
    pub(super) is_preempting: bool,
    pub(super) timed_out: BTreeSet<FrameworkId>,
    pub(super) counts: BTreeMap<String, u64>,
}

struct Life {
    place: (Name, Tenure),
    earlier_launches: usize,
    is_kill_asked: bool,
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

    pub(super) fn wreck(&mut self, machine: &Name) {
        self.wrecked.insert(machine.clone(), usize::MAX);
    }

    pub(super) fn registered(&mut self, machine: &Name, tenure: Tenure) {
        self.tenures.insert(machine.clone(), tenure);
        self.wrecked
            .entry(machine.clone())
            .and_modify(|launches| *launches = self.tasks.len().min(*launches));
    }

    pub(super) fn kill_asked(&mut self, task: TaskId) {
        self.tasks.entry(task).and_modify(|life| life.is_kill_asked = true);
    }

    pub(super) fn place_of(&self, task: TaskId) -> (Name, Tenure) {
        self.tasks[&task].place.clone()
    }

    pub(super) fn stored(&mut self, command: &Command, now: Time) {
        match *command {
            Command::LoseAgent(tenure, at) => _ = self.given_up.insert(tenure.agent, (tenure.epoch, at)),
            Command::StopWaiting(tenure, patience) => {
                let (epoch, at) = self.given_up[&tenure.agent];
                assert!(epoch >= tenure.epoch || at + patience <= now, "{command:?} came too soon");
            }
            Command::EndFramework(id, Ending::TimedOut) => _ = self.timed_out.insert(id),
            Command::RaiseVersion(_) => self.note("raised"),
            _ => {}
        }
    }

    pub(super) fn launched(&mut self, task: TaskId, place: (Name, Tenure), executor: Option<TaskId>) {
        let life = Life {
            place,
            earlier_launches: self.tasks.len(),
            is_kill_asked: false,
            executor,
            has_started: false,
            outcome: None,
            is_said_never_to_start: false,
            is_end_heard: false,
        };
        let earlier = self.tasks.insert(task, life);
        assert!(earlier.is_none(), "two launches got the id {task}");
    }

    pub(super) fn started(&mut self, task: TaskId, executor: Option<TaskId>) {
        let life = self.tasks.get_mut(&task).unwrap();
        assert!(!life.has_started, "{task} runs twice");
        assert!(!life.is_said_never_to_start, "{task} starts, after it was said never to have");
        assert_eq!(life.executor, executor, "{task} runs in the wrong place");
        life.has_started = true;
    }

    pub(super) fn stopped(&mut self, task: TaskId, has_succeeded: bool) {
        self.tasks.get_mut(&task).unwrap().outcome = Some(has_succeeded);
        for inside in self.tasks.values_mut().filter(|life| life.has_started && life.executor == Some(task)) {
            inside.outcome.get_or_insert(false);
        }
    }

    /// A scheduler is given this status.
    pub(super) fn told(&mut self, status: &Status) {
        self.note(status.state);
        let (task, has_suffered) = (status.task, self.has_suffered(&self.tasks[&status.task]));
        let may_be_killed = self.may_be_killed(task);
        let is_too_new_for_masters =
            matches!(&status.reason, Some(Reason::Invalid(why)) if why.contains("on every master"));
        if is_too_new_for_masters {
            self.note("too new for the masters");
        } else if let Some(Reason::AgentTooOld(_)) = status.reason {
            self.note("too new for the agent");
        }
        let life = self.tasks.get_mut(&task).unwrap();
        let is_true = match status.state {
            TaskState::Running => life.has_started,
            TaskState::Finished => {
                life.outcome == Some(true) && (life.executor.is_none() || status.data == task.to_string())
            }
            TaskState::Killed if !may_be_killed => false,
            TaskState::Preempted if !self.is_preempting => false,
            TaskState::Failed | TaskState::Killed | TaskState::Preempted => {
                !life.has_started || life.outcome.is_some()
            }
            TaskState::NeverStarted => !life.has_started,
            TaskState::Invalid => !life.has_started && is_too_new_for_masters,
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
    pub(super) fn check_all_announced(&self, to: Instance, in_checkpoints: Option<&BTreeSet<TaskId>>) {
        // It may have been replaced without knowing, and owes nothing for its successors.
        let is_owed = |(task, life): &(TaskId, &Life)| life.has_started && task.incarnation <= to.incarnation;
        for (task, life) in self.of(to.framework).filter(is_owed) {
            let is_heard = in_checkpoints.map_or(life.is_end_heard, |ended| ended.contains(&task));
            assert!(is_heard || self.has_suffered(life), "{task} ran, and its end was never announced");
        }
    }

    fn of(&self, framework: FrameworkId) -> impl Iterator<Item = (TaskId, &Life)> {
        self.tasks.range(TaskId::all_of(framework)).map(|(&task, life)| (task, life))
    }

    /// A task also ends with its executor, and a new leader does not know what the last one preempted.
    fn may_be_killed(&self, task: TaskId) -> bool {
        let life = &self.tasks[&task];
        life.is_kill_asked || self.is_preempting || life.executor.is_some_and(|it| self.may_be_killed(it))
    }

    /// Whether a fault of its agent has struck since the task got its place there.
    fn has_suffered(&self, Life { place: (machine, tenure), earlier_launches, .. }: &Life) -> bool {
        let is_outdated = self.tenures.get(machine).is_some_and(|latest| tenure.epoch < latest.epoch);
        self.given_up.get(&tenure.agent).is_some_and(|&(epoch, _)| tenure.epoch <= epoch)
            || self.wrecked.get(machine).is_some_and(|launches| earlier_launches < launches || is_outdated)
    }
}
