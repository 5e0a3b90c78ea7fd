//! Dropping records: those that are old, and those of whoever has the most once the history is too large. The
//! hours' totals are never dropped.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use anyhow::Result;
use tender_core::history::Hour;
use tender_protocol::{FrameworkId, TaskId, Time, User};

use crate::tables::{Chunk, FrameworkRow, Rows, number_key};
use crate::writing::Writer;

/// How long an ended framework's row stays whatever the size limit. Without it, its late tasks could not be counted.
const LEAST_AGE: Duration = Duration::from_secs(3600);
/// How much later a repeat can put the same end, as it goes by another clock.
const CLOCK_SLACK: Duration = Duration::from_secs(60);
/// How many ranges of dropped ids a framework keeps. Beyond it, the lowest two become one.
const MOST_RANGES: usize = 1024;

/// How long the records of tasks and frameworks are kept, and how much disk space they may take.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

impl Retention {
    /// Drops nothing.
    pub const ALL: Retention = Retention { age: Duration::MAX, bytes: u64::MAX };
}

impl Writer<'_> {
    /// Drops what ended more than `age` ago.
    pub(crate) fn expire(&mut self, now: Time, elapsed: Duration, age: Duration) -> Result<()> {
        // A wall clock that jumps by a year must not cost the history. So this one gains on it only slowly.
        let clock = self.state.clock.map_or(now, |clock| now.min(clock + 2 * elapsed));
        self.state.clock = Some(clock);
        let is_old = |time: Time| clock.since(time) > age;
        let mut after = Unbounded;
        loop {
            let next: Option<FrameworkRow> =
                self.tables.frameworks.rows((after, Unbounded))?.next().transpose()?;
            // Ids rise with time, but a time in the future is from a wrong clock, and says nothing of those after it.
            let Some(mut row) = next.filter(|row| is_old(row.record.submitted) || row.record.submitted > now)
            else {
                break;
            };
            after = Excluded(number_key(row.id.0));
            if row.last_seen().is_some_and(is_old) && row.last_end.is_none_or(is_old) {
                self.remove_framework(row)?;
                continue;
            }
            let mut old = Vec::new();
            for chunk in self.tables.chunks_of(row.id)? {
                let chunk = chunk?;
                if is_old(chunk.span.end) {
                    old.push(chunk.key());
                }
            }
            for key in &old {
                if let Some(chunk) = self.tables.chunks.row(key)? {
                    self.drop_chunk(&mut row, &chunk)?;
                }
            }
            if !old.is_empty() {
                row.days.retain(|&day, _| !is_old(Hour(24 * (day + 1)).period().start));
                self.put_framework(row)?;
            }
        }
        Ok(())
    }

    /// Drops the oldest records of the user who has the most, again and again, until all fit in `most` bytes.
    pub(crate) fn trim(&mut self, most: u64) -> Result<()> {
        // Each user's first framework that may have something to drop; nothing once none has.
        let mut next = BTreeMap::<User, Option<FrameworkId>>::new();
        while self.state.bytes.values().sum::<u64>() > most {
            let users = self.state.bytes.iter().filter(|(user, _)| next.get(*user) != Some(&None));
            let Some((user, _)) = users.max_by_key(|(_, bytes)| **bytes) else { break };
            let user = user.clone();
            let from = next.get(&user).copied().flatten().unwrap_or(FrameworkId(0));
            let oldest = self.tables.owned_by(&user, &(from..=FrameworkId(u64::MAX)))?.next().transpose()?;
            let from = oldest.map(|id| self.drop_from(id)).transpose()?;
            next.insert(user, from);
        }
        Ok(())
    }

    /// Drops a framework's first chunk, or else its row if that may go. Gives the framework to look at next.
    fn drop_from(&mut self, id: FrameworkId) -> Result<FrameworkId> {
        match (self.tables.framework(id)?, self.first_chunk(id)?) {
            (Some(mut row), Some(chunk)) => {
                self.drop_chunk(&mut row, &chunk)?;
                self.put_framework(row)?;
                return Ok(id);
            }
            (Some(row), None)
                if row.last_seen().is_some_and(|seen| Some(seen + LEAST_AGE) < self.state.clock) =>
            {
                self.remove_framework(row)?;
            }
            _ => {}
        }
        Ok(FrameworkId(id.0 + 1))
    }

    /// Removes a chunk, and keeps only the ids of its tasks.
    fn drop_chunk(&mut self, row: &mut FrameworkRow, chunk: &Chunk) -> Result<()> {
        row.unlist(chunk.tasks()?.iter().map(|charged| charged.task.id));
        row.blur();
        self.remove_chunk(row, chunk)
    }
}

impl FrameworkRow {
    /// Notes tasks that are counted and have no record. Those between them may still be running.
    pub(crate) fn unlist(&mut self, tasks: impl IntoIterator<Item = TaskId>) {
        let mut ranges = std::mem::take(&mut self.dropped);
        for id in tasks {
            self.unlisted += u64::from(!id.is_driver());
            ranges.push(id..=id);
        }
        ranges.sort_by_key(|ids| *ids.start());
        for ids in ranges {
            let follows =
                |last: TaskId| TaskId { number: last.number.saturating_add(1), ..last } >= *ids.start();
            let joined = self.dropped.pop_if(|last| follows(*last.end()));
            self.dropped.push(joined.map_or(ids.clone(), |last| *last.start()..=*last.end().max(ids.end())));
        }
    }

    /// Keeps the ranges few, once old records go. The lowest gaps are then of tasks that are long over, or very long.
    fn blur(&mut self) {
        if let Some(excess @ 1..) = self.dropped.len().checked_sub(MOST_RANGES) {
            let lowest = *self.dropped[0].start()..=*self.dropped[excess].end();
            self.dropped.splice(..=excess, [lowest]);
            self.blurred_until = self.last_end.map(|last| last + CLOCK_SLACK);
        }
    }
}
