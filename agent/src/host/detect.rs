//! What this machine has to offer.

use std::io;
use std::path::Path;

use tender_protocol::{Amount, Kind, Offering, Resources};

use crate::host::cgroups::{Membership, own_memberships};
use crate::host::gpus::Surveyor;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// The machine's resources but its GPUs, within the limits of this process's cgroups, less a part for the system.
pub(crate) fn resources(dir: &Path) -> io::Result<Resources> {
    let cgroups = Cgroups(own_memberships());
    let system = rustix::system::sysinfo();
    let disk = rustix::fs::statvfs(dir)?;

    let cpus = Amount::whole(rustix::thread::sched_getaffinity(None)?.count().into());
    #[allow(clippy::unnecessary_cast, reason = "it has 32 bits on some machines")]
    let memory = (system.totalram as u64).saturating_mul(system.mem_unit.into());
    let memory = cgroups.memory_bytes().map_or(memory, |limit| limit.min(memory));
    Ok(Offering::default_ports()
        .with(Kind::Cpus, cgroups.cpus().map_or(cpus, |limit| limit.min(cpus)))
        .with(Kind::Mem, after_reserve(memory, GIB))
        .with(Kind::Disk, after_reserve(disk.f_blocks.saturating_mul(disk.f_frsize), 5 * GIB)))
}

/// What an agent with its directory in `dir` would offer, were it told nothing.
pub fn this_machine(dir: &Path) -> io::Result<Resources> {
    Ok(resources(dir)?.with(Kind::Gpus, Amount::whole(Surveyor::default().survey().count())))
}

/// What is left of `bytes`, in MiB, after a reserve that is never more than half.
fn after_reserve(bytes: u64, reserve: u64) -> Amount {
    Amount::whole(((bytes - reserve.min(bytes / 2)) / MIB).min(tender_protocol::limits::AMOUNT))
}

/// This process's own cgroups, whose limits bound what the agent offers.
struct Cgroups(Vec<Membership>);

impl Cgroups {
    fn memory_bytes(&self) -> Option<u64> {
        self.tightest("memory", |read| {
            read("memory.max").or_else(|| read("memory.limit_in_bytes"))?.parse().ok()
        })
    }

    fn cpus(&self) -> Option<Amount> {
        let milli = self.tightest("cpu", |read| {
            let v1 = || Some(format!("{} {}", read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?));
            let limit = read("cpu.max").or_else(v1)?;
            let (quota, period) = limit.split_once(' ')?;
            quota.parse::<u64>().ok()?.checked_mul(1000)?.checked_div(period.parse().ok()?)
        });
        milli.map(Amount::from_milli)
    }

    /// The lowest limit on this process's cgroup or any above it, in either version of the hierarchy.
    fn tightest(
        &self,
        controller: &str,
        limit: impl Fn(&dyn Fn(&str) -> Option<String>) -> Option<u64>,
    ) -> Option<u64> {
        let memberships = self.0.iter().filter(|membership| membership.may_have(controller));
        let dirs =
            memberships.flat_map(|own| own.dir.ancestors().take_while(|dir| dir.starts_with(&own.mount)));
        let limit_in = |dir: &Path| {
            limit(&|name| std::fs::read_to_string(dir.join(name)).ok().map(|text| text.trim().to_owned()))
        };
        dirs.filter_map(limit_in).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(membership: &str, files: &[(&str, &str)]) -> (Option<String>, Option<u64>) {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{content}\n")).unwrap();
        }
        let at = root.path().display();
        let mountinfo = format!(
            "1 1 0:1 / {at} rw - cgroup2 none rw
1 1 0:2 /docker/abc {at}/memory rw - cgroup none rw,memory
1 1 0:3 / {at}/cpu,cpuacct rw - cgroup none rw,cpu,cpuacct"
        );
        let cgroups = Cgroups(Membership::parse(membership, &mountinfo));
        (cgroups.cpus().map(|cpus| cpus.to_string()), cgroups.memory_bytes())
    }

    #[test]
    fn the_tightest_ancestor_counts_in_version_2() {
        let files = [
            ("a/memory.max", "1000"),
            ("a/b/memory.max", "max"),
            ("a/cpu.max", "max 100000"),
            ("a/b/cpu.max", "150000 100000"),
            ("other/memory.max", "1"),
        ];
        assert_eq!(limits("0::/a/b\n", &files), (Some("1.5".into()), Some(1000)));
        assert_eq!(limits("0::/\n", &files), (None, None));
    }

    #[test]
    fn version_1_is_read_even_where_a_container_sees_its_group_as_the_root() {
        let files = [
            ("memory/memory.limit_in_bytes", "2000"),
            ("cpu,cpuacct/cpu.cfs_quota_us", "-1"),
            ("cpu,cpuacct/cpu.cfs_period_us", "100000"),
            ("cpu,cpuacct/x/cpu.cfs_quota_us", "50000"),
            ("cpu,cpuacct/x/cpu.cfs_period_us", "100000"),
        ];
        let membership = "4:memory:/docker/abc\n2:cpu,cpuacct:/x\n0::/\n";
        assert_eq!(limits(membership, &files), (Some("0.5".into()), Some(2000)));
    }

    #[test]
    fn a_small_machine_keeps_half() {
        assert_eq!([8 * GIB, GIB].map(|bytes| after_reserve(bytes, GIB)), [7168, 512].map(Amount::whole));
    }
}
