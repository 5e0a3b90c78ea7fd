use std::sync::Arc;

use tender_protocol::io::blocking;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// Each takes a thread, and up to a few hundred MiB.
const AT_ONCE: usize = 4;

/// Keeps unpacking from taking all of the agent's threads or memory.
pub(crate) struct Unpackers(Arc<Semaphore>);

impl Default for Unpackers {
    fn default() -> Self {
        Unpackers(Arc::new(Semaphore::new(AT_ONCE)))
    }
}

impl Unpackers {
    /// The work's token is cancelled if this future is dropped.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&CancellationToken) -> T + Send + 'static,
    ) -> T {
        let (place, cancel) = (self.0.clone().acquire_owned().await, CancellationToken::new());
        let _on_drop = cancel.clone().drop_guard();
        blocking(move || {
            let _place = place;
            work(&cancel)
        })
        .await
    }
}
