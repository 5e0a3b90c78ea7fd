//! Removing a directory whose content a task has chosen.
//!
//! The standard library recurses, so a deep enough tree overflows its stack, and it gives up at a directory
//! that has been made read-only. This moves each directory up to the top before emptying it, and so needs two
//! descriptors at any depth. It follows no link and enters no mount.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmodat, openat, renameat, unlinkat};
use rustix::io::Errno;
use rustix::path::Arg;

/// Removes all that it can, and returns the first error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match remove_unless_full(CWD, path) {
        Err(Errno::NOTEMPTY | Errno::EXIST) => {}
        outcome => return Ok(outcome?),
    }
    let top = open_dir(CWD, path)?;
    let mut removal = Removal { top: &top, prefix: crate::random_secret().0, moved: 0, first_error: None };
    let mut full = removal.clear(&top);
    while let Some(name) = full.pop() {
        full.extend(removal.remove_hoisting_children(&name));
    }
    removal.first_error.map_or_else(|| std::fs::remove_dir(path), |error| Err(error.into()))
}

/// The removal of one tree, while it is under way.
struct Removal<'a> {
    top: &'a OwnedFd,
    /// Makes the names of moved directories unlike any that the task chose.
    prefix: String,
    moved: u64,
    first_error: Option<Errno>,
}

impl Removal<'_> {
    /// Removes one of the top's directories, and returns the new names of the full ones that it moved out.
    fn remove_hoisting_children(&mut self, name: &CStr) -> Vec<CString> {
        let Some(dir) = self.record(open_dir(self.top, name)) else { return Vec::new() };
        let moved = self.clear(&dir).iter().filter_map(|child| self.move_up(&dir, child)).collect();
        self.record(unlinkat(self.top, name, AtFlags::REMOVEDIR));
        moved
    }

    fn move_up(&mut self, dir: &OwnedFd, child: &CStr) -> Option<CString> {
        self.moved += 1;
        let name = CString::new(format!("{}-{}", self.prefix, self.moved)).ok()?;
        make_accessible(dir, child);
        self.record(renameat(dir, child, self.top, &name)).map(|()| name)
    }

    /// Removes all but the directories that are not empty, and returns their names.
    fn clear(&mut self, dir: &OwnedFd) -> Vec<CString> {
        let mut full = Vec::new();
        for entry in self.record(Dir::read_from(dir)).into_iter().flatten().map_while(Result::ok) {
            let name = entry.file_name();
            if name != c"." && name != c".." {
                match remove_unless_full(dir, name) {
                    Err(Errno::NOTEMPTY | Errno::EXIST) => full.push(name.to_owned()),
                    outcome => _ = self.record(outcome),
                }
            }
        }
        full
    }

    /// Keeps the first error, so that the removal can go on past it.
    fn record<T>(&mut self, outcome: Result<T, Errno>) -> Option<T> {
        // What is gone already needs no removing.
        self.first_error =
            self.first_error.or(outcome.as_ref().err().copied().filter(|&error| error != Errno::NOENT));
        outcome.ok()
    }
}

fn remove_unless_full(parent: impl AsFd, name: impl Arg + Copy) -> Result<(), Errno> {
    match unlinkat(&parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => unlinkat(&parent, name, AtFlags::REMOVEDIR),
        outcome => outcome,
    }
}

fn open_dir(parent: impl AsFd, name: impl Arg + Copy) -> Result<OwnedFd, Errno> {
    make_accessible(&parent, name);
    openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Gives the owner every right to a directory. Root needs none, and must not change modes along paths that a user
/// controls.
fn make_accessible(parent: impl AsFd, name: impl Arg) {
    if !rustix::process::geteuid().is_root() {
        let _ = chmodat(parent, name, Mode::RWXU, AtFlags::empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_locked_folders_and_links_are_no_obstacle() {
        let scratch = tempfile::tempdir().unwrap();
        let (tree, outside) = (scratch.path().join("tree"), scratch.path().join("outside"));
        std::fs::create_dir_all(outside.join("kept")).unwrap();
        std::fs::create_dir(&tree).unwrap();
        std::os::unix::fs::symlink(&outside, tree.join("link")).unwrap();
        let mut dir = open_dir(CWD, &*tree).unwrap();
        for _ in 0..20_000 {
            rustix::fs::mkdirat(&dir, "d", Mode::RWXU).unwrap();
            let child = open_dir(&dir, "d").unwrap();
            rustix::fs::fchmod(std::mem::replace(&mut dir, child), Mode::empty()).unwrap();
        }
        drop(dir);

        remove_tree(&tree).unwrap();
        std::os::unix::fs::symlink(&outside, &tree).unwrap();
        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && outside.join("kept").exists());
    }
}
