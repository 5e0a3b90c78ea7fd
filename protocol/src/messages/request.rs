//! Requests. Each has a stream of its own, and gets one [`Answer`]. [`Piece`]s of a file may follow.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Secret;
use super::attach::Attach;
use super::autoscale::AutoscaleView;
use super::files::Depth;
use super::history::{EventId, Events, Sample, Span, Totals};
use super::schedules::ScheduleView;
use super::secrets::{Owner, SecretView, SecretsRequest};
use super::submission::Receipt;
use super::usage::{UsageQuery, UsageReport};
use super::views::{
    AddressView, AgentView, FrameworkDetail, FrameworkView, MasterView, Page, PolicyView, PoolView,
    ReservationView, TaskDetail, TaskView, TokenView,
};
use crate::codec::Versioned;
use crate::{
    AgentId, Amount, Blob, Digest, FileName, FrameworkId, Name, Output, PoolPath, Priority, Refusal,
    Resources, SandboxPath, ScheduleId, TaskId, TaskState, Time, TokenId, User, Volume, VolumeId, Waiting,
    limits,
};

/// What the master sends back for a [`Request`].
pub type Answer = Result<Reply, Refusal>;

/// What a client, a scheduler or an agent asks of the leader.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Amend)]
pub enum Request {
    /// Lists a page of the agents.
    Agents {
        /// Where the last page ended.
        after: Option<AgentId>,
    },
    /// Lists a page of the frameworks.
    Frameworks {
        /// Where the last page ended.
        after: Option<FrameworkId>,
        /// Whether to include those that have ended.
        ended_too: bool,
        /// Which frameworks to include, and in which order.
        #[since(2)]
        filter: FrameworkFilter,
        /// Whether to leave out what only the history has, so that the listing is as bounded as the leader's memory.
        #[since(2, optional)]
        is_recent_only: bool,
    },
    /// Lists a page of the tasks.
    Tasks {
        /// Where the last page ended.
        after: Option<TaskId>,
        /// Which tasks to include.
        filter: TaskFilter,
    },
    /// Lists a page of the tokens, without their secrets.
    Tokens {
        /// Where the last page ended.
        after: Option<TokenId>,
    },
    /// Finds a framework by its id or its name.
    FindFramework(Name, #[since(2, optional)] Lookup),
    /// Gives a task with its history.
    Inspect(TaskId),
    /// Says why a framework is waiting, if it is.
    Why(FrameworkId),
    /// Kills one task.
    KillTask(TaskId),
    /// Ends a framework, and kills its tasks.
    KillFramework(FrameworkId),
    /// Stores a new token. The client makes it, so that the master never sees more than its hash.
    CreateToken {
        /// The hash of the token.
        digest: Digest,
        /// What the token is to allow.
        rights: Rights,
    },
    /// Makes a token useless.
    RevokeToken {
        /// The token to revoke.
        token: TokenId,
        /// Whether the detached frameworks that it has submitted go on.
        spare_frameworks: bool,
    },
    /// Uploads a scheduler's file. After [`Reply::Proceed`] it sends the pieces, and reads a second answer.
    Upload(Blob),
    /// Downloads a file that an agent needs for one of its tasks.
    Fetch {
        /// The task that needs the file.
        task: TaskId,
        /// The file's hash and size.
        blob: Blob,
    },
    /// Reads a log or a file. The master checks the right to it, and passes the [`Read`] to the agent on a new stream.
    Read {
        /// The agent that ran the task.
        agent: AgentId,
        /// What to read, and from which offset.
        read: Read,
    },
    /// Lists a page of the pools.
    Pools {
        /// Where the last page ended.
        after: Option<PoolPath>,
    },
    /// Gives the policy in force.
    Policy,
    /// Puts a policy in force. After [`Reply::Proceed`] the client sends the policy's TOML as one message, and reads a
    /// second answer.
    ApplyPolicy,
    /// Changes a framework's pool or priority, or a pool's order.
    Override(Override),
    /// Lists, changes or backs up the masters.
    Masters(MastersRequest),
    /// Finds an agent by its id or its name.
    FindAgent(Name),
    /// Drains an agent, with this long until the deadline. With no time, it undoes the drain.
    Drain(AgentId, Option<Duration>),
    /// Gives an agent up for good, with its tasks and volumes.
    MarkGone(AgentId),
    /// Lists the reservations of a page of agents.
    Reservations {
        /// The agent with which the last page ended.
        after: Option<AgentId>,
    },
    /// Lists a page of the persistent volumes.
    Volumes {
        /// Where the last page ended.
        after: Option<VolumeId>,
    },
    /// Changes or finds a pool's reservations and volumes.
    Reserve(Holder, Reserve),
    /// Begins a [`submission`](super::submission) of a detached framework, or of files to keep.
    Submit,
    /// Gives a framework with the runs of its driver.
    InspectFramework(FrameworkId),
    /// Lists a page of the addresses of a framework's tasks that can be sent work.
    Addresses {
        /// The framework whose tasks to list.
        framework: FrameworkId,
        /// Where the last page ended.
        after: Option<TaskId>,
    },
    /// Like [`Request::FindFramework`], but a service wins over others of its name.
    FindService(Name, #[since(2, optional)] Lookup),
    /// Says how full the cluster is.
    Totals,
    /// Gives the samples of a span that were taken after this time.
    History(Span, Time),
    /// Gives the events that the leader remembers.
    Events {
        /// Where the last answer ended. Without it, the answer only says where the next event will be.
        after: Option<EventId>,
        /// Whether to include the events of tasks.
        of_tasks_too: bool,
    },
    /// Seals the token into a pass for the dashboard.
    SignIn(Secret),
    /// The request itself follows on the same stream, and is made for the HTTP client at this address.
    Forwarded(SocketAddr),
    /// Gives the autoscaler's workers and decisions.
    Autoscale,
    /// Puts an autoscaling policy in force, given as YAML. With none, it switches autoscaling off.
    SetAutoscale(Option<String>),
    /// Gives the caller's framework another name and failover timeout. Only the Mesos gateway uses it.
    Amend(Name, Duration),
    /// Says at which offset of its framework's standard output the calling driver's own begins.
    #[since(2)]
    ResumeOutput(u64),
    /// Reports what users or pools have held and used.
    #[since(2)]
    Usage(UsageQuery),
    /// Says why the history is not being kept in full, if it is not.
    #[since(2)]
    HistoryFault,
    /// Connects to a process of a running task on this agent. The master checks the right to it.
    #[since(2)]
    Attach(AgentId, Attach),
    /// Lists or changes a user's secrets.
    #[since(2)]
    Secrets(Owner, SecretsRequest),
    /// Lists a page of the schedules, after this one.
    #[since(2)]
    Schedules(Option<ScheduleId>),
    /// Finds the schedule that an id or a name means, if it means one.
    #[since(2)]
    FindSchedule(Name, Lookup),
    /// Ends a schedule, and kills its live runs.
    #[since(2)]
    KillSchedule(ScheduleId),
    /// Ends the caller's pass that expires at this time. A pass that is made from another shares its expiry, and so its
    /// end.
    #[since(2)]
    SignOut(Time),
}

/// What decides whose framework a name means.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup {
    /// The user whose frameworks count as an operator's own.
    pub login: Option<User>,
    /// Whether the name only narrows a listing, so that another user's framework will do.
    pub is_for_listing: bool,
}

/// Which frameworks to list. The default is all, by rising ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameworkFilter {
    /// Only the frameworks of this user.
    pub user: Option<User>,
    /// Only the frameworks that were live at or after this time.
    pub since: Option<Time>,

