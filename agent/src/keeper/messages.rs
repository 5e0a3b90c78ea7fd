//! Between an agent and its keeper, which may be of an older release.
//!
//! The agent sends its [`Versions`], and the keeper answers with a [`Greeting`].

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tender_protocol::messages::Versions;
use tender_protocol::{Output, Reason, Refusal, SandboxPath, TaskId, User};

pub(super) const VERSIONS: Versions = Versions { oldest: 1, newest: 1 };
/// Above the limit between machines, since an inventory is one message.
pub(super) const FRAME_BYTES: usize = 64 << 20;

/// The agreed version, and what the keeper has.
pub(super) type Greeting = Result<(u32, Inventory), Refusal>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inventory {
    /// No agent has attached before, so tasks of an earlier keeper may have run.
    pub(crate) is_new: bool,
    pub(crate) tasks: Vec<TaskId>,
    /// Every report that it has made of them.
    pub(crate) reports: Vec<Report>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Order {
    Spawn(Box<Spawn>),
    /// SIGTERM to the process group, the grace period, and SIGKILL.
    Kill(TaskId),
    Forget(TaskId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spawn {
    pub(crate) task: TaskId,
    pub(crate) user: User,
    pub(crate) program: String,
    pub(crate) args: Vec<String>,
    /// Where a name is repeated, the last wins.
    pub(crate) env: Vec<(String, String)>,
    pub(crate) files: Vec<Placed>,
    pub(crate) grace: Duration,
    pub(crate) announce_output: bool,
    pub(crate) sandbox: PathBuf,
    pub(crate) logs: PathBuf,
    /// How much of each output stream to keep.
    pub(crate) log_bytes: u64,
}

/// A file to copy into the sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placed {
    pub(crate) source: PathBuf,
    pub(crate) path: SandboxPath,
    pub(crate) executable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) task: TaskId,
    pub(crate) progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Progress {
    Started {
        pid: i32,
    },
    Wrote(Output),
    /// All its output is in its logs by now.
    Ended {
        reason: Reason,
        killed: bool,
    },
}
