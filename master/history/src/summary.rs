//! What some tasks add to their framework's counts and to the hours' totals.

use std::collections::BTreeMap;

use tender_core::history::{Counts, Hour, Tally};
use tender_protocol::messages::records::TaskRecord;

#[derive(Default)]
pub(crate) struct Summary {
    pub(crate) counts: Counts,
    pub(crate) hours: BTreeMap<Hour, Tally>,
}

impl Summary {
    pub(crate) fn add(&mut self, task: &TaskRecord) {
        self.counts.add(Counts::of(task.id, task.state));
        for hour in Hour::all_of(task) {
            self.hours.entry(hour).or_default().add_task(task, hour.period());
        }
    }
}
