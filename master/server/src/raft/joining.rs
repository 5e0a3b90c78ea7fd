//! A new master's requests to the cluster that it joins.

use anyhow::{Context, Result, bail};
use tender_net::{Access, LeaderDiscovery};
use tender_protocol::Term;
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::request::{MastersRequest, Reply, Request};
use tender_sys::Backoff;

use crate::security::Authority;
use crate::store::MasterId;

/// A request is made again after a change of leader, but not for ever.
const ATTEMPTS: usize = 5;

pub(crate) async fn fetch_authority(access: &Access) -> Result<Authority> {
    match ask(access, MastersRequest::Authority).await? {
        Reply::Authority(text) => Authority::parse(text.0.as_bytes()).context("cannot use the cluster's key"),
        _ => bail!("the leader gave the wrong kind of reply"),
    }
}

/// This master must be answering at the address by now.
pub(crate) async fn ask_for_vote(access: &Access, id: MasterId, address: String) -> Result<()> {
    ask(access, MastersRequest::Add { id, address }).await.map(drop)
}

async fn ask(access: &Access, request: MastersRequest) -> Result<Reply> {
    let (mut discovery, request) = (
        LeaderDiscovery::start(access.clone(), PeerKind::Client, Term::default()),
        Request::Masters(request),
    );
    let (mut backoff, mut attempts) = (Backoff::default(), 1..ATTEMPTS);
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
