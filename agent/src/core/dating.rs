//! The times of steps that the agent has not seen as they happened.
//!
//! A task is charged until its end, so an end that nobody has seen is dated when the task was last known to be alive.

use std::time::Duration;

use tender_protocol::{TaskId, Time};

use super::{Core, Record};

/// How often the journal notes that the live tasks are alive. That much of a task's life can go uncharged.
pub(super) const ALIVE_INTERVAL: Duration = Duration::from_secs(60);

impl Core {
    /// Journals that the live tasks are alive, if that is due.
    pub(super) fn note_alive(&mut self) {
        if self.now < self.alive_due {
            return;
        }
        self.alive_due = self.now + ALIVE_INTERVAL;
        if self.state.live().next().is_some() {
            self.record(Record::Alive(self.now));
        }
    }

    /// The latest time at which all live tasks are known to have been alive.
    pub(super) fn watched_until(&self) -> Time {
        if self.is_watching { self.now } else { self.state.last_alive().unwrap_or_default() }
    }

    /// The time for an end that a keeper of version 1 has seen, but has not dated.
    ///
    /// An agent of version 1 never noted its tasks alive. After its upgrade, their last steps could be months old.
    pub(super) fn time_of_undated_end(&self) -> Time {
        if self.state.last_alive().is_some() { self.watched_until() } else { self.now }
    }

    /// The time of a task's latest step, for news of which only the order is known.
    pub(super) fn last_step_of(&self, id: TaskId) -> Time {
        self.state.get(id).map_or(self.now, |task| task.last_step())
    }
}
