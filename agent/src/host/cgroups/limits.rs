//! Setting a task's limits, and noticing that it has run out of memory.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::ExitStatus;

use rustix::event::{EventfdFlags, eventfd};
use serde::{Deserialize, Serialize};
use tender_protocol::Amount;

use super::{Cgroup, CgroupDir, Controller, Device, Version, make};
use crate::host::{entries, ignoring};

/// The period over which a cap on CPUs is measured. It is the kernel's default.
pub(crate) const CPU_PERIOD_MICROS: u64 = 100_000;

/// The microseconds of each period that so many thousandths of a CPU may use. The kernel takes no less than 1,000.
pub(crate) fn cpu_quota(milli: u64) -> u64 {
    (milli.saturating_mul(CPU_PERIOD_MICROS) / 1000).max(1000)
}
/// The CPUs by which a driver that holds none is weighed.
const DRIVER_CPUS: Amount = Amount::from_milli(50);

/// What a task's cgroup enforces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(crate) cpus: Amount,
    /// Whether `cpus` is a cap. Otherwise it is only a weight, and the task may use what is idle.
    pub(crate) caps_cpus: bool,
    /// The limit on memory in MiB, or zero for none.
    pub(crate) mem: Amount,
    pub(crate) pids: u32,
    pub(crate) denied_devices: Vec<Device>,
}

impl Limits {
    /// The limits for a driver. One that holds no CPUs gets a small weight and no cap, so that it keeps up beside
    /// busy tasks. Other tasks without CPUs get the kernel's least, since no `max_drivers` bounds how many they are.
    pub(crate) fn for_driver(self) -> Self {
        if self.cpus == Amount::ZERO { Limits { cpus: DRIVER_CPUS, caps_cpus: false, ..self } } else { self }
    }
}

impl Cgroup {
    /// Makes the cgroup, with all its limits.
    pub(crate) fn create(&self, limits: &Limits) -> io::Result<()> {
        self.dirs.iter().try_for_each(|dir| make(&dir.path))?;
        if let Some(dir) = self.dir(Controller::Devices) {
            dir.deny_devices(&limits.denied_devices)?;
        }
        self.enforce(limits)
    }

    /// Writes the limits that a cgroup loses when its parent's controllers are turned off: all but those on devices.
    pub(crate) fn enforce(&self, limits: &Limits) -> io::Result<()> {
        if let Some(dir) = self.dir(Controller::Pids) {
            dir.write("pids.max", limits.pids)?;
        }
        // Swap would let it hold more than its limit. A kernel without swap has no such file.
        match self.dir(Controller::Memory) {
            Some(dir) if dir.version == Version::V1 => dir.write("memory.swappiness", 0)?,
            Some(dir) => {
                let _ = dir.write("memory.swap.max", 0);
                dir.write("memory.oom.group", 1)?;
            }
            None => {}
        }
        self.resize(limits)
    }

    /// Sets the limits on CPUs and memory.
    pub(crate) fn resize(&self, limits: &Limits) -> io::Result<()> {
        if let Some(dir) = self.dir(Controller::Cpu) {
            let milli = limits.cpus.milli();
            match dir.version {
                Version::V1 => dir.write("cpu.shares", (milli * 1024 / 1000).clamp(2, 262_144))?,
                Version::V2 => dir.write("cpu.weight", (milli / 10).clamp(1, 10_000))?,
            }
            let file = if dir.version == Version::V1 { "cpu.cfs_quota_us" } else { "cpu.max" };
            if limits.caps_cpus {
                // Version 1 refuses a cap above the parent's, which then holds the task anyway.
                ignoring(io::ErrorKind::InvalidInput, dir.write(file, cpu_quota(milli)))?;
            }
        }
        match self.dir(Controller::Memory).filter(|_| limits.mem > Amount::ZERO) {
            Some(dir) => dir.write(memory_limit_file(dir.version), limits.mem.mib_as_bytes()),
            None => Ok(()),
        }
    }

    /// A descriptor that becomes readable when this cgroup, or one above it, runs out of memory.
    ///
    /// Only version 1 has one, since there the kernel kills just one of the processes.
    pub(crate) fn memory_alarm(&self) -> io::Result<Option<OwnedFd>> {
        let Some(dir) = self.dir(Controller::Memory).filter(|dir| dir.version == Version::V1) else {
            return Ok(None);
        };
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let control = File::open(dir.path.join("memory.oom_control"))?;
        dir.write("cgroup.event_control", format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd()))?;
        Ok(Some(alarm))
    }

    /// The cgroup's limit on memory, in MiB.
    pub(crate) fn memory_limit(&self) -> Option<Amount> {
        let dir = self.dir(Controller::Memory)?;
        dir.number(memory_limit_file(dir.version)).map(Amount::mib_of)
    }

    /// Whether the kernel has killed one of the cgroup's processes for memory. Version 1 counts that only in the
    /// process's own cgroup.
    pub(crate) fn has_lost_a_process(&self) -> bool {
        let Some(dir) = self.dir(Controller::Memory) else { return false };
        let below = entries(&dir.path).filter(|path| path.is_dir());
        let mut all = below.map(|path| CgroupDir { path, ..dir.clone() }).chain([dir.clone()]);
        all.any(|dir| dir.field("memory.oom_control", "oom_kill").is_some_and(|kills| kills > 0))
    }

    /// The cgroup's limit on memory, if it ran out before its process ended as it did.
    pub(crate) fn memory_limit_violation(&self, alarm: Option<&OwnedFd>, end: ExitStatus) -> Option<Amount> {
        let dir = self.dir(Controller::Memory)?;
        // A container's runtime has removed the cgroup that counted the kill, and exits as a shell would.
        let was_killed = end.code() == Some(128 + libc::SIGKILL);
        let has_run_out = match alarm {
            Some(alarm) => {
                rustix::io::read(alarm, &mut [0; 8]).is_ok() && (was_killed || self.has_lost_a_process())
            }
            None => dir.field("memory.events", "oom_kill")? > 0 && dir.field("memory.events", "oom")? > 0,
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
