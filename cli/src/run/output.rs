//! Printing what the tasks write, while they run.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use bytesize::ByteSize;
use indicatif::ProgressBar;
use tender_protocol::io::blocking;
use tender_protocol::limits;
use tender_sdk::{Download, Output, Reason, Scheduler, Status, TaskId};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::task::JoinSet;

use super::console::{Console, say};

/// Together these leave the connection some streams for other requests. Tasks that have ended have places of
/// their own, so that their output is not held up by tasks that run for long.
const LIVE_READS: usize = limits::STREAMS as usize * 3 / 4;
const ENDED_READS: usize = limits::STREAMS as usize / 8;
/// With this many ended tasks' streams yet to be printed, no more tasks are launched.
const MOST_BACKLOG: usize = 4096;
/// A line that is longer is printed in parts.
const LONGEST_LINE: usize = 1 << 20;

pub(super) struct Outputs {
    scheduler: Scheduler,
    printer: Arc<Printer>,
    printing: JoinSet<io::Result<()>>,
    /// The live tasks that have written something. A task's channel closes when it ends.
    live: HashMap<TaskId, watch::Sender<()>>,
}

struct Printer {
    /// Keeps several tasks from mixing within a line.
    whole_lines: bool,
    live_reads: Semaphore,
    ended_reads: Semaphore,
    /// Held for each write, so that a full pipe blocks one thread and not many.
    turn: Mutex<()>,
}

impl Outputs {
    pub(super) fn new(scheduler: Scheduler, tasks: u64) -> Self {
        let (live_reads, ended_reads) = (Semaphore::new(LIVE_READS), Semaphore::new(ENDED_READS));
        let printer =
            Arc::new(Printer { whole_lines: tasks > 1, live_reads, ended_reads, turn: Mutex::new(()) });
        Outputs { scheduler, printer, printing: JoinSet::new(), live: HashMap::new() }
    }

    pub(super) fn update(&mut self, status: &Status, console: &Console) {
        if status.state.is_terminal() {
            self.live.remove(&status.task);
        } else if let Some(Reason::Wrote(output)) = status.reason {
            let stream = Stream {
                task: status.task,
                output,
                download: self.scheduler.output(status, output),
                bar: console.bar(),
            };
            let ended = self.live.entry(status.task).or_default().subscribe();
            self.printing.spawn(self.printer.clone().print(stream, ended));
        }
    }

    /// How many streams are not yet printed in full.
    pub(super) fn backlog(&self) -> usize {
        self.printing.len()
    }

    pub(super) fn is_behind(&self) -> bool {
        self.backlog() > MOST_BACKLOG + 2 * self.live.len()
    }

    /// Waits until a stream is printed in full; nothing if there is none. It is cancel-safe.
    pub(super) async fn next_printed(&mut self) -> Option<io::Result<()>> {
        Some(self.printing.join_next().await?.map_err(io::Error::other).flatten())
    }
}

struct Stream {
    task: TaskId,
    output: Output,
    download: Download,
    bar: ProgressBar,
}

impl Printer {
    /// Fails only if this process's own output does.
    async fn print(self: Arc<Self>, mut stream: Stream, mut ended: watch::Receiver<()>) -> io::Result<()> {
        let _place = tokio::select! {
            place = self.live_reads.acquire() => place,
            place = async { let _ = ended.changed().await; self.ended_reads.acquire().await } => place,
        };
        let mut pending = Vec::new();
        let outcome = loop {
            match stream.download.next().await {
                Ok(Some(bytes)) => pending.extend_from_slice(&bytes),
                Ok(None) => break Ok(()),
                Err(error) => break Err(error),
            }
            let ready = match pending.iter().rposition(|&byte| byte == b'\n') {
                _ if !self.whole_lines => pending.len(),
                Some(newline) => newline + 1,
                None if pending.len() > LONGEST_LINE => pending.len(),
                None => 0,
            };
            let rest = pending.split_off(ready);
            self.write(&stream, std::mem::replace(&mut pending, rest)).await?;
        };
        self.write(&stream, pending).await?;

        let Stream { task, output, bar, download } = &stream;
        if let Err(error) = outcome {
            say(bar, format_args!("cannot read all the {output} of {task}: {error}"));
        } else if download.skipped() > 0 {
            let skipped = ByteSize(download.skipped());
            say(
                bar,
                format_args!(
                    "{skipped} of the {output} of {task} were rotated away before they could be read"
                ),
            );
        }
        Ok(())
    }

    async fn write(&self, stream: &Stream, mut bytes: Vec<u8>) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (output, bar, _turn) = (stream.output, stream.bar.clone(), self.turn.lock().await);
        blocking(move || {
            let (mut to, is_terminal): (Box<dyn Write>, _) = match output {
                Output::Stdout => (Box::new(io::stdout()), io::stdout().is_terminal()),
                Output::Stderr => (Box::new(io::stderr()), io::stderr().is_terminal()),
            };
            if !is_terminal || bar.is_hidden() {
                return to.write_all(&bytes).and_then(|()| to.flush());
            }
            // The bar would draw over a line that is not ended.
            if !bytes.ends_with(b"\n") {
                bytes.push(b'\n');
            }
            bar.suspend(|| to.write_all(&bytes))
        })
        .await
    }
}
