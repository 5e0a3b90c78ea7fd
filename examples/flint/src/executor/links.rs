//! An executor's connections to the driver and to other executors, for threads that block.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};
use std::sync::{Arc, Mutex};

use bytes::{Buf, Bytes};
use tender_sdk::TaskId;
use tender_sdk::peer::{Key, Peer, Stream};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::storage::{Chunk, lock};
use crate::transfer::{self, Frame};
use crate::wire::{Endpoint, Failure, Request};

/// The connection to the driver, and those to other executors, which are made on first use.
pub(super) struct Links {
    runtime: Handle,
    key: Key,
    driver: Peer,
    executors: Mutex<HashMap<TaskId, Arc<Link>>>,
}

/// The connection to one other executor.
#[derive(Default)]
struct Link {
    peer: tokio::sync::Mutex<Option<Peer>>,
    /// A token that is cancelled when the driver says that the executor has gone. A killed process says nothing, so a
    /// wait would otherwise last until the timeout.
    gone: CancellationToken,
}

/// What one transfer waits on.
struct Wait {
    runtime: Handle,
    endpoint: Endpoint,
    link: Arc<Link>,
    alive: Option<watch::Receiver<()>>,
}

impl Links {
    pub(super) fn new(key: Key, driver: Peer) -> Self {
        Links { runtime: Handle::current(), key, driver, executors: Mutex::default() }
    }

    /// Fails all present and future transfers from an executor.
    pub(super) fn give_up_on(&self, executor: TaskId) {
        lock(&self.executors).entry(executor).or_default().gone.cancel();
    }

    /// Makes a request at once. The download ends early if the sender of `alive` is dropped.
    pub(super) fn download(
        &self,
        endpoint: &Endpoint,
        request: &Request,
        alive: Option<watch::Receiver<()>>,
    ) -> Result<Download, Failure> {
        let link = match endpoint {
            Endpoint::Driver => Arc::default(),
            Endpoint::Executor(address) => lock(&self.executors).entry(address.executor).or_default().clone(),
        };
        let mut wait =
            Wait { runtime: self.runtime.clone(), endpoint: endpoint.clone(), link: link.clone(), alive };
        let stream = wait.on(self.open_stream(endpoint, &link, request))?;
        let is_file = matches!(request, Request::File(..));
        Ok(Download { stream: Some(stream), wait, is_file, unread: Bytes::new() })
    }

    /// Sends a request, and first connects again if the old connection has failed.
    async fn open_stream(&self, endpoint: &Endpoint, link: &Link, request: &Request) -> io::Result<Stream> {
        let Endpoint::Executor(address) = endpoint else {
            return transfer::send_request(&self.driver, request).await;
        };
        let mut peer = link.peer.lock().await;
        if let Some(peer) = &*peer
            && let Ok(stream) = transfer::send_request(peer, request).await
        {
            return Ok(stream);
        }
        // The connection's tasks belong to the runtime, whichever thread waits here.
        let peer = peer.insert(Peer::connect(&address.host, address.port, &self.key).await?);
        transfer::send_request(peer, request).await
    }
}

impl Wait {
    /// Blocks on `work`, unless the other executor goes or the task is stopped first.
    fn on<T>(&mut self, work: impl Future<Output = io::Result<T>>) -> Result<T, Failure> {
        let outcome = self.runtime.block_on(async {
            tokio::select! {
                biased;
                outcome = work => Some(outcome),
                () = self.link.gone.cancelled() => Some(Err(io::Error::other("it has gone"))),
                Some(_) = async { Some(self.alive.as_mut()?.changed().await) } => None,
            }
        });
        outcome.ok_or(Failure::Stopped)?.map_err(|error| self.loss(&error))
    }

    /// The failure for a transfer that has broken off.
    fn loss(&self, cause: &dyn std::fmt::Display) -> Failure {
        match &self.endpoint {
            Endpoint::Driver => Failure::Retryable(format!("the driver did not answer: {cause}")),
            Endpoint::Executor(at) => Failure::Unreachable(
                at.executor,
                format!("cannot fetch from {}, UDP port {}: {cause}", at.host, at.port),
            ),
        }
    }
}

/// The answer to a request: chunks, or for a file, bytes.
pub(super) struct Download {
    /// The stream, until the answer has ended.
    stream: Option<Stream>,
    wait: Wait,
    is_file: bool,
    unread: Bytes,
}

impl Download {
    /// Sends the output that a [`Request::Deliver`] has announced, and returns when the driver has stored it.
    pub(super) fn deliver(mut self, chunks: Vec<Chunk>) -> Result<(), Failure> {
        if let Some(stream) = &mut self.stream {
            // If the driver stops reading, its answer says why.
            self.wait.on(async { Ok(transfer::send(stream, Ok(chunks)).await.ok()) })?;
        }
        self.try_for_each(|chunk| chunk.map(drop))
    }
}

impl Iterator for Download {
    type Item = Result<Bytes, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        let failure = match self.wait.on(transfer::receive(self.stream.as_mut()?)) {
            Ok(Frame::Chunk(chunk)) => return Some(Ok(chunk)),
            Ok(Frame::End(Ok(()))) => None,
            // Computing things again would not help with these.
            Ok(Frame::End(Err(why))) if self.is_file || self.wait.endpoint == Endpoint::Driver => {
                Some(Failure::Retryable(why))
            }
            Ok(Frame::End(Err(why))) => Some(self.wait.loss(&why)),
            Err(failure) => Some(failure),
        };
        self.stream = None;
        failure.map(Err)
    }
}

impl BufRead for Download {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread.is_empty() {
            self.unread = self.next().transpose().map_err(io::Error::other)?.unwrap_or_default();
        }
        Ok(&self.unread)
    }

    fn consume(&mut self, length: usize) {
        self.unread.advance(length);
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
