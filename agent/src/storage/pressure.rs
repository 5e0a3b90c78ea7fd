//! Keeping a task that has no disk limit from filling the disk for all the others.

use std::sync::Arc;

use tender_protocol::{Amount, Reason, TaskId};
use tender_sys::{Space, blocking, files};
use tokio::sync::oneshot;
use tracing::warn;

use super::Disk;
use super::collector::Collector;
use super::quotas::{space_in, taken_by};
use crate::input::Input;

/// Stops the largest task without a disk limit and removes its files, if the disk is short and that frees enough.
pub(crate) async fn relieve(collector: &Arc<Collector>) {
    let own = collector.clone();
    let Some((task, size, was_live)) = blocking(move || find(&own)).await else { return };
    let (bytes, size) = (size.bytes, Amount::mib_of(size.bytes));
    if was_live {
        let Some(mut end) = collector.disk.live.get(&task).map(|live| live.end.subscribe()) else { return };
        let (stopping, is_stopping) = oneshot::channel();
        collector.disk.inbox.send(Input::DiskPressure(task, Reason::DiskFull(size), stopping)).await;
        if is_stopping.await.is_err() {
            return;
        }
        let _ = end.changed().await;
    }
    warn!("{task} has filled the disk with {size} MiB, so its files are removed");
    let own = collector.clone();
    blocking(move || clear(task, bytes, &own.disk)).await;
}

/// The task to remove, with the space that it takes and whether it is live.
fn find(collector: &Collector) -> Option<(TaskId, Space, bool)> {
    let layout = &collector.disk.host.layout;
    let (free, reserved) = Space::free_and_reserved(&layout.sandboxes()).ok()?;
    let unlimited = collector.disk.live.iter().filter(|live| live.limits.disk == Amount::ZERO);
    let live: Vec<_> = unlimited.map(|live| *live.key()).collect();
    let mut tasks = live.clone();
    // An ended task's files may be about to be fetched, so they go only at the last moment.
    if !Space::is_left_in_reserve(&layout.sandboxes(), 0) {
        tasks.extend(collector.ended.just_ended());
    }
    let size = |task| (task, taken_by(task, &collector.disk) + space_in(&layout.logs(task)));
    choose(tasks.into_iter().map(size), free, reserved).map(|(task, size)| (task, size, live.contains(&task)))
}

/// The task that takes most of what the disk lacks, bytes or inodes, if that is as much as the whole reserve.
///
/// A task that holds less is not the cause, even if it has taken the last of it.
fn choose(
    sizes: impl Iterator<Item = (TaskId, Space)>,
    free: Space,
    reserved: Space,
) -> Option<(TaskId, Space)> {
    let measures = [|space: Space| space.bytes, |space: Space| space.files];
    let lacking = measures.into_iter().find(|measure| measure(free) < measure(reserved))?;
    sizes.max_by_key(|&(_, size)| lacking(size)).filter(|&(_, size)| lacking(size) >= lacking(reserved))
}

/// Empties a task's sandbox, which stays so that its logs are found. Those go too if they are the bulk of its `bytes`.
fn clear(task: TaskId, bytes: u64, disk: &Disk) {
    let (sandbox, logs) = (disk.host.layout.sandbox(task), disk.host.layout.logs(task));
    let are_logs_the_bulk = space_in(&logs).bytes > bytes / 2;
    let _ = files::remove_tree(&sandbox);
    let _ = files::make_dir(&sandbox, files::PRIVATE);
    if are_logs_the_bulk {
        disk.lengths.cut(task);
        let _ = files::remove_tree(&logs);
        let _ = disk.lengths.save(task, &disk.host.layout);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_in_what_lacks_is_chosen_if_it_frees_enough() {
        let space = |bytes, files| Space { bytes, files };
        let task = |number| TaskId::of_driver(tender_protocol::FrameworkId(1), number);
        let chosen = |sizes: [Space; 2], free| {
            choose((0..).map(task).zip(sizes), free, space(100, 10)).map(|(task, _)| task.number)
        };
        let sizes = [space(500, 1), space(200, 90)];
        assert_eq!(
            [space(100, 10), space(99, 10), space(100, 9)].map(|free| chosen(sizes, free)),
            [None, Some(0), Some(1)]
        );
        assert_eq!(chosen([space(99, 1), space(5, 1)], space(99, 10)), None);
    }
}
