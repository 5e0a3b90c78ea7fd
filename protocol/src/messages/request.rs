//! Requests. Each has a stream of its own, and gets one [`Answer`]. [`Piece`]s of a file may follow.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Secret;
use super::autoscale::AutoscaleView;
use super::history::{EventId, Events, Sample, Span, Totals};
use super::submission::Receipt;
use super::views::{
    AddressView, AgentView, FrameworkDetail, FrameworkView, MasterView, Page, PolicyView, PoolView,
    ReservationView, TaskDetail, TaskView, TokenView,
};
use crate::codec::Versioned;
use crate::{
    AgentId, Amount, Blob, Digest, FileName, FrameworkId, Name, Output, PoolPath, Priority, Refusal,
    Resources, SandboxPath, TaskId, TaskState, Time, TokenId, User, Volume, VolumeId, Waiting, limits,
};

pub type Answer = Result<Reply, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Amend)]
pub enum Request {
    Agents {
        after: Option<AgentId>,
    },
    Frameworks {
        after: Option<FrameworkId>,
        ended_too: bool,
    },
    Tasks {
        after: Option<TaskId>,
        filter: TaskFilter,
    },
    Tokens {
        after: Option<TokenId>,
    },
    /// Finds a framework by its id or its name.
    FindFramework(Name, #[since(2, optional)] Lookup),
    Inspect(TaskId),
    Why(FrameworkId),
    KillTask(TaskId),
    KillFramework(FrameworkId),
    /// The client makes the token, so that the master never sees more than its hash.
    CreateToken {
        digest: Digest,
        rights: Rights,
    },
    RevokeToken {
        token: TokenId,
        /// Whether the detached frameworks that it has submitted go on.
        spare_frameworks: bool,
    },
    /// From a scheduler. After [`Reply::Proceed`] it sends the pieces, and reads a second answer.
    Upload(Blob),
    /// From an agent, for a file of one of its tasks.
    Fetch {
        task: TaskId,
        blob: Blob,
    },
    /// The master checks the right to it, and passes the [`Read`] to the agent on a new stream.
    Read {
        agent: AgentId,
        read: Read,
    },
    Pools {
        after: Option<PoolPath>,
    },
    Policy,
    /// After [`Reply::Proceed`] the client sends the policy's TOML as one message, and reads a second answer.
    ApplyPolicy,
    Override(Override),
    Masters(MastersRequest),
    /// Finds an agent by its id or its name.
    FindAgent(Name),
    /// With the time until the deadline; nothing undoes it.
    Drain(AgentId, Option<Duration>),
    MarkGone(AgentId),
    /// A page has those of some agents.
    Reservations {
        after: Option<AgentId>,
    },
    Volumes {
        after: Option<VolumeId>,
    },
    Reserve(Holder, Reserve),
    /// See [`submission`](super::submission).
    Submit,
    InspectFramework(FrameworkId),
    /// Of the tasks that can be sent work.
    Addresses {
        framework: FrameworkId,
        after: Option<TaskId>,
    },
    /// Like [`Request::FindFramework`], but a service wins over others of its name.
    FindService(Name, #[since(2, optional)] Lookup),
    Totals,
    /// The samples that were taken after that time.
    History(Span, Time),
    /// With no `after`, it only says where the next event will be.
    Events {
        after: Option<EventId>,
        of_tasks_too: bool,
    },
    /// Seals the token into a pass for the dashboard.
    SignIn(Secret),
    /// The request itself follows on the same stream, and is made for the HTTP client at this address.
    Forwarded(SocketAddr),
    Autoscale,
    /// With the policy's YAML; with none, autoscaling is switched off.
    SetAutoscale(Option<String>),
    /// From a gateway's scheduler: another name and failover timeout for its framework.
    Amend(Name, Duration),
    /// From a driver: the offset at which its standard output begins in its framework's.
    #[since(2)]
    ResumeOutput(u64),
}

/// What decides whose framework a name means.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup {
    /// Whose frameworks are an operator's own.
    pub login: Option<User>,
    /// Whether it only narrows a listing, so that another user's framework will do.
    pub is_for_listing: bool,
}

/// Which tasks to list. The default is all that are live.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskFilter {
    pub ended_too: bool,
    pub framework: Option<FrameworkId>,
    pub agent: Option<AgentId>,
    pub state: Option<TaskState>,
    /// A part of the name.
    pub name: Option<Name>,
    /// By falling ids.
    pub is_reversed: bool,
}

/// For whom something is reserved. For a scheduler, it is its framework's pool and user whatever this says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// The default is where the user's frameworks would go.
    pub pool: Option<PoolPath>,
    /// Whom an operator acts as.
    pub login: User,
}

