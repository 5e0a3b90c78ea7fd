//! How much each task has written, by its keeper's count. A log that is shorter has lost something, whether a full
//! disk has dropped it or somebody has removed it since.

use std::io;

use dashmap::DashMap;
use tender_protocol::{Output, TaskId};

use crate::layout::Layout;
use crate::logs;

const STREAMS: [Output; 2] = [Output::Stdout, Output::Stderr];

/// For the tasks that have sandboxes, since this agent has started.
#[derive(Default)]
pub(crate) struct Lengths(DashMap<(TaskId, Output), Length>);

struct Length {
    bytes: u64,
    /// The log's end was dropped, and nothing on the disk says so.
    is_cut: bool,
}

impl Lengths {
    pub(crate) fn note(&self, task: TaskId, output: Output, bytes: u64, is_cut: bool) {
        self.0.insert((task, output), Length { bytes, is_cut });
    }

    pub(crate) fn of(&self, task: TaskId, output: Output) -> u64 {
        self.0.get(&(task, output)).map_or(0, |length| length.bytes)
    }

    /// Makes an ended task's logs show what they lack, also to an agent that starts later.
    pub(crate) fn save(&self, task: TaskId, layout: &Layout) -> io::Result<()> {
        for output in STREAMS {
            if let Some(mut length) = self.0.get_mut(&(task, output)).filter(|length| length.is_cut) {
                logs::mark_end(&layout.logs(task), output, length.bytes)?;
                length.is_cut = false;
            }
        }
        Ok(())
    }

    /// For logs that are being removed before their sandbox.
    pub(crate) fn cut(&self, task: TaskId) {
        STREAMS
            .into_iter()
            .for_each(|output| drop(self.0.entry((task, output)).and_modify(|it| it.is_cut = true)));
    }

    pub(crate) fn forget(&self, task: TaskId) {
        STREAMS.into_iter().for_each(|output| _ = self.0.remove(&(task, output)));
    }
}
