//! Removing the rows that are damaged, so that they hold up neither the other rows nor what is yet to be written.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use anyhow::Result;
use redb::Table;
use tender_core::history::Mark;
use tender_protocol::{FrameworkId, Time};
use tender_sys::Clock;

use crate::gap::Gap;
use crate::tables::{FrameworkRow, Raw, Rows, Tables, framework_in, is_sound, number_key};
use crate::writing::Writer;

/// Removes every row that fails its checksum, and gives the gap that this leaves.
pub(crate) fn remove_damaged(tables: &mut Tables<Table<'_, Raw, Raw>>) -> Result<Gap> {
    let mut lost = BTreeSet::new();
    tables.frameworks.retain(|key, row| {
        let is_kept = is_sound(row);
        if !is_kept {
            lost.extend(framework_in(key));
        }
        is_kept
    })?;
    tables
        .chunks
        .retain(|key, row| is_sound(row) && framework_in(key).is_some_and(|id| !lost.contains(&id)))?;
    for table in [&mut tables.state, &mut tables.hours, &mut tables.workers] {
        table.retain(|_, row| is_sound(row))?;
    }
    Ok(left_by_damage(lost.last().copied().unwrap_or(FrameworkId(0)), Clock::start().now()))
}

/// The gap after damage to any totals, and to the rows of frameworks up to this one.
pub(crate) fn left_by_damage(framework: FrameworkId, at: Time) -> Gap {
    Gap { after: 0, until: Mark { framework, at } }
}

impl Writer<'_> {
    /// Makes the indexes and the sizes again from the frameworks and their chunks.
    pub(crate) fn reindex(&mut self) -> Result<()> {
        self.tables.owners.retain(|_, _| false)?;
        self.tables.names.retain(|_, _| false)?;
        self.state.bytes.clear();
        let mut after = Unbounded;
        loop {
            let next: Option<FrameworkRow> =
                self.tables.frameworks.rows((after, Unbounded))?.next().transpose()?;
            let Some(row) = next else { return Ok(()) };
            after = Excluded(number_key(row.id.0));
            let (mut chunk_bytes, mut listed) = (0, 0);
            for chunk in self.tables.chunks_of(row.id)? {
                let chunk = chunk?;
                chunk_bytes += chunk.disk_bytes();
                listed += chunk.tasks()?.iter().filter(|charged| !charged.task.id.is_driver()).count() as u64;
            }
            let unlisted = row.counts.all.saturating_sub(listed);
            self.put_framework(FrameworkRow { chunk_bytes, unlisted, charged: 0, ..row })?;
        }
    }
}
