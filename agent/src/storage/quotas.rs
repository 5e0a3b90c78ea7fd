//! Holding sandboxes and volumes to their sizes, by measuring them. Measuring blocks.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tender_protocol::{Amount, Reason, TaskId, VolumeId};
use tender_sys::{Space, blocking};
use tokio::runtime::Handle;
use walkdir::WalkDir;

use super::{Disk, REST_FACTOR};
use crate::core::TaskLimits;
use crate::host::{Host, container};
use crate::input::Input;
use crate::keeper::Report;

/// When each task is next measured. One with many files waits longer, so that it does not hold up the others.
#[derive(Default)]
pub(crate) struct QuotaChecker(HashMap<TaskId, Instant>);

impl QuotaChecker {
    /// Measures the tasks that are due, and tells the event loop of those that are over a limit.
    pub(crate) fn check(&mut self, disk: &Disk) {
        self.0.retain(|_, due| *due > Instant::now());

        let due =
            disk.live.iter().filter(|live| is_limited(&live.limits) && !self.0.contains_key(live.key()));
        for (task, limits) in due.map(|live| (*live.key(), live.limits.clone())).collect::<Vec<_>>() {
            let started = Instant::now();
            let violation = limit_violation(task, &limits, disk);
            self.0.insert(task, started + started.elapsed() * REST_FACTOR);
            if let Some(reason) = violation {
                let inbox = disk.inbox.clone();
                Handle::current().spawn(async move { inbox.send(Input::LimitViolation(task, reason)).await });
            }
        }
    }
}

/// Whether a task has a disk limit or a volume, and so must be measured.
pub(crate) fn is_limited(limits: &TaskLimits) -> bool {
    limits.disk > Amount::ZERO || !limits.volumes.is_empty()
}

/// Passes on the report of a task's end after a last look, which a short task would otherwise never get.
pub(crate) async fn check_at_end(report: Report, limits: TaskLimits, disk: Arc<Disk>) {
    let (task, own) = (report.task, disk.clone());
    if let Some(reason) = blocking(move || limit_violation(task, &limits, &own)).await {
        disk.inbox.send(Input::LimitViolation(task, reason)).await;
    }
    disk.inbox.send(Input::Checked(report)).await;
}

/// The space of a task's sandbox, of its changes to its image and of its `TMPDIR`, without its logs and volumes.
///
/// A `TMPDIR` on another file system takes nothing of the disk that the agent offers.
pub(crate) fn taken_by(task: TaskId, disk: &Disk) -> Space {
    let Host { layout, tmp_dirs, .. } = &*disk.host;
    let device = |dir: &Path| dir.symlink_metadata().ok().filter(Metadata::is_dir).map(|dir| dir.dev());
    let tmp_dir = Some(tmp_dirs.of(task)).filter(|dir| device(dir) == device(layout.root()));
    let dirs = [layout.sandbox(task), container::changes(&layout.bundle(task))].into_iter().chain(tmp_dir);
    dirs.fold(Space::default(), |sum, dir| sum + space_in(&dir))
}

/// The limit on its sandbox or on a volume that a task is over, if any.
fn limit_violation(task: TaskId, limits: &TaskLimits, disk: &Disk) -> Option<Reason> {
    if limits.disk > Amount::ZERO && taken_by(task, disk).bytes > limits.disk.mib_as_bytes() {
        return Some(Reason::DiskLimit(limits.disk));
    }
    limits.volumes.iter().find_map(|&(volume, size)| {
        let (bytes, least) = measure_volume(task, volume, disk)?;
        // A task that finds its volume too full gets the chance to free some of it.
        (bytes > size.mib_as_bytes().max(least)).then_some(Reason::VolumeLimit(volume, size))
    })
}

/// What a live task's volume holds, and the least that it has held since the task began.
pub(crate) fn measure_volume(task: TaskId, volume: VolumeId, disk: &Disk) -> Option<(u64, u64)> {
    let bytes = space_in(&disk.host.layout.volume(volume)).bytes;
    let mut live = disk.live.get_mut(&task)?;
    let least = live.least_in_volumes.entry(volume).or_insert(bytes);
    *least = bytes.min(*least);
    Some((bytes, *least))
}

/// The space below a directory, as `du` counts it. It follows no link and enters no mount.
///
/// A tree that is too deep to measure could hide anything, and counts as infinite.
pub(crate) fn space_in(dir: &Path) -> Space {
    let mut linked = HashSet::new();
    let bytes = |entry: walkdir::Result<walkdir::DirEntry>| match entry.and_then(|entry| entry.metadata()) {
        Ok(file) if file.is_dir() || file.nlink() == 1 || linked.insert(file.ino()) => file.blocks() * 512,
        Err(error) if error.io_error().and_then(io::Error::raw_os_error) == Some(libc::ENAMETOOLONG) => {
            u64::MAX
        }
        _ => 0,
    };
    let each = WalkDir::new(dir).same_file_system(true).into_iter().map(bytes);
    each.fold(Space::default(), |sum, bytes| sum + Space { bytes, files: 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_and_holes_take_no_room() {
        let (dir, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        for dir in [&dir, &elsewhere] {
            std::fs::write(
                dir.path().join("data"),
                (0..1 << 20).map(|_| fastrand::u8(..)).collect::<Vec<_>>(),
            )
            .unwrap();
        }
        std::fs::hard_link(dir.path().join("data"), dir.path().join("again")).unwrap();
        std::os::unix::fs::symlink(elsewhere.path(), dir.path().join("link")).unwrap();
        std::fs::File::create(dir.path().join("sparse")).unwrap().set_len(1 << 30).unwrap();
        assert_eq!(space_in(dir.path()).bytes >> 20, 1);
    }
}
