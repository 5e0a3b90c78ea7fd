//! What a replay could not know, and what it has assumed, in words.

use std::ops::Range;

use tender_protocol::Time;
use tender_protocol::messages::views::{FrameworkView, TaskView};

const ALWAYS: [&str; 3] = [
    "The history has no constraints, preferences, volumes or gang timeouts, so a task may run on any agent of today.",
    "Each task is asked for when it really was, even if it had waited for another to end.",
    "Each framework stays in the pool that it was last in; the policy's rules for finding a pool are not applied again.",
];
const EMPTY: &str = "The history has no task to replay in this period.";

/// The caveats that have come up so far. The numbers are of tasks, unless their names say otherwise.
#[derive(Default)]
pub(super) struct Caveats {
    notes: Vec<String>,
    pub(super) absent_agents: u64,
    pub(super) unfit: u64,
    pub(super) unknown: u64,
    unlisted: u64,
    partial_frameworks: u64,
    pending: u64,
    begun_before: u64,
    running: u64,
    without_wait: u64,
    elsewhere: u64,
    drivers: u64,
}

impl Caveats {
    pub(super) fn of(frameworks: &[FrameworkView]) -> Self {
        let mut caveats = Caveats::default();
        for framework in frameworks {
            caveats.unlisted = caveats.unlisted.saturating_add(framework.unlisted);
            caveats.pending = caveats.pending.saturating_add(framework.pending);
            caveats.partial_frameworks += u64::from(framework.are_counts_partial);
        }
        caveats
    }

    pub(super) fn note(&mut self, sentence: impl Into<String>) {
        self.notes.push(sentence.into());
    }

    /// Notes what is doubtful about a task that is replayed. `has_host` says whether the replay has its agent.
    pub(super) fn note_task(&mut self, task: &TaskView, period: &Range<Time>, has_host: bool) {
        let has_begun_before = task.launched < period.start;
        self.begun_before += u64::from(has_begun_before);
        self.running += u64::from(task.ended.is_none());
        self.without_wait += u64::from(task.wanted.is_none() && !task.id.is_driver() && !has_begun_before);
        self.elsewhere += u64::from(!has_host);
        self.drivers += u64::from(task.id.is_driver());
    }

    /// `is_empty` says whether there is no task to replay.
    pub(super) fn sentences(self, is_empty: bool) -> Vec<String> {
        let counts = [
            (self.unfit, "Tasks that fit no agent or worker of the replay, and are left out of both sides"),
            (self.unlisted, "Tasks of these frameworks that the history only counts, and that are left out"),
            (self.unknown, "Tasks whose framework or end is not known, and that are left out"),
            (self.pending, "Tasks that are still waiting, and are left out"),
            (self.partial_frameworks, "Frameworks that may have had tasks which the history lacks"),
            (
                self.begun_before,
                "Tasks that were already running at the start, and are queued again for their remaining time",
            ),
            (self.running, "Tasks that still run, and are replayed for as long as they have so far"),
            (
                self.without_wait,
                "Tasks whose wait is not known, which are left out of the real waits and are queued at their launch time",
            ),
            (
                self.drivers,
                "Drivers, which use resources but are left out of the waits and not limited by max_drivers",
            ),
            (self.elsewhere, "Tasks that ran on agents which the replay lacks"),
            (self.absent_agents, "Agents that are unreachable or drained today, and are left out"),
        ];
        let counted =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{what}: {count}."));
        let general: &[&str] = if is_empty { &[EMPTY] } else { &ALWAYS };
        general.iter().map(ToString::to_string).chain(counted).chain(self.notes).collect()
    }
}
