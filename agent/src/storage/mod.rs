//! Looking after the agent's folder: whether it works, what each task takes of it, and removing what is no longer needed.

pub(crate) mod checkup;
pub(crate) mod collector;
pub(crate) mod copies;
pub(crate) mod quotas;

mod hogs;

use std::collections::BTreeSet;
use std::sync::Arc;

use tender_net::InboxSender;
use tender_protocol::TaskId;

use crate::host::Host;
use crate::host::remains::clear;
use crate::input::Input;
use crate::live::LiveTasks;

/// With many tasks or files, measuring takes no more than one part in this many of the time.
pub(crate) const REST_FACTOR: u32 = 10;

/// The agent's folder, the tasks that are using it, and whom to tell of trouble with it.
pub(crate) struct Disk {
    pub(crate) host: Arc<Host>,
    pub(crate) live: LiveTasks,
    pub(crate) inbox: InboxSender<Input>,
}

/// Clears what a task has left whose keeper has died. It blocks.
pub(crate) fn clear_abandoned(task: TaskId, disk: &Disk) {
    let bundle = disk.host.layout.bundle(task);
    let nest = bundle.exists().then(|| disk.host.cgroups.nest_for(task).1);
    clear(task, &disk.host.cgroups.cgroup_of(task), nest.as_ref().map(|nest| (bundle.as_path(), nest)));
}

fn clear_all_abandoned(disk: &Disk) {
    let bundles = disk.host.layout.bundles().read_dir().into_iter().flatten().flatten();
    let tasks: BTreeSet<_> = bundles
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .chain(disk.host.cgroups.tasks())
        .collect();
    for task in tasks.into_iter().filter(|task| !disk.live.contains_key(task)) {
        clear_abandoned(task, disk);
    }
}
