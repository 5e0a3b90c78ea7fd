//! What a child keeps of its parent. Most of it is set between `fork` and `exec`, where only system calls are safe.

#![expect(unsafe_code, reason = "the standard library has no safe way to set these")]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, fchown};
use rustix::process::{Gid, Uid, umask};
use rustix::stdio::{stderr, stdout};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

#[derive(Clone)]
pub(super) struct Credentials {
    pub(super) uid: Uid,
    pub(super) gid: Gid,
    pub(super) groups: Vec<Gid>,
}

/// Keeps from the child whatever the agent happened to be started with: open files, a umask, ignored signals.
///
/// It costs a `fork`. So it is applied once to the keeper, and to a task only along with a change of user.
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
pub(super) fn switch_user(command: &mut Command, Credentials { uid, gid, groups }: Credentials) {
    start_clean(command);
    let switch = move || {
        // Otherwise it could not open `/dev/stdout`.
        [stdout(), stderr()].into_iter().try_for_each(|pipe| fchown(pipe, Some(uid), Some(gid)))?;
        // The forked child has one thread, so that thread's credentials are the process's.
        set_thread_groups(&groups)?;
        set_thread_res_gid(gid, gid, gid)?;
        Ok(set_thread_res_uid(uid, uid, uid)?)
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(switch) };
}
