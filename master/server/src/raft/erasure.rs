//! Erasing from this master's disk what ended frameworks had left with it.
//!
//! The registry drops that at once, but it stays in the log, in the last snapshot and in the store's free pages.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tender_sys::blocking;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{Consensus, timing};
use crate::store;

const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
/// With a large registry, erasing takes no more than one part in this many of the time.
const PAUSE_FACTOR: u32 = 100;

impl Consensus {
    /// Rewrites the store after entries that dropped secrets. It fails once Raft has stopped.
    pub(super) async fn erase_when_due(&self) -> Result<Infallible> {
        let mut pause = SHORTEST_PAUSE;
        loop {
            sleep(pause).await;
            let Some(index) = self.replica.erasure_due() else { continue };
            self.purge_up_to(index).await?;
            let started = Instant::now();
            let store = self.replica.store.clone();
            match blocking(move || store.rewrite()).await? {
                Ok(()) => self.replica.note_erasure(index),
                Err(error) => warn!("cannot erase what ended frameworks have left in the store: {error:#}"),
            }
            pause = SHORTEST_PAUSE.max(started.elapsed() * PAUSE_FACTOR);
        }
    }

    /// Has Raft make a snapshot, and purge the log up to `index`. Raft may put either step off, while it makes
    /// another snapshot or sends those entries to a follower.
    async fn purge_up_to(&self, index: u64) -> Result<()> {
        while self.replica.store.get(&store::PURGED)?.is_none_or(|purged| purged.index < index) {
            if self.raft.metrics().borrow().snapshot.is_none_or(|last| last.index < index) {
                self.raft.trigger().snapshot().await?;
            } else {
                self.raft.trigger().purge_log(index).await?;
            }
            sleep(timing::HEARTBEAT).await;
        }
        Ok(())
    }
}
