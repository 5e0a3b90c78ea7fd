//! Writing this master's history in the background.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tender_history::History;
use tender_sys::{Clock, blocking};
use tracing::{info, warn};

/// How long batches gather before they are written. The log keeps them meanwhile, and a reader has them written at once.
const WRITE_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

/// Writes the history, and drops what is older than `age`.
pub(crate) async fn run(history: &Arc<History>, age: Duration) -> Infallible {
    let (mut last_expiry, mut is_failing) = (Instant::now(), false);
    loop {
        tokio::time::sleep(WRITE_INTERVAL).await;
        let elapsed = last_expiry.elapsed();
        let is_expiry_due = elapsed >= LONGEST_EXPIRY_INTERVAL.min(age / 10);
        if is_expiry_due {
            last_expiry = Instant::now();
        } else if history.backlog() == 0 {
            continue;
        }
        let own = history.clone();
        let write = move || {
            own.flush()?;
            if is_expiry_due { own.expire(Clock::start().now(), elapsed) } else { Ok(()) }
        };
        let outcome = blocking(write).await;
        let was_failing = std::mem::replace(&mut is_failing, outcome.is_err());
        match outcome {
            Err(error) if !was_failing => warn!("{error:#}; new records of the history wait in memory"),
            Ok(()) if was_failing => info!("the history is being written again"),
            _ => {}
        }
    }
}
