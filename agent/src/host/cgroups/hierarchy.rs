//! Where this process's own cgroups are.

use std::path::{Path, PathBuf};

use super::{CgroupDir, Version};

/// This process's place in one mounted hierarchy.
#[derive(Debug, PartialEq)]
pub(crate) struct Membership {
    pub(crate) mount: PathBuf,
    pub(crate) dir: PathBuf,
    /// The hierarchy's controllers, or none for version 2.
    controllers: Vec<String>,
}

impl Membership {
    pub(crate) fn version(&self) -> Version {
        if self.controllers.is_empty() { Version::V2 } else { Version::V1 }
    }

    pub(crate) fn may_have(&self, controller: &str) -> bool {
        self.version() == Version::V2 || self.controllers.iter().any(|name| name == controller)
    }

    /// The cgroup's directory, with no controllers yet.
    pub(crate) fn dir(&self) -> CgroupDir {
        CgroupDir { path: self.dir.clone(), version: self.version(), controllers: Vec::new() }
    }

    /// Reads the texts of `/proc/self/cgroup` and `/proc/self/mountinfo`.
    pub(crate) fn parse(cgroups: &str, mountinfo: &str) -> Vec<Self> {
        let membership = |line: &str| {
            let (list, path) = line.split_once(':')?.1.split_once(':')?;
            let controllers: Vec<_> = list.split_terminator(',').map(String::from).collect();
            // A later mount hides an earlier one.
            let mut mounts = mountinfo.lines().rev();
            let (mount, dir) = mounts.find_map(|mount| locate(path, controllers.first(), mount))?;
            Some(Membership { mount, dir, controllers })
        };
        cgroups.lines().filter_map(membership).collect()
    }
}

/// The mount point and the directory of the cgroup at `path`, if this line of `mountinfo` shows it.
///
/// `controller` is any of its hierarchy's, and none for version 2.
fn locate(path: &str, controller: Option<&String>, mountinfo: &str) -> Option<(PathBuf, PathBuf)> {
    let (place, file_system) = mountinfo.split_once(" - ")?;
    let [_, _, _, root, mount, ..] = place.split(' ').collect::<Vec<_>>()[..] else { return None };
    match (file_system.split(' ').collect::<Vec<_>>().as_slice(), controller) {
        (["cgroup2", ..], None) => {}
        (["cgroup", _, options], Some(name)) if options.split(',').any(|option| option == name) => {}
        _ => return None,
    }
    // A container may be shown only its own part of the hierarchy.
    let below = Path::new(path).strip_prefix(root).ok().filter(|below| !below.starts_with(".."))?;
    Some((mount.into(), Path::new(mount).join(below)))
}

pub(crate) fn own_memberships() -> Vec<Membership> {
    let read = |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
    Membership::parse(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hierarchy_is_found_where_it_is_mounted() {
        let mountinfo = "36 27 0:32 / /c rw - tmpfs tmpfs rw,memory
37 36 0:33 / /c/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpu,cpuacct
38 36 0:34 /docker/abc /c/memory rw - cgroup cgroup rw,memory
39 36 0:35 / /c/unified rw - cgroup2 cgroup2 rw";
        let found =
            Membership::parse("5:pids:/\n4:memory:/docker/abc/x\n2:cpu,cpuacct:/y\n0::/a:b\n", mountinfo);
        let seen: Vec<_> =
            found.iter().map(|it| (it.dir.to_str().unwrap(), it.version(), it.may_have("cpuacct"))).collect();
        assert_eq!(
            seen,
            [
                ("/c/memory/x", Version::V1, false),
                ("/c/cpu,cpuacct/y", Version::V1, true),
                ("/c/unified/a:b", Version::V2, true)
            ]
        );
        assert_eq!(Membership::parse("0::/../outside\n", mountinfo), []);
    }
}
