//! Ending all that is in a cgroup, and removing it.

use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};
use tender_sys::files;
use walkdir::WalkDir;

use super::{Cgroup, CgroupDir};
use crate::host::ignoring;

/// How long to wait for killed processes. One that waits for a dead disk or file server cannot be killed.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

impl Cgroup {
    /// Kills the cgroup's processes, blocks until they are gone, and removes it. A cgroup that does not exist is no
    /// error.
    pub(crate) fn destroy(&self) -> io::Result<()> {
        let started = Instant::now();
        let mut pause = Duration::from_micros(200);
        let mut left: Vec<_> = self.dirs.iter().filter(|dir| dir.remove().is_err()).collect();
        while let Some(first) = left.first() {
            if started.elapsed() > KILL_TIMEOUT {
                return first.remove().map_err(files::about("cannot remove", &first.path));
            }
            for dir in &left {
                // Each way of stopping forks works only in some hierarchies.
                let _ = dir.write("cgroup.kill", 1).or_else(|_| dir.write("pids.max", 0));
            }
            for dir in &left {
                dir.empty();
            }
            std::thread::sleep(pause);
            pause = Duration::from_millis(50).min(2 * pause);
            left.retain(|dir| dir.remove().is_err());
        }
        Ok(())
    }
}

impl CgroupDir {
    fn remove(&self) -> io::Result<()> {
        ignoring(io::ErrorKind::NotFound, fs::remove_dir(&self.path))
    }

    /// Kills the processes in this cgroup and below it, and removes the cgroups below it that are empty.
    fn empty(&self) {
        let entries = WalkDir::new(&self.path).contents_first(true).into_iter().flatten();
        for dir in entries.filter(|entry| entry.file_type().is_dir()) {
            let members = fs::read_to_string(dir.path().join("cgroup.procs")).unwrap_or_default();
            for pid in members.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
                let _ = kill_process(pid, Signal::KILL);
            }
            if dir.depth() > 0 {
                let _ = fs::remove_dir(dir.path());
            }
        }
    }
}
