//! A new master's requests to the cluster that it joins.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail};
use tender_net::{Access, LeaderDiscovery};
use tender_protocol::Term;
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::request::{MastersRequest, Reply, Request};
use tender_sys::Backoff;

use super::Consensus;
use crate::security::Authority;

/// How often a request is made, while the leader keeps changing.
const ATTEMPTS: usize = 5;

/// Asks the cluster's leader for its key.
pub(crate) async fn fetch_authority(access: &Access) -> Result<Authority> {
    match ask(access, MastersRequest::Authority).await? {
        Reply::Authority(text) => Authority::parse(text.0.as_bytes()).context("cannot use the cluster's key"),
        _ => bail!("the leader gave the wrong kind of reply"),
    }
}

impl Consensus {
    /// Asks the cluster's leader to make this master a voter. This master must be answering at its address by now.
    pub(crate) async fn join(&self, access: &Access) -> Result<()> {
        self.is_joining.store(true, Ordering::Relaxed);
        ask(access, MastersRequest::Add { id: self.id, address: self.address.clone() }).await?;
        self.is_joining.store(false, Ordering::Relaxed);
        Ok(())
    }
}

async fn ask(access: &Access, request: MastersRequest) -> Result<Reply> {
    let request = Request::Masters(request);
    let mut discovery = LeaderDiscovery::start(access.clone(), PeerKind::Client, Term::default());
    let mut backoff = Backoff::default();
    let mut attempts = 1..ATTEMPTS;
    loop {
        let (link, _control) = discovery.leader().await.context("cannot join the cluster")?;
        let outcome = link.request(&request).await;
        link.close();
        match outcome {
            Err(error) if !error.is_final() && attempts.next().is_some() => backoff.wait().await,
            outcome => return outcome.context("cannot join the cluster"),
        }
    }
}
