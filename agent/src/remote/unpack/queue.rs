//! Limits on how many archives are unpacked at once.

use std::sync::Arc;

use dashmap::DashMap;
use tender_protocol::User;
use tender_sys::blocking;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// How many archives are unpacked at once. Each takes a thread, and up to a few hundred MiB.
const AT_ONCE: usize = 6;
const AT_ONCE_PER_USER: usize = 2;

/// Keeps unpacking from taking all of the agent's threads or memory, and one user from holding up the others.
pub(crate) struct Unpackers {
    all: Arc<Semaphore>,
    by_user: DashMap<User, Arc<Semaphore>>,
}

impl Default for Unpackers {
    fn default() -> Self {
        Unpackers { all: Arc::new(Semaphore::new(AT_ONCE)), by_user: DashMap::new() }
    }
}

impl Unpackers {
    /// Runs blocking work when it is the user's turn. The work's token is cancelled if this future is dropped.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        user: &User,
        work: impl FnOnce(&CancellationToken) -> T + Send + 'static,
    ) -> T {
        let new_semaphore = || Arc::new(Semaphore::new(AT_ONCE_PER_USER));
        let own = self.by_user.entry(user.clone()).or_insert_with(new_semaphore).clone();
        let permits = (own.acquire_owned().await, self.all.clone().acquire_owned().await);
        let cancel = CancellationToken::new();
        let _on_drop = cancel.clone().drop_guard();
        blocking(move || {
            let _permits = permits;
            work(&cancel)
        })
        .await
    }
}
