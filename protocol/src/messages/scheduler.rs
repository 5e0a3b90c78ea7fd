//! Between a framework's scheduler and the master.
//!
//! On each connection the scheduler sends [`Call::Subscribe`] and waits for [`Notice::Subscribed`]. Offers,
//! filters and demand end with the connection, so it then states its demand, and sends a
//! [`Call::Reconcile`] for each task whose end it has not seen. It never sends a launch again.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::views::{Ending, Page, ReservationView};
use crate::codec::Versioned;
use crate::limits::{CHECKPOINT_BYTES, CHECKPOINT_TASKS};
use crate::{
    AgentEpoch, AgentId, Attributes, Demand, DemandId, Filter, FrameworkId, Gang, GangFailure, Health,
    Invalid, Name, OfferId, PoolPath, Priority, Quantities, Refusal, Resources, Status, TaskId, TaskKind,
    TaskSpec, TaskState, Time, User, Version, Volume, codec, invalid,
};

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=SetGrace)]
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
    /// A sequence of 0 is for an end that the master decided.
    Acknowledge {
        task: TaskId,
        agent: AgentId,
        sequence: u32,
    },
    /// The scheduler believes this task to be live. If it is not, a status says how it ended.
    Reconcile(Claim),
    Message {
        executor: TaskId,
        data: Bytes,
    },
    /// Ends the framework and kills its tasks. The master closes the connection once that is stored.
    Finish(#[since(2, optional)] Ending),
    /// Adds demands as a gang. Its offers come in a row, and hold every member.
    DeclareGang(Gang),
    /// Launches every task or none, in all of the gang's offers, and removes its demands.
    AcceptGang {
        gang: DemandId,
        members: Vec<(AgentId, TaskSpec)>,
        offers: Vec<OfferId>,
    },
    /// An encoded [`Checkpoint`], and whether it was taken after the last launch. The next may follow only
    /// [`Notice::Checkpointed`].
    Checkpoint(Bytes, #[since(2, optional)] bool),
    /// Asks for a page of [`Notice::Inherited`].
    Inherit {
        after: Option<TaskId>,
    },
    /// The scheduler believes that this agent is draining. If it is not, a notice says so.
    ConfirmDrain(AgentId),
    /// Replaces what listings say of how the framework is doing.
    Publish(Attributes),
    /// For a gateway, which keeps its own record of tasks. From now on [`Call::Inherit`] does not wait for agents,
    /// and [`Notice::Found`], [`Notice::Recovered`] and [`Notice::AgentLost`] are sent.
    Watch,
    /// One of the tasks of the next [`Call::Accept`], which would not all fit in its frame. These come first.
    Preload(Box<TaskSpec>),
    /// Replaces the time that a task has to end in. It is dropped if the agent is away.
    SetGrace(TaskId, Duration),
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=AgentLost)]
pub enum Notice {
    /// With the cluster's version, which can be earlier than the connection's. No call may need a later one.
    Subscribed(Instance, #[since(2, optional)] Version),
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
    Checkpointed(Result<(), Refusal>),
    /// The last page has the checkpoint, and the unacknowledged statuses follow it.
    Inherited {
        tasks: Page<RecoveredTask, TaskId>,
        checkpoint: Option<Bytes>,
        /// No task that was launched after the checkpoint can be missing.
        #[since(2, optional)]
        is_complete: bool,
    },
    /// When the framework's tasks on this agent will be killed; nothing if the drain is undone. It may be repeated.
    Drain(AgentId, Option<Time>),
    /// An agent has connected, and has this task. Its unacknowledged statuses follow.
    Found(RecoveredTask),
    /// The leader has heard from every agent, or has given it up.
    Recovered,
    /// The agent is unreachable, or gone.
    AgentLost(AgentId),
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

/// What the master knows of such a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecoveredTask {
    pub claim: Claim,
    pub name: Option<Name>,
    pub resources: Resources,
    pub state: TaskState,
    pub health: Health,
    /// Of its latest status.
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
    pub fn check(data: &[u8], open: usize) -> Result<(), Invalid> {
        if data.len() > CHECKPOINT_BYTES {
            Err(invalid!(
                "a checkpoint of {} bytes is too large; the limit is {CHECKPOINT_BYTES}", data.len()
            ))
        } else if open > CHECKPOINT_TASKS {
            Err(invalid!(
                "a checkpoint can be taken with at most {CHECKPOINT_TASKS} tasks yet to end"
            ))
        } else {
            Ok(())
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Invalid> {
        codec::fixed::decode(bytes)
            .map_err(|_| invalid!("the framework's checkpoint is from a newer release of the SDK"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=TakeOver)]
pub enum Subscription {
    /// From a driver, or for a service that exists, it is a take-over. The incarnation is then above 1.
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
    /// How long its tasks on an unreachable agent are waited for.
    pub agent_wait: Duration,
    /// Drawn at random by the scheduler process, so that subscribing again is harmless.
    pub key: u64,
    /// Whether its name stands for it, so that it takes the place of its user's live service of that name.
    pub is_service: bool,
    pub alias: Option<Alias>,
}

/// What a gateway calls a framework. Several of one user can have the same name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alias {
    pub name: String,
    /// The gateway's own.
    pub note: Bytes,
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
    pub epoch: AgentEpoch,
    pub agent_name: Name,
    pub host: Name,
    pub attributes: Attributes,
    pub resources: Resources,
    /// The demand that it was cut for, and how many of its tasks it holds; none for an open framework.
    pub cut: Option<Level>,
    /// For a scheduler that has called [`Call::Watch`].
    pub background: Option<Box<Background>>,
}

/// What it takes to tell which parts of an offer are reserved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Background {
    /// The framework's.
    pub pool: PoolPath,
    /// All that the agent has.
    pub total: Quantities,
    /// For the framework's pool and those above it, each with its note.
    pub reservations: Vec<(ReservationView, Bytes)>,
    /// The same of the volumes, whether or not they are in use.
    pub volumes: Vec<(Volume, Bytes)>,
    /// The notes of the live tasks there of other frameworks that may use one of those reservations.
    pub neighbours: Vec<Bytes>,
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
