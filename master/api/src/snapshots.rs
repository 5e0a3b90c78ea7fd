//! Whole listings, which readers share. However many poll, the leader spends a small part of its time on them.
//!
//! A listing is read with one caller's token and served to all, so it must be the same for every reader. Tasks and the
//! details of frameworks are not, since they have commands.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tender_api::sort_as_tree;
use tender_protocol::limits;
use tender_protocol::messages::request::Request;
use tender_protocol::messages::views::{AgentView, FrameworkView, PoolView};
use tender_sys::lock;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::caller::{Caller, all_pages};
use super::problem::Problem;

/// How long a listing is fresh, for each row beyond the first page. It is about a hundred times the row's cost.
const FRESH_PER_ROW: Duration = Duration::from_micros(300);
const LONGEST_FRESH: Duration = Duration::from_secs(10);
/// A listing is served for this many times as long as it is fresh, while a busy leader takes seconds to give the
/// next.
const STALE_FACTOR: u32 = 3;

/// The cached listings.
#[derive(Default)]
pub(super) struct Snapshots {
    agents: Arc<Snapshot<AgentView>>,
    /// The listing of live frameworks, and then that of all in the leader's memory.
    frameworks: [Arc<Snapshot<FrameworkView>>; 2],
    pools: Arc<Snapshot<PoolView>>,
}

/// The cache of one listing.
struct Snapshot<Row> {
    latest: Mutex<Option<Cached<Row>>>,
    /// The lock that is held while the listing is read from the leader.
    refresh_lock: Arc<tokio::sync::Mutex<()>>,
    /// The number of changes made through this master. Whoever made one expects to see it.
    changes: AtomicU64,
}

/// One reading of a listing.
struct Cached<Row> {
    rows: Arc<[Row]>,
    fresh_until: Instant,
    usable_until: Instant,
    /// The value of [`Snapshot::changes`] before the reading began.
    changes: u64,
}

impl Snapshots {
    /// Invalidates the listings that a change affects at once. Its later effects, such as the end of a killed task,
    /// are left to the next refresh.
    pub(super) fn outdate_after(&self, change: &Request) {
        match change {
            Request::Drain(..) | Request::MarkGone(_) => self.agents.outdate(),
            Request::KillFramework(_)
            | Request::KillSchedule(_)
            | Request::Override(_)
            | Request::RevokeToken { .. }
            | Request::ApplyPolicy
            | Request::Submit => self.outdate_work(),
            _ => {}
        }
    }

    pub(super) fn outdate_all(&self) {
        self.agents.outdate();
        self.outdate_work();
    }

    /// Invalidates the listings of frameworks and pools.
    fn outdate_work(&self) {
        for frameworks in &self.frameworks {
            frameworks.outdate();
        }
        self.pools.outdate();
    }
}

impl<Row> Default for Snapshot<Row> {
    fn default() -> Self {
        Snapshot { latest: Mutex::new(None), refresh_lock: Arc::default(), changes: AtomicU64::new(0) }
    }
}

impl<Row: Send + Sync + 'static> Snapshot<Row> {
    fn outdate(&self) {
        self.changes.fetch_add(1, Ordering::Relaxed);
    }

    /// Gives the cached rows if they are usable, refreshing stale ones in the background. Otherwise it awaits `read`.
    async fn get<E: Send + 'static>(
        self: &Arc<Self>,
        read: impl Future<Output = Result<Vec<Row>, E>> + Send + 'static,
    ) -> Result<Arc<[Row]>, E> {
        let now = Instant::now();
        let changes = self.changes.load(Ordering::Relaxed);
        let usable = || {
            let latest = lock(&self.latest);
            let cached =
                latest.as_ref().filter(|cached| now < cached.usable_until && changes <= cached.changes)?;
            Some((cached.rows.clone(), now < cached.fresh_until))
        };
        if let Some((rows, is_fresh)) = usable() {
            if !is_fresh && let Ok(guard) = self.refresh_lock.clone().try_lock_owned() {
                tokio::spawn(self.clone().refresh(guard, changes, read));
            }
            return Ok(rows);
        }
        let guard = self.refresh_lock.clone().lock_owned().await;
        match usable() {
            Some((rows, _)) => Ok(rows),
            None => self.clone().refresh(guard, changes, read).await,
        }
    }

    async fn refresh<E>(
        self: Arc<Self>,
        _guard: OwnedMutexGuard<()>,
        changes: u64,
        read: impl Future<Output = Result<Vec<Row>, E>>,
    ) -> Result<Arc<[Row]>, E> {
        let start = Instant::now();
        let rows = Arc::<[Row]>::from(read.await?);
        let life = LONGEST_FRESH.min(FRESH_PER_ROW * rows.len().saturating_sub(limits::PAGE_ROWS) as u32);
        // A short listing serves only those who had asked before it was begun.
        let since = if life.is_zero() { start } else { Instant::now() };
        let (fresh_until, usable_until) = (since + life, since + STALE_FACTOR * life);
        *lock(&self.latest) = Some(Cached { rows: rows.clone(), fresh_until, usable_until, changes });
        Ok(rows)
    }
}

impl Caller {
    pub(super) async fn agents(&self) -> Result<Arc<[AgentView]>, Problem> {
        let read =
            |caller: Caller| async move { all_pages!(caller, |after| Request::Agents { after } => Agents) };
        self.share(&self.gateway.snapshots.agents, read(self.clone())).await
    }

    pub(super) async fn frameworks(&self, ended_too: bool) -> Result<Arc<[FrameworkView]>, Problem> {
        let read = |caller: Caller| async move {
            let request = |after| Request::Frameworks {
                after,
                ended_too,
                filter: Default::default(),
                is_recent_only: true,
            };
            all_pages!(caller, |after| request(after) => Frameworks)
        };
        self.share(&self.gateway.snapshots.frameworks[usize::from(ended_too)], read(self.clone())).await
    }

    /// Lists the pools, each before those below it.
    pub(super) async fn pools(&self) -> Result<Arc<[PoolView]>, Problem> {
        let read = |caller: Caller| async move {
            let mut pools = all_pages!(caller, |after| Request::Pools { after } => Pools)?;
            sort_as_tree(&mut pools);
            Ok(pools)
        };
        self.share(&self.gateway.snapshots.pools, read(self.clone())).await
    }

    async fn share<Row: Send + Sync + 'static>(
        &self,
        snapshot: &Arc<Snapshot<Row>>,
        read: impl Future<Output = Result<Vec<Row>, Problem>> + Send + 'static,
    ) -> Result<Arc<[Row]>, Problem> {
        // Whomever the leader accepts as a client may see any listing.
        self.connect().await?;
        snapshot.get(read).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_long_listing_is_reused_and_only_until_it_is_old_or_outdated() {
        let snapshot = Arc::new(Snapshot::default());
        // Each step: milliseconds since the last, changes since then, the rows, and whose reading it gets.
        let steps = [
            (0, 0, 256, 0),
            (1, 0, 10_256, 1),
            (2999, 0, 10_256, 1),
            (1, 0, 10_256, 1),
            (1, 0, 10_256, 3),
            (9000, 0, 10_256, 5),
            (0, 1, 10_256, 6),
        ];
        for (step, (millis, changes, rows, expected)) in steps.into_iter().enumerate() {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            for _ in 0..changes {
                snapshot.outdate();
            }
            let listing = snapshot.get(async move { Ok::<_, ()>(vec![step; rows]) }).await;
            assert_eq!(listing.unwrap()[0], expected, "{step}");
        }
    }
}
