//! The QUIC server. Its tasks decode, encode and queue; whatever is to be decided goes to the core.

mod administration;
mod connection;
mod kept_files;
mod peers;
mod permits;
mod raft_peers;
mod recv_loop;
mod relay;
mod streams;
mod submissions;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use quinn::{Endpoint, ServerConfig};
use tender_core::{Event, LeaderRequest, RequestAction, SessionId};
use tender_net::{InboxSender, LinkError, quic};
use tender_protocol::messages::request::Request;
use tender_protocol::messages::submission::Submission;
use tender_protocol::{Digest, Refusal, limits};
use tender_sys::Backoff;
use tender_sys::cache::Cache;
use tokio::sync::{oneshot, watch};

use crate::Options;
use crate::audit_log::AuditLog;
use crate::raft::Consensus;
use crate::security::Authority;
use connection::Arrival;
use peers::Peers;
use permits::HandshakeLimiter;

pub(crate) use kept_files::KeptFiles;
pub use permits::Permits;
pub(crate) use recv_loop::RecvLoop;

/// What the connections' tasks share.
pub struct Shared {
    pub consensus: Arc<Consensus>,
    pub authority: Authority,
    pub(crate) audit_log: AuditLog,
    /// Where browsers reach this master, with no slash at the end.
    pub url: String,
    /// Present while this master leads.
    pub leader_state: watch::Sender<Option<Arc<LeaderState>>>,
    pub(crate) files: Cache,
    kept: KeptFiles,
    /// After this much silence a connection is taken to be broken.
    pub(crate) silence: Duration,
    /// The same for an agent in a crowd.
    longest_silence: Duration,
    /// How those are received.
    for_crowd: Arc<ServerConfig>,
    file_quota: u64,
    /// The connections that wait for this master to lead, by token.
    standbys: Permits<Digest>,
}

/// One term as the leader, with a core of its own.
pub struct LeaderState {
    pub(crate) peers: Peers,
    pub metrics: prometheus::Registry,
    inbox: InboxSender<Input>,
}

impl LeaderState {
    pub(crate) fn new(inbox: InboxSender<Input>, metrics: prometheus::Registry) -> Self {
        LeaderState { peers: Peers::default(), metrics, inbox }
    }

    pub async fn run_leader_request(&self, leader_request: LeaderRequest) -> Result<(), Refusal> {
        let (sender, answer) = oneshot::channel();
        self.inbox.send(Input::LeaderRequest(leader_request, sender)).await;
        answer.await.map_err(|_| not_leading())?.map(drop)
    }
}

fn not_leading() -> Refusal {
    Refusal::Unavailable("this master does not lead".into())
}

impl Shared {
    pub(crate) fn new(
        consensus: Arc<Consensus>,
        authority: Authority,
        files: Cache,
        kept: KeptFiles,
        audit_log: AuditLog,
        listening: ServerConfig,
        options: &Options,
    ) -> Self {
        let (leader_state, standbys) = Default::default();
        let longest_silence = options.longest_silence();
        let for_crowd = Arc::new(quic::for_crowd(listening, longest_silence));
        let (silence, file_quota) = (options.silence(), options.file_quota.as_u64());
        let url = format!("{}://{}", if options.is_https() { "https" } else { "http" }, consensus.address());
        Shared {
            consensus,
            authority,
            audit_log,
            url,
            leader_state,
            files,
            kept,
            silence,
            longest_silence,
            for_crowd,
            file_quota,
            standbys,
        }
    }

    fn refusal_of_file(&self, error: &io::Error) -> Refusal {
        Refusal::Invalid(match error.kind() {
            io::ErrorKind::QuotaExceeded => {
                format!(
                    "the user's shipped files would exceed the master's --file-quota of {}",
                    ByteSize(self.file_quota)
                )
            }
            _ => format!("the master could not store the file: {error}"),
        })
    }

    /// Has the leader carry out the request, whichever master that is and however long it takes to have one.
    pub async fn run_leader_request(&self, leader_request: LeaderRequest) -> Result<(), Refusal> {
        let (mut leader_states, mut backoff) = (self.leader_state.subscribe(), Backoff::default());
        loop {
            let leader_state = leader_states.borrow_and_update().clone();
            let outcome = match leader_state {
                Some(leader_state) => {
                    leader_state.run_leader_request(leader_request.clone()).await.map_err(LinkError::from)
                }
                None => self.consensus.send_to_leader(leader_request.clone()).await,
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(LinkError::Refused(refusal)) if refusal.is_final() => return Err(refusal),
                Err(_) => tokio::select! {
                    () = backoff.wait() => {}
                    _ = leader_states.changed() => {}
                },
            }
        }
    }
}

/// Serves connections until the endpoint closes.
pub(crate) async fn accept(endpoint: &Endpoint, shared: &Arc<Shared>) {
    let (handshake_limiter, mut sessions) = (HandshakeLimiter::default(), 0);
    let serve = async {
        while let Some(incoming) = endpoint.accept().await {
            // Under load, a place goes only to an address that has proved to be real.
            if handshake_limiter.is_crowded() && incoming.may_retry() && !incoming.remote_address_validated()
            {
                let _ = incoming.retry();
            } else if let Some(place) = handshake_limiter.admit(incoming.remote_address().ip().to_canonical())
            {
                sessions += 1;
                let is_crowded = endpoint.open_connections() >= limits::CLOSELY_WATCHED;
                let arrival =
                    Arrival { incoming, place, for_crowd: is_crowded.then(|| shared.for_crowd.clone()) };
                tokio::spawn(connection::serve(Box::new(arrival), SessionId(sessions), shared.clone()));
            } else {
                incoming.refuse();
            }
        }
    };
    tokio::select! {
        () = serve => {}
        () = raft_peers::track_hosts(shared.consensus.master_list(), &handshake_limiter.masters) => {}
    }
}

pub(crate) type AnswerSender = oneshot::Sender<Result<RequestAction, Refusal>>;

/// What a connection has for the event loop.
pub(crate) enum Input {
    Event(Event),
    Request(SessionId, Request, AnswerSender),
    /// What follows [`Request::ApplyPolicy`].
    Policy(SessionId, String, AnswerSender),
    /// What follows [`Request::Submit`], and whether its files are safe.
    Submission(SessionId, Submission, bool, AnswerSender),
    LeaderRequest(LeaderRequest, AnswerSender),
}
