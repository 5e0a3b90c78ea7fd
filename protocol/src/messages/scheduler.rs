//! Between a framework's scheduler and the master.
//!
//! On each connection the scheduler sends [`Call::Subscribe`] and waits for [`Notice::Subscribed`]. Offers,
//! filters and demand end with the connection, so it then states its demand, and sends a
//! [`Call::Reconcile`] for each task whose end it has not seen. It never sends a launch again.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    AgentId, Attributes, Demand, DemandId, Filter, FrameworkId, Gang, GangFailure, Name, OfferId, PoolPath,
    Priority, Quantities, Resources, Status, TaskId, TaskKind, TaskSpec, Tenure, User,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    Subscribe(Subscription),
    /// Adds a demand or replaces it. The framework is no longer open.
    Declare(DemandId, Demand),
    SetLevel(Level),
    Withdraw(DemandId),
    /// Asks to be offered whatever is free, in place of any demand.
    Open,
    Accept(Accept),
    Decline {
        offer: OfferId,
        filter: Filter,
    },
    Suppress,
    Revive,
    Kill(TaskId),
    Acknowledge {
        task: TaskId,
        agent: AgentId,
        sequence: u32,
    },
    /// The scheduler believes this task to be live. If it is not, a status says how it ended.
    Reconcile {
        task: TaskId,
        kind: TaskKind,
        tenure: Tenure,
        /// The first member of its gang.
        gang: Option<TaskId>,
    },
    Message {
        executor: TaskId,
        data: Bytes,
    },
    /// Ends the framework and kills its tasks. The master closes the connection once that is stored.
    Finish,
    /// Adds demands as a gang. Its offers come in a row, and hold every member.
    DeclareGang(Gang),
    /// Launches every task or none, in all of the gang's offers, and removes its demands.
    AcceptGang {
        gang: DemandId,
        members: Vec<(AgentId, TaskSpec)>,
        offers: Vec<OfferId>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    Subscribed(Instance),
    Offer(Offer),
    Rescind(OfferId),
    Status {
        agent: AgentId,
        status: Status,
    },
    Message {
        executor: TaskId,
        data: Bytes,
    },
    /// What the framework holds beyond its share while others wait. It replaces the last such notice.
    OverShare(BTreeMap<AgentId, Quantities>),
    /// The task will be killed after `grace`, to make room for `pool`.
    Preempting {
        task: TaskId,
        pool: PoolPath,
        grace: Duration,
    },
    /// That is no longer needed.
    Spared(TaskId),
    GangFailed(DemandId, GangFailure),
    /// Its soft timeout has passed, and its demands are now ordinary ones.
    GangDissolved(DemandId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subscription {
    New(FrameworkInfo),
    /// The same scheduler process, on a new connection.
    Resume(Instance),
}

/// One scheduler process of a framework. Only the latest may act for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub framework: FrameworkId,
    pub incarnation: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameworkInfo {
    pub name: Name,
    pub pool: Option<PoolPath>,
    /// Whom to act as. Only an operator may name somebody else.
    pub user: Option<User>,
    /// Whom an operator acts as by default.
    pub login: User,
    /// How long the framework outlives its scheduler's connection.
    pub failover_timeout: Duration,
    pub priority: Priority,
    /// For the policy's rules to choose a pool by.
    pub labels: Attributes,
}

/// A new number of tasks for a declared demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    pub demand: DemandId,
    pub tasks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub id: OfferId,
    pub tenure: Tenure,
    pub agent_name: Name,
    pub host: Name,
    pub attributes: Attributes,
    pub resources: Resources,
    /// The demand that it was cut for, and how many of its tasks it holds; none for an open framework.
    pub cut: Option<Level>,
}

/// Launches tasks in the sum of some offers of one agent, and declines what is left.
///
/// A task that brings no resources to its executor needs no offer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accept {
    pub agent: AgentId,
    pub offers: Vec<OfferId>,
    pub tasks: Vec<TaskSpec>,
    /// Demand as it stands after these launches. It travels with them, so no offer is made in between.
    pub levels: Vec<Level>,
    pub filter: Filter,
}
