//! Copying a process's output to its logs.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use tender_protocol::Output;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

use super::{Progress, Spawn};
use crate::logs::LogWriter;

/// How long the scheduler that is told of output has to begin reading it, before any is rotated away.
const READERS_HEAD_START: Duration = Duration::from_secs(2);
const PIPE_BYTES: usize = 64 << 10;

/// One of the process's output streams, and the log that it goes to.
pub(super) struct Pipe {
    fd: AsyncFd<OwnedFd>,
    log: LogWriter,
    unannounced: Option<Output>,
}

impl Pipe {
    pub(super) fn new(fd: OwnedFd, output: Output, spawn: &Spawn) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        let head_start = if spawn.announce_output { READERS_HEAD_START } else { Duration::ZERO };
        Ok(Pipe {
            fd: watch_readable(fd)?,
            log: LogWriter::new(spawn.logs.clone(), output, spawn.log_bytes, head_start),
            unannounced: spawn.announce_output.then_some(output),
        })
    }

    pub(super) async fn pump(mut self, mut has_ended: watch::Receiver<()>, report: &impl Fn(Progress)) {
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
pub(super) fn watch_readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same descriptor, until the `AsyncFd` drops it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

fn read(fd: &OwnedFd, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(most);
    rustix::io::read(fd, spare_capacity(&mut bytes))?;
    Ok(bytes)
}
