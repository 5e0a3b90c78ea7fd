//! Between a framework's scheduler and the master.
//!
//! On each connection the scheduler sends [`Call::Subscribe`] and waits for [`Notice::Subscribed`]. Offers,
//! filters and demand end with the connection, so it then states its demand, and sends a
//! [`Call::Reconcile`] for each task whose end it has not seen. It never sends a launch again.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::views::{Ending, Page};
use crate::codec::{self, Versioned};
use crate::compat::{Alias, OfferContext};
use crate::limits::{CHECKPOINT_BYTES, CHECKPOINT_TASKS};
use crate::{
    AgentEpoch, AgentId, Attributes, Demand, DemandId, Filter, FrameworkId, Gang, GangFailure, Health,
    Invalid, Name, OfferId, PoolPath, Priority, Quantities, Refusal, Resources, Status, TaskId, TaskKind,
    TaskSpec, TaskState, Time, User, Version, invalid,
};

/// What a scheduler tells the master.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=SetGrace)]
pub enum Call {
    /// The first call on each connection.
    Subscribe(Subscription),
    /// Adds a demand or replaces it. The framework is no longer open.
    Declare(DemandId, Demand),
    /// Changes how many tasks a demand has.
    SetLevel(Level),
    /// Removes a demand, and the rest of its gang.
    Withdraw(DemandId),
    /// Asks to be offered whatever is free, in place of any demand.
    Open,
    /// Launches tasks in offers.
    Accept(Accept),
    /// Gives an offer back.
    Decline { offer: OfferId, filter: Filter },
    /// Stops new offers until [`Call::Revive`].
    Suppress,
    /// Asks for offers again, and lifts every filter.
    Revive,
    /// Kills one of the framework's tasks.
    Kill(TaskId),
    /// The scheduler has handled a task's statuses up to this one. A sequence of 0 is for an end that the master
    /// decided.
    Acknowledge { task: TaskId, agent: AgentId, sequence: u32 },
    /// The scheduler believes this task to be live. If it is not, a status says how it ended.
    Reconcile(Claim),
    /// A message for one of the framework's executors.
    Message { executor: TaskId, data: Bytes },
    /// Ends the framework and kills its tasks. The master closes the connection once that is stored.
    Finish(#[since(2, optional)] Ending),
    /// Adds demands as a gang. Its offers come in a row, and hold every member.
    DeclareGang(Gang),
    /// Launches every task or none, in all of the gang's offers, and removes its demands.
    AcceptGang { gang: DemandId, members: Vec<(AgentId, TaskSpec)>, offers: Vec<OfferId> },
    /// An encoded [`Checkpoint`], and whether it was taken after the last launch. The next may follow only
    /// [`Notice::Checkpointed`].
    Checkpoint(Bytes, #[since(2, optional)] bool),
    /// Asks for a page of [`Notice::Inherited`].
    Inherit { after: Option<TaskId> },
    /// The scheduler believes that this agent is draining. If it is not, a notice says so.
    ConfirmDrain(AgentId),
    /// Replaces what listings say of how the framework is doing.
    Publish(Attributes),
    /// Says that the scheduler keeps its own record of tasks. From then on [`Call::Inherit`] does not wait for agents,
    /// and [`Notice::Found`], [`Notice::Recovered`] and [`Notice::AgentLost`] are sent. Only the Mesos gateway uses it.
    Watch,
    /// One of the tasks of the next [`Call::Accept`], which would not all fit in its frame. These come first. Only the
    /// Mesos gateway uses it.
    Preload(Box<TaskSpec>),
    /// Replaces a task's grace period. It is dropped if the agent is away. Only the Mesos gateway uses it.
    SetGrace(TaskId, Duration),
}

/// What the master tells a scheduler.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=AgentLost)]
pub enum Notice {
    /// The subscription is accepted. It has the cluster's version, which can be earlier than the connection's. No call
    /// may need a later one.
    Subscribed(Instance, #[since(2, optional)] Version),
    /// Resources on one agent, set aside for the framework.
    Offer(Offer),
    /// The offer has become void.
    Rescind(OfferId),
    /// A step in a task's life, which the scheduler is to acknowledge.
    Status { agent: AgentId, status: Status },
    /// A message from one of the framework's executors.
    Message { executor: TaskId, data: Bytes },
    /// What the framework holds beyond its share while others wait. It replaces the last such notice.
    OverShare(BTreeMap<AgentId, Quantities>),
    /// The task will be killed after `grace`, to make room for `pool`.
    Preempting { task: TaskId, pool: PoolPath, grace: Duration },
    /// The task will not be preempted after all.
    Spared(TaskId),
    /// The gang with this first demand has been given up.
    GangFailed(DemandId, GangFailure),
    /// The gang's soft timeout has passed, and its demands have become ordinary ones.
    GangDissolved(DemandId),
    /// Whether the last [`Call::Checkpoint`] was stored.
    Checkpointed(Result<(), Refusal>),
    /// A page of the tasks that a new scheduler takes over. The last page has the checkpoint, and the unacknowledged
    /// statuses follow it.
    Inherited {
        tasks: Page<RecoveredTask, TaskId>,
        checkpoint: Option<Bytes>,
        /// No task that was launched after the checkpoint can be missing.
        #[since(2, optional)]
        is_complete: bool,
    },
    /// When the framework's tasks on this agent will be killed; nothing if the drain is undone. It may be repeated.
    Drain(AgentId, Option<Time>),
    /// An agent has connected, and has this task. Its unacknowledged statuses follow. Only the Mesos gateway gets it.
    Found(RecoveredTask),
    /// The leader has heard from every agent, or has given it up. Only the Mesos gateway gets it.
    Recovered,
    /// The agent is unreachable, or gone. Only the Mesos gateway gets it.
    AgentLost(AgentId),
    /// The cluster's version has risen to this one.
    #[since(2)]
    VersionRaised(Version),
}

/// What a scheduler knows of a task whose end it has not seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub task: TaskId,
    pub kind: TaskKind,
    pub epoch: AgentEpoch,
    /// The first member of its gang.
    pub gang: Option<TaskId>,
}

/// What the master knows of a task that a new scheduler takes over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecoveredTask {
    pub claim: Claim,
    pub name: Option<Name>,
    pub resources: Resources,
    pub state: TaskState,
    pub health: Health,
    /// The sequence number of the task's latest status.
    pub sequence: u32,
    pub note: Bytes,
}

/// What a scheduler leaves for its successor. The master keeps it undecoded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Checkpoint {
    /// `data` is the author's, and reflects the end of every task before `next` that is not `open`.
    V1 { data: Bytes, next: TaskId, open: Vec<Claim> },
}

