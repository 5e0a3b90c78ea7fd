//! What a child keeps of its parent. Most of it is set between `fork` and `exec`, where only system calls are safe.

#![expect(unsafe_code, reason = "the standard library has no safe way to set these")]

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, fchown};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::umask;
use rustix::stdio::{stderr, stdout};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::accounts::Credentials;

/// Keeps from the child whatever the agent happened to be started with: open files, a umask, ignored signals.
///
/// It costs a `fork`. So it is applied once to the keeper, and to a task only along with a change of user or root.
pub(super) fn start_clean(command: &mut Command) {
    let clean = || {
        umask(Mode::WGRP | Mode::WOTH);
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: the default action needs no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        // SAFETY: it takes no pointer, and only marks descriptors to be closed by `exec`.
        match unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) }
        {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(clean) };
}

/// Undoes an inherited ignoring of SIGCHLD, under which the kernel would discard the tasks' exit codes.
pub(super) fn keep_exit_codes() {
    if tender_protocol::io::is_ignored(libc::SIGCHLD) {
        // SAFETY: the default action needs no handler, and none is replaced.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    }
}

/// Runs the child as another user. Its output must go to pipes.
pub(super) fn switch_user(command: &mut Command, credentials: Credentials) {
    start_clean(command);
    let switch = move || {
        // Otherwise it could not open `/dev/stdout`.
        [stdout(), stderr()]
            .into_iter()
            .try_for_each(|pipe| fchown(pipe, Some(credentials.uid), Some(credentials.gid)))?;
        // The forked child has one thread, so that thread's credentials are the process's.
        credentials.assume()
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(switch) };
}

/// Moves the child into a cgroup before it runs anything, by the files that [`Cgroup::create`](crate::cgroups::Cgroup::create) gave.
pub(super) fn enter_cgroup(command: &mut Command, doors: Vec<File>) {
    if !doors.is_empty() {
        let enter = move || doors.iter().try_for_each(|door| Ok(rustix::io::write(door, b"0").map(drop)?));
        // SAFETY: the closure only makes system calls; it neither allocates nor locks.
        unsafe { command.pre_exec(enter) };
    }
}

/// Gives the child mounts of its own, with an overlay on `rootfs` in its working folder.
pub(super) fn mount_root(command: &mut Command, options: CString) {
    start_clean(command);
    let mount_root = move || {
        // SAFETY: only unsharing the table of descriptors is unsafe.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        Ok(mount(c"overlay", c"rootfs", c"overlay", MountFlags::NODEV, options.as_c_str())?)
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(mount_root) };
}
