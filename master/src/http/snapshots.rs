//! Whole listings, which readers share. However many poll, the leader spends a small part of its time on them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tender_protocol::limits;
use tender_protocol::messages::request::Request;
use tender_protocol::messages::views::{AgentView, FrameworkView, Page, PoolView};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::caller::{Caller, ask};
use super::problem::Problem;
use crate::json;

/// How long a listing is reused, for each row beyond the first page. It is about a hundred times the row's cost.
const LIFE_PER_ROW: Duration = Duration::from_micros(300);
const LONGEST_LIFE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Snapshots {
    agents: Snapshot<AgentView>,
    /// The live ones, and all.
    frameworks: [Snapshot<FrameworkView>; 2],
    pools: Snapshot<PoolView>,
    /// Those made through this master, which whoever made them expects to see.
    changes: AtomicU64,
}

struct Snapshot<Row>(Mutex<Option<Taken<Row>>>);

struct Taken<Row> {
    rows: Arc<[Row]>,
    /// It serves those who ask before then.
    good_until: Instant,
    changes: u64,
}

impl Snapshots {
    pub(super) fn outdate(&self) {
        self.changes.fetch_add(1, Ordering::Relaxed);
    }
}

impl<Row> Default for Snapshot<Row> {
    fn default() -> Self {
        Snapshot(Mutex::new(None))
    }
}

impl<Row> Snapshot<Row> {
    /// `changes` is their count when the reader asks.
    async fn get<E>(
        &self,
        changes: u64,
        read: impl Future<Output = Result<Vec<Row>, E>>,
    ) -> Result<Arc<[Row]>, E> {
        let (asked, mut taken) = (Instant::now(), self.0.lock().await);
        if let Some(taken) =
            taken.as_ref().filter(|taken| asked < taken.good_until && changes <= taken.changes)
        {
            return Ok(taken.rows.clone());
        }
        let (start, rows) = (Instant::now(), read.await?);
        let good_until = match rows.len().saturating_sub(limits::PAGE_ROWS) {
            0 => start,
            more => Instant::now() + LONGEST_LIFE.min(LIFE_PER_ROW * more as u32),
        };
        Ok(taken.insert(Taken { rows: rows.into(), good_until, changes }).rows.clone())
    }
}

impl Caller {
    pub(super) async fn agents(&self) -> Result<Arc<[AgentView]>, Problem> {
        let read = Page::all(|after| async move { ask!(self, Request::Agents { after } => Agents) });
        self.share(&self.gateway.snapshots.agents, read).await
    }

    pub(super) async fn frameworks(&self, ended_too: bool) -> Result<Arc<[FrameworkView]>, Problem> {
        let read =
            Page::all(
                |after| async move { ask!(self, Request::Frameworks { after, ended_too } => Frameworks) },
            );
        self.share(&self.gateway.snapshots.frameworks[usize::from(ended_too)], read).await
    }

    /// In the order of their tree.
    pub(super) async fn pools(&self) -> Result<Arc<[PoolView]>, Problem> {
        let read = async {
            let mut pools =
                Page::all(|after| async move { ask!(self, Request::Pools { after } => Pools) }).await?;
            json::sort_as_tree(&mut pools);
            Ok(pools)
        };
        self.share(&self.gateway.snapshots.pools, read).await
    }

    async fn share<Row>(
        &self,
        snapshot: &Snapshot<Row>,
        read: impl Future<Output = Result<Vec<Row>, Problem>>,
    ) -> Result<Arc<[Row]>, Problem> {
        // Whomever the leader accepts as a client may see any listing.
        self.connect().await?;
        snapshot.get(self.gateway.snapshots.changes.load(Ordering::Relaxed), read).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_long_listing_is_reused_and_only_until_it_is_old_or_outdated() {
        let snapshot = Snapshot::default();
        let read = async |changes, rows, version| {
            snapshot.get(changes, async { Ok::<_, ()>(vec![version; rows]) }).await.unwrap()[0]
        };
        assert_eq!([read(0, 256, 1).await, read(0, 10_256, 2).await, read(0, 10_256, 3).await], [1, 2, 2]);
        tokio::time::advance(Duration::from_millis(2999)).await;
        assert_eq!(read(0, 10_256, 4).await, 2);
        tokio::time::advance(Duration::from_millis(1)).await;
        assert_eq!([read(0, 10_256, 5).await, read(1, 10_256, 6).await, read(1, 10_256, 7).await], [5, 6, 6]);
    }
}
