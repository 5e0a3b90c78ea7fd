//! Cgroups and temporary directories that pass from one short task to the next.
//!
//! Making and removing them is a large part of the cost of a short task. So while tasks end in quick succession,
//! an empty one is kept for a moment, and renamed for a task like its last.

use std::collections::VecDeque;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, RenameFlags, Timespec, Timestamps, renameat_with, utimensat};
use tender_sys::{files, lock};

use crate::host::accounts::Account;
use crate::host::cgroups::{Cgroup, Counters, Limits};
use crate::host::cleanup;

/// How long a spare is kept for another task.
pub(super) const SPARE_LIFETIME: Duration = Duration::from_millis(100);
/// How many ends within a second are a quick succession.
const BUSY_ENDS: usize = 16;
/// The fraction of a second that marks a new directory's time of modification. Whatever is made there replaces it, and
/// to read that time costs far less than to list the directory.
const UNTOUCHED_NANOS: i64 = 1;

/// What waits for another task.
#[derive(Default)]
pub(super) struct Spares {
    pub(super) cgroups: SpareCgroups,
    pub(super) tmp_dirs: SpareDirs,
    last_ends: Mutex<VecDeque<Instant>>,
}

impl Spares {
    /// Counts a task's end, and returns whether tasks end so quickly that spares are worth keeping.
    pub(super) fn count_end(&self) -> bool {
        let mut ends = lock(&self.last_ends);
        ends.push_back(Instant::now());
        ends.len() > BUSY_ENDS
            && ends.pop_front().is_some_and(|oldest| oldest.elapsed() < Duration::from_secs(1))
    }

    pub(super) fn destroy_all(&self) {
        for spare in lock(&self.cgroups.0).drain(..) {
            let _ = spare.cgroup.destroy();
        }
        for spare in lock(&self.tmp_dirs.0).drain(..) {
            cleanup::remove_tmp_dir(&spare.path);
        }
    }
}

#[derive(Default)]
pub(super) struct SpareCgroups(Mutex<Vec<SpareCgroup>>);

/// An empty cgroup, whose counters have been reset.
struct SpareCgroup {
    cgroup: Cgroup,
    limits: Limits,
    counters: Counters,
}

impl SpareCgroups {
    /// Makes the cgroup, out of a spare if there is one, and then returns that one's counters. It blocks.
    pub(super) fn provide(&self, cgroup: &Cgroup, limits: &Limits) -> io::Result<Option<Counters>> {
        if let Some(spare) = take(&self.0, |spare| spare.limits == *limits) {
            if spare.cgroup.rename_to(cgroup).is_ok() {
                return Ok(Some(spare.counters));
            }
            // The agent has taken it for what a task left behind.
            spare.cgroup.destroy()?;
            cgroup.destroy()?;
        }
        cgroup.create(limits)?;
        Ok(None)
    }

    /// Offers an ended task's cgroup, and returns whether it is kept. If so, withdraw it after
    /// [`SPARE_LIFETIME`]. It blocks.
    pub(super) fn offer(&self, cgroup: &Cgroup, limits: &Limits, counters: Counters) -> bool {
        let is_kept = cgroup.is_as_new() && counters.reset().is_ok();
        if is_kept {
            lock(&self.0).push(SpareCgroup { cgroup: cgroup.clone(), limits: limits.clone(), counters });
        }
        is_kept
    }

    /// Takes a spare back to be destroyed, unless a task has taken it.
    pub(super) fn withdraw(&self, cgroup: &Cgroup) -> Option<Cgroup> {
        take(&self.0, |spare| spare.cgroup == *cgroup).map(|spare| spare.cgroup)
    }
}

#[derive(Default)]
pub(super) struct SpareDirs(Mutex<Vec<SpareDir>>);

/// A private directory in which nothing has ever been made.
struct SpareDir {
    path: PathBuf,
    owner: u32,
}

impl SpareDirs {
    /// Makes `dir` for an account, out of a spare if it has one. It blocks.
    pub(super) fn provide(&self, dir: &Path, account: &Account) -> io::Result<()> {
        if let Some(spare) = take(&self.0, |spare| spare.owner == account.uid().as_raw()) {
            // Without cgroups, a process may have outlived the last task and written there since.
            if renameat_with(CWD, &spare.path, CWD, dir, RenameFlags::NOREPLACE).is_err() {
                cleanup::remove_tmp_dir(&spare.path);
            } else if owner_if_untouched(dir).is_none() {
                cleanup::remove_tmp_dir(dir);
            } else {
                return Ok(());
            }
        }
        fs::DirBuilder::new().mode(files::PRIVATE).create(dir)?;
        let mark = Timespec { tv_sec: fs::symlink_metadata(dir)?.mtime(), tv_nsec: UNTOUCHED_NANOS };
        utimensat(
            CWD,
            dir,
            &Timestamps { last_access: mark, last_modification: mark },
            AtFlags::SYMLINK_NOFOLLOW,
        )?;
        account.give(dir)
    }

    /// Offers an ended task's directory, and returns whether it is kept. If so, withdraw it after [`SPARE_LIFETIME`].
    pub(super) fn offer(&self, dir: &Path) -> bool {
        owner_if_untouched(dir)
            .map(|owner| lock(&self.0).push(SpareDir { path: dir.into(), owner }))
            .is_some()
    }

    /// Takes a spare back to be removed, unless a task has taken it.
    pub(super) fn withdraw(&self, dir: &Path) -> Option<PathBuf> {
        take(&self.0, |spare| spare.path == dir).map(|spare| spare.path)
    }
}

/// The owner of a directory, if it is as [`SpareDirs::provide`] made it.
fn owner_if_untouched(dir: &Path) -> Option<u32> {
    let found = fs::symlink_metadata(dir).ok()?;
    let is_private = found.is_dir() && found.mode() & 0o7777 == files::PRIVATE;
    (is_private && found.mtime_nsec() == UNTOUCHED_NANOS).then(|| found.uid())
}

fn take<T>(spares: &Mutex<Vec<T>>, suits: impl Fn(&T) -> bool) -> Option<T> {
    let mut spares = lock(spares);
    spares.iter().rposition(suits).map(|index| spares.remove(index))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_an_untouched_directory_passes_on() {
        let (parent, spares) = (tempfile::tempdir().unwrap(), SpareDirs::default());
        let path = |name| parent.path().join(name);
        let provide =
            |name| spares.provide(&path(name), &Account::of(&tender_sys::login_name()).unwrap()).unwrap();
        for name in ["used", "opened", "untouched"] {
            provide(name);
        }
        fs::write(path("used/file"), "").unwrap();
        fs::set_permissions(path("opened"), fs::Permissions::from_mode(0o777)).unwrap();
        std::os::unix::fs::symlink("untouched", path("link")).unwrap();
        let kept = ["used", "opened", "link", "absent", "untouched"].map(|name| spares.offer(&path(name)));
        assert_eq!(kept, [false, false, false, false, true]);

        provide("second");
        assert!(!path("untouched").exists() && spares.offer(&path("second")));
        fs::write(path("second/late"), "").unwrap();
        provide("third");
        assert_eq!((path("second").exists(), fs::read_dir(path("third")).unwrap().count()), (false, 0));
    }
}
