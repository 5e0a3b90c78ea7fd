//! What a child does not keep of whatever the agent happened to be started with.

#![expect(unsafe_code, reason = "the standard library has no safe way to set these")]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::Mode;
use rustix::process::umask;

/// Drops open files, a umask, and signals that are ignored or handled. It is for a child before `exec`, and makes
/// only system calls.
pub(super) fn start_clean() -> io::Result<()> {
    umask(Mode::WGRP | Mode::WOTH);
    for signal in 1..=libc::SIGSYS {
        // SAFETY: the default action needs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    // SAFETY: it takes no pointer, and only marks descriptors to be closed by `exec`.
    match unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Has a command's child call [`start_clean`].
pub(super) fn make_clean(command: &mut Command) {
    // SAFETY: it only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(start_clean) };
}

/// Undoes an inherited ignoring of SIGCHLD, under which the kernel would discard the tasks' exit codes.
pub(super) fn keep_exit_codes() {
    if tender_sys::is_ignored(libc::SIGCHLD) {
        // SAFETY: the default action needs no handler, and none is replaced.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    }
}
