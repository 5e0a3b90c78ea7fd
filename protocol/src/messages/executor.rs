//! Between an executor and its agent, over a Unix socket.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Secret, Versions};
use crate::codec::Versioned;
use crate::{Refusal, TaskId, Version};

/// The environment variable that holds the path of the agent's socket.
pub const SOCKET_VARIABLE: &str = "TENDER_AGENT_SOCKET";
/// The environment variable that holds the secret for [`Hello`].
pub const SECRET_VARIABLE: &str = "TENDER_EXECUTOR_SECRET";
/// The environment variable that holds a task's own id.
pub const TASK_VARIABLE: &str = "TENDER_TASK_ID";

/// The first message on every connection. Its layout is the same in every version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub versions: Versions,
    pub executor: TaskId,
    pub secret: Secret,
}

/// The answer to [`Hello`]: the agreed version.
pub type Welcome = Result<Version, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Update)]
pub enum FromExecutor {
    /// Comes first, and names the tasks that it has received and whose end is not acknowledged.
    Subscribe(Vec<TaskId>),
    Started(TaskId),
    Ended(TaskId, Outcome),
    Message(Bytes),
    /// A status with data for the scheduler, which with an outcome is the task's last. Each is acknowledged.
    Update(TaskId, Option<Outcome>, Bytes),
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Killed)]
pub enum Outcome {
    Finished(Bytes),
    Failed(String),
    Killed,
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=SetGrace)]
pub enum ToExecutor {
    Launch(TaskId, Bytes),
    /// With the executor's own id, it says that the executor is about to be stopped.
    Kill(TaskId),
    /// The task's end, or its update, is in the agent's journal.
    Acknowledge(TaskId),
    Message(Bytes),
    /// How long the task has to end in, once it is killed.
    SetGrace(TaskId, Duration),
}
