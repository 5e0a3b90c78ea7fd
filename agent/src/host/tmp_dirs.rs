//! Where each task has its private `TMPDIR`.
//!
//! It is not in the sandbox, since programs make sockets there, whose paths can have only about 100 bytes.

use std::io;
use std::path::{Path, PathBuf};

use tender_protocol::TaskId;
use tender_protocol::messages::Secret;

/// The names of an agent's temporary directories. The agent can work each out again, and no other user can foresee one.
pub(crate) struct TmpDirs {
    parent: PathBuf,
    /// How the names of this agent's directories begin.
    stem: String,
    key: Secret,
}

impl TmpDirs {
    pub(crate) fn new(parent: &Path, agents_key: &Secret) -> io::Result<Self> {
        let key = agents_key.derive("temporary directories");
        Ok(TmpDirs {
            parent: std::path::absolute(parent)?,
            stem: format!("tender-{:.6}", key.derive("").0),
            key,
        })
    }

    /// How the paths of all of them begin.
    pub(crate) fn path_start(&self) -> PathBuf {
        self.parent.join(&self.stem)
    }

    pub(crate) fn of(&self, task: TaskId) -> PathBuf {
        self.parent.join(format!("{}{:.12}", self.stem, self.key.derive(&task.to_string()).0))
    }
}