/// Each is harmless to repeat.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Replace)]
pub enum Reserve {
    /// In place of what this user, or else the operators, had reserved for the pool there.
    Set(AgentId, Resources),
    /// An operator releases everybody's for the pool there.
    Release(AgentId),
    CreateVolume {
        agent: AgentId,
        name: FileName,
        size: Amount,
        /// The maker's own.
        note: Bytes,
    },
    /// In the pool or one above it.
    FindVolume(FileName),
    DestroyVolume(VolumeId),
    /// In the pool itself.
    DestroyVolumeNamed(FileName),
    /// Like [`Reserve::Set`], with a note of the maker's own. It is refused unless the note that it replaces has
    /// the hash `after`.
    Replace {
        agent: AgentId,
        resources: Resources,
        note: Bytes,
        after: Digest,
    },
}

/// What concerns the masters themselves.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Backup)]
pub enum MastersRequest {
    List,
    /// The cluster's certificate and key, for a master that is about to join.
    Authority,
    /// It is answered once the master at this address has caught up and has a vote.
    Add {
        id: u64,
        address: String,
    },
    Remove {
        address: String,
    },
    /// The reply is followed by the pieces of a backup.
    Backup,
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Autoscale)]
pub enum Reply {
    Done,
    /// Pieces follow.
    Proceed,
    Agents(Page<AgentView, AgentId>),
    Frameworks(Page<FrameworkView, FrameworkId>),
    Tasks(Page<TaskView, TaskId>),
    Tokens(Page<TokenView, TokenId>),
    Framework(FrameworkId),
    Task(Box<TaskDetail>),
    Why(Option<Waiting>),
    Token(TokenId),
    Pools(Page<PoolView, PoolPath>),
    Policy(PolicyView),
    Masters(Vec<MasterView>),
    Authority(Secret),
    Blob(Blob),
    Agent(Box<AgentView>),
    Reservations(Page<ReservationView, AgentId>),
    /// Each with the task that is using it.
    Volumes(Page<(Volume, Option<TaskId>), VolumeId>),
    Volume(Option<Volume>),
    Missing(Vec<Blob>),
    Submitted(Receipt),
    FrameworkDetail(Box<FrameworkDetail>),
    Addresses(Page<AddressView, TaskId>),
    Totals(Totals),
    History(Vec<Sample>),
    Events(Events),
    /// A link to the dashboard, with the pass in it.
    Link(Secret),
    Autoscale(Box<AutoscaleView>),
}

/// An operator's change, which outlasts restarts and new policies. One with no value clears it.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Order)]
pub enum Override {
    Pool(FrameworkId, Option<PoolPath>),
    Priority(FrameworkId, Option<Priority>),
    /// With no pool, the order among the top pools.
    Order(Option<PoolPath>, Option<Name>),
}

/// What a token allows.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Driver)]
pub enum Rights {
    /// Everything but acting as an agent.
    Operator,
    /// Listing, and running and controlling frameworks as this user.
    User { name: User, groups: Vec<User> },
    /// Listing.
    Viewer,
    /// Joining as an agent.
    Agent,
    /// Listing, and running and controlling one framework. The master makes one for each run of a driver.
    Driver { framework: FrameworkId, user: User },
}

impl Rights {
    /// Of one token, at one master.
    pub fn most_connections(&self) -> usize {
        match self {
            Rights::Operator | Rights::Agent => limits::CONNECTIONS,
            Rights::User { .. } | Rights::Viewer | Rights::Driver { .. } => limits::CONNECTIONS_PER_TOKEN,
        }
    }

    /// The user whose limits and ownership bind it. An operator's has none.
    pub fn user(&self) -> Option<&User> {
        match self {
            Rights::User { name, .. } | Rights::Driver { user: name, .. } => Some(name),
            _ => None,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Rights::Operator => "operator",
            Rights::User { .. } => "user",
            Rights::Viewer => "viewer",
            Rights::Agent => "agent",
            Rights::Driver { .. } => "driver",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Read {
    pub task: TaskId,
    pub target: Target,
    /// The offset to start at.
    pub from: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Tail)]
pub enum Target {
    Log(Output, Follow),
    File(SandboxPath),
    /// A log, of which [`Read::from`] counts back from the end.
    Tail(Output, Follow),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Closely)]
pub enum Follow {
    /// Stop at what has been written so far.
    No,
    /// Go on until the task ends.
    Yes,
    /// Go on until the task ends, and make it wait sooner than rotate away what is still unread.
    Closely,
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Failed)]
pub enum Piece {
    /// A jump in the offset means that part of a log is missing. If that is its end, there are no bytes.
    Data {
        offset: u64,
        bytes: Bytes,
    },
    /// Without it, the transfer was cut short.
    End,
    Failed(Refusal),
}

/// What a [`Reply`] of the named variant holds, or else [`wrong_reply`] as the named error.
#[macro_export]
macro_rules! content {
    ($reply:expr => $variant:ident, $error:ty) => {
        match $reply {
            $crate::messages::request::Reply::$variant(content) => Ok(content),
            _ => Err($crate::messages::request::wrong_reply::<$error>()),
        }
    };
}

pub fn wrong_reply<E: From<Refusal>>() -> E {
    Refusal::Violation("the master gave the wrong kind of reply".into()).into()
}
