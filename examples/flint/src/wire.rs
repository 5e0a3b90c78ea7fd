//! What the driver and the executors say to each other.
//!
//! An executor's first task holds a [`Setup`] and returns a port. Every later one holds an [`Order`] and returns
//! an [`Outcome`]. Those go through Tender. Bulk data does not: each stream of a direct connection begins with a
//! [`Request`].

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_sdk::TaskId;

use crate::plan::{Destination, Edition, Part, StepId};

/// Data up to this size travels inside an order or an outcome, which saves a round trip.
pub(crate) const INLINE_BYTES: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) key: Bytes,
    pub(crate) host: String,
    pub(crate) slots: usize,
    pub(crate) memory: usize,
}

/// Computes one partition of a stage.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) part: Part,
    pub(crate) edition: Edition,
    pub(crate) destination: Destination,
    /// The earlier stages that it reads.
    pub(crate) inputs: Vec<(StepId, Layout)>,
    /// The chunks of those blocks that were small enough to come along.
    pub(crate) enclosed: Vec<(Part, Vec<Bytes>)>,
    /// The partitions to read from a cache or to put there, and who has each.
    pub(crate) cached: Vec<(Part, Edition, Option<Address>)>,
    /// Who has the files that it reads.
    pub(crate) files: Place,
    /// Tasks have been failing. So the ends of earlier tasks must leave the executor before it starts, or its
    /// crash would be blamed on one of them.
    pub(crate) may_crash: bool,
}

/// Who holds the outputs of which of a stage's partitions.
pub(crate) type Layout = Arc<[(Place, Vec<usize>)]>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Place {
    Driver,
    Executor(Address),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) executor: TaskId,
    pub(crate) host: String,
    pub(crate) port: u16,
}

pub(crate) type Outcome = Result<Success, Failure>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Success {
    pub(crate) took: Duration,
    /// The hash of its output.
    pub(crate) fingerprint: u64,
    /// What the executor now has in its cache.
    pub(crate) cached: Vec<Part>,
    /// The chunks of an output for the driver, unless it was delivered directly.
    pub(crate) enclosed: Option<Vec<Bytes>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Failure {
    /// The task was killed, or was cut off from the driver.
    #[error("it was stopped")]
    Stopped,
    /// Another executor did not give what it should hold.
    #[error("{1}")]
    Unreachable(TaskId, String),
    /// Another attempt may do better.
    #[error("{0}")]
    Retryable(String),
    /// Another attempt would fail in the same way.
    #[error("{0}")]
    Fatal(String),
}

impl From<io::Error> for Failure {
    /// A failure that had to pass through [`io::Read`] comes out as it went in.
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Failure::Retryable(error.to_string()))
    }
}

/// Each is answered with chunks, as `transfer` describes, unless it says otherwise.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// One block from the output of each of these partitions, after a chunk that says how many chunks each has.
    Blocks { stage: StepId, partitions: Vec<usize>, block: usize },
    /// Of an executor: all of a task's output, each chunk after one that holds the number of its block.
    Output(Part),
    /// Of an executor: a cached partition.
    Cached(Part),
    /// Some bytes of an input file.
    File(OsString, Range<u64>),
    /// Of the driver: a stage's program.
    Program(StepId),
    /// To the driver: a task's output follows. The answer has no chunks.
    Deliver(Part, Edition),
    /// From the driver: keep a copy of this output of another executor. The answer has no chunks.
    Adopt(Part, Edition, Address),
    /// From the driver, unanswered: what these steps made is no longer needed.
    Release(Vec<StepId>),
    /// From the driver, unanswered: do not wait for this executor.
    Gone(TaskId),
    /// From the driver: these attempts are about to be killed, but only to get them out of the queue. One that has
    /// started meanwhile is to go on. The answer has no chunks.
    Spare(Vec<TaskId>),
}
