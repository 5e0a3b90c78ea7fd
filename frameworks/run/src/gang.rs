//! What it means for a gang when a member ends badly: the others are killed, and all run again or none.

use serde::{Deserialize, Serialize};
use tender_sdk::TaskState;

use super::job::Failure;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Gang {
    failures: u32,
    /// Why this try is over.
    cause: Option<Failure>,
    /// With notice of preemption, one member may crash because another has gone.
    pub(super) is_warned: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Sequel {
    Again(Failure),
    Failed(Failure),
}

impl Gang {
    /// Says whether it is the first of this try.
    pub(super) fn note(&mut self, failure: Failure) -> bool {
        let is_first = self.cause.is_none();
        self.is_warned |= failure.state == TaskState::Preempted;
        // Those that never started only follow from the one that is invalid.
        if is_first || failure.state == TaskState::Invalid {
            self.cause = Some(failure);
        }
        is_first
    }

    pub(super) fn is_broken(&self) -> bool {
        self.cause.is_some()
    }

    /// Call it when every member has ended. Nothing if all have succeeded.
    pub(super) fn conclude(&mut self, retries: u32) -> Option<Sequel> {
        let (cause, was_warned) = (self.cause.take()?, std::mem::take(&mut self.is_warned));
        Some(match cause.state {
            TaskState::NeverStarted | TaskState::Preempted => Sequel::Again(cause),
            TaskState::Failed | TaskState::Lost if was_warned => Sequel::Again(cause),
            TaskState::Failed | TaskState::Lost if self.failures < retries => {
                self.failures += 1;
                Sequel::Again(cause)
            }
            _ => Sequel::Failed(cause),
        })
    }
}
