//! The tasks that have sandboxes and have not ended, as those who measure and serve them see them.

use std::collections::HashMap;
use std::sync::Arc;

use dashmap::DashMap;
use tender_protocol::{TaskId, VolumeId};
use tokio::sync::watch;

use crate::core::Allowance;

/// Only the event loop adds and removes entries.
pub(crate) type LiveTasks = Arc<DashMap<TaskId, Live>>;

pub(crate) struct Live {
    pub(crate) allowance: Allowance,
    /// It closes when the task ends.
    pub(crate) end: watch::Sender<()>,
    /// The least that each of its volumes has held since it started.
    pub(crate) least_in_volumes: HashMap<VolumeId, u64>,
}

impl Live {
    pub(crate) fn new(allowance: Allowance) -> Self {
        Live { allowance, end: watch::Sender::new(()), least_in_volumes: HashMap::new() }
    }
}