    /// Whether to list by falling ids.
    pub is_reversed: bool,
}
impl FrameworkFilter {
    /// Whether a framework of this user is to be listed, whenever it ran.
    #[doc(hidden)]
    pub fn admits(&self, user: &User) -> bool {
        self.user.as_ref().is_none_or(|only| only == user)
    }
}

/// Whether a name contains the part that a filter asks for, if it asks for any.
#[doc(hidden)]
pub fn has_part(name: Option<&Name>, part: Option<&Name>) -> bool {
    part.is_none_or(|part| name.is_some_and(|name| name.as_str().contains(part.as_str())))
}

/// Which tasks to list. The default is all that are live.
#[derive(Clone, Debug, Default, PartialEq, Eq, Versioned)]
pub struct TaskFilter {
    /// Whether to include the tasks that have ended.
    pub ended_too: bool,
    /// Only the tasks of this framework.
    pub framework: Option<FrameworkId>,
    /// Only the tasks on this agent.
    pub agent: Option<AgentId>,
    /// Only the tasks in this state.
    pub state: Option<TaskState>,
    /// Only the tasks whose name contains this.
    pub name: Option<Name>,
    /// Whether to list by falling ids.
    pub is_reversed: bool,
    /// Only the tasks of this user.
    #[since(2)]
    pub user: Option<User>,
    /// Only the tasks that were live at or after this time.
    #[since(2)]
    pub since: Option<Time>,
    /// Whether to leave out what only the history has, so that the listing is as bounded as the leader's memory.
    #[since(2, optional)]
    pub is_recent_only: bool,
}

