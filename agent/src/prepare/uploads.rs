//! Bringing tasks' files from the master into the cache.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tender_net::{Link, LinkError, transfer};
use tender_protocol::messages::request::Request;
use tender_protocol::{Blob, TaskId};
use tender_sys::cache::Entry;
use tender_sys::{Backoff, Space, blocking};
use tokio::time::Instant;

use super::Preparer;
use crate::core::Launch;

/// How long a master that lacks a file is given to get it from the scheduler.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// Fetches those of a task's files that the cache lacks. All stay in the cache while what is returned is held.
pub(super) async fn fetch_all(launch: &Launch, preparer: &Preparer) -> io::Result<Vec<Arc<Entry>>> {
    let blobs: Vec<_> = launch.process.files.iter().map(|file| file.blob).collect();
    let (cache, user, wanted) = (preparer.cache.clone(), launch.user.clone(), blobs.clone());
    let reserve = move || wanted.into_iter().map(|blob| cache.reserve(&user, blob, u64::MAX)).collect();
    let cached: Vec<_> = blocking::<io::Result<_>>(reserve).await?;
    for (entry, blob) in cached.iter().zip(blobs) {
        if let Some(_vacancy) = entry.lock_for_fill().await {
            fetch(launch.task, blob, entry, preparer).await?;
        }
    }
    Ok(cached)
}

/// Fetches one file from the master, and outlasts any break in the connection.
async fn fetch(task: TaskId, blob: Blob, entry: &Entry, preparer: &Preparer) -> io::Result<()> {
    let mut backoff = Backoff::default();
    let mut first_refusal = None;
    loop {
        let link = connected(preparer).await;
        match link.begin(&Request::Fetch { task, blob }).await {
            Ok((_, mut stream)) => {
                let received =
                    transfer::receive(blob, &mut stream.receive, entry.path(), Space::is_left_in_reserve)
                        .await;
                if received.is_ok() || link.connection().close_reason().is_none() {
                    return received;
                }
            }
            Err(LinkError::Refused(refusal)) if link.connection().close_reason().is_none() => {
                if refusal.is_final()
                    || first_refusal.get_or_insert_with(Instant::now).elapsed() > UPLOAD_TIMEOUT
                {
                    return Err(io::Error::other(refusal));
                }
            }
            Err(_) => {}
        }
        backoff.wait().await;
    }
}

/// Waits until the agent has joined the cluster, and returns its connection.
async fn connected(preparer: &Preparer) -> Link {
    let mut uplink = preparer.uplink.clone();
    loop {
        if let Some(uplink) = &*uplink.borrow_and_update() {
            return uplink.link.clone();
        }
        let _ = uplink.changed().await;
    }
}
