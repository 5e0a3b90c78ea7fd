//! Writing this master's history in the background, and telling when there is no room for more.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tender_history::History;
use tender_sys::{Clock, Space, blocking};
use tracing::{info, warn};

/// How long batches gather before they are written. The log keeps them meanwhile, and a reader has them written at once.
const WRITE_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_EXPIRY_INTERVAL: Duration = Duration::from_secs(600);
/// The backlog at which a leader stops recording.
const MOST_BACKLOG: usize = 64 << 20;
/// The backlog at which a master stops, since a follower cannot make its leader wait.
const FATAL_BACKLOG: usize = 4 * MOST_BACKLOG;

/// Why a leader must not add a batch to the log, if it must not. A write to the log that fails stops the master.
pub(crate) fn lack_of_room(history: &History, dir: &Path) -> Option<&'static str> {
    if !Space::is_left_in_reserve(dir, 2 * history.backlog() as u64) {
        Some("the leading master's disk is full")
    } else if history.backlog() > MOST_BACKLOG {
        Some("the leading master cannot write its history")
    } else {
        None
    }
}

/// Writes the history, and drops what is older than `age`. It fails only if writing has failed for too long.
pub(crate) async fn run(history: &Arc<History>, age: Duration) -> Result<Infallible> {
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
            Err(error) if history.backlog() > FATAL_BACKLOG => return Err(error),
            Err(error) if !was_failing => warn!("{error:#}; what is to go there waits in the log"),
            Ok(()) if was_failing => info!("the history is being written again"),
            _ => {}
        }
    }
}
