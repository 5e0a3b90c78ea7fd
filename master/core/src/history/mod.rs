//! What the masters are told of the past, and the arithmetic of accounting.
//!
//! The leader puts a [`Batch`] into the log a few times a second. The registry keeps almost none of it: each master
//! adds it to a store of its own, which is in `tender-history`. The same task can be in several batches, and that
//! store counts it once.

mod records;
mod samples;
mod tally;

use serde::{Deserialize, Serialize};
use tender_allocator::PastUse;
use tender_protocol::messages::history::Sample;
use tender_protocol::messages::views::{DriverRun, Ending};
use tender_protocol::{FrameworkId, Name, PoolPath, Priority, TaskId, TaskState, Time, User};

pub use records::Records;
pub use samples::SAMPLE_INTERVAL;
pub(crate) use samples::Samples;
pub use tally::{Hour, Period, Tally, overlap};

/// What has happened since the last batch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub mark: Mark,
    /// Whether some ends before this batch have found no room anywhere, and are lost.
    pub follows_loss: bool,
    pub frameworks: Vec<FrameworkUpdate>,
    pub samples: Vec<Sample>,
    /// Each change in the number of the autoscaler's workers.
    pub workers: Vec<(Time, u64)>,
    /// What the next leader is to rank by, in place of what an earlier batch has said.
    pub past_use: Option<PastUse>,
}

/// A moment in the cluster's past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The newest framework that there had been.
    pub framework: FrameworkId,
    pub at: Time,
}

impl Default for Mark {
    fn default() -> Self {
        Mark { framework: FrameworkId(0), at: Time(0) }
    }
}

/// What has happened to one framework.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameworkUpdate {
    pub id: FrameworkId,
    /// The framework as it is now. It is absent once its end has been recorded, after which only a late task is news.
    pub framework: Option<FrameworkRecord>,
    pub tasks: Records,
}

/// What is remembered of a framework itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameworkRecord {
    pub name: Name,
    pub user: User,
    pub pool: PoolPath,
    pub priority: Priority,
    pub submitted: Time,
    pub is_detached: bool,
    pub is_service: bool,
    /// Whether it began before the cluster kept a history, so that some of its tasks may be missing.
    pub predates_history: bool,
    pub end: Option<FrameworkEnd>,
}

/// How a framework has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameworkEnd {
    pub ending: Ending,
    /// When it ended, unless that was before the cluster kept a history.
    pub at: Option<Time>,
    pub driver_runs: Vec<DriverRun>,
    pub revision: u64,
}

/// How many of a framework's tasks have ended, without its drivers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub all: u64,
    pub finished: u64,
    /// The tasks that have failed or were lost.
    pub failed: u64,
}

impl Counts {
    /// What one task counts for that has ended in this state.
    pub fn of(id: TaskId, state: TaskState) -> Self {
        if id.is_driver() {
            return Counts::default();
        }
        let failed = matches!(state, TaskState::Failed | TaskState::Lost).into();
        Counts { all: 1, finished: (state == TaskState::Finished).into(), failed }
    }

    pub fn add(&mut self, other: Counts) {
        self.all += other.all;
        self.finished += other.finished;
        self.failed += other.failed;
    }

    pub fn subtract(&mut self, other: Counts) {
        self.all = self.all.saturating_sub(other.all);
        self.finished = self.finished.saturating_sub(other.finished);
        self.failed = self.failed.saturating_sub(other.failed);
    }
}

/// What the leader knows of usage that the store may not have yet.
#[derive(Debug, PartialEq)]
pub struct Unrecorded {
    pub now: Time,
    /// The ends that are on their way, and then the live tasks, as if they had ended now.
    pub frameworks: Vec<FrameworkUpdate>,
    pub warnings: Vec<String>,
}
