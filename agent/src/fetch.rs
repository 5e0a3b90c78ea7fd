//! Bringing tasks' files from the master into the cache.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tender_protocol::io::cache::Entry;
use tender_protocol::io::{Backoff, Link, LinkError, blocking, transfer};
use tender_protocol::messages::request::Request;
use tender_protocol::{Blob, TaskId, User};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::agent::Shared;
use crate::driver::Input;

/// How long a master that lacks a file is given to get it from the scheduler.
const PATIENCE: Duration = Duration::from_secs(60);

/// A task's files, in order. They stay in the cache while this is held.
pub(crate) type Cached = Vec<Arc<Entry>>;

#[derive(Default)]
pub(crate) struct Fetches(HashMap<TaskId, Fetch>);

enum Fetch {
    /// Dropping it ends the transfer.
    Running(#[expect(dead_code, reason = "it is held to be dropped")] JoinSet<()>),
    Done(Cached),
}

impl Fetches {
    pub(crate) fn start(&mut self, task: TaskId, user: User, blobs: Vec<Blob>, shared: Arc<Shared>) {
        let mut running = JoinSet::new();
        running.spawn(async move {
            let outcome = fetch_all(task, user, blobs, &shared).await;
            let outcome = outcome.map_err(|error| format!("cannot fetch the task's files: {error}"));
            shared.inbox.send(Input::Fetched(task, outcome)).await;
        });
        self.0.insert(task, Fetch::Running(running));
    }

    pub(crate) fn hold(&mut self, task: TaskId, cached: Cached) {
        self.0.entry(task).and_modify(|fetch| *fetch = Fetch::Done(cached));
    }

    pub(crate) fn paths(&self, task: TaskId) -> Vec<PathBuf> {
        match self.0.get(&task) {
            Some(Fetch::Done(cached)) => cached.iter().map(|entry| entry.path().to_owned()).collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn release(&mut self, task: TaskId) {
        self.0.remove(&task);
    }
}

async fn fetch_all(task: TaskId, user: User, blobs: Vec<Blob>, shared: &Arc<Shared>) -> io::Result<Cached> {
    let (owner, wanted) = (shared.clone(), blobs.clone());
    let reserve = move || wanted.into_iter().map(|blob| owner.cache.reserve(&user, blob, u64::MAX)).collect();
    let cached: Cached = blocking::<io::Result<_>>(reserve).await?;
    for (entry, blob) in cached.iter().zip(blobs) {
        let mut filled = entry.filled.lock().await;
        if !*filled || !entry.path().exists() {
            fetch(task, blob, entry, shared).await?;
            *filled = true;
        }
    }
    Ok(cached)
}

/// It outlasts any break in the connection.
async fn fetch(task: TaskId, blob: Blob, entry: &Entry, shared: &Shared) -> io::Result<()> {
    let (mut backoff, mut first_refusal) = (Backoff::default(), None);
    loop {
        let link = connected(shared).await;
        match link.begin(&Request::Fetch { task, blob }).await {
            Ok((_, mut stream)) => match transfer::receive(blob, &mut stream.receive, entry.path()).await {
                Err(_) if link.connection().close_reason().is_some() => {}
                outcome => return outcome,
            },
            Err(LinkError::Refused(refusal)) if link.connection().close_reason().is_none() => {
                if refusal.is_final() || first_refusal.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    return Err(io::Error::other(refusal));
                }
            }
            Err(_) => {}
        }
        backoff.wait().await;
    }
}

async fn connected(shared: &Shared) -> Link {
    let mut uplink = shared.uplink.subscribe();
    loop {
        if let Some(uplink) = &*uplink.borrow_and_update() {
            return uplink.link.clone();
        }
        let _ = uplink.changed().await;
    }
}
