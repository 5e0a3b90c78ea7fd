//! The source of a bind, from its name to a mount that is ready to be put in place. All of it blocks.
//!
//! A runtime would follow the source's path as root, when the user may have put a link on it. So the keeper opens the
//! source as the user, and mounts what it has opened at a path that only root can change.

#![expect(unsafe_code, reason = "no safe call sets the flags of a tree of mounts")]

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountPropagationFlags, OpenTreeFlags, open_tree};
use serde::{Deserialize, Serialize};

use super::accounts::Account;

/// A file or a directory that a container is to see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BindSource {
    /// What the source must not lead out of: a path that the operator allows, or one of the task's own.
    pub(crate) within: PathBuf,
    /// Whether that is the task's sandbox or volume, to which the agent vouches for the way.
    pub(crate) is_tasks_own: bool,
    /// The path from there to the source.
    pub(crate) rest: PathBuf,
    pub(crate) is_read_only: bool,
}

impl BindSource {
    /// A copy of the mounts at and below the source, which is attached nowhere.
    pub(crate) fn detach(&self, account: &Account) -> Result<OwnedFd> {
        let (place, shown) = if self.is_tasks_own {
            (" in the sandbox", self.rest.clone())
        } else {
            ("", self.within.join(&self.rest).components().collect())
        };
        let source = self.open(account).map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::XDEV) if self.is_tasks_own => anyhow!("a symbolic link leads out of the sandbox"),
            Some(Errno::XDEV) => {
                anyhow!("a symbolic link in the path is absolute, or leads out of {}", self.within.display())
            }
            _ => error.into(),
        });
        let tree = source.and_then(|source| {
            self.copy_mounts(&source).context("cannot copy its mount, which needs Linux 5.12 or later")
        });
        tree.with_context(|| format!("cannot bind {}{place}", shown.display()))
    }

    /// The options for the runtime, which repeat the mount's flags. crun would clear those that it is not given.
    #[cfg(feature = "remote")]
    pub(crate) fn options(&self, account: &Account) -> Vec<&'static str> {
        use rustix::fs::{StatVfsMountFlags as Flags, fstatvfs};
        // The keeper says why a source cannot be opened.
        let of_machine = || {
            self.open(account)
                .ok()
                .and_then(|source| fstatvfs(source).ok())
                .map_or(Flags::all(), |found| found.f_flag)
        };
        let flags = if self.is_tasks_own { Flags::empty() } else { of_machine() };
        let access = if self.is_read_only || flags.contains(Flags::RDONLY) { "ro" } else { "rw" };
        ["rbind", "nosuid", "nodev", access]
            .into_iter()
            .chain(flags.contains(Flags::NOEXEC).then_some("noexec"))
            .collect()
    }

    fn open(&self, account: &Account) -> io::Result<OwnedFd> {
        let open_within = || open_path(CWD, &self.within, ResolveFlags::empty());
        let within = if self.is_tasks_own { open_within() } else { account.act(open_within) }?;
        if self.rest == Path::new("") {
            return Ok(within);
        }
        account.act(|| open_path(&within, &self.rest, ResolveFlags::BENEATH))
    }

    fn copy_mounts(&self, source: &OwnedFd) -> io::Result<OwnedFd> {
        let whole = OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
        let tree =
            open_tree(source, "", whole | OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
        let mut flags = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        flags.set(MountAttrFlags::MOUNT_ATTR_RDONLY, self.is_read_only);
        // A mount that came from the machine later would lack the flags, and none is to go the other way.
        let propagation = MountPropagationFlags::PRIVATE;
        let attributes = libc::mount_attr {
            attr_set: flags.bits().into(),
            attr_clr: 0,
            propagation: propagation.bits().into(),
            userns_fd: 0,
        };
        // SAFETY: the path ends in NUL, and the kernel reads no more of the attributes than the size that it is given.
        let outcome = unsafe {
            let (tree, size) = (tree.as_raw_fd(), size_of_val(&attributes));
            libc::syscall(
                libc::SYS_mount_setattr,
                tree,
                c"".as_ptr(),
                whole.bits(),
                &raw const attributes,
                size,
            )
        };
        if outcome == 0 { Ok(tree) } else { Err(io::Error::last_os_error()) }
    }
}

/// Opens a file or a directory only to name it.
fn open_path(dir: impl AsFd, path: &Path, resolve: ResolveFlags) -> io::Result<OwnedFd> {
    let resolve = resolve | ResolveFlags::NO_MAGICLINKS;
    let open = |more| openat2(&dir, path, OFlags::PATH | OFlags::CLOEXEC | more, Mode::empty(), resolve);
    // Only what is opened as a directory is mounted by an automounter.
    Ok(open(OFlags::DIRECTORY).or_else(|_| open(OFlags::empty()))?)
}
