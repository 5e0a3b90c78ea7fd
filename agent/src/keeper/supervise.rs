//! One task's process, from its start to its end.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use tender_protocol::io::blocking;
use tender_protocol::{Amount, Output, Reason};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::start::start;
use super::{Progress, Spawn, groups};
use crate::cgroups::Cgroup;
use crate::container;
use crate::logs::LogWriter;

/// How long the scheduler that is told of output has to begin reading it, before any is rotated away.
const READERS_HEAD_START: Duration = Duration::from_secs(2);
const PIPE_BYTES: usize = 64 << 10;

/// How a task is told to end.
#[derive(Default)]
pub(super) struct Kill {
    pub(super) gently: Notify,
    /// Ends the grace period that follows.
    pub(super) now: Notify,
}

pub(super) async fn supervise(spawn: Spawn, kill: &Kill, report: impl Fn(Progress)) {
    let (mut spawn, started) = blocking(move || {
        let started = start(&spawn);
        (spawn, started)
    })
    .await;
    // A task can run for months, and these can be large.
    (spawn.args, spawn.env) = Default::default();

    let outcome = match started {
        Ok((mut child, alarm)) => watch(&mut child, alarm, &spawn, kill, &report).await.map_err(|error| {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            tokio::task::spawn_blocking(move || child.wait());
            anyhow::Error::new(error).context("cannot watch the process")
        }),
        Err(error) => Err(error),
    };
    let (reason, killed) =
        outcome.unwrap_or_else(|error| (Reason::CannotStart(Reason::text(format!("{error:#}"))), false));
    note_end(&spawn.sandbox);
    if spawn.container.is_some() || !spawn.cgroup.folders.is_empty() {
        blocking(move || clear(&spawn)).await;
    }
    report(Progress::Ended { reason, killed });
}

/// Nothing outlives the task, and its room is not offered again before that is so.
fn clear(spawn: &Spawn) {
    let remove_container =
        || spawn.container.iter().try_for_each(|it| container::remove(&it.bundle, &it.nest));
    if let Err(error) = spawn.cgroup.destroy().and_then(|()| remove_container()) {
        warn!("cannot clear what is left of {}: {error}", spawn.task);
    }
}

/// The sandbox's age counts from its time stamp, for an agent that starts later.
fn note_end(sandbox: &Path) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    let _ = rustix::fs::utimensat(CWD, sandbox, &times, AtFlags::SYMLINK_NOFOLLOW);
}

/// Returns why the process ended, and whether it was told to.
async fn watch(
    child: &mut Child,
    alarm: Option<OwnedFd>,
    spawn: &Spawn,
    kill: &Kill,
    report: &impl Fn(Progress),
) -> io::Result<(Reason, bool)> {
    let exit = watch_readable(pidfd_open(Pid::from_child(child), PidfdFlags::empty())?)?;
    let alarm = alarm.map(watch_readable).transpose()?;
    let stdout = Pipe::new(child.stdout.take().map(OwnedFd::from), Output::Stdout, spawn)?;
    let stderr = Pipe::new(child.stderr.take().map(OwnedFd::from), Output::Stderr, spawn)?;
    report(Progress::Started);

    let (ended, has_ended) = watch::channel(());
    let life = async {
        let _ended = ended;
        let (killed, breach) = tokio::select! {
            biased;
            _ = exit.readable() => (false, None),
            Some(limit) = memory_breach(&spawn.cgroup, alarm.as_ref()) => (false, Some(limit)),
            () = kill.gently.notified() => (true, None),
        };
        let status = end_group(child, &exit, killed.then_some((kill, spawn.grace))).await?;
        let breach = breach.or_else(|| spawn.cgroup.memory_breach(alarm.as_ref().map(AsyncFd::get_ref)));
        let failure_to_start = || spawn.container.as_ref().filter(|_| !killed)?.failure_to_start();
        let reason = breach
            .map(Reason::MemoryLimit)
            .or_else(|| failure_to_start().map(Reason::text).map(Reason::CannotStart));
        let own =
            || status.code().map_or_else(|| Reason::Signalled(status.signal().unwrap_or(0)), Reason::Exited);
        Ok((reason.unwrap_or_else(own), killed))
    };
    tokio::join!(life, stdout.pump(has_ended.clone(), report), stderr.pump(has_ended, report)).0
}

