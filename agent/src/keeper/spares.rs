//! Cgroups and temporary directories that pass from one short task to the next.
//!
//! Making and removing them is a large part of the cost of a short task. So while tasks end in quick succession,
//! an empty one is kept for a moment, and renamed for a task like its last.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tender_sys::{files, lock};

use crate::host::cgroups::{Cgroup, Counters, Limits};
use crate::host::cleanup;

/// How long a spare is kept for another task.
pub(super) const SPARE_LIFETIME: Duration = Duration::from_millis(100);
/// How many ends within a second are a quick succession.
const BUSY_ENDS: usize = 16;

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

/// An empty private directory, under a name that no task was given.
struct SpareDir {
    path: PathBuf,
    owner: u32,
}

impl SpareDirs {
    /// Makes `dir` out of a spare that belongs to the user `owner`, and returns whether there was one.
    pub(super) fn provide(&self, dir: &Path, owner: u32) -> bool {
        let Some(spare) = take(&self.0, |spare| spare.owner == owner) else { return false };
        rename(&spare.path, dir).inspect_err(|_| cleanup::remove_tmp_dir(&spare.path)).is_ok()
    }

    /// Offers an ended task's directory, and returns its new name if it is kept. If so, withdraw that after
    /// [`SPARE_LIFETIME`].
    pub(super) fn offer(&self, dir: &Path) -> Option<PathBuf> {
        let new_name = dir.with_extension("spare");
        let found = fs::symlink_metadata(dir).ok()?;
        let is_as_new = found.is_dir()
            && found.mode() & 0o7777 == files::PRIVATE
            && fs::read_dir(dir).ok()?.next().is_none();
        (is_as_new && rename(dir, &new_name).is_ok()).then(|| {
            lock(&self.0).push(SpareDir { path: new_name.clone(), owner: found.uid() });
            new_name
        })
    }

    /// Takes a spare back to be removed, unless a task has taken it.
    pub(super) fn withdraw(&self, dir: &Path) -> Option<PathBuf> {
        take(&self.0, |spare| spare.path == dir).map(|spare| spare.path)
    }
}

fn take<T>(spares: &Mutex<Vec<T>>, suits: impl Fn(&T) -> bool) -> Option<T> {
    let mut spares = lock(spares);
    spares.iter().rposition(suits).map(|index| spares.remove(index))
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    Ok(renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{DirBuilderExt, PermissionsExt};

    use super::*;

    #[test]
    fn only_an_untouched_directory_passes_on_and_only_to_its_owner() {
        let (parent, spares) = (tempfile::tempdir().unwrap(), SpareDirs::default());
        let path = |name| parent.path().join(name);
        for name in ["used", "opened", "untouched"] {
            fs::DirBuilder::new().mode(files::PRIVATE).create(path(name)).unwrap();
        }
        fs::write(path("used/file"), "").unwrap();
        fs::set_permissions(path("opened"), fs::Permissions::from_mode(0o777)).unwrap();
        std::os::unix::fs::symlink("untouched", path("link")).unwrap();
        for name in ["used", "opened", "link", "absent"] {
            assert_eq!(spares.offer(&path(name)), None, "{name}");
        }

        let spare = spares.offer(&path("untouched")).unwrap();
        assert!(!path("untouched").exists());
        let owner = spare.metadata().unwrap().uid();
        assert!(!spares.provide(&path("next"), owner + 1));
        assert!(spares.provide(&path("next"), owner) && path("next").is_dir());
        assert_eq!(spares.withdraw(&spare), None);
    }
}
