//! Looking after the agent's directory: whether it works, what each task takes of it, and removing what is no longer needed.

pub(crate) mod checkup;
pub(crate) mod collector;
pub(crate) mod dedup;
pub(crate) mod quotas;

mod pressure;

use std::collections::HashMap;
use std::sync::Arc;

use dashmap::DashMap;
use tender_net::InboxSender;
use tender_protocol::{TaskId, VolumeId};
use tokio::sync::{Notify, watch};

use crate::core::TaskLimits;
use crate::host::{Host, cleanup};
use crate::input::Input;
use crate::output::lengths::Lengths;

/// Measuring takes no more than one part in this many of the time, however many tasks or files there are.
pub(crate) const REST_FACTOR: u32 = 10;

/// The agent's directory, the tasks that are using it, and whom to tell of trouble with it.
pub(crate) struct Disk {
    pub(crate) host: Arc<Host>,
    /// The tasks that have sandboxes and have not ended. Only the event loop adds and removes entries.
    pub(crate) live: DashMap<TaskId, Live>,
    pub(crate) lengths: Lengths,
    pub(crate) inbox: InboxSender<Input>,
}

/// What the agent's other parts know of a live task.
pub(crate) struct Live {
    pub(crate) limits: TaskLimits,
    /// A channel that closes when the task ends.
    pub(crate) end: watch::Sender<()>,
    /// Told whenever the task is sent input, which it may be about to echo.
    pub(crate) fed: Arc<Notify>,
    /// The fewest bytes that each of the task's volumes has held since the task started.
    pub(crate) least_in_volumes: HashMap<VolumeId, u64>,
}

impl Disk {
    /// Removes the cgroups, bundles and temporary directories of tasks whose keeper has died. It blocks.
    pub(crate) fn clear_abandoned(&self, tasks: impl IntoIterator<Item = TaskId>) {
        let Host { layout, cgroups, tmp_dirs, .. } = &*self.host;
        for task in tasks {
            let bundle = layout.bundle(task);
            let nest = bundle.exists().then(|| cgroups.nest_for(task).1);
            cleanup::clear(task, &cgroups.cgroup_of(task), nest.as_ref().map(|nest| (&*bundle, nest)));
            cleanup::remove_tmp_dir(&tmp_dirs.of(task));
        }
    }
}
