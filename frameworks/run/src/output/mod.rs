//! Printing what the tasks write, while they run.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytesize::ByteSize;
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};
use tender_framework_base::lines::{Lines, Style};
use tender_sdk::program::{blocking, lock};
use tender_sdk::{
    AgentId, Download, InheritedTask, Output, Reason, Scheduler, Status, TaskId, TaskState, limits,
};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::task::JoinSet;

use super::console::say;
use super::job::index_of;

/// How many streams of ended tasks are read at once. They have permits of their own, so that tasks that run for long
/// do not hold them up. Together with the followed streams, they leave the connection some for other requests.
const ENDED_READS: usize = limits::STREAMS as usize / 8;
/// With this many ended tasks' streams yet to be printed, no more tasks are launched.
const MAX_BACKLOG: usize = 4096;
const STREAMS: [Output; 2] = [Output::Stdout, Output::Stderr];

/// The output streams of a job's tasks, each of which is printed by an async task of its own.
pub(super) struct Outputs {
    scheduler: Scheduler,
    printer: Arc<Printer>,
    printing: JoinSet<(TaskId, Output, io::Result<Loss>)>,
    /// The live tasks that have written something. Each channel gets its task's terminal state.
    live: HashMap<TaskId, watch::Sender<TaskState>>,
    bookmarks: Bookmarks,
}

/// How far one stream has been printed, and the last known state of its task.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Bookmarks {
    /// The streams that are not yet printed in full, or whose task has not ended.
    streams: BTreeMap<(TaskId, Output), Bookmark>,
    /// How many streams of tasks that succeeded could not be read in full.
    incomplete: usize,
    /// How many bytes the incomplete streams are known to lack.
    missing_bytes: u64,
    /// How many bytes this run of the driver and those before have printed to standard output.
    printed_bytes: Arc<AtomicU64>,
}

impl Bookmarks {
    pub(super) fn printed(&self) -> u64 {
        self.printed_bytes.load(Ordering::Relaxed)
    }
}

#[derive(Serialize, Deserialize)]
struct Bookmark {
    agent: AgentId,
    /// The task's index, if it is to be printed.
    tag: Option<u64>,
    offset: Arc<AtomicU64>,
    state: TaskState,
    is_printed: bool,
}

/// What the async tasks that print share.
struct Printer {
    style: Style,
    bar: ProgressBar,
    live_reads: Semaphore,
    ended_reads: Semaphore,
    /// The lock for each write, so that a full pipe blocks one thread and not many.
    writing: Mutex<()>,
    /// The lock under which a stream's offset and the count of printed bytes are moved together, and read together.
    counting: std::sync::Mutex<()>,
}

impl Outputs {
    pub(super) fn new(scheduler: Scheduler, style: Style, bar: ProgressBar, bookmarks: Bookmarks) -> Self {
        let printer = Arc::new(Printer {
            style,
            bar,
            live_reads: Semaphore::new(limits::FOLLOWED_STREAMS),
            ended_reads: Semaphore::new(ENDED_READS),
            writing: Mutex::default(),
            counting: std::sync::Mutex::default(),
        });
        Outputs { scheduler, printer, printing: JoinSet::new(), live: HashMap::new(), bookmarks }
    }

    /// Goes on where an earlier driver stopped. Only that one may have heard which of its tasks have written, so
    /// every inherited task is read.
    pub(super) fn resume(&mut self, inherited: &[InheritedTask]) {
        let unprinted = self.bookmarks.streams.iter().filter(|(_, bookmark)| !bookmark.is_printed);
        let unprinted: Vec<_> = unprinted.map(|(&key, _)| key).collect();
        for (task, output) in unprinted {
            self.print(task, output);
        }
        let may_have_logs = |task: &&InheritedTask| {
            use TaskState::*;
            matches!(task.state, Running | Finished | Failed | Killed | Preempted)
        };
        for task in inherited.iter().filter(may_have_logs) {
            for output in STREAMS {
                self.follow(
                    task.id,
                    task.agent,
                    task.name.as_ref().and_then(|name| index_of(name.as_str())),
                    output,
                );
            }
        }
    }

    /// Lends the bookmarks at a moment when their offsets agree with their count of printed bytes.
    pub(super) fn with_bookmarks<T>(&self, read: impl FnOnce(&Bookmarks) -> T) -> T {
        let _counting = lock(&self.printer.counting);
        read(&self.bookmarks)
    }

    /// A value that changes whenever the bookmarks do.
    pub(super) fn progress(&self) -> (usize, u64) {
        let offsets = self.bookmarks.streams.values().map(|bookmark| bookmark.offset.load(Ordering::Relaxed));
        (self.backlog(), offsets.sum())
    }

    /// Begins to print a stream that a task has written to, or takes in the task's end.
    pub(super) fn update(&mut self, status: &Status, index: Option<u64>) {
        if let Some(Reason::Wrote(output)) = status.reason {
            self.follow(status.task, status.agent, index, output);
        } else if status.state.is_terminal() {
            if let Some(state) = self.live.remove(&status.task) {
                state.send_replace(status.state);
            }
            for output in STREAMS {
                self.mark(status.task, output, |bookmark| bookmark.state = status.state);
            }
        }
    }

    /// Begins to print a stream, unless it has a bookmark already.
    fn follow(&mut self, task: TaskId, agent: AgentId, index: Option<u64>, output: Output) {
        if let Entry::Vacant(entry) = self.bookmarks.streams.entry((task, output)) {
            entry.insert(Bookmark {
                agent,
                tag: index.filter(|_| self.printer.style == Style::Tagged),
                offset: Arc::default(),
                state: TaskState::Running,
                is_printed: false,
            });
            self.print(task, output);
        }
    }

