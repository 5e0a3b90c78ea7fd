//! The QUIC server. Its tasks decode, encode and queue; whatever is to be decided goes to the core.

mod connection;
mod peers;
mod strangers;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use quinn::Endpoint;
use tender_protocol::io::InboxSender;
use tender_protocol::io::cache::Cache;

use crate::core::SessionId;
use crate::driver::Input;
use peers::Peers;
use strangers::Strangers;

/// What the connections' tasks share.
pub(crate) struct Shared {
    pub(crate) peers: Peers,
    pub(crate) files: Cache,
    file_quota: u64,
    inbox: InboxSender<Input>,
    silence: Duration,
}

impl Shared {
    pub(crate) fn new(inbox: InboxSender<Input>, files: Cache, file_quota: u64, silence: Duration) -> Self {
        Shared { peers: Peers::default(), files, file_quota, inbox, silence }
    }
}

/// Serves connections until the endpoint closes.
pub(crate) async fn accept(endpoint: &Endpoint, shared: &Arc<Shared>) {
    let strangers = Strangers::default();
    let mut sessions = 0;
    while let Some(incoming) = endpoint.accept().await {
        // Under load, a place goes only to an address that has proved to be real.
        if strangers.is_crowded() && incoming.may_retry() && !incoming.remote_address_validated() {
            let _ = incoming.retry();
        } else if let Some(place) = strangers.admit(incoming.remote_address().ip()) {
            sessions += 1;
            tokio::spawn(connection::serve(incoming, SessionId(sessions), place, shared.clone()));
        } else {
            incoming.refuse();
        }
    }
}
