//! Ending and removing what a task has beside its sandbox. All of it blocks.
//!
//! The keeper does so as each task ends, and the agent for the tasks of a keeper that has died.

use std::collections::BTreeSet;
use std::path::Path;

use tender_protocol::TaskId;
use tender_sys::files;
use tracing::warn;

use crate::agent::Shared;
use crate::cgroups::Cgroup;

/// A container comes as its bundle, where the runtime has its state, and what holds the runtime's cgroups.
pub(crate) fn clear(task: TaskId, cgroup: &Cgroup, container: Option<(&Path, &Cgroup)>) {
    let remove = |(bundle, nest): (&Path, &Cgroup)| {
        nest.destroy()?;
        files::remove_tree(bundle).map_err(files::about("cannot remove", bundle))
    };
    if let Err(error) = cgroup.destroy().and_then(|()| container.map_or(Ok(()), remove)) {
        warn!("cannot clear what is left of {task}: {error}");
    }
}

pub(crate) fn clear_abandoned(task: TaskId, shared: &Shared) {
    let bundle = shared.layout.bundle(task);
    let nest = bundle.exists().then(|| shared.cgroups.nest_for(task).1);
    clear(task, &shared.cgroups.cgroup_of(task), nest.as_ref().map(|nest| (bundle.as_path(), nest)));
}

pub(crate) fn clear_all_abandoned(shared: &Shared) {
    let bundles = shared.layout.bundles().read_dir().into_iter().flatten().flatten();
    let tasks: BTreeSet<_> = bundles
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .chain(shared.cgroups.tasks())
        .collect();
    tasks
        .into_iter()
        .filter(|task| !shared.live.contains_key(task))
        .for_each(|task| clear_abandoned(task, shared));
}
