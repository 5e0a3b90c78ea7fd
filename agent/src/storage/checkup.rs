//! Finding out whether the agent's folder is fit to start tasks in, and mending what can be.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tender_sys::{Space, blocking, files};
use tokio::time::{Instant, sleep, timeout};

use super::Disk;
use crate::host::layout::Layout;
use crate::input::Input;

const INTERVAL: Duration = Duration::from_secs(2);
/// A disk that takes longer over one small write is as good as broken.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a folder that is gone is left so, for whoever may be putting it back.
const ABSENCE: Duration = Duration::from_secs(10);
const PROBE_BYTES: usize = 64 << 10;

/// The agent's folder was gone. It has been made anew, and the agent is to start again in it.
#[derive(Debug, thiserror::Error)]
#[error("the agent's folder was gone, and has been made anew")]
pub(crate) struct FolderRemade;

pub(crate) async fn run(disk: &Arc<Disk>) -> FolderRemade {
    let mut mender = Mender { disk: disk.clone(), identity: None };
    loop {
        mender = blocking(move || mender.take_stock()).await;
        sleep(INTERVAL).await;
        let since = Instant::now();
        // The fault is seen for a moment, so that somebody can ask who has removed the folder.
        while !examine(disk).await {
            sleep(INTERVAL).await;
            let mender = mender.clone();
            if let Ok(Some(remade)) = blocking(move || mender.mend(since.elapsed())).await {
                return remade;
            }
        }
    }
}

#[derive(Clone)]
struct Mender {
    disk: Arc<Disk>,
    /// Nothing while there are volumes, which in a new folder or a bare mount point would seem to be empty.
    identity: Option<Vec<u8>>,
}

impl Mender {
    fn take_stock(mut self) -> Self {
        let layout = &self.disk.host.layout;
        if let (Ok(mut volumes), Ok(identity)) =
            (layout.volumes().read_dir(), std::fs::read(layout.identity()))
        {
            self.identity = volumes.next().is_none().then_some(identity);
        }
        self
    }

    /// A new start would lose the live tasks, whose keeper cannot be reached without the folder.
    fn mend(&self, faulty_for: Duration) -> Result<Option<FolderRemade>> {
        let layout = &self.disk.host.layout;
        if check_identity(layout).is_ok() {
            return Ok(layout.make_folders().map(|()| None)?);
        }
        let may_begin_anew = faulty_for >= ABSENCE && self.disk.live.is_empty();
        let Some(identity) = self.identity.as_ref().filter(|_| may_begin_anew) else { return Ok(None) };
        files::make_dir(layout.root(), files::PASSABLE)?;
        files::write_private(&layout.identity(), identity)?;
        Ok(Some(FolderRemade))
    }
}

/// Tells the driver what it finds, and says whether all is well.
pub(crate) async fn examine(disk: &Arc<Disk>) -> bool {
    let own = disk.clone();
    let mut probing = std::pin::pin!(blocking(move || probe(&own.host.layout)));
    let outcome = match timeout(PATIENCE, &mut probing).await {
        Ok(outcome) => outcome,
        Err(_) => {
            disk.inbox.send(Input::Checkup(Some("its disk does not answer".into()))).await;
            probing.await
        }
    };
    disk.inbox.send(Input::Checkup(outcome.as_ref().err().map(|fault| format!("{fault:#}")))).await;
    outcome.is_ok()
}

fn probe(layout: &Layout) -> Result<()> {
    check_identity(layout)?;
    for dir in layout.folders() {
        ensure!(dir.is_dir(), "{} is missing", dir.display());
    }
    for dir in [layout.sandboxes(), layout.all_logs(), layout.cache()] {
        let write = || tempfile::tempfile_in(&dir)?.write_all(&[1; PROBE_BYTES]);
        // The library's message has a random name in it, which would make each fault look like a new one.
        write()
            .map_err(|error| std::io::Error::from(error.kind()))
            .with_context(|| format!("cannot write in {}", dir.display()))?;
        ensure!(Space::is_left_at_a_pinch(&dir, 0), "the disk of {} is full", dir.display());
    }
    Ok(())
}

fn check_identity(layout: &Layout) -> Result<()> {
    let folder = layout.root().display();
    ensure!(layout.identity().exists(), "its folder {folder} is gone");
    Ok(())
}
