//! How much each task has written, by its keeper's count. A log that is shorter has lost something, whether a full
//! disk has dropped it or somebody has removed it since.

use std::io;

use dashmap::DashMap;
use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};
use tender_protocol::{Output, TaskId};

use crate::host::layout::Layout;
use crate::output::{STREAMS, logs};

/// The length of each stream that the keeper has counted since this agent started, for tasks that have sandboxes.
#[derive(Default)]
pub(crate) struct Lengths(DashMap<(TaskId, Output), Length>);

/// How much a task has written to one stream.
struct Length {
    bytes: u64,
    /// Whether the log's end was dropped, and nothing on the disk says so.
    is_cut: bool,
}

/// The name of the sandbox's extended attribute that holds an ended task's count, apart from its log.
fn attribute(output: Output) -> String {
    format!("user.tender.{output}")
}

impl Lengths {
    pub(crate) fn note(&self, task: TaskId, output: Output, bytes: u64, is_cut: bool) {
        self.0.insert((task, output), Length { bytes, is_cut });
    }

    /// How many bytes a task is known to have written to a stream.
    pub(crate) fn of(&self, task: TaskId, output: Output, layout: &Layout) -> u64 {
        let saved = || {
            let mut bytes = [0; 8];
            lgetxattr(layout.sandbox(task), attribute(output), &mut bytes)
                .map_or(0, |_| u64::from_le_bytes(bytes))
        };
        self.0.get(&(task, output)).map_or_else(saved, |length| length.bytes)
    }

    /// Makes an ended task's logs show what they lack, also to an agent that starts later.
    pub(crate) fn save(&self, task: TaskId, layout: &Layout) -> io::Result<()> {
        for output in STREAMS {
            let Some(mut length) = self.0.get_mut(&(task, output)) else { continue };
            // Where the file system has no attributes, only the log itself can tell.
            let bytes = length.bytes.to_le_bytes();
            let _ = lsetxattr(layout.sandbox(task), attribute(output), &bytes, XattrFlags::empty());
            if length.is_cut {
                logs::mark_end(&layout.logs(task), output, length.bytes)?;
                length.is_cut = false;
            }
        }
        Ok(())
    }

    /// Marks a task's logs as incomplete, before they are removed ahead of its sandbox.
    pub(crate) fn cut(&self, task: TaskId) {
        for output in STREAMS {
            self.0.entry((task, output)).and_modify(|length| length.is_cut = true);
        }
    }

    pub(crate) fn forget(&self, task: TaskId) {
        for output in STREAMS {
            self.0.remove(&(task, output));
        }
    }
}
