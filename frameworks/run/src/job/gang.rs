//! What it means for a gang when a member ends badly: the others are killed, and all run again or none.

use serde::{Deserialize, Serialize};
use tender_sdk::TaskState;

use super::Failure;

/// The state of a job whose tasks stand or fall together.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Gang {
    /// How many of the gang's attempts have used up a retry.
    failures: u32,
    /// How many of the gang's attempts may have run.
    attempts: u32,
    /// Whether the success of task 0 is that of the gang.
    has_leader: bool,
    has_leader_succeeded: bool,
    /// The failure that has ended the present attempt.
    cause: Option<Failure>,
    /// Whether the gang has notice of preemption or of a drain. A member may then crash because another has gone,
    /// which costs no retry.
    pub(super) is_warned: bool,
}

/// What follows an attempt in which a member did not succeed.
#[derive(Debug, PartialEq)]
pub(super) enum GangOutcome {
    Retry(Failure),
    Failed(Failure),
}

impl Gang {
    pub(crate) fn new(has_leader: bool) -> Self {
        Gang { has_leader, ..Gang::default() }
    }

    pub(super) fn attempt(&self) -> u32 {
        self.attempts
    }

    /// Records a member's success, and says whether that makes the others needless.
    pub(super) fn record_success(&mut self, index: u64) -> bool {
        let is_leader = self.has_leader && index == 0;
        self.has_leader_succeeded |= is_leader;
        is_leader
    }

    /// Records a member's failure, and says whether it is the first of this attempt.
    pub(super) fn record(&mut self, failure: Failure) -> bool {
        let is_first = !self.is_over();
        self.is_warned |= failure.state == TaskState::Preempted;
        // An invalid member is the real cause: the others never start because of it.
        if is_first || failure.state == TaskState::Invalid {
            self.cause = Some(failure);
        }
        is_first
    }

    /// Whether the members that are left of this attempt are to be killed.
    pub(crate) fn is_over(&self) -> bool {
        self.cause.is_some() || self.has_leader_succeeded
    }

    /// Closes an attempt whose members have all ended. It returns `None` if the gang has succeeded.
    pub(super) fn conclude(&mut self, retries: u32) -> Option<GangOutcome> {
        // A helper may fail because its leader has gone, and be heard of first.
        let cause = self.cause.take().filter(|_| !self.has_leader_succeeded)?;
        self.attempts += u32::from(cause.state != TaskState::NeverStarted);
        let was_warned = std::mem::take(&mut self.is_warned);
        Some(match cause.state {
            TaskState::NeverStarted | TaskState::Preempted => GangOutcome::Retry(cause),
            TaskState::Failed | TaskState::Lost if was_warned => GangOutcome::Retry(cause),
            TaskState::Failed | TaskState::Lost if self.failures < retries => {
                self.failures += 1;
                GangOutcome::Retry(cause)
            }
            _ => GangOutcome::Failed(cause),
        })
    }
}
