//! How often to do work that looks at the whole cluster.

use std::time::Duration;

use tender_protocol::Time;

/// The pause after such work, for each node of the tree. It keeps the work a small part of a master's time.
const REST_PER_NODE: Duration = Duration::from_micros(50);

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
