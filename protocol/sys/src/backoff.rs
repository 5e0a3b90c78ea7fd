//! Exponential backoff with jitter.

use std::time::Duration;

use tender_protocol::exponential_backoff;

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
        let jitter = random_number() as u8;
        tokio::time::sleep(longest / 2 + longest * u32::from(jitter) / 512).await;
    }
}