/// Waits for the alarm to ring for the cgroup itself, and gives its limit.
async fn memory_breach(cgroup: &Cgroup, alarm: Option<&AsyncFd<OwnedFd>>) -> Option<Amount> {
    let breach = |alarm: &OwnedFd| cgroup.memory_breach(Some(alarm)).ok_or(io::ErrorKind::WouldBlock.into());
    alarm?.async_io(Interest::READABLE, breach).await.ok()
}

/// Ends the process and its group: at once, or after a grace period that can be cut short.
async fn end_group(
    child: &mut Child,
    exit: &AsyncFd<OwnedFd>,
    gently: Option<(&Kill, Duration)>,
) -> io::Result<ExitStatus> {
    let group = Pid::from_child(child);
    if let Some((kill, grace)) = gently {
        // A stopped process must run to handle the signal.
        let _ = kill_process_group(group, Signal::TERM).and(kill_process_group(group, Signal::CONT));
        let all_gone = async {
            let _ = exit.readable().await;
            let _ = child.wait();
            while blocking(move || groups::has_live_member(group)).await {
                sleep(Duration::from_millis(20)).await;
            }
        };
        let has_ended = tokio::select! {
            outcome = timeout(grace, all_gone) => outcome.is_ok(),
            () = kill.now.notified() => false,
        };
        if has_ended {
            return child.wait();
        }
    }
    // Nothing that stayed in the group outlives the task. The leader itself may have left the group.
    let _ = kill_process_group(group, Signal::KILL);
    let _ = child.kill();
    let _ = exit.readable().await?;
    child.wait()
}

/// One of the process's output streams, and the log that it goes to.
struct Pipe {
    fd: AsyncFd<OwnedFd>,
    log: LogWriter,
    unannounced: Option<Output>,
}

impl Pipe {
    fn new(fd: Option<OwnedFd>, output: Output, spawn: &Spawn) -> io::Result<Self> {
        let fd = fd.ok_or(io::ErrorKind::BrokenPipe)?;
        rustix::io::ioctl_fionbio(&fd, true)?;
        let head_start = if spawn.announce_output { READERS_HEAD_START } else { Duration::ZERO };
        Ok(Pipe {
            fd: watch_readable(fd)?,
            log: LogWriter::new(spawn.logs.clone(), output, spawn.log_bytes, head_start),
            unannounced: spawn.announce_output.then_some(output),
        })
    }

    async fn pump(mut self, mut has_ended: watch::Receiver<()>, report: &impl Fn(Progress)) {
        let copy_until_closed = async {
            loop {
                self.log.make_room().await;
                match self.fd.async_io(Interest::READABLE, |fd| read(fd, PIPE_BYTES)).await {
                    Ok(bytes) if !bytes.is_empty() => self.write(&bytes, report),
                    _ => return,
                }
            }
        };
        tokio::select! {
            biased;
            _ = has_ended.changed() => {}
            () = copy_until_closed => return,
        }
        // Take what is there, and no more: a child that left the group could hold the pipe open for ever.
        if let Ok(waiting @ 1..) = rustix::io::ioctl_fionread(&self.fd)
            && let Ok(bytes) = read(self.fd.get_ref(), waiting as usize)
        {
            self.write(&bytes, report);
        }
    }

    fn write(&mut self, bytes: &[u8], report: &impl Fn(Progress)) {
        self.log.write(bytes);
        if let Some(output) = self.unannounced.take() {
            report(Progress::Wrote(output));
        }
    }
}

#[expect(unsafe_code, reason = "Tokio cannot know that the descriptor is owned")]
fn watch_readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same descriptor, until the `AsyncFd` drops it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

fn read(fd: &OwnedFd, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(most);
    rustix::io::read(fd, spare_capacity(&mut bytes))?;
    Ok(bytes)
}
