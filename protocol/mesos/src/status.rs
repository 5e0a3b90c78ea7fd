//! Status updates, each of which is a step in a task's life.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::values::{Data, Id, Labels, Nanos};

/// A status update of a task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskStatus {
    pub task_id: Id,
    pub state: State,
    pub message: Option<String>,
    pub source: Option<Source>,
    pub reason: Option<String>,
    pub data: Option<Data>,
    pub agent_id: Option<Id>,
    pub executor_id: Option<Id>,
    /// The time of the update, in seconds since 1970.
    pub timestamp: Option<f64>,
    /// What the update is acknowledged by. One without it is not to be acknowledged.
    pub uuid: Option<Data>,
    pub healthy: Option<bool>,
    pub labels: Option<Labels>,
    pub check_status: Option<Value>,
    pub container_status: Option<Value>,
    pub unreachable_time: Option<Nanos>,
    pub limitation: Option<Value>,
}

impl TaskStatus {
    pub fn new(task_id: Id, state: State, source: Source) -> Self {
        TaskStatus { task_id, state, source: Some(source), ..TaskStatus::default() }
    }
}

/// The state of a task, as Mesos names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum State {
    #[default]
    TaskStaging,
    TaskStarting,
    TaskRunning,
    TaskKilling,
    TaskFinished,
    TaskFailed,
    TaskKilled,
    TaskError,
    TaskLost,
    TaskDropped,
    TaskUnreachable,
    TaskGone,
    TaskGoneByOperator,
    TaskUnknown,
}

impl State {
    pub fn is_terminal(self) -> bool {
        use State::*;
        !matches!(
            self,
            TaskStaging | TaskStarting | TaskRunning | TaskKilling | TaskUnreachable | TaskUnknown
        )
    }

    /// The state that a framework without `PARTITION_AWARE` is told in place of this one.
    pub fn unaware(self) -> Self {
        use State::*;
        match self {
            TaskDropped | TaskGone | TaskGoneByOperator | TaskUnreachable | TaskUnknown => TaskLost,
            other => other,
        }
    }
}

/// Who has made a status update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    #[serde(rename = "SOURCE_MASTER")]
    Master,
    #[serde(rename = "SOURCE_AGENT")]
    Agent,
    #[serde(rename = "SOURCE_EXECUTOR")]
    Executor,
    #[serde(other)]
    Unknown,
}
