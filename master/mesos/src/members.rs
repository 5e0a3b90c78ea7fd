//! A framework's connections to the leader, one for each of its members.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use quinn::SendStream;
use tender_net::{Control, FrameWriter, Inbox, Link, LinkError};
use tender_protocol::messages::request::{Reply, Request};
use tender_protocol::messages::scheduler::{Call, Instance, Notice, Subscription};
use tender_protocol::messages::{PeerKind, Secret};
use tender_protocol::{FrameworkId, Refusal, limits};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Gateway;
use super::bridge::Leader;

/// How long the leader may take to hear that a connection is to end.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// What arrives on the members' connections.
pub(super) enum Incoming {
    Notice(FrameworkId, Notice),
    Closed(LinkError),
}

/// The connections of a framework's members. Dropping this closes them.
#[derive(Default)]
pub(super) struct Members {
    connections: BTreeMap<FrameworkId, (Link, FrameWriter<SendStream>)>,
    readers: JoinSet<()>,
    pub(super) inbox: Inbox<Incoming>,
}

impl Members {
    pub(super) fn contains(&self, id: FrameworkId) -> bool {
        self.connections.contains_key(&id)
    }

    /// Connects a member, and gives the notices that it has received up to the last page of its tasks.
    pub(super) async fn connect(
        &mut self,
        gateway: &Gateway,
        token: &Secret,
        subscription: Subscription,
    ) -> Result<(Instance, Vec<Notice>), LinkError> {
        let (link, mut control) = gateway.dial().await?.greet(PeerKind::Scheduler, token.clone()).await?;
        let (instance, notices) =
            subscribe(&mut control, subscription).await.map_err(|error| link.explain(error))?;
        let Control { send, mut receive } = control;
        let inbox = self.inbox.sender();
        let id = instance.framework;
        self.connections.insert(id, (link.clone(), send));
        self.readers.spawn(async move {
            let error = loop {
                if let Err(error) = inbox.forward(&mut receive, |notice| Incoming::Notice(id, notice)).await {
                    break error;
                }
            };
            inbox.send(Incoming::Closed(link.explain(error))).await;
        });
        Ok((instance, notices))
    }

    /// Sends a member's call. A failure shows later, as [`Incoming::Closed`].
    pub(super) async fn send(&mut self, id: FrameworkId, call: &Call) {
        if let Some((_, stream)) = self.connections.get_mut(&id) {
            let _ = stream.write(call).await;
        }
    }

    /// Ends the chosen members for good, with their tasks.
    pub(super) async fn finish(&mut self, is_chosen: impl Fn(FrameworkId) -> bool) {
        let chosen: Vec<_> = self.connections.keys().copied().filter(|&id| is_chosen(id)).collect();
        for &id in &chosen {
            self.send(id, &Call::Finish(Default::default())).await;
        }
        self.await_closing(is_chosen).await;
    }

    /// Disconnects, once the leader has every call.
    pub(super) async fn hang_up(&mut self) {
        for (_, writer) in self.connections.values_mut() {
            let _ = writer.stream().finish();
        }
        self.await_closing(|_| true).await;
    }

    pub(super) async fn await_closing(&self, is_awaited: impl Fn(FrameworkId) -> bool) {
        let awaited = self.connections.iter().filter(|&(&id, _)| is_awaited(id));
        let _ =
            timeout(CLOSE_TIMEOUT, join_all(awaited.map(|(_, (link, _))| link.connection().closed()))).await;
    }
}

impl Leader for Members {
    async fn request(&self, id: FrameworkId, request: Request) -> Result<Reply, LinkError> {
        let (link, _) = &self.connections[&id];
        timeout(limits::HTTP_TIMEOUT, link.request(&request)).await.map_err(|_| too_busy())?
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        for (link, _) in self.connections.values() {
            link.close();
        }
    }
}

pub(super) fn too_busy() -> Refusal {
    Refusal::Unavailable("the leader is too busy to answer".into())
}

/// Subscribes a member, and reads all its tasks.
async fn subscribe(
    control: &mut Control,
    subscription: Subscription,
) -> std::io::Result<(Instance, Vec<Notice>)> {
    control.send.write(&Call::Subscribe(subscription)).await?;
    let Notice::Subscribed(instance, _) = control.receive.read().await? else {
        return Err(std::io::ErrorKind::InvalidData.into());
    };
    control.send.write(&Call::Watch).await?;
    let (mut notices, mut after) = (Vec::new(), None);
    loop {
        control.send.write(&Call::Inherit { after }).await?;
        after = loop {
            match control.receive.read().await? {
                Notice::Inherited { tasks, .. } => {
                    notices.extend(tasks.rows.into_iter().map(Notice::Found));
                    break tasks.next;
                }
                // A status is sent again after the last page, with those before it.
                Notice::Status { .. } => {}
                notice => notices.push(notice),
            }
        };
        if after.is_none() {
            return Ok((instance, notices));
        }
    }
}
