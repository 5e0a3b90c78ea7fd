//! Setting a task's limits, and noticing that it has run out of memory.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::ExitStatus;

use rustix::event::{EventfdFlags, eventfd};
use serde::{Deserialize, Serialize};
use tender_protocol::Amount;

use super::{Cgroup, Controller, Device, Folder, Version};

/// The kernel's default, over which a cap is measured.
const CPU_PERIOD_MICROS: u64 = 100_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(crate) cpus: Amount,
    /// Otherwise they are only a weight, and it may use what is idle.
    pub(crate) caps_cpus: bool,
    /// In MiB; zero for no limit.
    pub(crate) mem: Amount,
    pub(crate) pids: u32,
    pub(crate) denied_devices: Vec<Device>,
}

impl Cgroup {
    pub(super) fn limit(&self, limits: &Limits) -> io::Result<()> {
        self.resize(limits)?;
        self.folder(Controller::Pids).map_or(Ok(()), |folder| folder.write("pids.max", limits.pids))?;
        self.folder(Controller::Devices)
            .map_or(Ok(()), |folder| folder.deny_devices(&limits.denied_devices))?;
        // Swap would let it hold more than its limit. A kernel without swap has no such file.
        match self.folder(Controller::Memory) {
            Some(folder) if folder.version == Version::V1 => folder.write("memory.swappiness", 0),
            Some(folder) => {
                let _ = folder.write("memory.swap.max", 0);
                folder.write("memory.oom.group", 1)
            }
            None => Ok(()),
        }
    }

    /// Sets the limits on CPUs and memory.
    pub(crate) fn resize(&self, limits: &Limits) -> io::Result<()> {
        if let Some(folder) = self.folder(Controller::Cpu) {
            let milli = limits.cpus.milli();
            match folder.version {
                Version::V1 => folder.write("cpu.shares", (milli * 1024 / 1000).clamp(2, 262_144))?,
                Version::V2 => folder.write("cpu.weight", (milli / 10).clamp(1, 10_000))?,
            }
            // The kernel takes no less than a millisecond.
            let quota = (milli.saturating_mul(CPU_PERIOD_MICROS) / 1000).max(1000);
            let file = if folder.version == Version::V1 { "cpu.cfs_quota_us" } else { "cpu.max" };
            match limits.caps_cpus.then(|| folder.write(file, quota)) {
                // Version 1 refuses a cap above the parent's, which then holds the task anyway.
                Some(Err(error)) if error.kind() != io::ErrorKind::InvalidInput => return Err(error),
                _ => {}
            }
        }
        match self.folder(Controller::Memory).filter(|_| limits.mem > Amount::ZERO) {
            Some(folder) => folder.write(memory_limit_file(folder.version), limits.mem.mib_as_bytes()),
            None => Ok(()),
        }
    }

    /// In version 1 the kernel kills only one of its processes when it runs out of memory. This becomes readable
    /// then, and also when a cgroup above it does.
    pub(crate) fn memory_alarm(&self) -> io::Result<Option<OwnedFd>> {
        let Some(folder) = self.folder(Controller::Memory).filter(|folder| folder.version == Version::V1)
        else {
            return Ok(None);
        };
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let control = File::open(folder.path.join("memory.oom_control"))?;
        folder.write("cgroup.event_control", format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd()))?;
        Ok(Some(alarm))
    }

    /// In MiB.
    pub(crate) fn memory_limit(&self) -> Option<Amount> {
        let folder = self.folder(Controller::Memory)?;
        folder.number(memory_limit_file(folder.version)).map(Amount::mib_of)
    }

    /// Whether the kernel has killed one for memory. Version 1 counts that only in the process's own cgroup.
    pub(crate) fn has_lost_a_process(&self) -> bool {
        let Some(folder) = self.folder(Controller::Memory) else { return false };
        let below = folder
            .path
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.is_dir());
        let mut all = below.map(|path| Folder { path, ..folder.clone() }).chain([folder.clone()]);
        all.any(|folder| folder.field("memory.oom_control", "oom_kill").is_some_and(|kills| kills > 0))
    }

    /// Its limit, if it ran out of memory before its process ended as it did.
    pub(crate) fn memory_limit_violation(&self, alarm: Option<&OwnedFd>, end: ExitStatus) -> Option<Amount> {
        let folder = self.folder(Controller::Memory)?;
        // A container's runtime has removed the cgroup that counted the kill, and exits as a shell would.
        let was_killed = end.code() == Some(128 + libc::SIGKILL);
        let has_run_out = match alarm {
            Some(alarm) => {
                rustix::io::read(alarm, &mut [0; 8]).is_ok() && (was_killed || self.has_lost_a_process())
            }
            None => {
                folder.field("memory.events", "oom_kill")? > 0 && folder.field("memory.events", "oom")? > 0
            }
        };
        has_run_out.then(|| self.memory_limit())?
    }
}

fn memory_limit_file(version: Version) -> &'static str {
    match version {
        Version::V1 => "memory.limit_in_bytes",
        Version::V2 => "memory.max",
    }
}
