//! Removing old sandboxes, logs, cached files and layers: by age, by number, and when the disk runs short.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use tender_protocol::{TaskId, limits};
use tender_sys::cache::Cache;
use tender_sys::{Space, blocking, files, lock};
use tracing::warn;

use super::Disk;
use crate::host::layout::{Layout, task_of};
use crate::host::{Host, container, entries, ignoring};
use crate::output::results;
use crate::remote::Remote;
use crate::storage::{REST_FACTOR, pressure};

const INTERVAL: Duration = Duration::from_secs(10);
/// How often the collector looks whether the disk is about to be full.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long an ended task's files stay even on a full disk: its scheduler may still be reading the output.
const MIN_AGE: Duration = Duration::from_secs(30);

/// The ended tasks that still have sandboxes, with when they ended, the oldest first.
pub(crate) struct EndedTasks(Mutex<VecDeque<(SystemTime, TaskId)>>);

/// The garbage collector of the agent's directory.
pub(crate) struct Collector {
    pub(crate) disk: Arc<Disk>,
    pub(crate) ended: EndedTasks,
    pub(crate) cache: Arc<Cache>,
    pub(crate) remote: Arc<Remote>,
    pub(crate) is_keeper_frozen: AtomicBool,
}

impl EndedTasks {
    /// Finds the sandboxes that an earlier run of the agent has left.
    pub(crate) fn open(layout: &Layout, is_live: impl Fn(TaskId) -> bool) -> io::Result<Self> {
        let ended = |entry: std::fs::DirEntry| {
            let task = entry.file_name().to_str()?.parse().ok().filter(|&task| !is_live(task))?;
            Some((entry.metadata().and_then(|sandbox| sandbox.modified()).ok()?, task))
        };
        let mut ended: Vec<_> = layout.sandboxes().read_dir()?.flatten().filter_map(ended).collect();
        ended.sort_unstable();
        Ok(EndedTasks(Mutex::new(ended.into())))
    }

    pub(crate) fn note_end(&self, task: TaskId) {
        lock(&self.0).push_back((SystemTime::now(), task));
    }

    /// The tasks that are too young to be collected.
    pub(crate) fn just_ended(&self) -> Vec<TaskId> {
        let is_young = |(ended, _): &&(SystemTime, TaskId)| ended.elapsed().unwrap_or_default() < MIN_AGE;
        lock(&self.0).iter().rev().take_while(is_young).map(|&(_, task)| task).collect()
    }

    /// Removes the sandboxes and logs that are too old, too many, or in the way while the disk `is_short`. Returns
    /// their tasks.
    fn sweep(
        &self,
        layout: &Layout,
        now: SystemTime,
        keep_for: Duration,
        is_short: impl Fn() -> bool,
    ) -> Vec<TaskId> {
        let mut removed = Vec::new();
        loop {
            let (oldest, count) = {
                let ended = lock(&self.0);
                (ended.front().copied(), ended.len())
            };
            let Some((ended, task)) = oldest else { return removed };
            let age = now.duration_since(ended).unwrap_or_default();
            if age < keep_for && (age < MIN_AGE || (count <= limits::ENDED_SANDBOXES && !is_short())) {
                return removed;
            }
            lock(&self.0).pop_front();
            removed.push(task);
            results::forget(layout, task);
            for dir in [layout.logs(task), layout.sandbox(task)] {
                if let Err(error) = ignoring(io::ErrorKind::NotFound, files::remove_tree(&dir)) {
                    warn!("cannot remove {}: {error}", dir.display());
                }
            }
        }
    }
}

/// Whether fewer than `keep_free` bytes, or a twentieth of the inodes, are free.
fn disk_is_short(dir: &Path, keep_free: u64) -> bool {
    rustix::fs::statvfs(dir).is_ok_and(|disk| {
        disk.f_bavail.saturating_mul(disk.f_frsize) < keep_free || disk.f_favail < disk.f_files / 20
    })
}

impl Collector {
    /// Collects at intervals, and at once when the disk is about to be full.
    pub(crate) async fn run(self: &Arc<Self>) {
        let interval = INTERVAL.min(self.disk.host.options.keep_for);
        let mut last_round = Instant::now();
        let mut rest = POLL_INTERVAL;
        loop {
            tokio::time::sleep(std::mem::replace(&mut rest, POLL_INTERVAL)).await;
            let own = self.clone();
            let is_urgent = !blocking(move || Space::is_left(&own.disk.host.layout.sandboxes(), 0)).await;
            // A frozen keeper would start a withdrawn task whose sandbox had gone.
            if (is_urgent || last_round.elapsed() >= interval)
                && !self.is_keeper_frozen.load(Ordering::Relaxed)
            {
                last_round = Instant::now();
                let own = self.clone();
                blocking(move || own.collect()).await;
                if is_urgent && self.disk.host.is_isolated() {
                    pressure::relieve(self).await;
                }
                // A disk may stay short for good.
                if is_urgent {
                    rest = (last_round.elapsed() * REST_FACTOR).clamp(POLL_INTERVAL, INTERVAL);
                }
            }
        }
    }

    /// Does one round of collection. It blocks.
    fn collect(&self) {
        let Collector { disk, ended, cache, remote, .. } = self;
        let Host { layout, options, cgroups, .. } = &*disk.host;
        let with_bundles = entries(&layout.bundles()).filter_map(|bundle| task_of(&bundle));
        let tasks: BTreeSet<_> = with_bundles.chain(cgroups.tasks()).collect();
        disk.clear_abandoned(tasks.into_iter().filter(|task| !disk.live.contains_key(task)));
        let is_short = || disk_is_short(&layout.sandboxes(), options.keep_free.as_u64());
        // Cached files go first, since they can be fetched again.
        let age = || if is_short() { MIN_AGE.min(options.keep_for) } else { options.keep_for };
        cache.remove_unused(age());
        cache.free_space(0);
        remote.remove_unused(age(), || container::layers_in_use(&layout.bundles()));
        for task in ended.sweep(layout, SystemTime::now(), options.keep_for, is_short) {
            disk.lengths.forget(task);
        }
    }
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
            results::declare(&layout, task(number), &["out".parse().unwrap()]).unwrap();
            std::fs::File::open(layout.sandbox(task(number)))
                .unwrap()
                .set_modified(now - hours * HOUR)
                .unwrap();
        }
        let collector = EndedTasks::open(&layout, |id| id == task(0)).unwrap();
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
        assert_eq!(entries(&layout.all_results()).count(), 2);
        files::remove_tree(dir.path()).unwrap();
    }
}
