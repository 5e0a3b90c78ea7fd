//! Between an agent and the master.
//!
//! On each connection the agent sends one [`ToMaster::Holds`] for each task that it has, then
//! [`ToMaster::Register`], and nothing more until [`ToAgent::Registered`].

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Secret;
use crate::codec::Versioned;
use crate::{
    AgentEpoch, Amount, Attributes, FrameworkId, Health, Name, PoolPath, Quantities, Reason, Resources,
    Status, TaskId, TaskKind, TaskSpec, TaskState, Time, User, Version, VolumeId,
};

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Resending)]
pub enum ToMaster {
    Holds(HeldTask),
    Register(Box<Registration>),
    Status(Status),
    Message {
        executor: TaskId,
        data: Bytes,
    },
    /// For the tasks whose use has changed since it was last sent on this connection.
    Usage(Vec<(TaskId, Usage)>),
    Erased(VolumeId),
    /// The answer to [`ToAgent::Resend`] follows.
    Resending(FrameworkId),
    /// Why it cannot start tasks, or that it can again.
    #[since(2)]
    Fault(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=SetGrace)]
pub enum ToAgent {
    Registered(AgentEpoch),
    /// The resources in the task are concrete, and the master has checked them against the offer.
    Launch {
        user: User,
        task: Box<TaskSpec>,
        /// The size of each of its volumes.
        volumes: Vec<(VolumeId, Amount)>,
        /// For a driver, to be put in an access file.
        token: Option<Secret>,
    },
    /// With the reason, if that is the cluster's doing and not its owner's.
    Kill(TaskId, #[since(2, optional)] Option<Reason>),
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
    /// Comes before [`ToAgent::Registered`]: this task of an earlier epoch has been waited for, and goes on.
    Keep(TaskId),
    /// It is sent on each connection until [`ToMaster::Erased`] has been stored.
    Erase(VolumeId),
    /// Replaces the time that a task has to end in, also if it has been told to end already.
    SetGrace(TaskId, Duration),
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct Registration {
    /// Made by the agent at its first start. Agents can share a token; this tells them apart.
    pub key: Secret,
    /// Counts the agent's starts.
    pub incarnation: u64,
    /// The agent may have had tasks that it no longer knows of, so it needs a new epoch.
    pub state_lost: bool,
    pub info: AgentInfo,
    /// The version of its keeper, which starts its tasks and can be older than the agent.
    #[since(2, optional)]
    pub keeper: Version,
    /// Why it cannot start tasks.
    #[since(2, optional)]
    pub fault: Option<String>,
    /// Stands for its folder and its machine's boot, which a copy of the folder does not share.
    #[since(2, optional)]
    pub seat: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentInfo {
    pub name: Name,
    /// How other machines reach this one.
    pub host: Name,
    pub total: Resources,
    /// The parts of the total that are kept for pools.
    pub reserved: BTreeMap<PoolPath, Resources>,
    pub attributes: Attributes,
    /// The only user whose tasks it runs, if it cannot keep users apart.
    pub only_user: Option<User>,
    /// The folder that holds its sandboxes.
    pub sandboxes: String,
}

/// A task that is live, or whose end has not been acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct HeldTask {
    pub id: TaskId,
    pub name: Option<Name>,
    pub kind: TaskKind,
    pub resources: Resources,
    pub launched: Time,
    pub state: TaskState,
    pub health: Health,
    /// Of its latest status.
    pub sequence: u32,
    /// In which it was launched, or last kept.
    pub epoch: AgentEpoch,
    pub note: Bytes,
    pub unreserved: Option<Box<Quantities>>,
    /// Why the cluster has had it killed, which the next leader would not otherwise know.
    #[since(2, optional)]
    pub eviction: Option<Box<Reason>>,
}

/// What a process and its children use. What the agent cannot measure is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Over the last few seconds.
    pub cpus: Option<Amount>,
    /// In MiB, without cached files that the kernel would drop first.
    pub mem: Option<Amount>,
}
