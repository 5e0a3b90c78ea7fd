//! The connection to one worker. The caller makes it, and so needs no open port itself.

use std::convert::Infallible;
use std::io;

use tender_sdk::TaskId;
use tender_sdk::peer::Peer;
use tender_sdk::program::lock;
use tokio::sync::mpsc::unbounded_channel;

use super::{Report, Shared};
use crate::dispatch::Outcome;
use crate::wire::{self, FromWorker, ToWorker};

/// Connects to a worker, and passes messages both ways until that fails.
pub(super) async fn serve(shared: &Shared, worker: TaskId, host: &str, port: u16) -> io::Result<Infallible> {
    let peer = Peer::connect(host, port, &shared.key).await.map_err(|error| {
        io::Error::other(format!(
            "cannot reach {host}, UDP port {port}: {error}; see the agent's --advertise"
        ))
    })?;
    tokio::select! {
        outcome = write(shared, worker, &peer) => outcome,
        outcome = read(shared, worker, &peer) => outcome,
    }
}

async fn write(shared: &Shared, worker: TaskId, peer: &Peer) -> io::Result<Infallible> {
    let (outbox, mut messages) = unbounded_channel();
    lock(&shared.state).outboxes.insert(worker, outbox);
    let mut stream = peer.open().await?;
    wire::send(&mut stream, &ToWorker::Setup, shared.setup.clone()).await?;
    loop {
        let (message, value) = messages.recv().await.ok_or(io::ErrorKind::NotConnected)?;
        wire::send(&mut stream, &message, value).await?;
    }
}

async fn read(shared: &Shared, worker: TaskId, peer: &Peer) -> io::Result<Infallible> {
    let mut stream = peer.accept().await?;
    loop {
        let (message, value) = wire::receive(&mut stream).await?;
        match message {
            FromWorker::Ready => shared.dispatch(|dispatcher, now| dispatcher.ready(worker, now)),
            FromWorker::Done { call, has_raised, took } => {
                let outcome = if has_raised { Outcome::Raised(value) } else { Outcome::Returned(value) };
                shared.dispatch(|dispatcher, now| dispatcher.done(worker, call, outcome, took, now));
            }
            FromWorker::HandedBack(calls) => {
                shared.dispatch(|dispatcher, now| dispatcher.handed_back(worker, &calls, now));
            }
            FromWorker::Question => shared.report(Report::Question(worker, value)),
        }
    }
}
