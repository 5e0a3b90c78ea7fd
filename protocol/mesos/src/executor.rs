//! What an executor and its agent say to each other.

use serde::{Deserialize, Serialize};

use crate::resources::{Attribute, Resource};
use crate::scheduler::FrameworkInfo;
use crate::status::TaskStatus;
use crate::task::{ExecutorInfo, TaskGroup, TaskInfo};
use crate::values::{Data, Id, KillPolicy};

/// The fields that every call has beside its payload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Head {
    pub framework_id: Id,
    pub executor_id: Id,
}

/// What an executor sends to its agent.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Subscribe {
        #[serde(default)]
        unacknowledged_tasks: Vec<UnacknowledgedTask>,
        #[serde(default)]
        unacknowledged_updates: Vec<Update>,
    },
    Update(Box<Update>),
    Message {
        data: Data,
    },
    Heartbeat,
}

/// A task that the executor has received, and of which no update has been acknowledged.
#[derive(Debug, Deserialize)]
pub struct UnacknowledgedTask {
    pub task_id: Id,
}

/// A status update from an executor.
#[derive(Debug, Deserialize)]
pub struct Update {
    pub status: TaskStatus,
}

/// What an agent sends to an executor.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Subscribed {
        executor_info: Box<ExecutorInfo>,
        framework_info: Box<FrameworkInfo>,
        agent_info: AgentInfo,
        container_id: Id,
    },
    Launch {
        task: Box<TaskInfo>,
    },
    LaunchGroup {
        task_group: TaskGroup,
    },
    Kill {
        task_id: Id,
        kill_policy: Option<KillPolicy>,
    },
    Acknowledged {
        task_id: Id,
        uuid: Data,
    },
    Message {
        data: Data,
    },
    Shutdown,
    Heartbeat,
}

/// The agent, as an executor is told of it.
#[derive(Debug, Serialize)]
pub struct AgentInfo {
    pub hostname: String,
    pub port: u16,
    pub id: Id,
    pub resources: Vec<Resource>,
    pub attributes: Vec<Attribute>,
}
