//! The driver's direct connections. It calls the executors, so it needs no open port itself.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tender_sdk::TaskId;
use tender_sdk::peer::{Key, Peer};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;

use super::block_manager::BlockManager;
use crate::transfer;
use crate::wire::{Address, OutputId, PartitionId, Request};

/// The limit on a hand-over while others wait for the executor's resources. What has not moved by then is computed
/// again.
const URGENT_HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);
/// The limit on copying one output. A drain can be undone, and then nothing else would end a copy that hangs.
const OUTPUT_COPY_TIMEOUT: Duration = Duration::from_secs(300);

/// What a background task of [`Links`] reports to the event loop.
pub(super) enum LinkEvent {
    /// A connection to a new executor has been made.
    Reached(Address, Peer),
    /// A new executor could not be reached.
    Unreached(Address, io::Error),
    /// The connection to an executor has ended.
    Broken(TaskId, io::Error),
    /// One output has been copied to a successor.
    Moved { part: PartitionId, from: TaskId, to: TaskId },
    /// The hand-over of this executor's outputs has ended, complete or not.
    HandedOver(TaskId),
    /// The executor has been warned of the kill of these attempts, so they can be killed without cutting one short.
    Spared(Vec<TaskId>),
}

/// The connections to the executors. No method waits: each spawns a task, whose result comes as a [`LinkEvent`].
pub(super) struct Links {
    pub(super) key: Key,
    blocks: Arc<BlockManager>,
    peers: HashMap<TaskId, Peer>,
    sender: UnboundedSender<LinkEvent>,
    pub(super) events: UnboundedReceiver<LinkEvent>,
}

impl Links {
    pub(super) fn new(blocks: Arc<BlockManager>) -> Self {
        let (sender, events) = unbounded_channel();
        Links { key: Key::generate(), blocks, peers: HashMap::new(), sender, events }
    }

    /// Connects to an executor.
    pub(super) fn call(&self, address: Address) {
        let key = self.key.clone();
        let sender = self.sender.clone();
        tokio::spawn(async move {
            sender.send(match Peer::connect(&address.host, address.port, &key).await {
                Ok(peer) => LinkEvent::Reached(address, peer),
                Err(error) => LinkEvent::Unreached(address, error),
            })
        });
    }

    /// Answers an executor's requests from here on.
    pub(super) fn add(&mut self, executor: TaskId, peer: Peer) {
        self.peers.insert(executor, peer.clone());
        let blocks = self.blocks.clone();
        let sender = self.sender.clone();
        tokio::spawn(async move {
            loop {
                match peer.accept().await {
                    Ok(stream) => drop(tokio::spawn(blocks.clone().answer(stream))),
                    Err(error) => return sender.send(LinkEvent::Broken(executor, error)),
                }
            }
        });
    }

    /// Closes an executor's connection, which ends it even if its agent is out of reach, and tells the others.
    pub(super) fn remove(&mut self, executor: TaskId) {
        if let Some(peer) = self.peers.remove(&executor) {
            peer.close();
            self.send_to_all(Request::Gone(executor));
        }
    }

    pub(super) fn send_to_all(&self, request: Request) {
        let request = Arc::new(request);
        for peer in self.peers.values() {
            let peer = peer.clone();
            let request = request.clone();
            tokio::spawn(async move { transfer::send_request(&peer, &request).await.map(drop) });
        }
    }

    /// Warns an executor that these attempts are to be killed only if they have not started.
    pub(super) fn spare(&self, executor: TaskId, attempts: Vec<TaskId>) {
        let peer = self.peers.get(&executor).cloned();
        let sender = self.sender.clone();
        tokio::spawn(async move {
            // If this fails, the executor is about to be given up.
            if let Some(peer) = peer {
                let _ = transfer::call(&peer, &Request::Spare(attempts.clone())).await;
            }
            sender.send(LinkEvent::Spared(attempts))
        });
    }

    /// Has the executor `to` copy these outputs, one at a time.
    pub(super) fn hand_over(&self, from: Address, to: TaskId, outputs: Vec<OutputId>, is_urgent: bool) {
        let successor = self.peers.get(&to).cloned();
        let sender = self.sender.clone();
        tokio::spawn(async move {
            let copy = async {
                let successor = successor.ok_or(io::ErrorKind::NotConnected)?;
                for output in outputs {
                    let request = Request::Adopt(output, from.clone());
                    timeout(OUTPUT_COPY_TIMEOUT, transfer::call(&successor, &request)).await??;
                    let _ = sender.send(LinkEvent::Moved { part: output.part, from: from.executor, to });
                }
                io::Result::Ok(())
            };
            let limit = if is_urgent { URGENT_HAND_OVER_TIMEOUT } else { Duration::MAX };
            let _ = timeout(limit, copy).await;
            sender.send(LinkEvent::HandedOver(from.executor))
        });
    }
}
