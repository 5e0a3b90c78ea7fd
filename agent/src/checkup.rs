//! Finding out whether the agent's folder is fit to start tasks in, and mending what can be.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tender_protocol::io::blocking;
use tokio::time::{sleep, timeout};

use crate::agent::Shared;
use crate::driver::Input;
use crate::layout::Layout;

const INTERVAL: Duration = Duration::from_secs(2);
/// A disk that takes longer over one small write is as good as broken.
const PATIENCE: Duration = Duration::from_secs(30);
const PROBE_BYTES: usize = 64 << 10;

pub(crate) async fn run(shared: &Arc<Shared>) {
    loop {
        sleep(INTERVAL).await;
        // The fault is seen for a moment, so that somebody can ask who has removed the folder.
        while !examine(shared).await {
            sleep(INTERVAL).await;
            let own = shared.clone();
            let _ =
                blocking(move || check_identity(&own.layout).and_then(|()| Ok(own.layout.make_folders()?)))
                    .await;
        }
    }
}

/// Tells the driver what it finds, and says whether all is well.
pub(crate) async fn examine(shared: &Arc<Shared>) -> bool {
    let own = shared.clone();
    let mut probing = std::pin::pin!(blocking(move || probe(&own.layout)));
    let outcome = match timeout(PATIENCE, &mut probing).await {
        Ok(outcome) => outcome,
        Err(_) => {
            shared.inbox.send(Input::Checkup(Some("its disk does not answer".into()))).await;
            probing.await
        }
    };
    shared.inbox.send(Input::Checkup(outcome.as_ref().err().map(|fault| format!("{fault:#}")))).await;
    outcome.is_ok()
}

fn probe(layout: &Layout) -> Result<()> {
    check_identity(layout)?;
    for dir in layout.folders() {
        ensure!(dir.is_dir(), "{} is missing", dir.display());
    }
    for dir in [layout.sandboxes(), layout.all_logs()] {
        let write = || tempfile::tempfile_in(&dir)?.write_all(&[1; PROBE_BYTES]);
        // The library's message has a random name in it, which would make each fault look like a new one.
        write()
            .map_err(|error| std::io::Error::from(error.kind()))
            .with_context(|| format!("cannot write in {}", dir.display()))?;
        // Root can write where tasks cannot.
        let disk = rustix::fs::statvfs(&dir)?;
        ensure!(disk.f_blocks == 0 || disk.f_bavail > 0, "the disk of {} is full", dir.display());
    }
    Ok(())
}

/// Without it, the folder may be a bare mount point, where volumes would seem to be empty.
fn check_identity(layout: &Layout) -> Result<()> {
    let folder = layout.root().display();
    ensure!(layout.identity().exists(), "its folder {folder} is gone; put that back, or restart the agent");
    Ok(())
}
