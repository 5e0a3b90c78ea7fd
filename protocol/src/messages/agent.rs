//! Between an agent and the master.
//!
//! On each connection the agent sends one [`ToMaster::Holds`] for each task that it has, then
//! [`ToMaster::Register`], and nothing more until [`ToAgent::Registered`].

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Secret;
use crate::{
    Attributes, FrameworkId, Name, Resources, Status, TaskId, TaskKind, TaskSpec, TaskState, Tenure, Time,
    User,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToMaster {
    Holds(HeldTask),
    Register(Box<Registration>),
    Status(Status),
    Message { executor: TaskId, data: Bytes },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToAgent {
    Registered(Tenure),
    /// The resources in the task are concrete, and the master has checked them against the offer.
    Launch {
        user: User,
        task: Box<TaskSpec>,
    },
    Kill(TaskId),
    Acknowledge {
        task: TaskId,
        sequence: u32,
    },
    /// Send this framework's unacknowledged statuses again.
    Resend(FrameworkId),
    Message {
        executor: TaskId,
        data: Bytes,
    },
    /// Cuts short the grace period of a process that was told to end.
    KillNow(TaskId),
    /// Comes before [`ToAgent::Registered`]: this task of an earlier tenure has been waited for, and goes on.
    Keep(TaskId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    /// Made by the agent at its first start. Agents can share a token; this tells them apart.
    pub key: Secret,
    /// Counts the agent's starts.
    pub incarnation: u64,
    /// The agent may have had tasks that it no longer knows of, so it needs a new tenure.
    pub forgetful: bool,
    pub info: AgentInfo,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentInfo {
    pub name: Name,
    /// How other machines reach this one.
    pub host: Name,
    pub total: Resources,
    pub attributes: Attributes,
    /// The only user whose tasks it runs, if it cannot keep users apart.
    pub only_user: Option<User>,
    /// The folder that holds its sandboxes.
    pub sandboxes: String,
}

/// A task that is live, or whose end has not been acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldTask {
    pub id: TaskId,
    pub name: Option<Name>,
    pub kind: TaskKind,
    pub resources: Resources,
    pub launched: Time,
    pub state: TaskState,
    /// Of its latest status.
    pub sequence: u32,
    /// In which it was launched, or last kept.
    pub tenure: Tenure,
}
