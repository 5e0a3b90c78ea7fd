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

/// What an executor tells its agent.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Update)]
pub enum FromExecutor {
    /// The first message. It names the tasks that the executor has received and whose end is not acknowledged.
    Subscribe(Vec<TaskId>),
    /// The executor has taken the task from its queue.
    Started(TaskId),
    /// The task has ended. It is sent again on each connection until it is acknowledged.
    Ended(TaskId, Outcome),
    /// A message for the scheduler.
    Message(Bytes),
    /// A status with data for the scheduler, which with an outcome is the task's last. Each is acknowledged. Only the
    /// agent's gateway for Mesos's executors sends it.
    Update(TaskId, Option<Outcome>, Bytes),
}

/// How a task in an executor has ended.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Killed)]
pub enum Outcome {
    /// The task succeeded, with this result.
    Finished(Bytes),
    /// The task failed, for this reason.
    Failed(String),
    Killed,
}

/// What an agent tells an executor.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=SetGrace)]
pub enum ToExecutor {
    /// A task to run, with its data.
    Launch(TaskId, Bytes),
    /// Asks for a task to be killed. With the executor's own id, it says that the executor is about to be stopped.
    Kill(TaskId),
    /// The task's end, or its update, is in the agent's journal.
    Acknowledge(TaskId),
    /// A message from the scheduler.
    Message(Bytes),
    /// How long the task has to end in, once it is killed. Only the gateway for Mesos's executors heeds it.
    SetGrace(TaskId, Duration),
}
