//! Removing old sandboxes, logs, cached files and layers: by age, by number, and when the disk runs short.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tender_protocol::io::{blocking, files, lock};
use tender_protocol::{TaskId, limits};
use tracing::warn;

use crate::agent::Shared;
use crate::layout::Layout;
use crate::{container, remains};

const INTERVAL: Duration = Duration::from_secs(10);
/// Short of space or not, nothing younger goes: its scheduler may still be reading the output.
const YOUNGEST: Duration = Duration::from_secs(30);

/// The ended tasks that still have sandboxes, with when they ended, the oldest first.
pub(crate) struct Collector(Mutex<VecDeque<(SystemTime, TaskId)>>);

impl Collector {
    pub(crate) fn open(layout: &Layout, is_live: impl Fn(TaskId) -> bool) -> io::Result<Self> {
        let ended = |entry: std::fs::DirEntry| {
            let task = entry.file_name().to_str()?.parse().ok().filter(|&task| !is_live(task))?;
            Some((entry.metadata().and_then(|folder| folder.modified()).ok()?, task))
        };
        let mut ended: Vec<_> = layout.sandboxes().read_dir()?.flatten().filter_map(ended).collect();
        ended.sort_unstable();
        Ok(Collector(Mutex::new(ended.into())))
    }

    pub(crate) fn note_end(&self, task: TaskId) {
        lock(&self.0).push_back((SystemTime::now(), task));
    }

    pub(crate) async fn run(shared: &Arc<Shared>) {
        loop {
            tokio::time::sleep(INTERVAL.min(shared.options.keep_for.max(Duration::from_millis(100)))).await;
            let shared = shared.clone();
            blocking(move || {
                remains::clear_all_abandoned(&shared);
                let Shared { collector, layout, cache, images, options, .. } = &*shared;
                let is_short = || disk_is_short(&layout.sandboxes(), options.keep_free.as_u64());
                // Cached files go first, since they can be fetched again.
                let age = || if is_short() { YOUNGEST.min(options.keep_for) } else { options.keep_for };
                cache.remove_unused(age());
                images.remove_unused(age(), || container::layers_in_use(&layout.bundles()));
                collector.sweep(layout, SystemTime::now(), options.keep_for, is_short);
            })
            .await;
        }
    }

    fn sweep(&self, layout: &Layout, now: SystemTime, keep_for: Duration, is_short: impl Fn() -> bool) {
        loop {
            let (oldest, count) = {
                let ended = lock(&self.0);
                (ended.front().copied(), ended.len())
            };
            let Some((ended, task)) = oldest else { return };
            let age = now.duration_since(ended).unwrap_or_default();
            if age < keep_for && (age < YOUNGEST || (count <= limits::ENDED_SANDBOXES && !is_short())) {
                return;
            }
            lock(&self.0).pop_front();
            for dir in [layout.logs(task), layout.sandbox(task)] {
                match files::remove_tree(&dir) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => {
                        warn!("cannot remove {}: {error}", dir.display());
                    }
                    _ => {}
                }
            }
        }
    }
}

fn disk_is_short(dir: &Path, keep_free: u64) -> bool {
    rustix::fs::statvfs(dir).is_ok_and(|disk| {
        disk.f_bavail.saturating_mul(disk.f_frsize) < keep_free || disk.f_favail < disk.f_files / 20
    })
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use tender_protocol::FrameworkId;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn task(number: u64) -> TaskId {
        TaskId { framework: FrameworkId(1), incarnation: 1, number }
    }

    #[test]
    fn the_oldest_go_first_and_live_or_fresh_ones_never() {
        let dir = tempfile::tempdir().unwrap();
        let (layout, now) = (Layout::create(dir.path()).unwrap(), SystemTime::now());
        for (number, hours) in [(0, 99), (1, 2), (2, 30), (3, 1), (4, 0)] {
            std::fs::create_dir_all(layout.sandbox(task(number)).join("read-only/x")).unwrap();
            std::fs::set_permissions(
                layout.sandbox(task(number)).join("read-only"),
                Permissions::from_mode(0o500),
            )
            .unwrap();
            std::fs::create_dir(layout.logs(task(number))).unwrap();
            std::fs::File::open(layout.sandbox(task(number)))
                .unwrap()
                .set_modified(now - hours * HOUR)
                .unwrap();
        }
        let collector = Collector::open(&layout, |id| id == task(0)).unwrap();
        let left = || {
            (0..5)
                .filter(|&n| layout.sandbox(task(n)).exists() || layout.logs(task(n)).exists())
                .collect::<Vec<_>>()
        };

        collector.sweep(&layout, now, 24 * HOUR, || false);
        assert_eq!(left(), [0, 1, 3, 4]);
        collector.sweep(&layout, now, 24 * HOUR, || left().len() > 3);
        assert_eq!(left(), [0, 3, 4]);
        collector.sweep(&layout, now, 24 * HOUR, || true);
        assert_eq!(left(), [0, 4]);
        files::remove_tree(dir.path()).unwrap();
    }
}
