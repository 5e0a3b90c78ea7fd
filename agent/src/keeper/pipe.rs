//! Copying a process's output to its logs.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use tender_protocol::Output;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Progress, Spawn};
use crate::output::logs::LogWriter;

/// How long the scheduler that is told of output has to begin reading it, before any is rotated away.
const READERS_HEAD_START: Duration = Duration::from_secs(2);
/// How long a process's children may go on writing after it has exited.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an exited process's children may be silent before they are cut off.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const PIPE_BYTES: usize = 64 << 10;

/// One of the process's output streams, and the log that it goes to.
pub(super) struct Pipe {
    fd: AsyncFd<OwnedFd>,
    log: LogWriter,
    output: Output,
    is_unannounced: bool,
    /// Whether the last write has failed.
    is_cut: bool,
}

impl Pipe {
    pub(super) fn new(fd: OwnedFd, output: Output, spawn: &Spawn) -> io::Result<Self> {
        let head_start = if spawn.announce_output { READERS_HEAD_START } else { Duration::ZERO };
        let keep_bytes =
            if spawn.keeps_stdout && output == Output::Stdout { u64::MAX } else { spawn.log_bytes };
        Ok(Pipe {
            fd: watch_stream(fd, Interest::READABLE)?,
            log: LogWriter::new(spawn.logs.clone(), output, keep_bytes, head_start),
            output,
            is_unannounced: spawn.announce_output,
            is_cut: false,
        })
    }

    /// Copies until the stream is closed or the task has ended.
    ///
    /// `life` changes when the process has exited, and closes when the task has ended. `flow` hears of each piece, and
    /// is dropped at the end.
    pub(super) async fn pump(
        mut self,
        mut life: watch::Receiver<()>,
        flow: watch::Sender<()>,
        report: &impl Fn(Progress),
    ) {
        loop {
            tokio::select! {
                biased;
                changed = life.changed() => match changed {
                    // What is on its way must not be lost to the wait for a slow reader.
                    Ok(()) => self.log.allow_one_more_segment(),
                    Err(_) => break self.take_the_rest(report),
                },
                bytes = self.next_bytes() => match bytes {
                    Some(bytes) => {
                        self.write(&bytes, report);
                        flow.send_replace(());
                    }
                    None => break,
                },
            }
        }
        if self.log.length() > 0 {
            report(self.count());
        }
    }

    /// The next piece of output, or nothing once the stream is closed. It is cancel-safe.
    async fn next_bytes(&mut self) -> Option<Vec<u8>> {
        self.log.free_space().await;
        next_bytes(&self.fd).await
    }

    /// Takes what is there, and no more: a child that left the group could hold the pipe open for ever.
    fn take_the_rest(&mut self, report: &impl Fn(Progress)) {
        if let Ok(waiting @ 1..) = rustix::io::ioctl_fionread(&self.fd)
            && let Ok(bytes) = read(self.fd.get_ref(), waiting as usize)
        {
            self.write(&bytes, report);
        }
    }

    fn write(&mut self, bytes: &[u8], report: &impl Fn(Progress)) {
        self.is_cut = self.log.write(bytes).is_err();
        if self.is_cut {
            report(self.count());
        }
        if std::mem::take(&mut self.is_unannounced) {
            report(Progress::Wrote(self.output));
        }
    }

    fn count(&self) -> Progress {
        Progress::Counted { output: self.output, bytes: self.log.length(), is_cut: self.is_cut }
    }
}

/// Waits, within bounds, until the streams that have `flow`'s senders are closed.
///
/// A process that has exited may have left its last lines with a child, as after `exec > >(tee log)`.
pub(super) async fn until_closed(mut flow: watch::Receiver<()>) {
    let flowing = async { while let Ok(Ok(())) = timeout(DRAIN_IDLE_TIMEOUT, flow.changed()).await {} };
    let _ = timeout(DRAIN_TIMEOUT, flowing).await;
}

/// The next piece that a process has written, or nothing once the stream is closed. It is cancel-safe.
pub(super) async fn next_bytes(fd: &AsyncFd<OwnedFd>) -> Option<Vec<u8>> {
    let bytes = fd.async_io(Interest::READABLE, |fd| read(fd, PIPE_BYTES)).await;
    bytes.ok().filter(|bytes| !bytes.is_empty())
}

/// Makes a stream one that never blocks, and registers it with the runtime.
pub(super) fn watch_stream(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    register(fd, interest)
}

/// Registers a descriptor with the runtime, so that it can be awaited.
pub(super) fn watch_readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    register(fd, Interest::READABLE)
}

#[expect(unsafe_code, reason = "Tokio cannot know that the descriptor is owned")]
fn register(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same descriptor, until the `AsyncFd` drops it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

fn read(fd: &OwnedFd, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(most);
    rustix::io::read(fd, spare_capacity(&mut bytes))?;
    Ok(bytes)
}
