//! Which of a job's tasks to run next, and what each end means. It keeps nothing for a task that is not in flight.

use std::collections::{HashMap, VecDeque};
use std::fmt;

use tender_sdk::{Reason, TaskId, TaskState};

use super::gang::{Gang, Sequel};
use crate::print::plain;

/// If so many tasks could not be started, and none could, the rest are not tried.
const HOPELESS_AFTER: u64 = 256;

pub(super) struct Job {
    count: u64,
    retries: u32,
    /// The lowest index that has never been tried.
    fresh: u64,
    again: VecDeque<Attempt>,
    live: HashMap<TaskId, Attempt>,
    succeeded: u64,
    failed: u64,
    first_failure: Option<Failure>,
    has_started_any: bool,
    is_stopping: bool,
    /// Present for as long as the tasks stand or fall together.
    pub(super) gang: Option<Gang>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Attempt {
    pub(super) index: u64,
    failures: u32,
}

#[derive(Clone, Debug, PartialEq)]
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
            succeeded: 0,
            failed: 0,
            first_failure: None,
            has_started_any: false,
            is_stopping: false,
            gang: None,
        }
    }

    /// Each must be given to [`Job::launched`].
    pub(super) fn next_attempt(&mut self) -> Option<Attempt> {
        self.again.pop_front().or_else(|| {
            let index = Some(self.fresh).filter(|&index| index < self.count)?;
            self.fresh += 1;
            Some(Attempt { index, failures: 0 })
        })
    }

    pub(super) fn launched(&mut self, task: TaskId, attempt: Attempt) {
        self.live.insert(task, attempt);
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

impl Failure {
    /// The exit status that a shell would have given for the task.
    pub(super) fn exit_status(&self) -> u8 {
        let status = match (self.state, &self.reason) {
            (TaskState::Failed, Some(Reason::Exited(code))) => *code,
            (TaskState::Failed, Some(Reason::Signalled(signal))) => signal.saturating_add(128),
            (TaskState::Failed, Some(Reason::MemoryLimit(_))) => 128 + 9,
            _ => 1,
        };
        u8::try_from(status).unwrap_or(1).max(1)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = match self.state {
            TaskState::Killed => "was killed",
            TaskState::Lost => "was lost",
            TaskState::Preempted => "was preempted",
            TaskState::Invalid => "is invalid",
            _ => "failed",
        };
        write!(f, "task {} ({}) {fate}", self.index, self.task)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {}", plain(&reason.to_string())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u64) -> TaskId {
        format!("fw-1.1.{number}").parse().unwrap()
    }

    /// Launches the next attempt, and says its index and what its end calls for.
    fn run_one(job: &mut Job, state: TaskState) -> (u64, &'static str) {
        let attempt = job.next_attempt().unwrap();
        job.launched(id(0), attempt);
        let verdict = match job.update(id(0), state, None) {
            Verdict::Nothing => "done",
            Verdict::Again(_) => "again",
            Verdict::Broken => "broken",
            Verdict::Failed(_) => "failed",
            Verdict::Hopeless(_) => "hopeless",
        };
        (attempt.index, verdict)
    }

    #[test]
    fn only_failures_and_losses_use_up_retries() {
        use TaskState::*;
        let mut job = Job::new(4, 2);
        let ends = [Failed, NeverStarted, Preempted, Lost, Failed, Killed, Finished, Invalid]
            .map(|state| run_one(&mut job, state));
        let expected = [
            (0, "again"),
            (0, "again"),
            (0, "again"),
            (0, "again"),
            (0, "failed"),
            (1, "failed"),
            (2, "done"),
            (3, "hopeless"),
        ];
        assert_eq!((ends, job.is_done(), job.failed(), job.next_attempt()), (expected, true, 3, None));
    }

    #[test]
    fn a_gang_runs_again_or_fails_as_a_whole() {
        use TaskState::*;
        let mut job = Job { gang: Some(Gang::default()), ..Job::new(3, 1) };
        let mut try_once = |ends: [TaskState; 3]| {
            let attempts: Vec<_> = std::iter::from_fn(|| job.next_attempt()).collect();
            assert_eq!(attempts.len(), 3);
            attempts.into_iter().for_each(|attempt| job.launched(id(attempt.index), attempt));
            let verdicts: Vec<_> =
                (0..).zip(ends).map(|(number, state)| job.update(id(number), state, None)).collect();
            let broken_at = verdicts.iter().position(|verdict| *verdict == Verdict::Broken);
            (broken_at, matches!(verdicts[2], Verdict::Again(_)), job.is_done())
        };
        assert_eq!(try_once([Failed, Preempted, Preempted]), (Some(0), true, false));
        assert_eq!(try_once([NeverStarted; 3]), (Some(0), true, false));
        assert_eq!(try_once([Finished, Lost, Killed]), (Some(1), true, false));
        assert_eq!(try_once([Finished, Finished, Failed]), (None, false, true));
        assert_eq!(job.first_failure().map(|failure| failure.index), Some(2));
    }

    #[test]
    fn a_program_that_starts_nowhere_ends_the_job_at_once() {
        for starts_somewhere in [false, true] {
            let mut job = Job::new(1_000_000, 0);
            (0..2).for_each(|number| {
                let attempt = job.next_attempt().unwrap();
                job.launched(id(number), attempt);
            });
            let missing = || Some(Reason::CannotStart("missing".into()));
            assert_eq!(job.update(id(0), TaskState::Failed, missing()), Verdict::Nothing);
            if starts_somewhere {
                job.update(id(1), TaskState::Running, None);
            }
            let verdict = job.update(id(1), TaskState::Failed, missing());
            assert_eq!(matches!(verdict, Verdict::Hopeless(_)), !starts_somewhere);
        }
    }
}
