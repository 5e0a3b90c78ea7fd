//! Mesos's scheduler API.
//!
//! Like the HTTP API, this is a client of the leader, with each caller's own token and on a thread of its own. To
//! the core, a Mesos framework is one open framework for each of its roles: its *members*, which share an alias.
//! What must outlive a connection is in notes that the core keeps unread. `bridge` is the logic, and has no IO.

mod access;
mod bridge;
mod members;
mod routes;
mod state;
mod subscription;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use quinn::ClientConfig;
use tender_core::LeaderRequest;
use tender_http::{Tls, own_address};
use tender_mesos::scheduler::{Address, MasterInfo};
use tender_mesos::values::Id;
use tender_net::{Access, Dialled, LinkError, quic};
use tender_protocol::User;
use tender_server::{Running, Shared};
use tracing::{info, warn};

use subscription::Handle;

/// The state that all requests share.
struct Gateway {
    shared: Arc<Shared>,
    tls: Tls,
    /// The user that a request without credentials acts as, if those are allowed.
    anonymous: Option<User>,
    /// Where frameworks reach this gateway.
    address: Address,
    /// The address and the QUIC settings with which this gateway reaches its own master.
    master: (String, ClientConfig),
    /// The open subscriptions, by framework.
    subscribed: Mutex<HashMap<Id, Handle>>,
    /// The frameworks whose subscriptions are being opened.
    subscribing: Mutex<HashSet<Id>>,
    /// Lets one `/state` be built at a time, since it is as large as the cluster.
    state_lock: tokio::sync::Mutex<()>,
}

/// Starts to serve on the listener, on a thread of its own.
pub fn start(
    listener: TcpListener,
    master: SocketAddr,
    shared: Arc<Shared>,
    template: &Access,
    options: &tender_server::Options,
) -> Result<Running> {
    let bound = listener.local_addr()?;
    let anonymous = options.mesos.mesos_anonymous.clone();
    anyhow::ensure!(bound != master, "--mesos-listen needs another port than --listen");
    let host = match shared.consensus.address().rsplit_once(':') {
        Some((host, _)) if bound.ip().is_unspecified() || bound.ip() == master.ip() => {
            host.trim_matches(['[', ']']).into()
        }
        _ => bound.ip().to_string(),
    };
    info!("Mesos frameworks can subscribe at {bound}");
    if let Some(user) = anonymous.as_ref().filter(|_| !bound.ip().to_canonical().is_loopback()) {
        warn!("whoever can reach {bound} can run tasks as {user}");
    }
    let gateway = Arc::new(Gateway {
        tls: Tls::new(shared.clone(), bound.ip(), options)?,
        address: Address::new(&host, bound.port()),
        master: (own_address(master), quic::client_config(template)?),
        shared,
        anonymous,
        subscribed: Mutex::default(),
        subscribing: Mutex::default(),
        state_lock: tokio::sync::Mutex::default(),
    });
    Running::start("tender-mesos", async move {
        tokio::select! {
            outcome = tender_mesos::http::serve(listener, gateway.clone()) => Ok(outcome?),
            outcome = gateway.tls.renew() => outcome,
            outcome = gateway.announce() => outcome,
        }
    })
}

impl Gateway {
    /// Tells the other masters where to redirect frameworks, whenever this master leads.
    async fn announce(&self) -> Result<Infallible> {
        let mut leader_states = self.shared.leader_state.subscribe();
        loop {
            let leader_state = leader_states.borrow_and_update().clone();
            if let Some(leader_state) = leader_state {
                let request =
                    LeaderRequest::SetGateway(self.shared.consensus.address().into(), self.authority());
                // The request fails only if the term ends.
                let _ = leader_state.run_leader_request(request).await;
            }
            leader_states.changed().await?;
        }
    }

    async fn dial(&self) -> Result<Dialled, LinkError> {
        Dialled::to(&self.master.0, self.master.1.clone()).await
    }

    /// This gateway's host and port, as a URL has them.
    fn authority(&self) -> String {
        let Address { hostname, port, .. } = &self.address;
        if hostname.contains(':') { format!("[{hostname}]:{port}") } else { format!("{hostname}:{port}") }
    }

    fn master_info(&self) -> MasterInfo {
        let Address { hostname, port, .. } = self.address.clone();
        let term = self.shared.consensus.with_registry(|registry| registry.term.0);
        MasterInfo {
            id: format!("{:x}-{term}", self.shared.consensus.id),
            ip: if let Ok(IpAddr::V4(ip)) = hostname.parse() { u32::from_le_bytes(ip.octets()) } else { 0 },
            pid: format!("master@{}", self.authority()),
            version: tender_mesos::VERSION,
            address: self.address.clone(),
            hostname,
            port,
        }
    }
}
