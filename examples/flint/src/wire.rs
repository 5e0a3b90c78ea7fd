//! What the driver and the executors say to each other.
//!
//! An executor's first task holds a [`Setup`] and returns a port. Every later one holds a [`TaskDescription`] and returns
//! an [`Outcome`]. Those go through Tender. Bulk data does not: each stream of a direct connection begins with a
//! [`Request`].

use std::ffi::OsString;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_sdk::TaskId;

/// Data up to this size travels inside a task description or an outcome, which saves a round trip.
pub(crate) const INLINE_BYTES: usize = 16 << 10;

/// Names a node of the plan. A node's inputs have lower ids than it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct NodeId(pub(crate) u64);

impl NodeId {
    pub(crate) fn part(self, partition: usize) -> PartitionId {
        PartitionId { node: self, partition }
    }

    /// The range that holds all of this node's partitions.
    pub(crate) fn parts(self) -> RangeInclusive<PartitionId> {
        self.part(0)..=self.part(usize::MAX)
    }
}

/// One partition of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct PartitionId {
    pub(crate) node: NodeId,
    pub(crate) partition: usize,
}

/// Counts how often all of a node's outputs have been given up, to be made anew.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Generation(u32);

impl Generation {
    pub(crate) fn next(self) -> Self {
        Generation(self.0 + 1)
    }
}

/// Names what one partition of a stage or a cache holds in one generation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OutputId {
    pub(crate) part: PartitionId,
    pub(crate) generation: Generation,
}

/// Who keeps a stage's output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Destination {
    Executor,
    Driver,
}

/// What an executor needs to start: the key and the host of its listener, and its size.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) key: Bytes,
    pub(crate) host: String,
    pub(crate) slots: usize,
    pub(crate) memory: usize,
}

/// What an executor needs to compute one partition of a stage.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TaskDescription {
    pub(crate) output: OutputId,
    pub(crate) destination: Destination,
    /// The earlier stages that the task reads.
    pub(crate) inputs: Vec<(NodeId, OutputLayout)>,
    /// The chunks of those input blocks that were small enough to come along.
    pub(crate) inline: Vec<(PartitionId, Vec<Bytes>)>,
    /// The partitions to read from a cache or to put there, and who has each.
    pub(crate) cached: Vec<(OutputId, Option<Address>)>,
    /// The process that serves the task's input files.
    pub(crate) files: Endpoint,
    /// Whether tasks have been failing. If so, the ends of earlier tasks must leave the executor before this one
    /// starts, or its crash would be blamed on one of them.
    pub(crate) may_crash: bool,
}

/// Who holds the outputs of which of a stage's partitions.
pub(crate) type OutputLayout = Arc<[(Endpoint, Vec<usize>)]>;

/// A process that holds data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Endpoint {
    Driver,
    Executor(Address),
}

/// Where an executor listens for direct connections.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) executor: TaskId,
    pub(crate) host: String,
    pub(crate) port: u16,
}

/// How an attempt at a task has ended.
pub(crate) type Outcome = Result<Success, Failure>;

/// What an executor reports of a task that has succeeded.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Success {
    pub(crate) took: Duration,
    /// The hash of the task's output.
    pub(crate) fingerprint: u64,
    /// The partitions that the task has found in the executor's cache, or put there.
    pub(crate) cached: Vec<PartitionId>,
    /// The chunks of an output for the driver, unless it was delivered directly.
    pub(crate) inline: Option<Vec<Bytes>>,
}

/// Why a task has failed, which decides what the scheduler does next.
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

/// The first message on a stream. It is answered with chunks, as [`transfer`](crate::transfer) describes, unless
/// its variant says otherwise.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// One block from the output of each of these partitions, after a chunk that says how many chunks each has.
    Blocks { stage: NodeId, partitions: Vec<usize>, block: usize },
    /// Asks an executor for all of a task's output, each chunk after one that holds the number of its block.
    Output(PartitionId),
    /// Asks an executor for a cached partition.
    Cached(PartitionId),
    /// Some bytes of an input file.
    File(OsString, Range<u64>),
    /// Asks the driver for a stage's program.
    Program(NodeId),
    /// Tells the driver that a task's output follows. The answer has no chunks.
    Deliver(OutputId),
    /// Tells an executor to keep a copy of another executor's output. The answer has no chunks.
    Adopt(OutputId, Address),
    /// Tells an executor that what these nodes made is no longer needed. It is not answered.
    Release(Vec<NodeId>),
    /// Tells an executor not to wait for this other one. It is not answered.
    Gone(TaskId),
    /// Tells an executor that these attempts are about to be killed, but only to get them out of the queue. One
    /// that has started meanwhile is to go on. The answer has no chunks.
    Spare(Vec<TaskId>),
}
