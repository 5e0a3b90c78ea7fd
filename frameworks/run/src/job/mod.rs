//! Which of a job's tasks to run next, and what each end means. It keeps nothing for a task that is not in flight.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;

use serde::{Deserialize, Serialize};
use tender_framework_base::plain;
use tender_sdk::{Reason, TaskId, TaskState};

use super::gang::{Gang, Sequel};

/// If so many tasks could not be started, and none could, the rest are not tried.
const HOPELESS_AFTER: u64 = 256;
/// How many of the tasks that are to be tried again are considered for one place.
const LOOK_AHEAD: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    count: u64,
    retries: u32,
    /// The lowest index that has never been tried.
    fresh: u64,
    again: VecDeque<Attempt>,
    live: HashMap<TaskId, Attempt>,
    last_launch: Option<TaskId>,
    succeeded: u64,
    failed: u64,
    first_failure: Option<Failure>,
    has_started_any: bool,
    is_stopping: bool,
    /// Present for as long as the tasks stand or fall together.
    pub(super) gang: Option<Gang>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Attempt {
    pub(super) index: u64,
    failures: u32,
}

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
    Again(Failure),
    /// The rest of the gang is to be killed.
    Broken,
    Failed(Failure),
    /// Every other task would fail in the same way.
    Hopeless(Failure),
}

impl Job {
    pub(super) fn new(count: u64, retries: u32) -> Self {
        let (again, live) = Default::default();
        Job {
            count,
            retries,
            fresh: 0,
            again,
            live,
            last_launch: None,
            succeeded: 0,
            failed: 0,
            first_failure: None,
            has_started_any: false,
            is_stopping: false,
            gang: None,
        }
    }

    /// Each must be given to [`Job::launched`]. An index that has been tried is passed over unless it is `welcome`.
    pub(super) fn next_attempt(&mut self, mut is_welcome: impl FnMut(u64) -> bool) -> Option<Attempt> {
        let place = self.again.iter().take(LOOK_AHEAD).position(|attempt| is_welcome(attempt.index));
        place.and_then(|place| self.again.remove(place)).or_else(|| {
            let index = Some(self.fresh).filter(|&index| index < self.count)?;
            self.fresh += 1;
            Some(Attempt { index, failures: 0 })
        })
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
        self.again.extend((self.fresh..highest).map(|index| Attempt { index, failures: 0 }));
        self.fresh = self.fresh.max(highest + 1);
        self.again.retain(|attempt| !latest.contains_key(&attempt.index));
        self.live.retain(|_, attempt| !latest.contains_key(&attempt.index));
        self.live.extend(latest.into_values());
        self.last_launch = self.live().max();
        if let Some(gang) = self.gang.as_mut().filter(|_| (self.live.len() as u64) < self.count) {
            self.again.clear();
            gang.note(Failure {
                index: highest,
                task,
                state: TaskState::NeverStarted,
                reason: Some(Reason::GangBroken),
            });
        }
    }

    /// How many tasks are yet to be launched.
    pub(super) fn pending(&self) -> u64 {
        self.count - self.fresh + self.again.len() as u64
    }

    pub(super) fn update(&mut self, task: TaskId, state: TaskState, reason: Option<Reason>) -> Verdict {
        self.has_started_any |= state == TaskState::Running;
        let Some(attempt) = state.is_terminal().then(|| self.live.remove(&task)).flatten() else {
            return Verdict::Nothing;
        };
        let failure = Failure { index: attempt.index, task, state, reason };
        match state {
            _ if self.is_stopping => Verdict::Nothing,
            _ if self.gang.is_some() => self.member_ended(failure),
            TaskState::Finished => {
                self.succeeded += 1;
                Verdict::Nothing
            }
            TaskState::NeverStarted | TaskState::Preempted => {
                self.again.push_back(attempt);
                Verdict::Again(failure)
            }
            TaskState::Failed | TaskState::Lost if attempt.failures < self.retries => {
                self.again.push_back(Attempt { failures: attempt.failures + 1, ..attempt });
                Verdict::Again(failure)
            }
            _ => self.fail(failure),
        }
    }

    fn member_ended(&mut self, end: Failure) -> Verdict {
        let Some(gang) = &mut self.gang else { return Verdict::Nothing };
        let has_broken = end.state != TaskState::Finished && gang.note(end);
        if !self.live.is_empty() {
            return if has_broken { Verdict::Broken } else { Verdict::Nothing };
        }
        match gang.conclude(self.retries) {
            None => self.succeeded = self.count,
            Some(Sequel::Failed(cause)) => (self.failed, self.first_failure) = (self.count, Some(cause)),
            Some(Sequel::Again(cause)) => {
                self.fresh = 0;
                return Verdict::Again(cause);
            }
        }
        Verdict::Nothing
    }

    fn fail(&mut self, failure: Failure) -> Verdict {
        self.failed += 1;
        self.first_failure.get_or_insert_with(|| failure.clone());
        // One agent may lack a program that others have, so wait to see whether any task starts.
        let none_can_start = matches!(failure.reason, Some(Reason::CannotStart(_))) && !self.has_started_any;
        match failure.state {
            TaskState::Invalid => Verdict::Hopeless(failure),
            _ if none_can_start && (self.live.is_empty() || self.failed >= HOPELESS_AFTER) => {
                Verdict::Hopeless(failure)
            }
            _ if none_can_start => Verdict::Nothing,
            _ => Verdict::Failed(failure),
        }
    }

    /// From now on the job is done when its live tasks, which this returns, have ended in any way.
    pub(super) fn stop(&mut self) -> impl Iterator<Item = TaskId> {
        self.is_stopping = true;
        self.live()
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

    pub(super) fn first_failure(&self) -> Option<&Failure> {
        self.first_failure.as_ref()
    }
}

impl Attempt {
    /// What listings show, and all that a successor can learn of a task that its checkpoint lacks.
    pub(super) fn name(self) -> String {
        if self.failures == 0 {
            self.index.to_string()
        } else {
            format!("{} (retry {})", self.index, self.failures)
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let (index, failures) = name.trim_end_matches(')').split_once(" (retry ").unwrap_or((name, "0"));
        Some(Attempt { index: index.parse().ok()?, failures: failures.parse().ok()? })
    }
}

impl Failure {
    /// The exit status that a shell would have given for the task.
    pub(super) fn exit_status(&self) -> u8 {
        self.reason.as_ref().filter(|_| self.state == TaskState::Failed).map_or(1, Reason::exit_status).max(1)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = match self.state {
            TaskState::Killed => "was killed",
            TaskState::Lost => "was lost",
            TaskState::Preempted => "was preempted",
            TaskState::Invalid => "is invalid",
            TaskState::NeverStarted => "did not start",
            _ => "failed",
        };
        write!(f, "task {} ({}) {fate}", self.index, self.task)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {}", plain(&reason.to_string())))
    }
}

#[cfg(test)]
mod tests;
