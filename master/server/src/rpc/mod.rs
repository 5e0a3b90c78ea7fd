//! The QUIC server. Its tasks decode, encode and queue; whatever is to be decided goes to the core.

mod administration;
mod colleagues;
mod connection;
mod deposits;
mod intake;
mod kept_files;
mod peers;
mod places;
mod relay;
mod streams;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use quinn::{Endpoint, ServerConfig};
use tender_core::{Errand, Event, Permit, SessionId};
use tender_net::{InboxSender, LinkError, quic};
use tender_protocol::messages::deposit::Deposit;
use tender_protocol::messages::request::Request;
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
use places::Lobby;

pub(crate) use intake::Intake;
pub(crate) use kept_files::KeptFiles;
pub use places::Places;

/// What the connections' tasks share.
pub struct Shared {
    pub consensus: Arc<Consensus>,
    pub authority: Authority,
    pub(crate) audit_log: AuditLog,
    /// Where browsers reach this master, with no slash at the end.
    pub url: String,
    /// Present while this master leads.
    pub reign: watch::Sender<Option<Arc<Reign>>>,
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
    standbys: Places<Digest>,
}

/// One term as the leader, with a core of its own.
pub struct Reign {
    pub(crate) peers: Peers,
    pub metrics: prometheus::Registry,
    inbox: InboxSender<Input>,
}

impl Reign {
    pub(crate) fn new(inbox: InboxSender<Input>, metrics: prometheus::Registry) -> Self {
        Reign { peers: Peers::default(), metrics, inbox }
    }

    pub async fn run_errand(&self, errand: Errand) -> Result<(), Refusal> {
        let (sender, answer) = oneshot::channel();
        self.inbox.send(Input::Errand(errand, sender)).await;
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
        let (reign, standbys) = Default::default();
        let longest_silence = options.longest_silence();
        let for_crowd = Arc::new(quic::for_crowd(listening, longest_silence));
        let (silence, file_quota) = (options.silence(), options.file_quota.as_u64());
        let url = format!("{}://{}", if options.is_https() { "https" } else { "http" }, consensus.address());
        Shared {
            consensus,
            authority,
            audit_log,
            url,
            reign,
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

    /// Has the leader carry out the errand, whichever master that is and however long it takes to have one.
    pub async fn run_errand(&self, errand: Errand) -> Result<(), Refusal> {
        let (mut reigns, mut backoff) = (self.reign.subscribe(), Backoff::default());
        loop {
            let reign = reigns.borrow_and_update().clone();
            let outcome = match reign {
                Some(reign) => reign.run_errand(errand.clone()).await.map_err(LinkError::from),
                None => self.consensus.send_to_leader(errand.clone()).await,
            };
            match outcome {
                Ok(()) => return Ok(()),
                Err(LinkError::Refused(refusal)) if refusal.is_final() => return Err(refusal),
                Err(_) => tokio::select! {
                    () = backoff.wait() => {}
                    _ = reigns.changed() => {}
                },
            }
        }
    }
}

/// Serves connections until the endpoint closes.
pub(crate) async fn accept(endpoint: &Endpoint, shared: &Arc<Shared>) {
    let (lobby, mut sessions) = (Lobby::default(), 0);
    let serve = async {
        while let Some(incoming) = endpoint.accept().await {
            // Under load, a place goes only to an address that has proved to be real.
            if lobby.is_crowded() && incoming.may_retry() && !incoming.remote_address_validated() {
                let _ = incoming.retry();
            } else if let Some(place) = lobby.admit(incoming.remote_address().ip().to_canonical()) {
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
        () = colleagues::track_hosts(shared.consensus.roster(), &lobby.masters) => {}
    }
}

pub(crate) type AnswerSender = oneshot::Sender<Result<Permit, Refusal>>;

/// What a connection has for the event loop.
pub(crate) enum Input {
    Event(Event),
    Request(SessionId, Request, AnswerSender),
    /// What follows [`Request::ApplyPolicy`].
    Policy(SessionId, String, AnswerSender),
    /// What follows [`Request::Deposit`], and whether its files are safe.
    Deposit(SessionId, Deposit, bool, AnswerSender),
    Errand(Errand, AnswerSender),
}
