//! The tasks that have sandboxes and have not ended, as those who measure and serve them see them.

use std::collections::HashMap;
use std::sync::Arc;

use dashmap::DashMap;
use tender_protocol::{TaskId, VolumeId};
use tokio::sync::watch;

use crate::core::TaskLimits;

/// The live tasks by id. Only the event loop adds and removes entries.
pub(crate) type LiveTasks = Arc<DashMap<TaskId, Live>>;

/// What the agent's other parts know of a live task.
pub(crate) struct Live {
    pub(crate) limits: TaskLimits,
    /// A channel that closes when the task ends.
    pub(crate) end: watch::Sender<()>,
    /// The fewest bytes that each of the task's volumes has held since the task started.
    pub(crate) least_in_volumes: HashMap<VolumeId, u64>,
}
