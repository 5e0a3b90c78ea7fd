//! The history's layout, which is a stored format.
//!
//! Keys are big-endian bytes. A value is a CRC-32 of the rest, the version that it is in, each as four big-endian
//! bytes, and then one of the types here.
//!
//! | Table | Key | Value |
//! |---|---|---|
//! | `state` | Empty | [`State`] |
//! | `frameworks` | A framework's id | [`FrameworkRow`] |
//! | `owners` | A user, a zero, and a framework's id | That id |
//! | `names` | A framework's name, a zero, and its user | That user, and the id of their newest such framework |
//! | `chunks` | The id of the first task | [`Chunk`] |
//! | `hours` | An hour, a user, a zero, and a pool | [`HourRow`] |
//! | `workers` | A time | That time, and the number of workers from then on |

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included};
use std::ops::{RangeBounds, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use redb::{Database, ReadOnlyTable, ReadTransaction, ReadableTable, TableDefinition};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tender_core::history::{Counts, FrameworkRecord, Hour, Period, Tally};
use tender_protocol::messages::records::{CommandLine, TaskRecord};
use tender_protocol::{Cost, FrameworkId, Name, PoolPath, TaskId, TaskState, Time, User, Version, codec};
use tender_sys::Clock;

use crate::gap::Gap;

/// The error for stored bytes that are not what was written.
#[derive(Debug, thiserror::Error)]
#[error("it is damaged")]
pub(crate) struct Damaged;

/// What is kept of the history as a whole.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) last_batch: u64,
    /// What is missing, as after the file has been lost.
    pub(crate) gap: Option<Gap>,
    /// The time by which the age of records is judged.
    pub(crate) clock: Option<Time>,
    /// The disk space of each user's frameworks and chunks.
    pub(crate) bytes: BTreeMap<User, u64>,
}

/// A framework, with what its ended tasks add up to.
#[derive(Serialize, Deserialize)]
pub(crate) struct FrameworkRow {
    pub(crate) id: FrameworkId,
    pub(crate) record: FrameworkRecord,
    pub(crate) counts: Counts,
    /// How many of the counted tasks have no record.
    pub(crate) unlisted: u64,
    pub(crate) last_end: Option<Time>,
    pub(crate) command: Option<CommandLine>,
    pub(crate) cost: Cost,
    /// How many of its processes lack from the CPU time in `cost`, and how many from the peak.
    pub(crate) unmeasured: u64,
    pub(crate) without_peak: u64,
    /// For each day, the ids between which are the tasks that have run on it, drivers aside.
    pub(crate) days: BTreeMap<u64, RangeInclusive<TaskId>>,
    /// The tasks whose records have been dropped, so that a repeat of one is still known for that.
    pub(crate) dropped: Vec<RangeInclusive<TaskId>>,
    /// If the first range of `dropped` has swallowed gaps, when that was. A task that ends later was in one of them.
    pub(crate) blurred_until: Option<Time>,
    pub(crate) chunk_bytes: u64,
    /// What the framework counts for in [`State::bytes`].
    pub(crate) charged: u64,
    /// The last batch that has changed it.
    pub(crate) batch: u64,
}

impl FrameworkRow {
    /// The latest time at which an ended framework is known to have been there.
    pub(crate) fn last_seen(&self) -> Option<Time> {
        Some(self.record.end.as_ref()?.at.or(self.last_end).unwrap_or(self.record.submitted))
    }

    pub(crate) fn has_dropped(&self, task: &TaskRecord) -> bool {
        let next = self.dropped.partition_point(|ids| *ids.end() < task.id);
        let was_in_gap = next == 0 && self.blurred_until.is_some_and(|until| task.ended > until);
        self.dropped.get(next).is_some_and(|ids| ids.contains(&task.id)) && !was_in_gap
    }
}

/// A task, with the pool that it is charged to.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Charged {
    pub(crate) pool: PoolPath,
    pub(crate) task: TaskRecord,
}

/// Neighbouring tasks of one framework. They are much alike, and so are compressed together. The other fields let a
/// search pass over them unread.
#[derive(Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub(crate) ids: RangeInclusive<TaskId>,
    /// From the first launch to the last end.
    pub(crate) span: Period,
    pub(crate) states: Vec<TaskState>,
    version: Version,
    /// The tasks by rising ids, in LZ4.
    packed: Bytes,
}

