//! Connections to the leader: one for each token that has been used lately.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use quinn::ClientConfig;
use tender_net::{Access, Control, Dialled, Link, LinkError, quic};
use tender_protocol::messages::{PeerKind, Secret};
use tender_protocol::{Digest, Refusal, limits};
use tender_server::Consensus;
use tender_sys::lock;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The most connections, each of which has a socket. Beyond that, the one that has been idle longest is dropped.
const MAX_LINKS: usize = 256;
/// How long connecting may take. It allows for a leader that has just been elected to start its term.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LEADER_POLL: Duration = Duration::from_millis(100);

/// The pool of connections to the leader.
pub(super) struct Links {
    consensus: Arc<Consensus>,
    config: ClientConfig,
    /// Where this master reaches itself, which it cannot always do at the address that it advertises.
    pub(super) own_address: String,
    /// Each token's connection, with the time of its last use.
    slots: Mutex<HashMap<Digest, (Instant, Slot)>>,
}

/// A token's connection. It is locked while connecting, so that concurrent requests share one.
type Slot = Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>;

/// A connection to the leader. It closes once neither [`Links`] nor any request holds it.
pub(super) struct Connection {
    pub(super) link: Link,
    /// One permit for each log or file that is being read.
    pub(super) transfers: Arc<Semaphore>,
    pub(super) leader: String,
    _control: Control,
}

/// The refusal for a request that needs a leader while there is none.
pub(super) fn leaderless() -> Refusal {
    Refusal::Unavailable(
        "there is no leader; a majority of the masters must be up and able to reach each other".into(),
    )
}

/// Where a master that has bound this address reaches itself.
pub fn own_address(mut bound: SocketAddr) -> String {
    if bound.ip().is_unspecified() {
        bound.set_ip(if bound.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    bound.to_string()
}

impl Links {
    pub(super) fn new(consensus: Arc<Consensus>, template: &Access, bound: SocketAddr) -> Result<Self> {
        let config = quic::client_config(template)?;
        Ok(Links { consensus, config, own_address: own_address(bound), slots: Mutex::default() })
    }

    /// Gives the token's connection to the present leader, and opens one if there is none.
    pub(super) async fn to_leader(&self, token: &Secret) -> Result<Arc<Connection>, LinkError> {
        let leader = self.consensus.leader().ok_or_else(leaderless)?;
        let open = async {
            let mut slot = self.slot(token.digest()).lock_owned().await;
            let is_good = |old: &Arc<Connection>| {
                old.leader == leader && old.link.connection().close_reason().is_none()
            };
            if let Some(connection) = slot.clone().filter(is_good) {
                return Ok(connection);
            }
            let address = if leader == self.consensus.address() { &self.own_address } else { &leader };
            let dialled = Dialled::to(address, self.config.clone()).await?;
            let (link, _control) = dialled.greet(PeerKind::Client, token.clone()).await?;
            let transfers = Arc::new(Semaphore::new(limits::FOLLOWED_STREAMS));
            let connection = Connection { link, transfers, leader: leader.clone(), _control };
            Ok(slot.insert(Arc::new(connection)).clone())
        };
        let in_time = async { timeout(CONNECT_TIMEOUT, open).await.map_err(|_| LinkError::silent(&leader))? };
        self.while_led_by(&leader, in_time).await
    }

    /// Runs `work`, but fails as soon as `leader` is replaced. QUIC takes ten seconds to notice a dead leader, and
    /// Raft one.
    pub(super) async fn while_led_by<T>(
        &self,
        leader: &str,
        work: impl Future<Output = Result<T, LinkError>>,
    ) -> Result<T, LinkError> {
        let replaced = async {
            sleep(LEADER_POLL).await;
            while self.consensus.leader().as_deref() == Some(leader) {
                sleep(LEADER_POLL).await;
            }
        };
        tokio::select! {
            outcome = work => outcome,
            () = replaced => Err(LinkError::Broken("it no longer leads".into())),
        }
    }

    fn slot(&self, token: Digest) -> Slot {
        let mut slots = lock(&self.slots);
        if slots.len() >= MAX_LINKS
            && !slots.contains_key(&token)
            && let Some((&oldest, _)) = slots.iter().min_by_key(|(_, (used, _))| *used)
        {
            slots.remove(&oldest);
        }
        let (used, slot) = slots.entry(token).or_insert_with(|| (Instant::now(), Slot::default()));
        *used = Instant::now();
        slot.clone()
    }

    pub(super) async fn close_idle(&self) -> Infallible {
        loop {
            sleep(IDLE_TIMEOUT).await;
            lock(&self.slots).retain(|_, (used, _)| used.elapsed() < IDLE_TIMEOUT);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.link.close();
    }
}
