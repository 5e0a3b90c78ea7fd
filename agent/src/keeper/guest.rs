//! A guest: a further process that runs as a task does, for a health check or for `tender exec`.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use rustix::process::{Pid, PidfdFlags, Signal, getsid, kill_process, pidfd_open};
use tender_protocol::Reason;
use tender_protocol::messages::attach::Guest;

use super::pipe::watch_readable;
use super::process::{Child, Leads, reason_for, with_watchdog};
use super::start::start_beside;
use super::stdio::Ours;
use super::{Spawn, groups};
use crate::host::container::GuestFiles;

/// A guest's process. Dropping it kills it, with what it has started.
pub(super) struct GuestProcess {
    child: Child,
    /// Its files, if it is in a container.
    files: Option<GuestFiles>,
}

impl GuestProcess {
    /// Starts a guest, under a name that no other of the task's has. `pass` is kept until the start is over, even if
    /// the future is dropped before.
    pub(super) async fn start(
        task: Arc<Spawn>,
        name: String,
        guest: Guest,
        leads: Leads,
        pass: impl Send + 'static,
    ) -> Result<(Self, Ours)> {
        let started = with_watchdog(move |child_pid| {
            let _pass = pass;
            let (child, streams) = start_beside(&task, &name, &guest, leads, child_pid)?;
            let files = task.container.as_ref().map(|container| container.guest_files(&name));
            Ok((GuestProcess { child, files }, streams))
        });
        // A task of its own, so that the start is watched to its end.
        tokio::spawn(started).await?
    }

    /// Waits until the guest has exited, kills what it has left behind, and says how it has ended.
    pub(super) async fn end(mut self) -> io::Result<Reason> {
        let exit = pidfd_open(self.child.pid, PidfdFlags::empty())?;
        drop(watch_readable(exit)?.readable().await?);
        self.child.kill_group();
        self.child.wait().map(reason_for)
    }
}

impl Drop for GuestProcess {
    fn drop(&mut self) {
        let in_container = self.files.as_ref().and_then(|GuestFiles { description, pid }| {
            let _ = std::fs::remove_file(description);
            let text = std::fs::read_to_string(pid).ok()?;
            let _ = std::fs::remove_file(pid);
            Pid::from_raw(text.trim().parse().ok()?)
        });
        if self.child.is_reaped() {
            return;
        }
        if let Some(pid) = in_container {
            // A runtime gives it a session of its own, which under crun it does not lead.
            if let Ok(session) = getsid(Some(pid))
                && getsid(None) != Ok(session)
            {
                groups::kill_session(session);
            }
            let _ = kill_process(pid, Signal::KILL);
        }
        self.child.kill_group();
        let mut child = self.child.clone();
        tokio::task::spawn_blocking(move || child.wait());
    }
}
