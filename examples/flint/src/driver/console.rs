//! What Flint shows on standard error: a bar for each stage, notes, and what executors print.
//!
//! It is written by other threads, since a paused terminal must not stall the connections.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tender_sdk::Download;

use super::Reply;
use crate::scheduler::Progress;
use crate::wire::NodeId;
use crate::{Error, transfer};

/// The most progress bars at once. Those of older stages make way.
const MAX_BARS: usize = 12;
/// How much of an executor's unfinished line is held back.
const MAX_HELD_BYTES: usize = 64 << 10;

/// What the console's thread is to show.
enum Message {
    Progress(Progress),
    Note(String),
    /// The bars are cleared before the program hears of the end, and prints its results.
    JobEnded(Reply, Result<(), Error>),
}

/// The event loop's handle on the thread that writes to standard error. Dropping it waits for that thread.
pub(super) struct Console {
    bars: MultiProgress,
    quiet: bool,
    shows_bars: bool,
    messages: Option<mpsc::Sender<Message>>,
    thread: Option<JoinHandle<()>>,
}

impl Console {
    pub(super) fn start(quiet: bool) -> io::Result<Self> {
        let target = if quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let bars = MultiProgress::with_draw_target(target);
        let (sender, messages) = mpsc::channel();
        let mut screen = Screen { bars: bars.clone(), stages: VecDeque::new(), count: 0 };
        let show = move || {
            for message in messages {
                screen.show(message);
            }
        };
        let thread = std::thread::Builder::new().name("flint-console".into()).spawn(show)?;
        Ok(Console {
            shows_bars: !bars.is_hidden(),
            bars,
            quiet,
            messages: Some(sender),
            thread: Some(thread),
        })
    }

    pub(super) fn progress(&self, progress: Progress) {
        if self.shows_bars {
            self.send(Message::Progress(progress));
        }
    }

    pub(super) fn note(&self, note: String) {
        if !self.quiet {
            self.send(Message::Note(note));
        }
    }

    pub(super) fn job_ended(&self, reply: Reply, outcome: Result<(), Error>) {
        self.send(Message::JobEnded(reply, outcome));
    }

    /// Shows one of an executor's streams, in whole lines.
    pub(super) fn follow(&self, mut output: Download) -> impl Future<Output = ()> + use<> {
        let bars = self.bars.clone();
        let print = move |text: Vec<u8>| {
            let bars = bars.clone();
            transfer::blocking(move || bars.suspend(|| io::stderr().write_all(&text)))
        };
        async move {
            let mut held = Vec::new();
            while let Ok(Some(bytes)) = output.next().await {
                held.extend_from_slice(&bytes);
                let whole = memchr::memrchr(b'\n', &held).map_or(0, |last| last + 1);
                let rest =
                    held.split_off(if held.len() > MAX_HELD_BYTES + whole { held.len() } else { whole });
                let _ = print(std::mem::replace(&mut held, rest)).await;
            }
            if !held.is_empty() {
                let _ = print([&held[..], b"\n"].concat()).await;
            }
        }
    }

    fn send(&self, message: Message) {
        if let Some(messages) = &self.messages {
            let _ = messages.send(message);
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.messages = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The progress bars, as the console's thread keeps them.
struct Screen {
    bars: MultiProgress,
    stages: VecDeque<(NodeId, ProgressBar)>,
    /// How many bars there have been, which numbers the stages.
    count: usize,
}

impl Screen {
    fn show(&mut self, message: Message) {
        match message {
            Message::Progress(progress) => {
                let bar = self.bar_for(&progress);
                bar.set_position(progress.done as u64);
                if progress.done == progress.tasks {
                    bar.finish();
                }
            }
            Message::Note(note) => drop(self.bars.suspend(|| writeln!(io::stderr(), "flint: {note}"))),
            Message::JobEnded(reply, outcome) => {
                self.keep_bars(0);
                let _ = reply.send(outcome);
            }
        }
    }

    /// The bar of a stage. A stage that has to run again gets a new one.
    fn bar_for(&mut self, progress: &Progress) -> ProgressBar {
        if let Some((_, bar)) =
            self.stages.iter().find(|(stage, bar)| *stage == progress.stage && !bar.is_finished())
        {
            return bar.clone();
        }
        self.keep_bars(MAX_BARS - 1);
        self.count += 1;
        let style = ProgressStyle::with_template("{prefix:26} [{bar:24}] {pos}/{len} in {elapsed}");
        let bar = self.bars.add(ProgressBar::new(progress.tasks as u64));
        bar.set_style(style.expect("the template is valid").progress_chars("=> "));
        bar.set_prefix(format!("stage {} {}", self.count, progress.name));
        bar.enable_steady_tick(Duration::from_millis(500));
        self.stages.push_back((progress.stage, bar.clone()));
        bar
    }

    /// Removes all but the newest `count` bars.
    fn keep_bars(&mut self, count: usize) {
        for (_, bar) in self.stages.drain(..self.stages.len().saturating_sub(count)) {
            bar.finish_and_clear();
            self.bars.remove(&bar);
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.keep_bars(0);
    }
}
