//! How often to do work that looks at the whole cluster, or at most of its frameworks.

use std::time::Duration;

use tender_protocol::Time;

/// The pause of a [`Pace`], for each node of the tree. It keeps the work a small part of a master's time.
const REST_PER_NODE: Duration = Duration::from_micros(50);

/// Passing over no more than this many frameworks is no scan.
const FEW: u32 = 64;
const REST_PER_FRAMEWORK: Duration = Duration::from_micros(200);
/// The longest pause after a scan. It is well below the time between reviews of preemption, so that one of shares fits in between.
const LONGEST_REST: Duration = Duration::from_millis(200);

/// Work that is due after a change, but not too soon after the last time.
#[derive(Default)]
pub(crate) struct Pace {
    changes_seen: u64,
    not_before: Time,
}

impl Pace {
    /// When the work is due; nothing if the count of changes is as it was the last time.
    pub(crate) fn deadline(&self, changes: u64) -> Option<Time> {
        (changes != self.changes_seen).then_some(self.not_before)
    }

    /// Notes that the work has been done, and puts off the next time by a pause that grows with `nodes`.
    pub(crate) fn rest(&mut self, changes: u64, now: Time, at_least: Duration, nodes: usize) {
        *self = Pace { changes_seen: changes, not_before: now + at_least.max(REST_PER_NODE * nodes as u32) };
    }
}

/// Spaces out the passes that go over many frameworks without serving them.
///
/// Capacity that is too small for the hundreds ahead reaches one behind them only after each has had its turn, and the next
/// larger capacity puts them all back in the order. So after such a *scan*, the next one waits, and small capacity collects
/// for it. Nobody is served out of turn, and scans take a bounded part of the time.
#[derive(Default)]
pub(crate) struct ScanThrottle {
    /// How many frameworks were passed over since the last pass that came to its end.
    passed_over: u32,
    not_before: Time,
    pub(crate) never_rests: bool,
}

impl ScanThrottle {
    /// Counts a framework that could not be served. If the rest must wait, it says until when.
    pub(crate) fn pass_over(&mut self, now: Time) -> Option<Time> {
        self.passed_over = self.passed_over.saturating_add(1);
        (self.passed_over > FEW && now < self.not_before).then_some(self.not_before)
    }

    pub(crate) fn end_pass(&mut self, now: Time) {
        let passed_over = std::mem::take(&mut self.passed_over);
        if passed_over > FEW && !self.never_rests {
            self.not_before = self.not_before.max(now + (REST_PER_FRAMEWORK * passed_over).min(LONGEST_REST));
        }
    }
}
