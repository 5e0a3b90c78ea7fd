//! Which of a job's tasks to run next, and what each end means. It keeps nothing for a task that is not in flight.

mod gang;
mod memory;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;

use serde::{Deserialize, Serialize};
use tender_framework_base::plain;
use tender_sdk::{Reason, TaskId, TaskState};

use crate::indexes::{Indexes, Reruns};
use gang::GangOutcome;
use memory::MemoryNeed;

pub(super) use gang::Gang;

/// If so many tasks could not be started, and none could, the rest are not tried.
const MAX_FAILED_STARTS: u64 = 256;
/// How many of the tasks that are to be tried again are considered for one launch.
const LOOK_AHEAD: usize = 64;

/// The progress of a job. A detached job's checkpoint holds it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Job {
    count: u64,
    retries: u32,
    /// The indexes that have never been tried.
    untried: Indexes,
    retry_queue: VecDeque<Attempt>,
    live: HashMap<TaskId, Attempt>,
    /// The task that was launched last, by which a successor tells which inherited tasks are new to it.
    last_launch: Option<TaskId>,
    succeeded: u64,
    failed: u64,
    first_failure: Option<Failure>,
    failed_indexes: Reruns,
    /// The index whose task has used up the job's standard input, and so cannot run again.
    unrepeatable: Option<u64>,
    has_started_any: bool,
    is_stopping: bool,
    /// The gang's state, for as long as the tasks stand or fall together.
    pub(super) gang: Option<Gang>,
    pub(super) memory: MemoryNeed,
}

/// One try at the task with an index, after so many failures.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Attempt {
    pub(super) index: u64,
    failures: u32,
    /// How many earlier tries may have run. One that was preempted has, and is no failure.
    pub(super) number: u32,
}

/// A task that has ended without success.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Failure {
    index: u64,
    pub(super) task: TaskId,
    pub(super) state: TaskState,
    pub(super) reason: Option<Reason>,
}

/// What a status calls for.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Nothing,
    /// The task is pending again, or the whole gang is.
    Retry(Failure),
    /// The rest of the gang is to be killed.
    KillGang,
    Failed(Failure),
    /// Every other task would fail in the same way.
    Fatal(Failure),
}

impl Job {
    pub(super) fn new(indexes: Indexes, retries: u32) -> Self {
        Job { count: indexes.count(), untried: indexes, retries, ..Job::default() }
    }

    /// Takes the next attempt, which the caller must pass to [`Job::launched`]. A retry comes first, if `admits`
    /// accepts its index.
    pub(super) fn next_attempt(&mut self, mut admits: impl FnMut(u64) -> bool) -> Option<Attempt> {
        let position = self.retry_queue.iter().take(LOOK_AHEAD).position(|attempt| admits(attempt.index));
        if let Some(position) = position {
            return self.retry_queue.remove(position);
        }
        let number = self.gang.as_ref().map_or(0, Gang::attempt);
        self.untried.pop_within(0..u64::MAX).map(|index| Attempt { index, failures: 0, number })
    }

    /// The index of a live task.
    pub(super) fn index_of(&self, task: TaskId) -> Option<u64> {
        self.live.get(&task).map(|attempt| attempt.index)
    }

    /// Has the task with this index fail for good if it does not succeed now, and with it any gang.
    pub(super) fn forbid_retry(&mut self, index: u64) {
        self.unrepeatable = Some(index);
    }

    pub(super) fn launched(&mut self, task: TaskId, attempt: Attempt) {
        self.live.insert(task, attempt);
        self.last_launch = Some(task);
    }

    /// Takes in the tasks that were launched after this state was saved, in the order of their launches.
    ///
    /// An earlier attempt at the same index has ended badly, and an index that was passed over never reached an agent.
    pub(super) fn adopt(&mut self, tasks: impl IntoIterator<Item = (TaskId, Attempt)>) {
        let saved = self.last_launch;
        let newer = tasks.into_iter().filter(|&(task, _)| Some(task) > saved);
        let latest: BTreeMap<_, _> = newer.map(|(task, attempt)| (attempt.index, (task, attempt))).collect();
        let Some((&highest, &(task, _))) = latest.last_key_value() else { return };
        let passed = std::iter::from_fn(|| self.untried.pop_within(0..highest + 1));
        self.retry_queue.extend(passed.map(|index| Attempt { index, failures: 0, number: 0 }));
        self.retry_queue.retain(|attempt| !latest.contains_key(&attempt.index));
        self.live.retain(|_, attempt| !latest.contains_key(&attempt.index));
        self.live.extend(latest.into_values());
        self.last_launch = self.live().max();
        if let Some(gang) = self.gang.as_mut().filter(|_| (self.live.len() as u64) < self.count) {
            self.retry_queue.clear();
            let reason = Some(Reason::GangBroken);
            gang.record(Failure { index: highest, task, state: TaskState::NeverStarted, reason });
        }
    }

    /// How many tasks are yet to be launched.
    pub(super) fn pending(&self) -> u64 {
        self.untried.count() + self.retry_queue.len() as u64
    }

