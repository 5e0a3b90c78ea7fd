//! The live connections.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use dashmap::DashMap;
use quinn::Connection;
use serde::Serialize;
use tender_core::SessionId;
use tender_net::{Outbox, quic};
use tender_protocol::messages::{Greeting, MasterList};
use tender_protocol::{Blob, Digest, Refusal, Term, Version, limits};
use tender_sys::cache::Entry;
use tender_sys::lock;
use tokio::sync::Notify;
use tracing::{debug, warn};

/// The connections that have a session in the core.
#[derive(Default)]
pub(crate) struct Peers(DashMap<SessionId, Arc<Peer>, foldhash::fast::RandomState>);

/// A connected agent, scheduler or client.
pub(super) struct Peer {
    pub(super) session: SessionId,
    pub(super) connection: Connection,
    pub(super) token: Digest,
    pub(super) version: Version,
    pub(super) outbox: Outbox,
    /// Notified once the core has accepted the peer's token.
    pub(super) welcomed: Notify,
    /// The congested outbox of an agent that this peer's calls have filled.
    pub(super) backpressure: Mutex<Option<Outbox>>,
    /// The files that the peer has uploaded, which stay while it is connected.
    pub(super) uploads: Mutex<BTreeMap<Blob, Arc<Entry>>>,
}

impl Peers {
    pub(super) fn add(
        &self,
        session: SessionId,
        connection: Connection,
        token: Digest,
        version: Version,
    ) -> Arc<Peer> {
        let peer = Arc::new(Peer {
            session,
            connection,
            token,
            version,
            outbox: Outbox::new(limits::BACKLOG_BYTES, version),
            welcomed: Notify::new(),
            backpressure: Mutex::default(),
            uploads: Mutex::default(),
        });
        self.0.insert(session, peer.clone());
        peer
    }

    pub(super) fn remove(&self, session: SessionId) {
        self.0.remove(&session);
    }

    /// Finds a peer. It hands out no guard, so no caller can deadlock on the map.
    pub(super) fn get(&self, session: SessionId) -> Option<Arc<Peer>> {
        self.0.get(&session).map(|peer| peer.clone())
    }

    pub(crate) fn welcome(&self, session: SessionId, term: Term, master_list: MasterList) {
        if let Some(peer) = self.get(session) {
            peer.outbox.send(&Greeting::Welcome { version: peer.version, term, master_list });
            peer.welcomed.notify_one();
        }
    }

    /// Queues a message. If that congests the peer, the scheduler that is its `cause` is slowed down: one that
    /// sends much must not get an agent dropped.
    pub(crate) fn send(&self, session: SessionId, message: &impl Serialize, cause: Option<SessionId>) {
        let backpressure = self.0.get(&session).and_then(|peer| {
            peer.outbox.send(message);
            cause.filter(|_| peer.outbox.is_congested()).map(|cause| (cause, peer.outbox.clone()))
        });
        if let Some((cause, outbox)) = backpressure
            && let Some(cause) = self.get(cause)
        {
            *lock(&cause.backpressure) = Some(outbox);
        }
    }

    /// Has the schedulers that uploaded a file connect again.
    pub(super) fn refuse_uploaders_of(&self, blob: Blob, file: &Arc<Entry>, refusal: &Refusal) {
        for peer in &self.0 {
            if lock(&peer.uploads).get(&blob).is_some_and(|upload| Arc::ptr_eq(upload, file)) {
                refuse(&peer.connection, refusal);
            }
        }
    }

    pub(crate) fn refuse(&self, session: SessionId, refusal: &Refusal) {
        if let Some(peer) = self.get(session) {
            refuse(&peer.connection, refusal);
        }
    }
}

/// Closes a connection, and tells both the peer and the log why.
pub(super) fn refuse(connection: &Connection, refusal: &Refusal) {
    match refusal {
        Refusal::FrameworkEnded(_) | Refusal::Superseded | Refusal::AgentGone => {
            debug!("closed {}: {refusal}", connection.remote_address());
        }
        _ => warn!("refused {}: {refusal}", connection.remote_address()),
    }
    quic::refuse(connection, refusal);
}
