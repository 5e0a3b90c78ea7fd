//! Copying a history, or what has changed in it, to a backup or to another master.
//!
//! The copy is a series of [`Item`]s, each encoded as a row is and preceded by its length in four big-endian bytes.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tender_protocol::Time;

use crate::tables::{Chunk, FrameworkRow, HourRow, Reader, Rows, decode, encode, hour_key, number_key};
use crate::writing::{Writer, put};

const CUT_SHORT: &str = "the copy of the history is cut short";

#[derive(Serialize, Deserialize)]
enum Item {
    Start {
        last_batch: u64,
        has_gap: bool,
    },
    /// A framework, which all its chunks follow.
    Framework(Box<FrameworkRow>),
    Chunk(Chunk),
    Hour(Box<HourRow>),
    Workers((Time, u64)),
    End,
}

impl Reader {
    /// The last batch of those that this history has without a gap. An export after it makes the history whole.
    pub fn whole_up_to(&self) -> u64 {
        if self.state.has_gap { 0 } else { self.state.last_batch }
    }

    /// Writes all that has changed after this batch.
    pub fn export(&self, after: u64, sink: &mut dyn Write) -> Result<()> {
        let mut send = |item: Item| {
            let bytes = encode(&item)?;
            sink.write_all(&u32::try_from(bytes.len())?.to_be_bytes())?;
            anyhow::Ok(sink.write_all(&bytes)?)
        };
        send(Item::Start { last_batch: self.state.last_batch, has_gap: self.state.has_gap })?;
        for row in self.tables.frameworks.rows::<FrameworkRow>(..)? {
            let row = row?;
            if row.batch > after {
                let chunks = self.tables.chunks_of(row.id)?;
                send(Item::Framework(row.into()))?;
                for chunk in chunks {
                    send(Item::Chunk(chunk?))?;
                }
            }
        }
        for row in self.tables.hours.rows::<HourRow>(..)? {
            let row = row?;
            if row.batch > after {
                send(Item::Hour(row.into()))?;
            }
        }
        for change in self.tables.workers.rows(..)? {
            send(Item::Workers(change?))?;
        }
        send(Item::End)?;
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
        loop {
            match receive(source)? {
                Item::Start { .. } => bail!(CUT_SHORT),
                Item::End => break,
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
        }
        if is_news {
            (self.state.last_batch, self.state.has_gap) = (last_batch, has_gap);
        }
        Ok(())
    }
}

fn receive(source: &mut dyn Read) -> Result<Item> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    source.read_exact(&mut length).context(CUT_SHORT)?;
    source.take(u32::from_be_bytes(length).into()).read_to_end(&mut bytes)?;
    decode(&bytes).context("cannot read the copy of the history")
}