    /// Takes in a task's status, and says what the scheduler is to do about it.
    pub(super) fn update(&mut self, task: TaskId, state: TaskState, reason: Option<Reason>) -> Verdict {
        self.has_started_any |= state == TaskState::Running;
        if !state.is_terminal() {
            return Verdict::Nothing;
        }
        let Some(attempt) = self.live.remove(&task) else { return Verdict::Nothing };
        let failure = Failure { index: attempt.index, task, state, reason };
        match state {
            _ if self.is_stopping => Verdict::Nothing,
            _ if self.gang.is_some() => self.member_ended(failure),
            TaskState::Finished => {
                self.succeeded += 1;
                Verdict::Nothing
            }
            _ if self.unrepeatable == Some(attempt.index) => self.fail(failure),
            TaskState::NeverStarted | TaskState::Preempted => {
                let number = attempt.number + u32::from(state == TaskState::Preempted);
                self.retry_queue.push_back(Attempt { number, ..attempt });
                Verdict::Retry(failure)
            }
            TaskState::Failed | TaskState::Lost if attempt.failures < self.retries => {
                self.retry_queue.push_back(Attempt {
                    failures: attempt.failures + 1,
                    number: attempt.number + 1,
                    ..attempt
                });
                Verdict::Retry(failure)
            }
            _ => self.fail(failure),
        }
    }

    /// Takes in the end of a gang's member, and concludes the gang's attempt if that was the last.
    fn member_ended(&mut self, end: Failure) -> Verdict {
        let Some(gang) = &mut self.gang else { return Verdict::Nothing };
        let is_over =
            if end.state == TaskState::Finished { gang.record_success(end.index) } else { gang.record(end) };
        if !self.live.is_empty() {
            return if is_over { Verdict::KillGang } else { Verdict::Nothing };
        }
        match gang.conclude(self.retries) {
            None => self.succeeded = self.count,
            Some(GangOutcome::Retry(cause)) if self.unrepeatable.is_none() => {
                self.untried = Indexes::up_to(self.count);
                return Verdict::Retry(cause);
            }
            Some(GangOutcome::Failed(cause) | GangOutcome::Retry(cause)) => {
                self.failed = self.count;
                self.first_failure = Some(cause);
            }
        }
        Verdict::Nothing
    }

    /// Counts a task as failed for good.
    fn fail(&mut self, failure: Failure) -> Verdict {
        self.failed += 1;
        self.failed_indexes.insert(failure.index);
        self.first_failure.get_or_insert_with(|| failure.clone());
        // One agent may lack a program that others have, so wait to see whether any task starts.
        let none_can_start = matches!(failure.reason, Some(Reason::CannotStart(_))) && !self.has_started_any;
        match failure.state {
            TaskState::Invalid => Verdict::Fatal(failure),
            _ if none_can_start && (self.live.is_empty() || self.failed >= MAX_FAILED_STARTS) => {
                Verdict::Fatal(failure)
            }
            _ if none_can_start => Verdict::Nothing,
            _ => Verdict::Failed(failure),
        }
    }

    /// Gives the job up: it is done once its live tasks have ended in any way.
    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// Records whether the gang, if there is one, has notice that members are to be taken from it.
    pub(super) fn set_gang_warned(&mut self, is_warned: bool) {
        if let Some(gang) = &mut self.gang {
            gang.is_warned = is_warned;
        }
    }

    pub(super) fn live(&self) -> impl Iterator<Item = TaskId> {
        self.live.keys().copied()
    }

    pub(super) fn has_started_any(&self) -> bool {
        self.has_started_any
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub(super) fn running(&self) -> usize {
        self.live.len()
    }

    pub(super) fn ended(&self) -> u64 {
        self.succeeded + self.failed
    }

    pub(super) fn failed(&self) -> u64 {
        self.failed
    }

    pub(super) fn is_done(&self) -> bool {
        self.ended() == self.count || (self.is_stopping && self.live.is_empty())
    }

    pub(super) fn failed_indexes(&self) -> &Reruns {
        &self.failed_indexes
    }

    /// Whether a task that has failed would have been tried again, but for its standard input.
    pub(super) fn has_forgone_retry(&self) -> bool {
        let would_retry = |failure: &Failure| self.retries > 0 || failure.state == TaskState::Preempted;
        self.unrepeatable
            .is_some_and(|index| self.gang.is_some() || self.failed_indexes.indexes.first() == Some(index))
            && self.first_failure.as_ref().is_some_and(would_retry)
    }

    pub(super) fn first_failure(&self) -> Option<&Failure> {
        self.first_failure.as_ref()
    }
}

impl Attempt {
    /// The task's name. Listings show it, and it is all that a successor can learn of a task that its checkpoint
    /// lacks.
    pub(super) fn name(self) -> String {
        if self.failures == 0 {
            self.index.to_string()
        } else {
            format!("{} (retry {})", self.index, self.failures)
        }
    }

    /// Parses what [`Attempt::name`] has written.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (index, failures) = name.trim_end_matches(')').split_once(" (retry ").unwrap_or((name, "0"));
        let failures = failures.parse().ok()?;
        Some(Attempt { index: index.parse().ok()?, failures, number: failures })
    }
}

/// The index of a job's task, from the name that listings show.
pub fn index_of(task_name: &str) -> Option<u64> {
    Attempt::named(task_name).map(|attempt| attempt.index)
}

impl Failure {
    /// The exit status that a shell would have given for the task.
    pub(super) fn exit_status(&self) -> u8 {
        self.reason.as_ref().filter(|_| self.state == TaskState::Failed).map_or(1, Reason::exit_status).max(1)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match self.state {
            TaskState::Killed => "was killed",
            TaskState::Lost => "was lost",
            TaskState::Preempted => "was preempted",
            TaskState::Invalid => "is invalid",
            TaskState::NeverStarted => "did not start",
            _ => "failed",
        };
        write!(f, "task {} ({}) {outcome}", self.index, self.task)?;
        if let Some(reason) = &self.reason {
            write!(f, ": {}", plain(&reason.to_string()))?;
        }
        Ok(())
    }
}
