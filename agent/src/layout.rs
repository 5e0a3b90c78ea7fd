//! Where things are in an agent's folder.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tender_protocol::TaskId;
use tender_protocol::io::files;

/// Its paths are absolute, and valid UTF-8.
pub(crate) struct Layout(PathBuf);

impl Layout {
    pub(crate) fn create(dir: &Path) -> Result<Self> {
        let layout = Layout(dir.canonicalize().map_err(files::about("cannot resolve", dir))?);
        ensure!(layout.0.to_str().is_some(), "the path {} is not valid UTF-8", layout.0.display());
        files::make_dir(&layout.sandboxes(), files::PASSABLE)?;
        files::make_dir(&layout.all_logs(), files::PRIVATE)?;
        Ok(layout)
    }

    pub(crate) fn sandboxes(&self) -> PathBuf {
        self.0.join("sandboxes")
    }

    pub(crate) fn sandbox(&self, task: TaskId) -> PathBuf {
        self.sandboxes().join(task.to_string())
    }

    /// Outside the sandbox, where the task cannot swap them for links.
    pub(crate) fn logs(&self, task: TaskId) -> PathBuf {
        self.all_logs().join(task.to_string())
    }

    pub(crate) fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    pub(crate) fn keeper(&self) -> PathBuf {
        self.0.join("keeper")
    }

    pub(crate) fn executor_socket(&self) -> PathBuf {
        self.0.join("executors.sock")
    }

    pub(crate) fn identity(&self) -> PathBuf {
        self.0.join("identity.toml")
    }

    pub(crate) fn masters(&self) -> PathBuf {
        self.0.join("masters.toml")
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    fn all_logs(&self) -> PathBuf {
        self.0.join("logs")
    }
}