impl TaskFilter {
    /// Whether any task that has ended can pass.
    pub fn admits_ended(&self) -> bool {
        self.state.map_or(self.ended_too, TaskState::is_terminal)
    }
}

/// For whom something is reserved. For a scheduler, it is its framework's pool and user whatever this says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// The pool. The default is where the user's frameworks would go.
    pub pool: Option<PoolPath>,
    /// Whom an operator acts as.
    pub login: User,
}

/// A request about reservations and volumes. Each is harmless to repeat.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Replace)]
pub enum Reserve {
    /// Reserves resources on an agent, in place of what this user, or else the operators, had reserved for the pool
    /// there.
    Set(AgentId, Resources),
    /// Releases this user's reservation for the pool on an agent. An operator releases everybody's.
    Release(AgentId),
    /// Makes a persistent volume.
    CreateVolume {
        /// The agent that is to hold the volume.
        agent: AgentId,
        /// A name that is unique in the pool.
        name: FileName,
        /// The volume's size, in MiB.
        size: Amount,
        /// Opaque data to keep with the volume. Only the Mesos gateway uses it.
        note: Bytes,
    },
    /// Finds a volume by its name, in the pool or one above it.
    FindVolume(FileName),
    /// Erases a volume for good.
    DestroyVolume(VolumeId),
    /// Erases the volume of this name in the pool itself.
    DestroyVolumeNamed(FileName),
    /// Like [`Reserve::Set`], with a note, and only if nobody has changed the reservation meanwhile. Only the Mesos
    /// gateway uses it.
    Replace {
        /// The agent on which to reserve.
        agent: AgentId,
        /// All that is to be reserved there.
        resources: Resources,
        /// Opaque data to keep with the reservation.
        note: Bytes,
        /// The hash of the note that it replaces. With any other, the request is refused.
        after: Digest,
    },
}

/// What concerns the masters themselves.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Backup)]
pub enum MastersRequest {
    /// Lists the masters.
    List,
    /// Gives the cluster's certificate and key, for a master that is about to join.
    Authority,
    /// Adds a master. The answer comes once that has caught up and has a vote.
    Add {
        /// The new master's id in Raft.
        id: u64,
        /// The host and port at which the others reach it.
        address: String,
    },
    /// Takes a master out of the cluster for good.
    Remove {
        /// The master's host and port.
        address: String,
    },
    /// Makes a backup, whose pieces follow the reply.
    Backup,
}

/// What a [`Request`] gives when it is not refused.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Autoscale)]
pub enum Reply {
    /// The request has been carried out, and gives nothing back.
    Done,
    /// The transfer that the request began may go ahead.
    Proceed,
    /// The answer to [`Request::Agents`].
    Agents(Page<AgentView, AgentId>),
    /// The answer to [`Request::Frameworks`].
    Frameworks(Page<FrameworkView, FrameworkId>),
    /// The answer to [`Request::Tasks`].
    Tasks(Page<TaskView, TaskId>),
    /// The answer to [`Request::Tokens`].
    Tokens(Page<TokenView, TokenId>),
    /// The framework that a name stands for.
    Framework(FrameworkId),
    /// The answer to [`Request::Inspect`].
    Task(Box<TaskDetail>),
    /// Why a framework is waiting; nothing if it is not.
    Why(Option<Waiting>),
    /// The id of the token that has been created.
    Token(TokenId),
    /// The answer to [`Request::Pools`].
    Pools(Page<PoolView, PoolPath>),
    /// The policy in force.
    Policy(PolicyView),
    /// The answer to [`MastersRequest::List`].
    Masters(Vec<MasterView>),
    /// The cluster's certificate and key.
    Authority(Secret),
    /// The hash and the size of the backup that follows.
    Blob(Blob),
    /// The answer to [`Request::FindAgent`].
    Agent(Box<AgentView>),
    /// The answer to [`Request::Reservations`].
    Reservations(Page<ReservationView, AgentId>),
    /// A page of volumes, each with the task that is using it.
    Volumes(Page<(Volume, Option<TaskId>), VolumeId>),
    /// The volume that was made or found; nothing if none has that name.
    Volume(Option<Volume>),
    /// The files of a submission that the leader lacks.
    Missing(Vec<Blob>),
    /// The submission is stored.
    Submitted(Receipt),
    /// The answer to [`Request::InspectFramework`].
    FrameworkDetail(Box<FrameworkDetail>),
    /// The answer to [`Request::Addresses`].
    Addresses(Page<AddressView, TaskId>),
    /// How full the cluster is.
    Totals(Totals),
    /// The answer to [`Request::History`].
    History(Vec<Sample>),
    /// The answer to [`Request::Events`].
    Events(Events),
    /// A link to the dashboard, with the pass in it.
    Link(Secret),
    /// The answer to [`Request::Autoscale`].
    Autoscale(Box<AutoscaleView>),
    /// The answer to [`Request::Usage`].
    #[since(2)]
    Usage(UsageReport),
    /// The answer to [`Request::HistoryFault`].
    #[since(2)]
    HistoryFault(Option<String>),
    /// The process is attached, and has been given this many bytes of input so far.
    #[since(2)]
    Attached(u64),
    /// The answer to [`SecretsRequest::List`].
    #[since(2)]
    Secrets(Vec<SecretView>),
    /// The answer to [`Request::Schedules`].
    #[since(2)]
    Schedules(Page<ScheduleView, ScheduleId>),
    /// The schedule that was made or found; nothing if the name means none.
    #[since(2)]
    Schedule(Option<Box<ScheduleView>>),
}

