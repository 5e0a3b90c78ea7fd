//! Ending and removing what a task has beside its sandbox. All of it blocks.
//!
//! The keeper does so as each task ends, and the agent for the tasks of a keeper that has died.

use std::io;
use std::path::Path;

use tender_protocol::TaskId;
use tender_sys::files;
use tracing::warn;

use crate::host::cgroups::Cgroup;
use crate::host::{container, ignoring};

/// Destroys a task's cgroup, and its container if it has one.
///
/// A container comes as its bundle, where the runtime has its state, and the cgroup that holds the runtime's cgroups.
pub(crate) fn clear(task: TaskId, cgroup: &Cgroup, container: Option<(&Path, &Cgroup)>) {
    let remove = |(bundle, nest): (&Path, &Cgroup)| {
        nest.destroy()?;
        container::remove_bundle(bundle).map_err(files::about("cannot remove", bundle))
    };
    if let Err(error) = cgroup.destroy().and_then(|()| container.map_or(Ok(()), remove)) {
        warn!("cannot clear what is left of {task}: {error}");
    }
}

/// Removes a task's temporary directory, if it has one.
pub(crate) fn remove_tmp_dir(dir: &Path) {
    if let Err(error) = ignoring(io::ErrorKind::NotFound, files::remove_tree(dir)) {
        warn!("cannot remove {}: {error}", dir.display());
    }
}
