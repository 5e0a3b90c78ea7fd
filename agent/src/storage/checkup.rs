//! Finding out whether the agent's directory is fit to start tasks in, and repairing what can be.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tender_sys::{Space, blocking, files};
use tokio::time::{Instant, sleep, timeout};

use super::Disk;
use crate::host::layout::Layout;
use crate::input::Input;

const INTERVAL: Duration = Duration::from_secs(2);
/// How long one small write may take before the disk counts as broken.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a directory that is gone is left so, for whoever may be putting it back.
const RECREATE_AFTER: Duration = Duration::from_secs(10);
const PROBE_BYTES: usize = 64 << 10;

/// The agent's directory was gone. It has been made anew, and the agent is to start again in it.
#[derive(Debug, thiserror::Error)]
#[error("the agent's directory was gone, and has been created again")]
pub(crate) struct DirRecreated;

/// Checks and repairs the agent's directory at intervals, until it has had to be recreated.
pub(crate) async fn run(disk: &Arc<Disk>) -> DirRecreated {
    let mut identity = None;
    loop {
        let own = disk.clone();
        identity = blocking(move || restorable_identity(&own.host.layout).unwrap_or(identity)).await;
        sleep(INTERVAL).await;
        let since = Instant::now();
        // The fault is seen for a moment, so that somebody can ask who has removed the directory.
        while !examine(disk).await {
            sleep(INTERVAL).await;
            let (disk, identity) = (disk.clone(), identity.clone());
            if let Ok(Some(recreated)) = blocking(move || repair(&disk, identity, since.elapsed())).await {
                return recreated;
            }
        }
    }
}

/// The identity file's content, with which a lost directory can be recreated.
///
/// There is none while there are volumes, which in a new directory or a bare mount point would seem to be empty.
fn restorable_identity(layout: &Layout) -> io::Result<Option<Vec<u8>>> {
    let has_volumes = layout.volumes().read_dir()?.next().is_some();
    let identity = std::fs::read(layout.identity())?;
    Ok((!has_volumes).then_some(identity))
}

/// Makes the subdirectories that are missing, or recreates the whole directory around `identity` if that is gone.
fn repair(disk: &Disk, identity: Option<Vec<u8>>, faulty_for: Duration) -> Result<Option<DirRecreated>> {
    let layout = &disk.host.layout;
    if layout.identity().exists() {
        return Ok(layout.make_subdirs().map(|()| None)?);
    }
    // A restart would lose the live tasks, whose keeper cannot be reached without the directory.
    let may_restart = faulty_for >= RECREATE_AFTER && disk.live.is_empty();
    let Some(identity) = identity.filter(|_| may_restart) else { return Ok(None) };
    files::make_dir(layout.root(), files::PASSABLE)?;
    files::write_private(&layout.identity(), &identity)?;
    Ok(Some(DirRecreated))
}

/// Checks the agent's directory, tells the event loop what it finds, and returns whether all is well.
pub(crate) async fn examine(disk: &Arc<Disk>) -> bool {
    let own = disk.clone();
    let mut probing = std::pin::pin!(blocking(move || probe(&own.host.layout)));
    let outcome = match timeout(PROBE_TIMEOUT, &mut probing).await {
        Ok(outcome) => outcome,
        Err(_) => {
            disk.inbox.send(Input::Checkup(Some("its disk does not answer".into()))).await;
            probing.await
        }
    };
    disk.inbox.send(Input::Checkup(outcome.as_ref().err().map(|fault| format!("{fault:#}")))).await;
    outcome.is_ok()
}

/// Checks that the subdirectories exist, and that those which tasks fill can be written.
fn probe(layout: &Layout) -> Result<()> {
    ensure!(layout.identity().exists(), "its directory {} is gone", layout.root().display());
    for (dir, _) in layout.subdirs() {
        ensure!(dir.is_dir(), "{} is missing", dir.display());
    }
    for dir in [layout.sandboxes(), layout.all_logs(), layout.cache()] {
        let write = || tempfile::tempfile_in(&dir)?.write_all(&[1; PROBE_BYTES]);
        // The library's message has a random name in it, which would make each fault look like a new one.
        write()
            .map_err(|error| io::Error::from(error.kind()))
            .with_context(|| format!("cannot write in {}", dir.display()))?;
        ensure!(Space::is_left_in_reserve(&dir, 0), "the disk of {} is full", dir.display());
    }
    Ok(())
}
