//! What the kernel counts for a cgroup, and for those below it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::{Cgroup, CgroupDir, Controller, Version, field_in, read_number, read_start};

/// The counters' files, in version 1 and in version 2.
const CPU_FILES: [&str; 2] = ["cpuacct.usage", "cpu.stat"];
const PEAK_FILES: [&str; 2] = ["memory.max_usage_in_bytes", "memory.peak"];

/// The open files of a cgroup's CPU time and peak memory. They stay valid when it is renamed, so a short task in a
/// spare cgroup is measured without opening any.
pub(crate) struct Counters {
    cpu: Option<(Version, File)>,
    peak: Option<File>,
}

/// The memory in use at one moment, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct MemoryUse {
    /// What the kernel cannot take back: anonymous and shared memory.
    pub(crate) unreclaimable: u64,
    /// Cached files, and the kernel's own records of them.
    pub(crate) cached: u64,
    /// The cached files that are mapped, and so count as resident in a process.
    pub(crate) mapped: u64,
}

impl Cgroup {
    /// Opens the counters that this cgroup has. Version 2 has a peak only from Linux 5.19 on.
    pub(crate) fn counters(&self) -> io::Result<Counters> {
        let cpu = self.open_counter(Controller::Cpuacct, CPU_FILES)?;
        let peak = self.open_counter(Controller::Memory, PEAK_FILES)?;
        Ok(Counters { cpu, peak: peak.map(|(_, file)| file) })
    }

    /// Opens the file that has these names in the two versions. That of version 1 can also be reset.
    fn open_counter(
        &self,
        controller: Controller,
        [v1, v2]: [&str; 2],
    ) -> io::Result<Option<(Version, File)>> {
        let Some(CgroupDir { path, version, .. }) = self.dir(controller) else { return Ok(None) };
        let opened = match version {
            Version::V1 => File::options().read(true).write(true).open(path.join(v1)),
            Version::V2 => File::open(path.join(v2)),
        };
        match opened {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => Ok(Some((*version, opened?))),
        }
    }

    /// How long the cgroup's processes have run so far.
    pub(crate) fn cpu_time(&self) -> Option<Duration> {
        let cpu = self.open_counter(Controller::Cpuacct, CPU_FILES).ok()?;
        Counters { cpu, peak: None }.cpu_time()
    }

    /// The memory that the kernel cannot take back from the cgroup.
    pub(crate) fn unreclaimable_bytes(&self) -> Option<u64> {
        Some(self.memory_use()?.unreclaimable)
    }

    /// What the cgroup's memory is taken up by.
    pub(crate) fn memory_use(&self) -> Option<MemoryUse> {
        let dir = self.dir(Controller::Memory)?;
        let stat = dir.read("memory.stat");
        let (keys, of_kernel) = match dir.version {
            Version::V1 => (
                ["total_rss", "total_shmem", "total_cache", "total_mapped_file"],
                dir.number("memory.kmem.usage_in_bytes"),
            ),
            Version::V2 => (["anon", "shmem", "file", "file_mapped"], field_in(&stat, "slab_reclaimable")),
        };
        let [anonymous, shared, files, mapped] = keys.map(|key| field_in(&stat, key));
        // The kernel counts shared memory among the files.
        Some(MemoryUse {
            unreclaimable: anonymous? + shared?,
            cached: files?.saturating_sub(shared?) + of_kernel.unwrap_or(0),
            mapped: mapped?,
        })
    }

    /// The memory that the cgroup uses, without the cached files that the kernel would drop first.
    pub(crate) fn memory_bytes(&self) -> Option<u64> {
        let dir = self.dir(Controller::Memory)?;
        let (all, idle) = match dir.version {
            Version::V1 => ("memory.usage_in_bytes", "total_inactive_file"),
            Version::V2 => ("memory.current", "inactive_file"),
        };
        Some(dir.number(all)?.saturating_sub(dir.field("memory.stat", idle)?))
    }
}

impl Counters {
    /// How long the cgroup's processes have run.
    pub(crate) fn cpu_time(&self) -> Option<Duration> {
        match self.cpu.as_ref()? {
            (Version::V1, file) => read_number(file).map(Duration::from_nanos),
            (Version::V2, file) => {
                read_start(file, |stat| field_in(stat, "usage_usec")).map(Duration::from_micros)
            }
        }
    }

    /// The most that the cgroup has been charged at once, cached files included.
    pub(crate) fn peak_bytes(&self) -> Option<u64> {
        read_number(self.peak.as_ref()?)
    }

    /// Starts the counts afresh for the cgroup's next task. It fails in version 2.
    pub(crate) fn reset(&self) -> io::Result<()> {
        let mut files = self.cpu.iter().map(|(_, file)| file).chain(&self.peak);
        files.try_for_each(|file| file.write_all_at(b"0", 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A plain directory that has a cgroup's files.
    fn cgroup_with(version: Version, files: &[(&str, &str)]) -> (tempfile::TempDir, Cgroup) {
        let dir = tempfile::tempdir().unwrap();
        for (name, content) in files {
            std::fs::write(dir.path().join(name), content).unwrap();
        }
        let controllers = vec![Controller::Cpuacct, Controller::Memory];
        let dirs = vec![CgroupDir { path: dir.path().into(), version, controllers }];
        (dir, Cgroup { dirs })
    }

    #[test]
    fn both_versions_give_the_same_counts() {
        let v1 = [
            ("cpuacct.usage", "1500000\n"),
            ("memory.max_usage_in_bytes", "900\n"),
            ("memory.kmem.usage_in_bytes", "7\n"),
            ("memory.stat", "rss 1\ntotal_cache 520\ntotal_rss 100\ntotal_shmem 20\ntotal_mapped_file 30\n"),
        ];
        let v2 = [
            ("cpu.stat", "usage_usec 1500\nuser_usec 1000\n"),
            ("memory.peak", "900\n"),
            ("memory.stat", "anon 100\nfile 520\nshmem 20\nfile_mapped 30\nslab_reclaimable 7\n"),
        ];
        for (_dir, cgroup) in [cgroup_with(Version::V1, &v1), cgroup_with(Version::V2, &v2)] {
            assert_eq!(cgroup.cpu_time(), Some(Duration::from_micros(1500)));
            assert_eq!(cgroup.counters().unwrap().peak_bytes(), Some(900));
            assert_eq!(cgroup.memory_use(), Some(MemoryUse { unreclaimable: 120, cached: 507, mapped: 30 }));
        }
    }

    #[test]
    fn a_kernel_that_keeps_no_peak_still_counts_cpu_time() {
        let (_dir, cgroup) = cgroup_with(Version::V2, &[("cpu.stat", "usage_usec 3\n")]);
        let counters = cgroup.counters().unwrap();
        assert_eq!((counters.cpu_time(), counters.peak_bytes()), (Some(Duration::from_micros(3)), None));
    }
}
