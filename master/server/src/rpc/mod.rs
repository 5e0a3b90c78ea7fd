//! The QUIC server. Its tasks decode, encode and queue; whatever is to be decided goes to the core.
//!
//! `connection` takes each peer through its handshake and reads its messages, and `exchange` serves each request on
//! a stream of its own. The other masters are served by `raft_peers`. `recall` completes the core's answers from
//! the history, and `archiving` takes a worker's output before it is stopped.

pub(crate) mod archiving;
pub(crate) mod recall;

mod connection;
mod exchange;
mod kept_files;
mod peers;
mod permits;
mod raft_peers;
mod recv_loop;
mod relay;
mod transfers;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use quinn::{Endpoint, ServerConfig};
use tender_core::{Event, LeaderRequest, RequestAction, RequestId, SessionId};
use tender_history::History;
use tender_net::{InboxSender, LinkError};
use tender_protocol::{Digest, Refusal, limits};
use tender_sys::Backoff;
use tender_sys::cache::Cache;
use tokio::sync::{Semaphore, oneshot, watch};

use crate::audit_log::AuditLog;
use crate::raft::Consensus;
use crate::security::Authority;
use connection::Arrival;
use permits::HandshakeLimiter;

pub(crate) use kept_files::KeptFiles;
pub(crate) use peers::Peers;
pub use permits::Permits;
pub(crate) use recv_loop::RecvLoop;

/// What the connections' tasks and the gateways share.
pub struct Shared {
    pub consensus: Arc<Consensus>,
    pub authority: Authority,
    pub(crate) audit_log: AuditLog,
    pub(crate) history: Arc<History>,
    pub(crate) history_readers: Semaphore,
    /// The data directory.
    pub(crate) dir: PathBuf,
    /// Where browsers reach this master, with no slash at the end.
    pub url: String,
    /// The present term's state, while this master leads.
    pub leader_state: watch::Sender<Option<Arc<LeaderState>>>,
    /// The uploaded files, of all users.
    pub(crate) files: Cache,
    pub(crate) kept: KeptFiles,
    /// How long a connection may be silent before it is taken to be broken.
    pub(crate) idle_timeout: Duration,
    /// The idle timeout for agents that connect while the master has many connections already.
    pub(crate) relaxed_idle_timeout: Duration,
    /// The settings for connections that arrive while the master has many already.
    pub(crate) relaxed_config: Arc<ServerConfig>,
    /// How many bytes each user's uploads may take.
    pub(crate) file_quota: u64,
    /// The connections that wait for this master to lead, by token.
    pub(crate) standbys: Permits<Digest>,
}

/// One term as the leader, with a core of its own.
pub struct LeaderState {
    pub(crate) peers: Peers,
    pub metrics: prometheus::Registry,
    pub(crate) inbox: InboxSender<Input>,
    /// How many requests the core has been asked, from which each gets its id.
    pub(crate) requests: AtomicU64,
}

impl LeaderState {
    /// Queues an event for the core.
    pub(crate) async fn send(&self, event: Event) {
        self.inbox.send(Input::Event(event)).await;
    }

    /// Queues the event that `event` makes of a new request id, and waits for the core's answer.
    async fn ask(&self, event: impl FnOnce(RequestId) -> Event) -> CoreAnswer {
        let id = RequestId(self.requests.fetch_add(1, Ordering::Relaxed) + 1);
        let (sender, answer) = oneshot::channel();
        self.inbox.send(Input::Request(id, Box::new(event(id)), sender)).await;
        answer.await.map_err(|_| not_leading())?
    }

    /// Has this term's core carry out a master's request.
    pub async fn run_leader_request(&self, request: LeaderRequest) -> Result<(), Refusal> {
        self.ask(|id| Event::LeaderRequest(id, request)).await.map(drop)
    }
}

fn not_leading() -> Refusal {
    Refusal::Unavailable("this master is not the leader".into())
}

impl Shared {
    /// Has the leader carry out the request, whichever master that is and however long it takes to have one.
    pub async fn run_leader_request(&self, request: LeaderRequest) -> Result<(), Refusal> {
        let mut leader_states = self.leader_state.subscribe();
        let mut backoff = Backoff::default();
        loop {
            let leader_state = leader_states.borrow_and_update().clone();
            let outcome = match leader_state {
                Some(state) => state.run_leader_request(request.clone()).await.map_err(LinkError::from),
                None => self.consensus.send_to_leader(request.clone()).await,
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
    let limiter = HandshakeLimiter::default();
    let serve = async {
        let mut sessions = 0;
        while let Some(incoming) = endpoint.accept().await {
            // Under load, a permit goes only to an address that has proved to be real.
            if limiter.is_busy() && incoming.may_retry() && !incoming.remote_address_validated() {
                let _ = incoming.retry();
            } else if let Some(permit) = limiter.admit(incoming.remote_address().ip().to_canonical()) {
                sessions += 1;
                let is_relaxed = endpoint.open_connections() >= limits::CLOSELY_WATCHED;
                let arrival = Box::new(Arrival { incoming, permit, is_relaxed });
                tokio::spawn(connection::serve(arrival, SessionId(sessions), shared.clone()));
            } else {
                incoming.refuse();
            }
        }
    };
    tokio::select! {
        () = serve => {}
        () = raft_peers::track_hosts(shared.consensus.master_list(), &limiter.masters) => {}
    }
}

/// The core's answer to a request: what the connection is to do next, or a refusal.
pub(crate) type CoreAnswer = Result<RequestAction, Refusal>;

/// What the event loop finds in its inbox.
#[expect(clippy::large_enum_variant, reason = "nearly every input is the large variant")]
pub(crate) enum Input {
    Event(Event),
    /// An event that has this id, and where the core's answer to it goes. The box keeps every other input small.
    Request(RequestId, Box<Event>, oneshot::Sender<CoreAnswer>),
}
