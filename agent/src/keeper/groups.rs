//! Finding tasks' processes in `/proc`. All of it blocks.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use crate::environment::SANDBOX_VARIABLE;

/// Whether the group has a member that is not a zombie. Zombies can linger, as orphans are not ours to reap.
pub(super) fn has_live_member(group: Pid) -> bool {
    test_kill_process_group(group).is_ok()
        && processes().any(|process| live_group_of(&process) == Some(group))
}

/// Kills the groups of the processes that were started in these sandboxes, by a keeper that has died.
///
/// They are known by their environment: after any length of time, a remembered id could be another's.
pub(crate) fn kill_orphans(sandboxes: impl Iterator<Item = PathBuf>) {
    let marks: HashSet<_> =
        sandboxes.map(|sandbox| format!("{SANDBOX_VARIABLE}={}", sandbox.display()).into_bytes()).collect();
    for process in processes() {
        let environment = std::fs::read(process.join("environ")).unwrap_or_default();
        if environment.split(|&byte| byte == 0).any(|variable| marks.contains(variable))
            && let Some(group) = live_group_of(&process)
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

fn processes() -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path())
}

fn live_group_of(process: &Path) -> Option<Pid> {
    let stat = std::fs::read(process.join("stat")).ok()?;
    // The name comes in brackets, and can hold anything.
    let mut fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
    fields.next().filter(|&state| state != "Z")?;
    // To `kill`, group 1 means every process.
    Pid::from_raw(fields.nth(1)?.parse().ok().filter(|&group| group > 1)?)
}