/// An operator's change, which outlasts restarts and new policies. One with no value clears it.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Order)]
pub enum Override {
    /// Moves a framework to another pool.
    Pool(FrameworkId, Option<PoolPath>),
    /// Gives a framework another priority.
    Priority(FrameworkId, Option<Priority>),
    /// Sets the order within a pool, or with no pool, the order among the top pools.
    Order(Option<PoolPath>, Option<Name>),
}

/// What a token allows.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Driver)]
pub enum Rights {
    /// Everything but acting as an agent.
    Operator,
    /// Listing, and running and controlling frameworks as this user.
    User {
        /// The user that the token acts as.
        name: User,
        /// The groups that the policy takes the user to be in.
        groups: Vec<User>,
    },
    /// Listing, and nothing else.
    Viewer,
    /// Joining as an agent.
    Agent,
    /// Listing, and running and controlling one framework. The master makes one for each run of a driver.
    Driver {
        /// The framework that the driver runs.
        framework: FrameworkId,
        /// The user of the driver's framework.
        user: User,
    },
}

impl Rights {
    /// How many connections one token with these rights may have to one master.
    pub fn most_connections(&self) -> usize {
        match self {
            Rights::Operator | Rights::Agent => limits::CONNECTIONS,
            Rights::User { .. } | Rights::Viewer | Rights::Driver { .. } => limits::CONNECTIONS_PER_TOKEN,
        }
    }

    /// The user whose limits and ownership bind the token. An operator's has none.
    pub fn user(&self) -> Option<&User> {
        match self {
            Rights::User { name, .. } | Rights::Driver { user: name, .. } => Some(name),
            _ => None,
        }
    }

    /// The word for these rights in listings, such as `viewer`.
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

/// A request for the output of a task, or for a file in its sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Read {
    /// The task to read from.
    pub task: TaskId,
    /// Which log or file to read.
    pub target: Target,
    /// The offset to start at.
    pub from: u64,
}

/// What a [`Read`] reads.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Tail)]
pub enum Target {
    /// One of the task's output streams.
    Log(Output, Follow),
    /// A file in the task's sandbox.
    File(SandboxPath),
    /// A log, of which [`Read::from`] counts back from the end.
    Tail(Output, Follow),
    /// The list of the logs and results of every task from this one on. Only a master asks for it.
    #[doc(hidden)]
    #[since(2)]
    Outputs,
    /// The [listing](super::files::FileInfo) of a path in the task's sandbox.
    #[since(2)]
    Listing(SandboxPath, Depth),
}

/// Whether the reader of a log waits for more.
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

/// One part of a file or a log on its way.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Failed)]
pub enum Piece {
    /// The next bytes. A jump in the offset means that part of a log is missing. If that is its end, there are no
    /// bytes.
    Data {
        /// Where in the file or the log these bytes begin.
        offset: u64,
        /// The content from that offset on.
        bytes: Bytes,
    },
    /// The transfer is complete. A stream that ends without this was cut short.
    End,
    /// The sender cannot go on, for this reason.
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

/// The error for a [`Reply`] that does not fit its request.
pub fn wrong_reply<E: From<Refusal>>() -> E {
    Refusal::Violation("the master gave the wrong kind of reply".into()).into()
}