impl Checkpoint {
    /// Checks the size of the author's data, and the number of tasks yet to end.
    pub fn check(data: &[u8], open: usize) -> Result<(), Invalid> {
        if data.len() > CHECKPOINT_BYTES {
            Err(invalid!(
                "a checkpoint of {} bytes is too large; the limit is {CHECKPOINT_BYTES}",
                data.len()
            ))
        } else if open > CHECKPOINT_TASKS {
            Err(invalid!("a checkpoint can be taken with at most {CHECKPOINT_TASKS} tasks yet to end"))
        } else {
            Ok(())
        }
    }

    /// Reads a checkpoint that an earlier scheduler has left.
    pub fn decode(bytes: &[u8]) -> Result<Self, Invalid> {
        codec::fixed::decode(bytes)
            .map_err(|_| invalid!("the framework's checkpoint is from a newer release of the SDK"))
    }
}

/// Which framework a scheduler speaks for.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=TakeOver)]
pub enum Subscription {
    /// A new framework. From a driver, or for a service that exists, it is a take-over, and the incarnation is then
    /// above 1.
    New(FrameworkInfo),
    /// The same scheduler process, on a new connection.
    Resume(Instance),
    /// Another scheduler process, in place of the present one. It goes on with [`Call::Inherit`].
    TakeOver { framework: FrameworkId, key: u64 },
}

/// One scheduler process of a framework. Only the latest may act for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub framework: FrameworkId,
    pub incarnation: u32,
}

/// A framework's settings, as its scheduler states them.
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
    /// The labels by which the policy's rules may choose a pool.
    pub labels: Attributes,
    /// How long the framework's tasks on an unreachable agent are waited for before they are lost.
    pub agent_wait: Duration,
    /// A number that the scheduler process draws at random, so that subscribing again is harmless.
    pub key: u64,
    /// Whether its name stands for it, so that it takes the place of its user's live service of that name.
    pub is_service: bool,
    /// The framework's identity in Mesos. Only the Mesos gateway sets it.
    pub alias: Option<Alias>,
}

/// A new number of tasks for a declared demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    pub demand: DemandId,
    pub tasks: u64,
}

/// Resources on one agent that are set aside for one framework.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub id: OfferId,
    pub epoch: AgentEpoch,
    pub agent_name: Name,
    pub host: Name,
    pub attributes: Attributes,
    pub resources: Resources,
    /// The demand that it was cut for, and how many of its tasks it holds; none for an open framework.
    pub cut: Option<Level>,
    /// Present after [`Call::Watch`], and so only for the Mesos gateway.
    pub background: Option<Box<OfferContext>>,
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