    /// Spawns the printing of a stream from its bookmark.
    fn print(&mut self, task: TaskId, output: Output) {
        let Bookmark { agent, tag, offset, state, .. } = &self.bookmarks.streams[&(task, output)];
        let state = if state.is_terminal() {
            watch::Sender::new(*state).subscribe()
        } else {
            self.live.entry(task).or_insert_with(|| watch::Sender::new(*state)).subscribe()
        };
        let download = self.scheduler.output_from(task, *agent, output, offset.load(Ordering::Relaxed));
        let offset = offset.clone();
        let lines = Lines::new(self.printer.style, *tag);
        let total = self.bookmarks.printed_bytes.clone();
        let printed =
            self.printer.clone().print(Stream { task, output, download, offset, total, state, lines });
        self.printing.spawn(async move { (task, output, printed.await) });
    }

    /// Changes a stream's bookmark, and drops it once the stream is printed and its task has ended.
    fn mark(&mut self, task: TaskId, output: Output, change: impl FnOnce(&mut Bookmark)) {
        let streams = &mut self.bookmarks.streams;
        let Some(bookmark) = streams.get_mut(&(task, output)) else { return };
        change(bookmark);
        if bookmark.is_printed && bookmark.state.is_terminal() {
            streams.remove(&(task, output));
        }
    }

    /// How many streams are not yet printed in full.
    pub(super) fn backlog(&self) -> usize {
        self.printing.len()
    }

    /// Whether so much output waits to be printed that no more tasks should be launched.
    pub(super) fn is_behind(&self) -> bool {
        self.backlog() > MAX_BACKLOG + 2 * self.live.len()
    }

    /// Whether some live tasks' output has to wait.
    pub(super) fn has_unfollowed(&self) -> bool {
        self.live.len() > limits::FOLLOWED_STREAMS / 2 && self.backlog() > limits::FOLLOWED_STREAMS
    }

    /// How many streams of tasks that succeeded could not be read in full, and how many bytes they are known to lack.
    pub(super) fn incomplete(&self) -> (usize, u64) {
        (self.bookmarks.incomplete, self.bookmarks.missing_bytes)
    }

    /// Waits until a stream has been printed; nothing if there is none. It is cancel-safe.
    pub(super) async fn next_printed(&mut self) -> Option<io::Result<()>> {
        let joined = self.printing.join_next().await?.map_err(io::Error::other);
        Some(joined.and_then(|(task, output, loss)| {
            if let Some(bytes) = loss? {
                self.bookmarks.incomplete += 1;
                self.bookmarks.missing_bytes += bytes;
            }
            self.mark(task, output, |bookmark| bookmark.is_printed = true);
            Ok(())
        }))
    }
}

/// How many bytes at the least are missing from the printed stream of a task that succeeded. There is no loss if the
/// stream is complete, or if its task did not succeed and so is reported anyway.
type Loss = Option<u64>;

/// One stream that is being printed.
struct Stream {
    task: TaskId,
    output: Output,
    download: Download,
    /// The offset of the first byte that has not been printed.
    offset: Arc<AtomicU64>,
    /// The count of all the bytes that the job has printed to standard output.
    total: Arc<AtomicU64>,
    state: watch::Receiver<TaskState>,
    lines: Lines,
}

impl Stream {
    /// Waits for the task's terminal state.
    async fn end(&mut self) -> Option<TaskState> {
        self.state.wait_for(|state| state.is_terminal()).await.ok().map(|state| *state)
    }
}

impl Printer {
    /// Prints a stream to its end. It fails only if this process's own output does.
    async fn print(self: Arc<Self>, mut stream: Stream) -> io::Result<Loss> {
        let _permit = tokio::select! {
            permit = self.live_reads.acquire() => permit,
            permit = async { stream.end().await; self.ended_reads.acquire().await } => permit,
        };
        let outcome = loop {
            let ready = match stream.download.next().await {
                Ok(Some(bytes)) => stream.lines.push(&bytes),
                Ok(None) => break Ok(()),
                Err(error) => break Err(error),
            };
            self.write(&stream, ready).await?;
        };
        let rest = stream.lines.finish();
        self.write(&stream, rest).await?;

        let Stream { task, output, .. } = stream;
        let warning = match (outcome, stream.download.skipped()) {
            (Ok(()), 0) => return Ok(None),
            (Ok(()), bytes) => format!(
                "{} of the {output} of {task} are missing: they were rotated away, or could not be stored",
                ByteSize(bytes)
            ),
            (Err(error), _) => format!("cannot read all the {output} of {task}: {error}"),
        };
        let bar = self.bar.clone();
        blocking(move || say(&bar, warning)).await;
        // A task that failed is reported or tried again anyway.
        let has_succeeded = stream.end().await == Some(TaskState::Finished);
        Ok(has_succeeded.then(|| stream.download.skipped()))
    }

    /// Prints what a stream's lines have given, and advances its bookmark.
    async fn write(&self, stream: &Stream, bytes: Vec<u8>) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let length = bytes.len() as u64;
        let end = stream.download.offset() - stream.lines.held_back() as u64;
        let _writing = self.writing.lock().await;
        self.write_out(stream.output, bytes).await?;
        let _counting = lock(&self.counting);
        stream.offset.store(end, Ordering::Relaxed);
        if stream.output == Output::Stdout {
            stream.total.fetch_add(length, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Writes to this process's own output, on another thread since that can block.
    async fn write_out(&self, output: Output, mut bytes: Vec<u8>) -> io::Result<()> {
        let bar = self.bar.clone();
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