impl Chunk {
    /// Packs tasks that are sorted by id. There must be at least one.
    pub(crate) fn of(tasks: &[Charged]) -> Result<Self> {
        let (first, last) = (&tasks[0].task, &tasks[tasks.len() - 1].task);
        let (mut span, mut states) = (first.launched..first.ended, Vec::new());
        for Charged { task, .. } in tasks {
            span = span.start.min(task.launched)..span.end.max(task.ended);
            if !states.contains(&task.state) {
                states.push(task.state);
            }
        }
        let packed = lz4_flex::compress_prepend_size(&codec::encode(Version::NEWEST, &tasks)?).into();
        Ok(Chunk { ids: first.id..=last.id, span, states, version: Version::NEWEST, packed })
    }

    pub(crate) fn tasks(&self) -> Result<Vec<Charged>> {
        let bytes = lz4_flex::decompress_size_prepended(&self.packed).context(Damaged)?;
        codec::decode_stored(self.version, &bytes).context(Damaged)
    }

    pub(crate) fn key(&self) -> Vec<u8> {
        task_key(*self.ids.start())
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        disk_bytes(self.packed.len())
    }
}

/// What one user has consumed in one pool in one hour.
#[derive(Serialize, Deserialize)]
pub(crate) struct HourRow {
    pub(crate) hour: Hour,
    pub(crate) user: User,
    pub(crate) pool: PoolPath,
    pub(crate) tally: Tally,
    /// Spans the frameworks that have a part in it.
    pub(crate) frameworks: RangeInclusive<FrameworkId>,
    /// The last batch that has changed it.
    pub(crate) batch: u64,
}

/// About what a value of this length takes of the file. Shared pages are half full, and a page is a power of two.
pub(crate) fn disk_bytes(length: usize) -> u64 {
    let row = length as u64 + 96;
    if row < 2048 { 2 * row } else { row.next_power_of_two() }
}

pub(crate) fn number_key(number: u64) -> Vec<u8> {
    number.to_be_bytes().into()
}

pub(crate) fn task_key(id: TaskId) -> Vec<u8> {
    [&id.framework.0.to_be_bytes()[..], &id.incarnation.to_be_bytes(), &id.number.to_be_bytes()].concat()
}

/// The framework that a key of `frameworks` or of `chunks` belongs to.
pub(crate) fn framework_in(key: &[u8]) -> Option<FrameworkId> {
    key.first_chunk().map(|id| FrameworkId(u64::from_be_bytes(*id)))
}

/// The day of an hour, as [`FrameworkRow::days`] counts them.
pub(crate) fn day_of(hour: Hour) -> u64 {
    hour.0 / 24
}

pub(crate) fn owner_key(user: &User, id: FrameworkId) -> Vec<u8> {
    [user.as_str().as_bytes(), &[0], &id.0.to_be_bytes()].concat()
}

pub(crate) fn name_key(name: &Name, user: &str) -> Vec<u8> {
    [name.as_str().as_bytes(), &[0], user.as_bytes()].concat()
}

pub(crate) fn hour_key(hour: Hour, user: &User, pool: &PoolPath) -> Vec<u8> {
    [&hour.0.to_be_bytes(), user.as_str().as_bytes(), &[0], pool.as_str().as_bytes()].concat()
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let checked = [&Version::NEWEST.0.to_be_bytes(), &codec::encode(Version::NEWEST, value)?[..]].concat();
    Ok([&crc32fast::hash(&checked).to_be_bytes(), &checked[..]].concat())
}

/// What follows a row's checksum, if it matches that.
fn checked(row: &[u8]) -> Option<&[u8]> {
    let (checksum, rest) = row.split_first_chunk()?;
    (crc32fast::hash(rest) == u32::from_be_bytes(*checksum)).then_some(rest)
}

pub(crate) fn is_sound(row: &[u8]) -> bool {
    checked(row).is_some()
}

pub(crate) fn decode<T: DeserializeOwned>(row: &[u8]) -> Result<T> {
    let (version, bytes) = checked(row).and_then(<[u8]>::split_first_chunk).context(Damaged)?;
    codec::decode_stored(Version::of_stored(u32::from_be_bytes(*version).into())?, bytes).context(Damaged)
}

/// redb holds only bytes, since its own encodings of richer types change between its releases.
pub(crate) type Raw = &'static [u8];

/// Decoded access to a table.
pub(crate) trait Rows: ReadableTable<Raw, Raw> {
    fn row<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|row| decode(row.value())).transpose()
    }

    fn rows<T: DeserializeOwned>(
        &self,
        keys: impl RangeBounds<Vec<u8>>,
    ) -> Result<Box<dyn DoubleEndedIterator<Item = Result<T>> + '_>> {
        let bounds: (Bound<&[u8]>, Bound<&[u8]>) =
            (keys.start_bound().map(Vec::as_slice), keys.end_bound().map(Vec::as_slice));
        Ok(Box::new(self.range(bounds)?.map(|row| decode(row?.1.value()))))
    }
}

impl<Table: ReadableTable<Raw, Raw>> Rows for Table {}

