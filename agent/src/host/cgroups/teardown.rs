//! Ending all that is in a cgroup, and removing it.

use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};
use tender_sys::files;
use walkdir::WalkDir;

use super::{Cgroup, Folder};

/// A process that waits for a dead disk or file server cannot be killed.
const PATIENCE: Duration = Duration::from_secs(10);

impl Cgroup {
    /// It blocks until the processes are gone. A cgroup that does not exist is no error.
    pub(crate) fn destroy(&self) -> io::Result<()> {
        let (started, mut pause) = (Instant::now(), Duration::from_micros(200));
        let mut left: Vec<_> = self.folders.iter().filter(|folder| folder.remove().is_err()).collect();
        while let Some(first) = left.first() {
            if started.elapsed() > PATIENCE {
                return first.remove().map_err(files::about("cannot remove", &first.path));
            }
            left.iter().for_each(|folder| folder.stop_forks());
            left.iter().for_each(|folder| folder.empty());
            std::thread::sleep(pause);
            pause = Duration::from_millis(50).min(2 * pause);
            left.retain(|folder| folder.remove().is_err());
        }
        Ok(())
    }
}

impl Folder {
    fn remove(&self) -> io::Result<()> {
        fs::remove_dir(&self.path)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    /// Each works only in some hierarchies.
    fn stop_forks(&self) {
        let _ = self.write("cgroup.kill", 1).or_else(|_| self.write("pids.max", 0));
    }

    /// Kills the processes in it and below it, and removes the cgroups below it that are empty.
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
