//! How masters agree on one log, and on a leader: Raft, by openraft, over QUIC. One master is the same with no
//! followers.
//!
//! It runs on a thread of its own, so that a leader with much to do still sends its heartbeats.

mod answers;
mod convert;
mod duties;
mod erasure;
mod files;
mod health;
pub(crate) mod joining;
mod members;
pub(crate) mod messages;
mod network;
mod storage;
mod timing;
mod upgrade;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use openraft::Raft;
use quinn::ClientConfig;
use tender_core::LeaderRequest;
use tender_core::state::{Command, Proposal, Registry};
use tender_net::{Access, LinkError};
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

/// Commands share an entry, and entries a call, until they come to this much.
pub(crate) const BATCH_BYTES: usize = 1 << 20;
pub const REMOVED: &str = "this master has been removed from its cluster; to --join again, empty its folder";
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

pub struct Consensus {
    id: MasterId,
    address: String,
    raft: Raft<Types>,
    store: Store,
    replica: Replica,
    network: Network,
    /// For files. A connection runs on the thread that made it, so Raft's calls must not share these.
    couriers: Network,
    /// Whether this master was elected, and a majority still answers it.
    leads: watch::Sender<bool>,
    leader_heard: Mutex<Instant>,
    changing_members: tokio::sync::Mutex<()>,
    /// While it asks for a vote, it is no news that it is not a member.
    is_joining: AtomicBool,
}

impl Consensus {
    pub(crate) async fn start(
        id: MasterId,
        address: String,
        store: Store,
        config: ClientConfig,
    ) -> Result<(Arc<Self>, Running)> {
        let replica = Replica::open(store.clone())?;
        let network = Network::new(config, replica.clone());
        let (started, is_started) = oneshot::channel();
        let work = async move {
            let config = Arc::new(timing::raft_config().validate()?);
            let raft = Raft::new(id, config, network.clone(), replica.clone(), replica.clone()).await?;
            let (leads, changing_members, is_joining) = Default::default();
            let leader_heard = Mutex::new(Instant::now());
            let consensus = Arc::new(Consensus {
                id,
                address,
                raft,
                store,
                replica,
                couriers: network.apart(),
                network,
                leads,
                leader_heard,
                changing_members,
                is_joining,
            });
            let _ = started.send(consensus.clone());
            consensus.do_duties().await
        };
        let mut running = Running::start("tender-raft", work)?;
        match is_started.await {
            Ok(consensus) => Ok((consensus, running)),
            Err(_) => Err(running.failure().await).context("cannot start from the store"),
        }
    }

    /// Asks the cluster's leader for a vote.
    pub(crate) async fn join(&self, access: &Access) -> Result<()> {
        self.is_joining.store(true, Ordering::Relaxed);
        joining::ask_for_vote(access, self.id, self.address.clone()).await?;
        self.is_joining.store(false, Ordering::Relaxed);
        Ok(())
    }

    pub fn id(&self) -> MasterId {
        self.id
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn master_list(&self) -> watch::Receiver<MasterList> {
        self.replica.master_list.subscribe()
    }

    /// This master's copy, which on a follower can be behind.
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
        self.propose(Proposal { term, commands }).await.then_some(())?;
        raised.into_iter().for_each(upgrade::report_raise);
        self.with_registry(|registry| (registry.term.0 == term.0 + 1).then(|| registry.clone()))
    }

    /// Says whether it is known to have been enacted. If not, it may yet be, and the proposer's term is over.
    pub(crate) async fn propose(&self, proposal: Proposal) -> bool {
        self.raft.client_write(proposal).await.is_ok_and(|written| written.data)
    }

    /// Has another master that leads carry out the request.
    pub(crate) async fn send_to_leader(&self, leader_request: LeaderRequest) -> Result<(), LinkError> {
        let leader = self.raft.metrics().borrow().current_leader.filter(|&leader| leader != self.id);
        // A connection runs on the thread that made it, so Raft's calls must not share this one.
        let network = self.network.apart();
        let raft_peer = leader.and_then(|id| Some(network.raft_peer(id, self.members().addresses.get(&id)?)));
        let raft_peer = raft_peer.ok_or_else(|| Refusal::Unavailable("no master leads".into()))?;
        raft_peer.call(&Call::LeaderRequest(leader_request), timing::LEADER_REQUEST).await.map(drop)
    }

    /// The latest in the log, which count whether or not they are agreed yet.
    fn members(&self) -> Members {
        self.raft.metrics().borrow().membership_config.membership().into()
    }
}
