//! Copying a history, or what has changed in it, to a backup or to another master.
//!
//! The copy is a series of [`Item`]s, each encoded as a row is and preceded by its length in four big-endian bytes.

use std::cell::Cell;
use std::io::{Read, Write};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use tender_protocol::{FrameworkId, Time};

use crate::gap::Gap;
use crate::repair::left_by_damage;
use crate::tables::{
    Chunk, Damaged, FrameworkRow, HourRow, Reader, Rows, decode, encode, hour_key, number_key,
};
use crate::writing::{Writer, put};

const CUT_SHORT: &str = "the copy of the history is cut short";

#[derive(Serialize, Deserialize)]
enum Item {
    Start {
        last_batch: u64,
        /// Whether the history that it is a copy of is known to have a gap.
        has_gap: bool,
    },
    /// A framework, which all its chunks follow.
    Framework(Box<FrameworkRow>),
    Chunk(Chunk),
    Hour(Box<HourRow>),
    Workers((Time, u64)),
    /// The end, with what the copy lacks.
    End(Option<Gap>),
}

impl Reader {
    /// The last batch of those that this history has without a gap. An export after it makes the history whole.
    pub fn whole_up_to(&self) -> u64 {
        self.state.gap.map_or(self.state.last_batch, |gap| gap.after)
    }

    /// Writes all that has changed after this batch. Damaged rows are left out, and are a gap in the copy.
    pub fn export(&self, after: u64, sink: &mut dyn Write) -> Result<()> {
        let mut send = |item: Item| {
            let bytes = encode(&item)?;
            sink.write_all(&u32::try_from(bytes.len())?.to_be_bytes())?;
            anyhow::Ok(sink.write_all(&bytes)?)
        };
        send(Item::Start { last_batch: self.state.last_batch, has_gap: self.state.gap.is_some() })?;
        let (is_damaged, mut newest) = (Cell::new(false), FrameworkId(0));
        for row in sound(self.tables.frameworks.rows::<FrameworkRow>(..)?, &is_damaged) {
            let row = row?;
            newest = row.id;
            if row.batch > after {
                let chunks = self.tables.chunks_of(row.id)?;
                send(Item::Framework(row.into()))?;
                for chunk in sound(chunks, &is_damaged) {
                    send(Item::Chunk(chunk?))?;
                }
            }
        }
        for row in sound(self.tables.hours.rows::<HourRow>(..)?, &is_damaged) {
            let row = row?;
            if row.batch > after {
                send(Item::Hour(row.into()))?;
            }
        }
        for change in sound(self.tables.workers.rows(..)?, &is_damaged) {
            send(Item::Workers(change?))?;
        }
        let damage = is_damaged.get().then(|| left_by_damage(newest, self.made).with(self.state.gap));
        send(Item::End(damage.or(self.state.gap)))?;
        Ok(sink.flush()?)
    }
}

impl Writer<'_> {
    pub(crate) fn import(&mut self, source: &mut dyn Read) -> Result<()> {
        let Item::Start { last_batch, has_gap } = receive(source)? else { bail!(CUT_SHORT) };
        // A copy from a leader that has since been deposed can be older than this history.
        let is_news = last_batch >= self.state.last_batch;
        // A copy with a gap must not cost this history what it has of that gap.
        let is_poorer = |copied: u64, own: u64| has_gap && copied < own;
        let mut takes_chunks = false;
        let gap = loop {
            match receive(source)? {
                Item::Start { .. } => bail!(CUT_SHORT),
                Item::End(gap) => break gap,
                _ if !is_news => {}
                Item::Framework(row) => {
                    let old = self.tables.framework(row.id)?;
                    takes_chunks = old.as_ref().is_none_or(|old| !is_poorer(row.counts.all, old.counts.all));
                    if takes_chunks {
                        if let Some(old) = old {
                            self.remove_framework(old)?;
                        }
                        self.put_framework(FrameworkRow { charged: 0, ..*row })?;
                    }
                }
                Item::Chunk(chunk) if takes_chunks => put(&mut self.tables.chunks, &chunk.key(), &chunk)?,
                Item::Chunk(_) => {}
                Item::Hour(row) => {
                    let key = hour_key(row.hour, &row.user, &row.pool);
                    let own =
                        self.tables.hours.row::<HourRow>(&key)?.map_or(0, |own| own.tally.consumption.tasks);
                    if !is_poorer(row.tally.consumption.tasks, own) {
                        put(&mut self.tables.hours, &key, &row)?;
                    }
                }
                Item::Workers(change) => put(&mut self.tables.workers, &number_key(change.0.0), &change)?,
            }
        };
        if is_news {
            (self.state.last_batch, self.state.gap) = (last_batch, gap);
        }
        Ok(())
    }
}

/// The rows that are not damaged. `is_damaged` is set if any is.
fn sound<Row>(
    rows: impl Iterator<Item = Result<Row>>,
    is_damaged: &Cell<bool>,
) -> impl Iterator<Item = Result<Row>> {
    rows.filter(|row| {
        let is_sound = !row.as_ref().is_err_and(anyhow::Error::is::<Damaged>);
        is_damaged.update(|so_far| so_far || !is_sound);
        is_sound
    })
}

fn receive(source: &mut dyn Read) -> Result<Item> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    source.read_exact(&mut length).context(CUT_SHORT)?;
    source.take(u32::from_be_bytes(length).into()).read_to_end(&mut bytes)?;
    // It is the copy that is damaged, which must not set off a repair of this history.
    decode(&bytes).map_err(|error| anyhow!("cannot read the copy of the history: {error:#}"))
}