/// The open tables of one transaction.
pub(crate) struct Tables<Table> {
    pub(crate) state: Table,
    pub(crate) frameworks: Table,
    pub(crate) owners: Table,
    pub(crate) names: Table,
    pub(crate) chunks: Table,
    pub(crate) hours: Table,
    pub(crate) workers: Table,
}

/// Where a task is, or belongs.
pub(crate) struct Slot {
    /// The last of its framework's chunks that begins no later than it.
    pub(crate) chunk: Option<Chunk>,
    /// The first task of the framework's next chunk.
    next: Option<TaskId>,
}

impl Slot {
    /// Whether a task of the same framework, and with an id no lower than the slot's own, belongs in it too.
    pub(crate) fn reaches(&self, id: TaskId) -> bool {
        self.next.is_none_or(|next| id < next)
    }

    pub(crate) fn tasks(&self) -> Result<Vec<Charged>> {
        self.chunk.as_ref().map_or(Ok(Vec::new()), Chunk::tasks)
    }
}

impl<Table: Rows> Tables<Table> {
    pub(crate) fn open(
        open: impl Fn(TableDefinition<'static, Raw, Raw>) -> Result<Table, redb::TableError>,
    ) -> Result<Self> {
        let table = |name| open(TableDefinition::new(name));
        Ok(Tables {
            state: table("state")?,
            frameworks: table("frameworks")?,
            owners: table("owners")?,
            names: table("names")?,
            chunks: table("chunks")?,
            hours: table("hours")?,
            workers: table("workers")?,
        })
    }

    pub(crate) fn read_state(&self) -> Result<State> {
        Ok(self.state.row(&[])?.unwrap_or_default())
    }

    pub(crate) fn framework(&self, id: FrameworkId) -> Result<Option<FrameworkRow>> {
        self.frameworks.row(&number_key(id.0))
    }

    /// A user's frameworks among these ids.
    pub(crate) fn owned_by(
        &self,
        user: &User,
        ids: &RangeInclusive<FrameworkId>,
    ) -> Result<Box<dyn DoubleEndedIterator<Item = Result<FrameworkId>> + '_>> {
        self.owners.rows(owner_key(user, *ids.start())..=owner_key(user, *ids.end()))
    }

    pub(crate) fn chunks_of(&self, id: FrameworkId) -> Result<impl Iterator<Item = Result<Chunk>>> {
        let (first, last) = TaskId::all_of(id).into_inner();
        self.chunks.rows(task_key(first)..=task_key(last))
    }

    /// The chunks that can hold these tasks.
    pub(crate) fn chunks_with(
        &self,
        ids: &RangeInclusive<TaskId>,
    ) -> Result<Box<dyn DoubleEndedIterator<Item = Result<Chunk>> + '_>> {
        let start =
            self.slot(*ids.start())?.chunk.map_or_else(|| task_key(*ids.start()), |chunk| chunk.key());
        self.chunks.rows(start..=task_key(*ids.end()))
    }

    pub(crate) fn slot(&self, id: TaskId) -> Result<Slot> {
        let (first, last) = TaskId::all_of(id.framework).into_inner();
        let chunk = self.chunks.rows(task_key(first)..=task_key(id))?.next_back().transpose()?;
        let next: Option<Chunk> =
            self.chunks.rows((Excluded(task_key(id)), Included(task_key(last))))?.next().transpose()?;
        Ok(Slot { chunk, next: next.map(|next| *next.ids.start()) })
    }
}

/// The history at one moment.
pub struct Reader {
    pub(crate) tables: Tables<ReadOnlyTable<Raw, Raw>>,
    pub(crate) state: State,
    /// How long records are kept.
    age: Duration,
    /// When this reader was made. Two copies from it must be the same.
    pub(crate) made: Time,
    /// The tables are of no use once the database has been closed.
    _database: Arc<Database>,
}

impl Reader {
    pub(crate) fn new(transaction: &ReadTransaction, database: Arc<Database>, age: Duration) -> Result<Self> {
        let tables = Tables::open(|table| transaction.open_table(table))?;
        Ok(Reader {
            state: tables.read_state()?,
            tables,
            age,
            made: Clock::start().now(),
            _database: database,
        })
    }

    /// The number of the last batch that has been written.
    pub fn last_batch(&self) -> u64 {
        self.state.last_batch
    }

    /// What to tell readers if records are missing that would not have been dropped by now.
    pub fn gap(&self) -> Option<&'static str> {
        let is_recent =
            |gap: &Gap| self.state.clock.is_none_or(|clock| clock.since(gap.until.at) <= self.age);
        self.state.gap.filter(is_recent).map(|_| Gap::WARNING)
    }
}
