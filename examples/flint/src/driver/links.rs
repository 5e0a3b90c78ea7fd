//! The driver's direct connections. It calls the executors, so it needs no open port itself.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tender_sdk::TaskId;
use tender_sdk::peer::{Key, Peer};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::holdings::Holdings;
use crate::plan::{Edition, Part};
use crate::transfer;
use crate::wire::{Address, Request};

/// When others are waiting for the executor's room. What has not moved by then is computed again.
const HAND_OVER: Duration = Duration::from_secs(2);
/// In any case. A drain can be undone, and then nothing else would end a copy that hangs.
const HAND_OVER_OF_ONE: Duration = Duration::from_secs(300);

pub(super) enum News {
    Reached(Address, Peer),
    Unreached(Address, io::Error),
    Broken(TaskId, io::Error),
    Moved {
        part: Part,
        from: TaskId,
        to: TaskId,
    },
    HandedOver(TaskId),
    /// These attempts can be killed without cutting one short.
    Spared(Vec<TaskId>),
}

pub(super) struct Links {
    pub(super) key: Key,
    holdings: Arc<Holdings>,
    peers: HashMap<TaskId, Peer>,
    news: UnboundedSender<News>,
}

impl Links {
    pub(super) fn new(holdings: Arc<Holdings>) -> (Self, UnboundedReceiver<News>) {
        let (news, receiver) = unbounded_channel();
        (Links { key: Key::generate(), holdings, peers: HashMap::new(), news }, receiver)
    }

    pub(super) fn call(&self, address: Address) {
        let (key, news) = (self.key.clone(), self.news.clone());
        tokio::spawn(async move {
            news.send(match Peer::connect(&address.host, address.port, &key).await {
                Ok(peer) => News::Reached(address, peer),
                Err(error) => News::Unreached(address, error),
            })
        });
    }

    /// Answers the executor from now on.
    pub(super) fn add(&mut self, executor: TaskId, peer: Peer) {
        self.peers.insert(executor, peer.clone());
        let (holdings, news) = (self.holdings.clone(), self.news.clone());
        tokio::spawn(async move {
            loop {
                match peer.accept().await {
                    Ok(stream) => drop(tokio::spawn(holdings.clone().answer(stream))),
                    Err(error) => return news.send(News::Broken(executor, error)),
                }
            }
        });
    }

    /// That ends the executor even if its agent is out of reach.
    pub(super) fn remove(&mut self, executor: TaskId) {
        if let Some(peer) = self.peers.remove(&executor) {
            peer.close();
            self.tell_all(Request::Gone(executor));
        }
    }

    pub(super) fn tell_all(&self, request: Request) {
        let request = Arc::new(request);
        for peer in self.peers.values() {
            let (peer, request) = (peer.clone(), request.clone());
            tokio::spawn(async move { transfer::ask(&peer, &request).await.map(drop) });
        }
    }

    pub(super) fn spare(&self, executor: TaskId, attempts: Vec<TaskId>) {
        let (peer, news) = (self.peers.get(&executor).cloned(), self.news.clone());
        tokio::spawn(async move {
            // If this fails, the executor is about to be given up.
            if let Some(peer) = peer {
                let _ = have_done(&peer, &Request::Spare(attempts.clone())).await;
            }
            news.send(News::Spared(attempts))
        });
    }

    pub(super) fn hand_over(&self, from: Address, to: TaskId, parts: Vec<(Part, Edition)>, is_urgent: bool) {
        let (heir, news) = (self.peers.get(&to).cloned(), self.news.clone());
        tokio::spawn(async move {
            let copy = async {
                let heir = heir.ok_or(io::ErrorKind::NotConnected)?;
                for (part, edition) in parts {
                    let request = Request::Adopt(part, edition, from.clone());
                    tokio::time::timeout(HAND_OVER_OF_ONE, have_done(&heir, &request)).await??;
                    let _ = news.send(News::Moved { part, from: from.executor, to });
                }
                io::Result::Ok(())
            };
            let _ = tokio::time::timeout(if is_urgent { HAND_OVER } else { Duration::MAX }, copy).await;
            news.send(News::HandedOver(from.executor))
        });
    }
}

/// For a request whose answer has no chunks.
async fn have_done(peer: &Peer, request: &Request) -> io::Result<()> {
    transfer::confirmation(&mut transfer::ask(peer, request).await?).await
}
