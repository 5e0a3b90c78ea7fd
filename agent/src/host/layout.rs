//! Where things are in an agent's folder.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tender_protocol::{TaskId, VolumeId};
use tender_sys::files;

pub(crate) const EXECUTOR_SOCKET: &str = "socket";

/// Its paths are absolute, and valid UTF-8.
pub(crate) struct Layout(PathBuf);

impl Layout {
    pub(crate) fn create(dir: &Path) -> Result<Self> {
        let layout = Layout(dir.canonicalize().map_err(files::about("cannot resolve", dir))?);
        ensure!(layout.0.to_str().is_some(), "the path {} is not valid UTF-8", layout.0.display());
        layout.make_folders()?;
        Ok(layout)
    }

    /// Those that tasks need.
    pub(crate) fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.folders_with_modes().into_iter().map(|(dir, _)| dir)
    }

    pub(crate) fn make_folders(&self) -> io::Result<()> {
        self.folders_with_modes().iter().try_for_each(|(dir, mode)| files::make_dir(dir, *mode))
    }

    fn folders_with_modes(&self) -> [(PathBuf, u32); 6] {
        [
            (self.sandboxes(), files::PASSABLE),
            (self.volumes(), files::PASSABLE),
            (self.executors(), files::PASSABLE),
            (self.all_logs(), files::PRIVATE),
            (self.bundles(), files::PRIVATE),
            (self.cache(), files::PRIVATE),
        ]
    }

    pub(crate) fn root(&self) -> &Path {
        &self.0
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

    /// Holds nothing but their socket.
    pub(crate) fn executors(&self) -> PathBuf {
        self.0.join("executors")
    }

    /// The number is that of the format.
    pub(crate) fn layers(&self) -> PathBuf {
        self.0.join("layers-1")
    }

    pub(crate) fn bundles(&self) -> PathBuf {
        self.0.join("containers")
    }

    pub(crate) fn bundle(&self, task: TaskId) -> PathBuf {
        self.bundles().join(task.to_string())
    }

    pub(crate) fn volume(&self, volume: VolumeId) -> PathBuf {
        self.volumes().join(volume.to_string())
    }

    pub(crate) fn mesos_executors(&self) -> PathBuf {
        self.0.join("mesos")
    }

    pub(crate) fn cgroups(&self) -> PathBuf {
        self.0.join("cgroups.toml")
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

    pub(crate) fn volumes(&self) -> PathBuf {
        self.0.join("volumes")
    }

    pub(crate) fn all_logs(&self) -> PathBuf {
        self.0.join("logs")
    }
}
