//! What it means for a gang when a member ends badly: the others are killed, and all run again or none.

use serde::{Deserialize, Serialize};
use tender_sdk::TaskState;

use super::Failure;

/// The state of a job whose tasks stand or fall together.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Gang {
    /// How many of the gang's attempts have used up a retry.
    failures: u32,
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
    /// Records a member's failure, and says whether it is the first of this attempt.
    pub(super) fn record(&mut self, failure: Failure) -> bool {
        let is_first = self.cause.is_none();
        self.is_warned |= failure.state == TaskState::Preempted;
        // An invalid member is the real cause: the others never start because of it.
        if is_first || failure.state == TaskState::Invalid {
            self.cause = Some(failure);
        }
        is_first
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.cause.is_some()
    }

    /// Closes an attempt whose members have all ended. It returns `None` if they have all succeeded.
    pub(super) fn conclude(&mut self, retries: u32) -> Option<GangOutcome> {
        let cause = self.cause.take()?;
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
