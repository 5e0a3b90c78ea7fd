//! Finding tasks' processes in `/proc`. All of it blocks.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use crate::host::{SANDBOX_VARIABLE, entries};

/// Whether the group has a member that is not a zombie. Zombies can linger, as orphans are not ours to reap.
pub(super) fn has_live_member(group: Pid) -> bool {
    test_kill_process_group(group).is_ok() && live_processes().any(|process| process.group == group)
}

/// Kills every group of a session.
pub(super) fn kill_session(session: Pid) {
    for process in live_processes().filter(|process| process.session == Some(session)) {
        let _ = kill_process_group(process.group, Signal::KILL);
    }
}

/// Kills the groups of the processes that were started in these sandboxes, by a keeper that has died.
///
/// They are known by their environment or their working directory: after any length of time, a remembered id
/// could be another's.
pub(crate) fn kill_orphans(sandboxes: HashSet<PathBuf>) {
    let prefix = format!("{SANDBOX_VARIABLE}=");
    for process in live_processes() {
        let environment = std::fs::read(process.dir.join("environ")).unwrap_or_default();
        let variables = environment.split(|&byte| byte == 0);
        let mut named = variables.filter_map(|variable| variable.strip_prefix(prefix.as_bytes()));
        let names_one = named.any(|path| sandboxes.contains(Path::new(OsStr::from_bytes(path))));
        // An operator who is looking around has a terminal. A task that had one has lost it with its keeper.
        let cwd = process.dir.join("cwd").read_link().ok().filter(|_| !process.has_terminal);
        if names_one || cwd.is_some_and(|cwd| cwd.ancestors().any(|dir| sandboxes.contains(dir))) {
            let _ = kill_process_group(process.group, Signal::KILL);
        }
    }
}

/// A live process, as `/proc` shows it.
struct Process {
    dir: PathBuf,
    group: Pid,
    session: Option<Pid>,
    has_terminal: bool,
}

fn live_processes() -> impl Iterator<Item = Process> {
    entries(Path::new("/proc")).filter_map(read_process)
}

/// Reads a directory of `/proc`, unless it is no process or a zombie.
fn read_process(dir: PathBuf) -> Option<Process> {
    let stat = std::fs::read(dir.join("stat")).ok()?;
    // The name comes in brackets, and can hold anything.
    let fields: Vec<_> =
        str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace().collect();
    let [state, _parent, group, session, terminal, ..] = fields[..] else { return None };
    // To `kill`, group 1 means every process.
    let group = Pid::from_raw(group.parse().ok().filter(|&group| group > 1)?)?;
    let session = Pid::from_raw(session.parse().ok()?);
    (state != "Z").then_some(Process { dir, group, session, has_terminal: terminal != "0" })
}
