//! Telling the user what has become of an engine's worker.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::Duration;

use tender_sdk::workers::Worker;
use tender_sdk::{Download, Output, Reason, Scheduler, Status, Waiting};
use tokio::time::timeout;

/// How much is shown of what a worker wrote before it failed to start, and how long that may take to arrive.
const LAST_WORDS_BYTES: usize = 4096;
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(2);

/// Says why there is no worker yet, in the master's words unless none answers.
pub fn delay(why: Option<Waiting>) -> String {
    format!("waiting for a worker: {}", why.map_or("no master answers".into(), |why| why.to_string()))
}

/// Says that no worker can be started on the agent of this one, or at all.
pub fn cannot_start(worker: Option<&Worker>, why: impl Display) -> String {
    let place = worker.map(|worker| format!(" on {}", worker.agent_name));
    format!("cannot start a worker{}: {why}", place.unwrap_or_default())
}

/// Names a worker and its agent, with what has become of it.
pub fn fate(worker: &Worker, what: &str) -> String {
    format!("{} on {}: {what}", worker.id, worker.agent_name)
}

/// Why a worker has ended.
pub fn cause(status: &Status) -> String {
    status.reason.as_ref().map_or_else(|| status.state.to_string(), Reason::to_string)
}

/// Why a worker has ended before it was ready, in its own words if it had any.
pub async fn why_not_started(scheduler: &Scheduler, status: &Status) -> String {
    if status.reason.as_ref().is_some_and(Reason::precedes_start) {
        return cause(status);
    }
    let words = last_words(scheduler.output(status, Output::Stderr)).await;
    match &status.reason {
        _ if words.is_empty() => cause(status),
        Some(Reason::Exited(_)) => words,
        _ => format!("{}\n{words}", cause(status)),
    }
}

/// The end of a stream, as far as it can be had soon.
async fn last_words(mut download: Download) -> String {
    let mut tail = VecDeque::<u8>::new();
    let read = async {
        while let Ok(Some(bytes)) = download.next().await {
            tail.extend(&bytes[..]);
            tail.drain(..tail.len().saturating_sub(LAST_WORDS_BYTES));
        }
    };
    let _ = timeout(LAST_WORDS_TIMEOUT, read).await;
    String::from_utf8_lossy(tail.make_contiguous()).trim().into()
}
