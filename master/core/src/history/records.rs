//! The records of some tasks, as they travel from the leader's core through the log to the history.

use std::fmt;

use serde::{Deserialize, Serialize};
use tender_protocol::codec::{self, Malformed};
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::{TooNew, Version};

/// Records of tasks. Each is encoded once, as its task ends, so that the log only copies bytes.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Records {
    version: Version,
    #[serde(with = "serde_bytes")]
    frames: Vec<u8>,
}

impl Records {
    /// No records yet, for masters of this version.
    pub(crate) fn new(version: Version) -> Self {
        Records { version, frames: Vec::new() }
    }

    pub(crate) fn push(&mut self, task: &TaskRecord) -> Result<(), TooNew> {
        codec::append_frame(self.version, task, &mut self.frames)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.frames.len()
    }

    /// The records, in the order in which they were added.
    pub fn decode(&self) -> impl Iterator<Item = Result<TaskRecord, Malformed>> {
        codec::decode_frames(self.version, &self.frames)
    }
}

impl FromIterator<TaskRecord> for Records {
    fn from_iter<Tasks: IntoIterator<Item = TaskRecord>>(tasks: Tasks) -> Self {
        let mut records = Records::new(Version::NEWEST);
        for task in tasks {
            records.push(&task).expect("the newest version holds everything");
        }
        records
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.decode()).finish()
    }
}
