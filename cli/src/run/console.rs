//! What `run` itself says, on standard error.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tender_sdk::{Reason, TaskState, Waiting};

use super::job::{Failure, Job};

/// After so many kinds of failure, only the final count tells of more.
const MOST_FAILURES_SHOWN: usize = 20;

pub(super) struct Console {
    /// Hidden unless there are several tasks and a terminal.
    bar: ProgressBar,
    quiet: bool,
    waiting: Option<Waiting>,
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
        Console { bar, quiet, waiting: None, failures_shown: HashSet::new() }
    }

    /// For those who write between the bar's updates.
    pub(super) fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    pub(super) fn show_progress(&self, job: &Job) {
        if self.bar.is_hidden() {
            return;
        }
        let failed = if job.failed() > 0 { format!(", {} failed", job.failed()) } else { String::new() };
        self.bar.set_position(job.ended());
        self.bar.set_message(match &self.waiting {
            Some(waiting) if job.running() == 0 => format!("waiting: {waiting}"),
            _ => format!("{} running{failed}", job.running()),
        });
    }

    pub(super) fn note_wait(&mut self, waiting: Option<Waiting>) {
        let kind = |waiting: &Option<Waiting>| waiting.as_ref().map(std::mem::discriminant);
        if let Some(reason) = &waiting
            && kind(&waiting) != kind(&self.waiting)
            && self.bar.is_hidden()
            && !self.quiet
        {
            say(&self.bar, format_args!("waiting: {reason}"));
        }
        self.waiting = waiting;
    }

    /// Tells of the first failure of each kind.
    pub(super) fn note_failure(&mut self, failure: &Failure, sequel: &'static str) {
        let has_room = !self.quiet && self.failures_shown.len() < MOST_FAILURES_SHOWN;
        if has_room && self.failures_shown.insert((failure.state, failure.reason.clone(), sequel)) {
            say(&self.bar, format_args!("{failure}{sequel}"));
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

pub(super) fn say(bar: &ProgressBar, message: std::fmt::Arguments<'_>) {
    let _ = bar.suspend(|| io::stderr().write_all(format!("tender: {message}\n").as_bytes()));
}
