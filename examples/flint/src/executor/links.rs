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

use crate::plan::{Edition, Part};
use crate::storage::{Chunk, lock};
use crate::transfer::{self, Piece};
use crate::wire::{Failure, Place, Request};

pub(super) struct Links {
    runtime: Handle,
    key: Key,
    driver: Peer,
    executors: Mutex<HashMap<TaskId, Arc<Link>>>,
}

#[derive(Default)]
struct Link {
    peer: tokio::sync::Mutex<Option<Peer>>,
    /// A killed process says nothing, so without the driver's word a wait would last until the timeout.
    gone: CancellationToken,
}

/// What one transfer waits on.
struct Wait {
    runtime: Handle,
    place: Place,
    link: Arc<Link>,
    go_on: Option<watch::Receiver<()>>,
}

impl Links {
    pub(super) fn new(key: Key, driver: Peer) -> Self {
        Links { runtime: Handle::current(), key, driver, executors: Mutex::default() }
    }

    pub(super) fn give_up_on(&self, executor: TaskId) {
        lock(&self.executors).entry(executor).or_default().gone.cancel();
    }

    /// Makes the request now. It ends early if the sender of `go_on` is dropped.
    pub(super) fn download(
        &self,
        place: &Place,
        request: &Request,
        go_on: Option<watch::Receiver<()>>,
    ) -> Result<Download, Failure> {
        let link = match place {
            Place::Driver => Arc::default(),
            Place::Executor(address) => lock(&self.executors).entry(address.executor).or_default().clone(),
        };
        let mut wait =
            Wait { runtime: self.runtime.clone(), place: place.clone(), link: link.clone(), go_on };
        let stream = wait.on(self.ask(place, &link, request))?;
        Ok(Download {
            stream: Some(stream),
            wait,
            is_file: matches!(request, Request::File(..)),
            unread: Bytes::new(),
        })
    }

    /// Returns when the driver has stored all of a task's output.
    pub(super) fn deliver(
        &self,
        (part, edition): (Part, Edition),
        chunks: Vec<Chunk>,
        go_on: watch::Receiver<()>,
    ) -> Result<(), Failure> {
        let mut answer = self.download(&Place::Driver, &Request::Deliver(part, edition), Some(go_on))?;
        if let Some(stream) = &mut answer.stream {
            // If the driver stops reading, its answer says why.
            answer.wait.on(async { Ok(transfer::send(stream, Ok(chunks)).await.ok()) })?;
        }
        answer.try_for_each(|chunk| chunk.map(drop))
    }

    async fn ask(&self, place: &Place, link: &Link, request: &Request) -> io::Result<Stream> {
        let Place::Executor(address) = place else { return transfer::ask(&self.driver, request).await };
        let mut peer = link.peer.lock().await;
        if let Some(peer) = &*peer
            && let Ok(stream) = transfer::ask(peer, request).await
        {
            return Ok(stream);
        }
        // The connection's tasks belong to the runtime, whichever thread waits here.
        let peer = peer.insert(Peer::connect(&address.host, address.port, &self.key).await?);
        transfer::ask(peer, request).await
    }
}

impl Wait {
    fn on<T>(&mut self, work: impl Future<Output = io::Result<T>>) -> Result<T, Failure> {
        let outcome = self.runtime.block_on(async {
            tokio::select! {
                biased;
                outcome = work => Some(outcome),
                () = self.link.gone.cancelled() => Some(Err(io::Error::other("it has gone"))),
                Some(_) = async { Some(self.go_on.as_mut()?.changed().await) } => None,
            }
        });
        outcome.ok_or(Failure::Stopped)?.map_err(|error| self.loss(&error))
    }

    fn loss(&self, cause: &dyn std::fmt::Display) -> Failure {
        match &self.place {
            Place::Driver => Failure::Retryable(format!("the driver did not answer: {cause}")),
            Place::Executor(at) => Failure::Unreachable(
                at.executor,
                format!("cannot fetch from {}, UDP port {}: {cause}", at.host, at.port),
            ),
        }
    }
}

/// The answer to a request: chunks, or for a file, bytes.
pub(super) struct Download {
    /// Nothing once it has ended.
    stream: Option<Stream>,
    wait: Wait,
    is_file: bool,
    unread: Bytes,
}

impl Iterator for Download {
    type Item = Result<Bytes, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        let failure = match self.wait.on(transfer::receive(self.stream.as_mut()?)) {
            Ok(Piece::Chunk(chunk)) => return Some(Ok(chunk)),
            Ok(Piece::End(Ok(()))) => None,
            // Computing things again would not help with these.
            Ok(Piece::End(Err(why))) if self.is_file || self.wait.place == Place::Driver => {
                Some(Failure::Retryable(why))
            }
            Ok(Piece::End(Err(why))) => Some(self.wait.loss(&why)),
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
