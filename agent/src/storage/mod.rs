//! Looking after the agent's directory: whether it works, what each task takes of it, and removing what is no longer needed.

pub(crate) mod checkup;
pub(crate) mod collector;
pub(crate) mod dedup;
pub(crate) mod quotas;

mod pressure;

use std::sync::Arc;

use tender_net::InboxSender;
use tender_protocol::TaskId;

use crate::host::{Host, cleanup};
use crate::input::Input;
use crate::live::LiveTasks;
use crate::output::lengths::Lengths;

/// Measuring takes no more than one part in this many of the time, however many tasks or files there are.
pub(crate) const REST_FACTOR: u32 = 10;

/// The agent's directory, the tasks that are using it, and whom to tell of trouble with it.
pub(crate) struct Disk {
    pub(crate) host: Arc<Host>,
    pub(crate) live: LiveTasks,
    pub(crate) lengths: Lengths,
    pub(crate) inbox: InboxSender<Input>,
}

impl Disk {
    /// Removes the cgroups and bundles of tasks whose keeper has died. It blocks.
    pub(crate) fn clear_abandoned(&self, tasks: impl IntoIterator<Item = TaskId>) {
        let Host { layout, cgroups, .. } = &*self.host;
        for task in tasks {
            let bundle = layout.bundle(task);
            let nest = bundle.exists().then(|| cgroups.nest_for(task).1);
            cleanup::clear(task, &cgroups.cgroup_of(task), nest.as_ref().map(|nest| (&*bundle, nest)));
        }
    }
}
