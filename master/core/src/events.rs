//! What goes into the core, and what comes out.

use std::time::Duration;

use tender_protocol::codec::Versioned;
use tender_protocol::messages::agent::{AgentRequest, ToAgent, ToMaster};
use tender_protocol::messages::request::{MastersRequest, Read, Reply, Request, Rights};
use tender_protocol::messages::scheduler::{Call, Notice};
use tender_protocol::messages::submission::Submission;
use tender_protocol::messages::usage::UsageQuery;
use tender_protocol::messages::{PeerKind, Secret};
use tender_protocol::{AgentId, Blob, Digest, FrameworkId, Refusal, Term, User, Version};

use crate::cluster::SessionId;
use crate::controllers::{Archiving, ProviderCall, ProviderResult};
use crate::history::Unrecorded;
use crate::state::{Archive, Command};

/// Names a request until it is answered, which happens exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub u64);

/// What a master, this one or another, needs of the leader. Every such request is harmless to repeat.
#[derive(Clone, Debug, PartialEq, Versioned)]
#[original(..=SetGateway)]
pub enum LeaderRequest {
    CheckToken(Digest, Rights),
    CreateToken(Digest, Rights),
    /// The TOML of a watched file that has been edited.
    SetPolicy(String),
    /// Why a watched file is not in force, or that it is again.
    NotePolicyFile(Option<String>),
    /// The YAML of a watched autoscaling policy that has been edited.
    SetAutoscale(String),
    /// Why the watched autoscaling policy is not in force, or that it is again.
    NoteAutoscaleFile(Option<String>),
    /// The leader's own address, and that of its gateway for Mesos.
    SetGateway(String, String),
}

/// An input of the core. Events for a session that the core has closed are ignored.
#[derive(Debug)]
pub enum Event {
    Connected {
        session: SessionId,
        token: Digest,
        kind: PeerKind,
        term: Term,
        version: Version,
    },
    FromAgent(SessionId, ToMaster),
    Call(SessionId, Call),
    Request {
        session: SessionId,
        id: RequestId,
        request: Request,
    },
    /// The TOML that follows a [`RequestAction::ReceivePolicy`]. It is answered like a request.
    Policy {
        session: SessionId,
        id: RequestId,
        text: String,
    },
    /// The submission that follows a [`RequestAction::ReceiveSubmission`], and comes again after
    /// [`RequestAction::Replicate`].
    Submission {
        session: SessionId,
        id: RequestId,
        submission: Submission,
        are_files_safe: bool,
    },
    /// A master's request, which is answered like a client's.
    LeaderRequest(RequestId, LeaderRequest),
    /// Every master has greeted with this version.
    MastersHave(Version),
    /// The time has come to note how full the cluster is.
    Sample,
    /// What has come of an [`Effect::Provide`].
    Provided(Box<ProviderCall>, ProviderResult),
    /// A [`RequestAction::Relay`] to this agent is over.
    ReadEnded(SessionId),
    /// A connection has ended. `silent_for` is how long ago the peer was last heard.
    Disconnected {
        session: SessionId,
        silent_for: Duration,
    },
    /// The commands of [`Effect::Store`], once durable and in the same order.
    Stored(Command, Waiter),
    /// A [`Command::Record`] was left out of the log for this reason. It comes in the place of its [`Event::Stored`].
    NotRecorded(String),
    /// This master's history has begun, or ceased, to keep only totals for lack of room.
    DiskFull(bool),
    /// A [`Request::Read`] for a framework that the registry has forgotten, and whose owner the history has.
    PastRead {
        session: SessionId,
        id: RequestId,
        owner: User,
        agent: AgentId,
        read: Box<Read>,
    },
    /// Most masters have the packs of an [`Effect::Archive`]. It is answered like a request, once that is stored.
    Packed(RequestId, AgentId, Box<Archive>),
    /// What has come of an [`Effect::Archive`].
    Archived(Archiving, Result<(), String>),
}

/// An output of the core, which the event loop carries out.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Welcome(SessionId, Term),
    ToAgent(SessionId, ToAgent),
    Notice(SessionId, Notice),
    Close(SessionId, Refusal),
    Answer(RequestId, Result<RequestAction, Refusal>),
    Store(Command, Waiter),
    Provide(Box<ProviderCall>),
    Archive(Archiving),
}

/// Who is waiting for a command to be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiter {
    Nobody,
    Session(SessionId),
    /// A request, with its framework if a scheduler has made it.
    Request(RequestId, Option<FrameworkId>),
}

/// What the server is to do for a request. File contents never pass through the core.
#[derive(Debug, PartialEq)]
pub enum RequestAction {
    Reply(Reply),
    Receive(User, Blob),
    ReceivePolicy,
    Send(User, Blob),
    /// Pass the request to the agent on this session.
    Relay(SessionId, AgentRequest),
    Masters(MastersRequest),
    ReceiveSubmission,
    /// Bring a submission's files to most of the masters.
    Replicate(User),
    /// Seal this token into a link to the dashboard.
    SignIn(Secret),
    /// Answer from the history, with what that may lack.
    ReportUsage(UsageQuery, Unrecorded),
    /// Read from this pack of the user, as the agent has gone.
    ReadPack(User, Blob, Read),
}
