//! How masters agree on one log, and on a leader: Raft, by openraft, over QUIC. One master is the same with no
//! followers.
//!
//! Raft runs on a thread of its own, so that a leader with much to do still sends its heartbeats. The rest of the
//! master sees only [`Consensus`].

mod catch_up;
mod convert;
mod elections;
mod erasure;
mod health;
pub(crate) mod joining;
mod members;
pub(crate) mod messages;
mod network;
mod storage;
mod timing;
mod upgrade;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use openraft::Raft;
use quinn::ClientConfig;
use tender_core::LeaderRequest;
use tender_core::state::{Command, Proposal, Registry};
use tender_history::History;
use tender_net::LinkError;
use tender_protocol::messages::MasterList;
use tender_protocol::{Refusal, Time};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use crate::store::{MasterId, Members, Store};
use crate::thread::Running;
use convert::Types;
use messages::Call;
use network::Network;
use storage::Replica;

/// Commands share an entry, and entries a call, until they come to this many bytes.
pub(crate) const BATCH_BYTES: usize = 1 << 20;
/// The error with which a master stops once it has been removed.
pub const REMOVED: &str =
    "this master has been removed from its cluster; to --join again, empty its directory";
/// The release of Tender that this master is.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// This master's part in Raft.
pub struct Consensus {
    /// This master's id among the members.
    pub id: MasterId,
    address: String,
    raft: Raft<Types>,
    replica: Replica,
    network: Network,
    /// The connections for files. A connection runs on the thread that made it, so Raft's calls must not share
    /// these.
    file_network: Network,
    /// Whether this master was elected, and a majority still answers it.
    leads: watch::Sender<bool>,
    /// When a leader, or a candidate that got this master's vote, was last heard.
    leader_heard: Mutex<Option<Instant>>,
    started: Instant,
    /// The lock that keeps changes of membership apart.
    changing_members: tokio::sync::Mutex<()>,
    /// Whether this master is asking for a vote, during which it is no news that it is not a member.
    is_joining: AtomicBool,
}

impl Consensus {
    /// Starts Raft from the store, on a thread of its own.
    pub(crate) async fn start(
        id: MasterId,
        address: String,
        store: Store,
        history: Arc<History>,
        config: ClientConfig,
    ) -> Result<(Arc<Self>, Running)> {
        let replica = Replica::open(store, history)?;
        let network = Network::new(config, replica.clone());
        let (started, is_started) = oneshot::channel();
        let work = async move {
            let config = Arc::new(timing::raft_config().validate()?);
            let raft = Raft::new(id, config, network.clone(), replica.clone(), replica.clone()).await?;
            let consensus = Arc::new(Consensus {
                id,
                address,
                raft,
                replica,
                file_network: network.isolated(),
                network,
                leads: watch::Sender::new(false),
                leader_heard: Mutex::default(),
                started: Instant::now(),
                changing_members: tokio::sync::Mutex::default(),
                is_joining: AtomicBool::new(false),
            });
            let _ = started.send(consensus.clone());
            consensus.run().await
        };
        let mut running = Running::start("tender-raft", work)?;
        match is_started.await {
            Ok(consensus) => Ok((consensus, running)),
            Err(_) => Err(running.failure().await).context("cannot start from the store"),
        }
    }

    /// The address at which others reach this master.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The addresses of the voting masters, as they change.
    pub fn master_list(&self) -> watch::Receiver<MasterList> {
        self.replica.master_list.subscribe()
    }

    /// Looks at this master's copy of the registry, which on a follower can be behind.
    pub fn with_registry<T>(&self, look: impl FnOnce(&Registry) -> T) -> T {
        self.replica.read(|state| look(&state.registry))
    }

    /// Waits until this master leads, or until it does not.
    pub(crate) async fn until_leading(&self, leads: bool) {
        let _ = self.leads.subscribe().wait_for(|&now| now == leads).await;
    }

    /// Asks a majority whether this master still leads. It takes a moment to notice otherwise that it does not.
    pub(crate) async fn confirm_lead(&self) -> bool {
        self.raft.get_read_log_id().await.is_ok()
    }

    /// Starts a new term, in which no earlier leader's proposal counts, and gives the registry at its start.
    pub(crate) async fn begin_term(&self, now: Time) -> Option<Registry> {
        let term = self.with_registry(|registry| registry.term);
        // With the version raised here, a master that has just been upgraded serves nobody with the old one.
        let raised = self.higher_common_version();
        let commands = raised.map(Command::RaiseVersion).into_iter().chain([Command::Elected(now)]).collect();
        if !self.propose(Proposal { term, commands }).await {
            return None;
        }
        if let Some(version) = raised {
            upgrade::report_raise(version);
        }
        self.with_registry(|registry| (registry.term.0 == term.0 + 1).then(|| registry.clone()))
    }

    /// Commits a proposal, and says whether it is known to have been enacted. If not, it may yet be, and the
    /// proposer's term is over.
    pub(crate) async fn propose(&self, proposal: Proposal) -> bool {
        self.raft.client_write(proposal).await.is_ok_and(|written| written.data)
    }

    /// Has another master that leads carry out the request.
    pub(crate) async fn send_to_leader(&self, request: LeaderRequest) -> Result<(), LinkError> {
        let leader = self.raft.metrics().borrow().current_leader.filter(|&leader| leader != self.id);
        // A connection runs on the thread that made it, so Raft's calls must not share this one.
        let network = self.network.isolated();
        let raft_peer = leader.and_then(|id| Some(network.raft_peer(id, self.members().addresses.get(&id)?)));
        let raft_peer = raft_peer.ok_or_else(|| Refusal::Unavailable("there is no leader".into()))?;
        raft_peer.call(&Call::LeaderRequest(request), timing::LEADER_REQUEST).await.map(drop)
    }

    /// The latest members in the log, which count whether or not that entry is committed.
    fn members(&self) -> Members {
        self.raft.metrics().borrow().membership_config.membership().into()
    }
}
