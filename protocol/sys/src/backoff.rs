//! Exponential backoff with jitter.

use std::time::Duration;

use tender_protocol::exponential_backoff;
use tokio::time::Instant;

use super::random_number;

/// Pauses between attempts that grow, and are uneven so that peers do not all return at once.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Sleeps before the next attempt: at most 20 ms at first, and about a second in the end.
    pub async fn wait(&mut self) {
        let longest = exponential_backoff(Duration::from_millis(20), self.failures.min(6));
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(with_jitter(longest)).await;
    }
}

/// A random pause from half of this to all of it, so that peers that have failed together do not return together.
pub fn with_jitter(longest: Duration) -> Duration {
    longest / 2 + longest * u32::from(random_number() as u8) / 512
}

/// Repeats an attempt, with a [`Backoff`], while its error is transient and `limit` has not passed. It gives the last
/// outcome, and never cuts an attempt short.
pub async fn retry_for<T, E, Attempt: Future<Output = Result<T, E>>>(
    limit: Duration,
    is_transient: fn(&E) -> bool,
    attempt: impl Fn() -> Attempt,
) -> Result<T, E> {
    let start = Instant::now();
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Err(error) if is_transient(&error) && start.elapsed() < limit => backoff.wait().await,
            outcome => return outcome,
        }
    }
}
