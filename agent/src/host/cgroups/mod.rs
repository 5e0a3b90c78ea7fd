//! Control groups, of both versions. All of it blocks, but only briefly unless it says otherwise.
//!
//! Each task's cgroup lies right below the agent's own, so nothing is left when no task is.

mod devices;
mod hierarchy;
mod limits;
mod parent;
mod teardown;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tender_protocol::codec::Versioned;
use tender_sys::files;

pub(crate) use devices::Device;
pub(crate) use hierarchy::{Membership, own_memberships};
pub(crate) use limits::Limits;
pub(crate) use parent::Parent;

/// A folder in each hierarchy that is used. With none, it does nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cgroup {
    pub(crate) folders: Vec<Folder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    pub(crate) version: Version,
    pub(crate) controllers: Vec<Controller>,
}

#[derive(Clone, Copy, Debug, PartialEq, Versioned)]
#[original(..=V2)]
pub(crate) enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Versioned)]
#[original(..=Devices)]
pub(crate) enum Controller {
    Cpu,
    /// Measures CPU time. Version 2 always does.
    Cpuacct,
    Memory,
    Pids,
    /// In version 2, a filter that is attached to the cgroup.
    Devices,
}

impl Controller {
    fn name(self) -> &'static str {
        match self {
            Controller::Cpu => "cpu",
            Controller::Cpuacct => "cpuacct",
            Controller::Memory => "memory",
            Controller::Pids => "pids",
            Controller::Devices => "devices",
        }
    }
}

impl Cgroup {
    pub(crate) fn child(&self, name: &str) -> Cgroup {
        let child = |folder: &Folder| Folder { path: folder.path.join(name), ..folder.clone() };
        Cgroup { folders: self.folders.iter().map(child).collect() }
    }

    fn folder(&self, controller: Controller) -> Option<&Folder> {
        self.folders.iter().find(|folder| folder.controllers.contains(&controller))
    }

    pub(crate) fn create(&self, limits: &Limits) -> io::Result<()> {
        self.folders.iter().try_for_each(|folder| make(&folder.path))?;
        self.limit(limits)
    }

    /// Whether it can be renamed, and has next to nothing left of its processes.
    pub(crate) fn is_as_new(&self) -> bool {
        /// The kernel charges in batches, so even a cgroup that has only run `true` holds some.
        const MOST_BYTES: u64 = 2 << 20;
        let number = |controller, file| self.folder(controller)?.number(file);
        self.folders.iter().all(|folder| folder.version == Version::V1)
            && number(Controller::Pids, "pids.current") == Some(0)
            && number(Controller::Memory, "memory.usage_in_bytes").is_some_and(|bytes| bytes <= MOST_BYTES)
    }

    pub(crate) fn rename_to(&self, new: &Cgroup) -> io::Result<()> {
        if !self
            .folders
            .iter()
            .map(|folder| folder.path.parent())
            .eq(new.folders.iter().map(|folder| folder.path.parent()))
        {
            return Err(io::ErrorKind::CrossesDevices.into());
        }
        self.folders.iter().zip(&new.folders).try_for_each(|(old, new)| fs::rename(&old.path, &new.path))
    }

    /// The files to which a process writes `0` to enter it.
    ///
    /// In version 2, a cgroup whose process will make one below it must keep that process in another.
    pub(crate) fn doors(&self, will_nest: bool) -> io::Result<Vec<File>> {
        let door = |folder: &Folder| match folder.version {
            // Moving a single thread spares the kernel a lock on every process of the machine.
            Version::V1 => folder.open("tasks"),
            Version::V2 if will_nest => match make(&folder.path.join("runtime")) {
                // A health check finds it made.
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => folder.open("runtime/cgroup.procs"),
            },
            Version::V2 => folder.open("cgroup.procs"),
        };
        self.folders.iter().map(door).collect()
    }

    /// How much its processes have run so far.
    pub(crate) fn cpu_time(&self) -> Option<Duration> {
        let folder = self.folder(Controller::Cpuacct)?;
        match folder.version {
            Version::V1 => folder.number("cpuacct.usage").map(Duration::from_nanos),
            Version::V2 => folder.field("cpu.stat", "usage_usec").map(Duration::from_micros),
        }
    }

    /// What the kernel cannot take back from it.
    pub(crate) fn unreclaimable_bytes(&self) -> Option<u64> {
        let folder = self.folder(Controller::Memory)?;
        let parts = match folder.version {
            Version::V1 => ["total_rss", "total_shmem"],
            Version::V2 => ["anon", "shmem"],
        };
        parts.into_iter().map(|part| folder.field("memory.stat", part)).sum()
    }

    /// Without the cached files that the kernel would drop first.
    pub(crate) fn memory_bytes(&self) -> Option<u64> {
        let folder = self.folder(Controller::Memory)?;
        let (all, idle) = match folder.version {
            Version::V1 => ("memory.usage_in_bytes", "total_inactive_file"),
            Version::V2 => ("memory.current", "inactive_file"),
        };
        Some(folder.number(all)?.saturating_sub(folder.field("memory.stat", idle)?))
    }
}

impl Folder {
    fn open(&self, file: &str) -> io::Result<File> {
        let path = self.path.join(file);
        File::options().write(true).open(&path).map_err(files::about("cannot open", &path))
    }

    fn write(&self, file: &str, value: impl ToString) -> io::Result<()> {
        self.open(file)?
            .write_all(value.to_string().as_bytes())
            .map_err(files::about("cannot write", &self.path.join(file)))
    }

    /// Empty if it cannot be read.
    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path.join(file)).unwrap_or_default()
    }

    fn number(&self, file: &str) -> Option<u64> {
        self.read(file).trim().parse().ok()
    }

    fn field(&self, file: &str, key: &str) -> Option<u64> {
        self.read(file).lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    }
}

fn make(dir: &Path) -> io::Result<()> {
    fs::create_dir(dir).map_err(files::about("cannot create", dir))
}
