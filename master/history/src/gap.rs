//! What is in doubt once a history has lost a part of itself.

use serde::{Deserialize, Serialize};
use tender_core::history::Mark;
use tender_protocol::FrameworkId;

use crate::tables::{FrameworkRow, State};

/// The stretch of the past that covers all that a history lacks.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Gap {
    /// The last batch before it.
    pub(crate) after: u64,
    pub(crate) until: Mark,
}

impl Gap {
    pub(crate) const WARNING: &str = "this master has lost a part of its history; if another master has it, empty this master's directory and --join again";

    /// The least gap that covers this one and any other.
    pub(crate) fn with(self, other: Option<Gap>) -> Gap {
        let Gap { after, until } = other.unwrap_or(self);
        let until =
            Mark { framework: until.framework.max(self.until.framework), at: until.at.max(self.until.at) };
        Gap { after: after.min(self.after), until }
    }
}

impl State {
    pub(crate) fn note_gap(&mut self, gap: Gap) {
        self.gap = Some(gap.with(self.gap));
    }

    /// Whether a framework with this id can have begun before the end of the gap.
    pub(crate) fn may_lack_row(&self, id: FrameworkId) -> bool {
        self.gap.is_some_and(|gap| id <= gap.until.framework)
    }

    /// Whether the framework may have had tasks that its row does not count.
    pub(crate) fn may_lack_tasks(&self, row: &FrameworkRow) -> bool {
        let has_ended_before = row.record.end.is_some() && self.gap.is_some_and(|gap| row.batch <= gap.after);
        row.record.predates_history || (self.may_lack_row(row.id) && !has_ended_before)
    }
}
