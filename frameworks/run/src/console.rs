//! What `run` itself says, on standard error.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::mem::Discriminant;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tender_framework_base::plain;
use tender_sdk::{Reason, TaskState, Waiting};

use super::job::{Failure, Job};

/// After so many kinds of failure, only the final count tells of more.
const MAX_FAILURES_SHOWN: usize = 20;

/// The progress bar, and the notes that are printed above it.
pub(super) struct Console {
    /// The progress bar, which is hidden unless there are several tasks and a terminal.
    bar: ProgressBar,
    quiet: bool,
    cause_of_wait: Option<Discriminant<Waiting>>,
    has_noted_backlog: bool,
    collection_notes: usize,
    failures_shown: HashSet<(TaskState, Option<Reason>, &'static str)>,
}

impl Console {
    pub(super) fn new(count: u64, quiet: bool) -> Self {
        let bar = if quiet || count <= 1 { ProgressBar::hidden() } else { ProgressBar::new(count) };
        if !bar.is_hidden() {
            let style = ProgressStyle::with_template("[{bar:24}] {pos}/{len} in {elapsed}, {wide_msg}");
            bar.set_style(style.expect("the template is valid").progress_chars("=> "));
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Console {
            bar,
            quiet,
            cause_of_wait: None,
            has_noted_backlog: false,
            collection_notes: 0,
            failures_shown: HashSet::new(),
        }
    }

    /// A handle to the progress bar, for code that prints between its updates.
    pub(super) fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    pub(super) fn show_progress(&self, job: &Job) {
        if self.bar.is_hidden() {
            return;
        }
        let failed = if job.failed() > 0 { format!(", {} failed", job.failed()) } else { String::new() };
        self.bar.set_position(job.ended());
        self.bar.set_message(format!("{} running{failed}", job.running()));
    }

    /// Tells of a wait when its cause has changed.
    pub(super) fn note_wait(&mut self, waiting: Option<Waiting>) {
        let cause = waiting.as_ref().map(std::mem::discriminant);
        if let Some(waiting) = waiting.filter(|_| cause != self.cause_of_wait) {
            self.note(format_args!("waiting: {waiting}"));
        }
        self.cause_of_wait = cause;
    }

    /// Says, once, that there are too many streams to follow all.
    pub(super) fn note_backlog(&mut self) {
        if !self.has_noted_backlog {
            self.has_noted_backlog = true;
            self.note("too many tasks are writing output to follow them all at once; the output of some is printed only when others end");
        }
    }

    /// Tells of what was wrong with the first results, even for a quiet job.
    pub(super) fn note_collected(&mut self, notes: Vec<String>) {
        for note in notes.iter().take(MAX_FAILURES_SHOWN.saturating_sub(self.collection_notes)) {
            say(&self.bar, plain(note));
        }
        self.collection_notes += notes.len();
    }

    pub(super) fn note_stop(&self, tasks: usize) {
        if tasks > 0 {
            self.note(format_args!("stopping {tasks} {}", if tasks == 1 { "task" } else { "tasks" }));
        }
    }

    /// Prints a note, unless the job is to be quiet.
    pub(super) fn note(&self, message: impl Display) {
        if !self.quiet {
            say(&self.bar, message);
        }
    }

    /// Tells of the first failure of each kind.
    pub(super) fn note_failure(&mut self, failure: &Failure, consequence: &'static str) {
        let is_under_limit = self.failures_shown.len() < MAX_FAILURES_SHOWN;
        if is_under_limit && self.failures_shown.insert((failure.state, failure.reason.clone(), consequence))
        {
            self.note(format_args!("{failure}{consequence}"));
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Prints a note above the progress bar, even for a quiet job.
pub(super) fn say(bar: &ProgressBar, message: impl Display) {
    let _ = bar.suspend(|| io::stderr().write_all(format!("tender: {message}\n").as_bytes()));
}
