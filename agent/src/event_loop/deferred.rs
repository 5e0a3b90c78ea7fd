//! Giving an executor a moment to free the memory that an ending task has brought.
//!
//! The task's end is held back meanwhile, so the master counts that memory for as long as the executor may use it.

use std::time::Duration;

use tender_protocol::TaskId;
use tender_protocol::messages::executor::FromExecutor;
use tokio::time::Instant;

use crate::core::Core;
use crate::storage::Disk;

/// The longest that an end is deferred.
const MAX_DELAY: Duration = Duration::from_secs(3);
/// How often to look whether an executor has freed the memory.
pub(crate) const INTERVAL: Duration = Duration::from_millis(20);

/// The ends that are deferred, each with its executor and its deadline.
#[derive(Default)]
pub(crate) struct DeferredEnds(Vec<(TaskId, FromExecutor, Instant)>);

/// The task that the message ends.
fn ended_by(message: &FromExecutor) -> Option<TaskId> {
    match message {
        FromExecutor::Ended(task, _) | FromExecutor::Update(task, Some(_), _) => Some(*task),
        _ => None,
    }
}

/// Whether the message ends a task whose memory its executor is still using.
pub(crate) fn retains_memory(core: &Core, disk: &Disk, executor: TaskId, message: &FromExecutor) -> bool {
    let left = ended_by(message).and_then(|task| core.memory_without(executor, task));
    left.is_some_and(|left| {
        disk.host.cgroups.cgroup_of(executor).unreclaimable_bytes() > Some(left.mib_as_bytes())
    })
}

impl DeferredEnds {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Defers an end, unless that task's is deferred already.
    pub(crate) fn hold(&mut self, executor: TaskId, end: FromExecutor) {
        if self.0.iter().all(|(_, held, _)| ended_by(held) != ended_by(&end)) {
            self.0.push((executor, end, Instant::now() + MAX_DELAY));
        }
    }

    /// Takes one end that has waited long enough, or that `need_not_wait`.
    pub(crate) fn release(
        &mut self,
        need_not_wait: impl Fn(TaskId, &FromExecutor) -> bool,
    ) -> Option<(TaskId, FromExecutor)> {
        let is_due =
            |(executor, end, due): &(_, _, Instant)| *due <= Instant::now() || need_not_wait(*executor, end);
        let (executor, end, _) = self.0.remove(self.0.iter().position(is_due)?);
        Some((executor, end))
    }
}
