//! Removing a folder whose content a task has chosen.
//!
//! The standard library recurses, so a deep enough tree overflows its stack, and it gives up at a folder
//! that has been made read-only. This moves each folder up to the top before emptying it, and so needs two
//! descriptors at any depth. It follows no link and enters no mount.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmodat, openat, renameat, unlinkat};
use rustix::io::Errno;
use rustix::path::Arg;

pub fn remove_tree(path: &Path) -> io::Result<()> {
    if std::fs::remove_dir(path).is_ok() {
        return Ok(());
    }
    let top = open_dir(CWD, path)?;
    let mut full = clear_all_but_full_folders(&top)?;
    let (prefix, mut moved) = (crate::messages::Secret::generate().0, 0u64);
    while let Some(name) = full.pop() {
        let folder = open_dir(&top, &*name)?;
        for child in clear_all_but_full_folders(&folder)? {
            moved += 1;
            let new_name = CString::new(format!("{prefix}-{moved}"))?;
            take_control(&folder, &*child);
            renameat(&folder, &child, &top, &new_name)?;
            full.push(new_name);
        }
        unlinkat(&top, &name, AtFlags::REMOVEDIR)?;
    }
    std::fs::remove_dir(path)
}

fn open_dir(parent: impl AsFd, name: impl Arg + Copy) -> io::Result<OwnedFd> {
    take_control(&parent, name);
    Ok(openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

/// Root needs no permission, and must not change modes along paths that a user controls.
fn take_control(parent: impl AsFd, name: impl Arg) {
    if !rustix::process::geteuid().is_root() {
        let _ = chmodat(parent, name, Mode::RWXU, AtFlags::empty());
    }
}

/// Returns the names of the folders that are not empty.
fn clear_all_but_full_folders(folder: &OwnedFd) -> io::Result<Vec<CString>> {
    let remove = |name: &CStr| match unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => unlinkat(folder, name, AtFlags::REMOVEDIR),
        outcome => outcome,
    };
    let mut full = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." {
            match remove(name) {
                Err(Errno::NOTEMPTY | Errno::EXIST) => full.push(name.to_owned()),
                outcome => outcome?,
            }
        }
    }
    Ok(full)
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
        let mut folder = open_dir(CWD, &*tree).unwrap();
        for _ in 0..20_000 {
            rustix::fs::mkdirat(&folder, "d", Mode::RWXU).unwrap();
            let child = open_dir(&folder, "d").unwrap();
            rustix::fs::fchmod(std::mem::replace(&mut folder, child), Mode::empty()).unwrap();
        }
        drop(folder);

        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && outside.join("kept").exists());
    }
}
