//! Passing on what workers print.

use std::sync::Arc;
use std::time::Duration;

use tender_framework_base::lines::{Lines, Style};
use tender_sdk::{Download, Output, limits};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Report, Shared};

/// How many reports of output may wait for the user.
const HELD_REPORTS: usize = 64;
/// How long a line that has been begun is held back, so that workers do not mix within one.
const LINE_PATIENCE: Duration = Duration::from_millis(500);

/// The tasks that read workers' streams.
pub(super) struct Followers {
    shared: Arc<Shared>,
    tasks: JoinSet<Option<()>>,
    /// One connection can follow only so many streams. The others are read as those end.
    streams: Arc<Semaphore>,
    reports: Arc<Semaphore>,
}

impl Followers {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let [streams, reports] = [limits::FOLLOWED_STREAMS, HELD_REPORTS].map(Semaphore::new).map(Arc::new);
        Followers { shared, tasks: JoinSet::new(), streams, reports }
    }

    pub(super) fn follow(&mut self, stream: Output, mut download: Download) {
        while self.tasks.try_join_next().is_some() {}
        let (shared, streams, reports) = (self.shared.clone(), self.streams.clone(), self.reports.clone());
        self.tasks.spawn(async move {
            let _turn = streams.acquire().await;
            let (mut lines, mut has_ended) = (Lines::new(Style::Lines, None), false);
            while !has_ended {
                let patience = if lines.held_back() > 0 { LINE_PATIENCE } else { Duration::MAX };
                let text = match timeout(patience, download.next()).await {
                    Ok(Ok(Some(bytes))) => lines.push(&bytes),
                    // A stream that cannot be read any further has been lost with its worker.
                    Ok(Ok(None) | Err(_)) => {
                        has_ended = true;
                        lines.finish()
                    }
                    Err(_) => lines.finish(),
                };
                if !text.is_empty() {
                    shared.report(Report::Output(stream, text, reports.clone().acquire_owned().await.ok()?));
                }
            }
            if let bytes @ 1.. = download.skipped() {
                shared.report(Report::Note(format!("{bytes} bytes of a worker's output are missing")));
            }
            Some(())
        });
    }

    /// Waits for the end of every stream.
    pub(super) async fn finish(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}
