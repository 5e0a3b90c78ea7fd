//! Adding batches, so that each task counts once however often it comes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use anyhow::Result;
use redb::Table;
use serde::Serialize;
use tender_core::history::{Batch, Counts, FrameworkRecord, FrameworkUpdate, Hour, Mark};
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::{Cost, FrameworkId, PoolPath, TaskState, User, codec};

use crate::gap::Gap;
use crate::summary::Summary;
use crate::tables::{
    Charged, Chunk, FrameworkRow, HourRow, Raw, Rows, State, Tables, day_of, disk_bytes, encode, hour_key,
    name_key, number_key, owner_key,
};

/// The most tasks in a chunk. More would compress better, and make each addition to it dearer.
const CHUNK_TASKS: usize = 128;

/// One transaction.
pub(crate) struct Writer<'t> {
    pub(crate) tables: Tables<Table<'t, Raw, Raw>>,
    pub(crate) state: State,
    /// Whether there is room for the records of new tasks. If not, they are only counted.
    pub(crate) has_room: bool,
}

/// What one framework's tasks add to the totals of each pool, and what they take back.
#[derive(Default)]
struct Charges {
    added: BTreeMap<PoolPath, Summary>,
    refunded: BTreeMap<PoolPath, Summary>,
}

pub(crate) fn put(table: &mut Table<'_, Raw, Raw>, key: &[u8], value: &impl Serialize) -> Result<()> {
    table.insert(key, encode(value)?.as_slice())?;
    Ok(())
}

impl<'t> Writer<'t> {
    pub(crate) fn new(tables: Tables<Table<'t, Raw, Raw>>) -> Result<Self> {
        Ok(Writer { state: tables.read_state()?, tables, has_room: true })
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        put(&mut self.tables.state, &[], &self.state)
    }

    /// Goes on after this batch, and notes a gap up to `mark` if that passes over any.
    pub(crate) fn skip_to(&mut self, number: u64, mark: Mark) {
        if number > self.state.last_batch {
            self.state.note_gap(Gap { after: self.state.last_batch, until: mark });
            self.state.last_batch = number;
        }
    }

    /// Adds the batches that are new. They are taken together, so that each chunk is rewritten once.
    pub(crate) fn add<'b>(&mut self, batches: impl Iterator<Item = (u64, &'b Batch)>) -> Result<()> {
        let mut updates = BTreeMap::<_, Vec<_>>::new();
        for (number, batch) in batches {
            if number <= self.state.last_batch {
                continue;
            }
            self.skip_to(number - 1, batch.mark);
            if batch.follows_loss {
                self.state.note_gap(Gap { after: number - 1, until: batch.mark });
            }
            self.state.last_batch = number;
            for update in &batch.frameworks {
                updates.entry(update.id).or_default().push(update);
            }
            for change in &batch.workers {
                put(&mut self.tables.workers, &number_key(change.0.0), change)?;
            }
        }
        for (id, updates) in updates {
            self.update_framework(id, &updates)?;
        }
        Ok(())
    }

    fn update_framework(&mut self, id: FrameworkId, updates: &[&FrameworkUpdate]) -> Result<()> {
        let first =
            || updates.iter().find_map(|update| update.framework.clone()).map(|record| new_row(id, record));
        // Once a framework has been dropped, nothing tells whose a late task is, or whether it has been counted.
        let Some(mut row) = self.tables.framework(id)?.or_else(first) else { return Ok(()) };
        let (mut tasks, mut charges) = (Vec::new(), Charges::default());
        for update in updates {
            if let Some(record) = update.framework.as_ref().filter(|_| row.last_seen().is_none()) {
                row.record = record.clone();
            }
            for task in update.tasks.decode() {
                tasks.push(Charged { pool: row.record.pool.clone(), task: task? });
            }
        }
        tasks.retain(|new| !row.has_dropped(&new.task));
        tasks.sort_by_cached_key(|new| new.task.id);
        self.add_tasks(&mut row, tasks, &mut charges)?;
        self.charge(&mut row, &charges)?;
        row.batch = self.state.last_batch;
        self.put_framework(row)
    }

    /// Merges tasks, which are sorted by id, into the chunks where they belong.
    fn add_tasks(
        &mut self,
        row: &mut FrameworkRow,
        tasks: Vec<Charged>,
        charges: &mut Charges,
    ) -> Result<()> {
        let mut tasks = tasks.into_iter().peekable();
        while let Some(first) = tasks.peek() {
            let slot = self.tables.slot(first.task.id)?;
            let mut old = slot.tasks()?.into_iter().peekable();
            let mut merged = Vec::with_capacity(old.len() + tasks.len().min(8 * CHUNK_TASKS));
            while let Some(mut new) = tasks.next_if(|new| slot.reaches(new.task.id)) {
                merged.extend(std::iter::from_fn(|| old.next_if(|old| old.task.id <= new.task.id)));
                if let Some(known) = merged.pop_if(|known| known.task.id == new.task.id) {
                    if !supersedes(&new.task, &known.task) {
                        merged.push(known);
                        continue;
                    }
                    if is_vague(&new.task) {
                        new.task.ended = new.task.ended.min(known.task.ended).max(new.task.launched);
                    }
                    unnote_task(row, &known.task);
                    charges.refunded.entry(known.pool).or_default().add(&known.task);
                }
                note_task(row, &new.task);
                charges.added.entry(new.pool.clone()).or_default().add(&new.task);
                merged.push(new);
            }
            merged.extend(old);
            // A presumed end keeps its record, so that the true one can take its place.
            if !self.has_room {
                let listed = BTreeSet::from_iter(slot.tasks()?.iter().map(|charged| charged.task.id));
                row.unlist(
                    merged
                        .extract_if(.., |charged| {
                            !(listed.contains(&charged.task.id) || charged.task.is_presumed)
                        })
                        .map(|charged| charged.task.id),
                );
            }
            if let Some(chunk) = &slot.chunk {
                self.remove_chunk(row, chunk)?;
            }
            // Even parts leave room in each for the tasks that are still running.
            let parts = merged.len().div_ceil(CHUNK_TASKS).max(1);
            for part in merged.chunks(merged.len().div_ceil(parts).max(1)) {
                let chunk = Chunk::of(part)?;
                row.chunk_bytes += chunk.disk_bytes();
                put(&mut self.tables.chunks, &chunk.key(), &chunk)?;
            }
        }
        Ok(())
    }

    /// Brings the framework's counts and the hours' totals up to date.
    fn charge(&mut self, row: &mut FrameworkRow, Charges { added, refunded }: &Charges) -> Result<()> {
        let user = &row.record.user;
        for (pool, summary) in added {
            row.counts.add(summary.counts);
            for (&hour, tally) in &summary.hours {
                self.change_hour((hour, user, pool), row.id, |total| total.tally.add(tally))?;
            }
        }
        for (pool, summary) in refunded {
            row.counts.subtract(summary.counts);
            for (&hour, tally) in &summary.hours {
                self.change_hour((hour, user, pool), row.id, |total| total.tally.subtract(tally))?;
            }
        }
        Ok(())
    }

    fn change_hour(
        &mut self,
        (hour, user, pool): (Hour, &User, &PoolPath),
        id: FrameworkId,
        change: impl FnOnce(&mut HourRow),
    ) -> Result<()> {
        let key = hour_key(hour, user, pool);
        let mut total = self.tables.hours.row(&key)?.unwrap_or_else(|| HourRow {
            hour,
            user: user.clone(),
            pool: pool.clone(),
            tally: Default::default(),
            frameworks: id..=id,
            batch: 0,
        });
        change(&mut total);
        total.frameworks = spanning(&total.frameworks, id);
        total.batch = self.state.last_batch;
        put(&mut self.tables.hours, &key, &total)
    }

    pub(crate) fn remove_chunk(&mut self, row: &mut FrameworkRow, chunk: &Chunk) -> Result<()> {
        row.chunk_bytes = row.chunk_bytes.saturating_sub(chunk.disk_bytes());
        self.tables.chunks.remove(chunk.key().as_slice())?;
        Ok(())
    }

    /// Writes a framework's row, and charges its user for the space that it and its chunks now take.
    pub(crate) fn put_framework(&mut self, mut row: FrameworkRow) -> Result<()> {
        let user = &row.record.user;
        if row.charged == 0 {
            put(&mut self.tables.owners, &owner_key(user, row.id), &row.id)?;
        }
        let name = name_key(&row.record.name, user.as_str());
        if self.newest(&name)? < Some(row.id) {
            put(&mut self.tables.names, &name, &(user, row.id))?;
        }
        let charged = row.chunk_bytes + disk_bytes(codec::encoded_len(&row)) + 2 * disk_bytes(0);
        let bytes = self.state.bytes.entry(user.clone()).or_default();
        *bytes = *bytes + charged - std::mem::replace(&mut row.charged, charged);
        put(&mut self.tables.frameworks, &number_key(row.id.0), &row)
    }

    /// Removes a framework with its chunks. The hours' totals stay.
    pub(crate) fn remove_framework(&mut self, mut row: FrameworkRow) -> Result<()> {
        while let Some(chunk) = self.first_chunk(row.id)? {
            self.remove_chunk(&mut row, &chunk)?;
        }
        let user = &row.record.user;
        self.tables.owners.remove(owner_key(user, row.id).as_slice())?;
        let name = name_key(&row.record.name, user.as_str());
        if self.newest(&name)? == Some(row.id) {
            self.tables.names.remove(name.as_slice())?;
        }
        self.tables.frameworks.remove(number_key(row.id.0).as_slice())?;
        if let Some(left @ 1..) = self.state.bytes.remove(user).map(|bytes| bytes - row.charged) {
            self.state.bytes.insert(user.clone(), left);
        }
        Ok(())
    }

    fn newest(&self, name_key: &[u8]) -> Result<Option<FrameworkId>> {
        Ok(self.tables.names.row::<(User, FrameworkId)>(name_key)?.map(|(_, id)| id))
    }

    pub(crate) fn first_chunk(&self, id: FrameworkId) -> Result<Option<Chunk>> {
        self.tables.chunks_of(id)?.next().transpose()
    }
}

fn new_row(id: FrameworkId, record: FrameworkRecord) -> FrameworkRow {
    FrameworkRow {
        id,
        record,
        counts: Counts::default(),
        unlisted: 0,
        last_end: None,
        command: None,
        cost: Cost::default(),
        unmeasured: 0,
        without_peak: 0,
        days: BTreeMap::new(),
        blurred_until: None,
        dropped: Vec::new(),
        chunk_bytes: 0,
        charged: 0,
        batch: 0,
    }
}

/// Whether a second record of a task is to replace the first. Only what the master has presumed is replaced.
fn supersedes(new: &TaskRecord, old: &TaskRecord) -> bool {
    // A scheduler can claim any id on any agent, which must hide nothing that is launched under that id.
    let fills_in_claim = old.is_only_claimed() && !new.resources.is_empty();
    old.is_presumed && (fills_in_claim || (new.agent == old.agent && !new.is_presumed && !is_vague(new)))
}

/// Whether the agent has itself lost the task, as through a reboot. It then knows the end no better than the master did.
fn is_vague(task: &TaskRecord) -> bool {
    !task.is_presumed && task.state == TaskState::Lost && task.cost == Cost::default()
}

/// Adds a task to what its framework's row says of them all. A driver is not the framework's work.
fn note_task(row: &mut FrameworkRow, task: &TaskRecord) {
    row.last_end = row.last_end.max(Some(task.ended));
    if task.id.is_driver() {
        return;
    }
    for day in day_of(Hour::of(task.launched))..=day_of(Hour::of(task.ended)) {
        row.days.entry(day).and_modify(|ids| *ids = spanning(ids, task.id)).or_insert(task.id..=task.id);
    }
    if row.command.is_none() {
        row.command.clone_from(&task.command);
    }
    row.unmeasured += u64::from(task.is_unmeasured());
    row.without_peak += u64::from(task.lacks_peak());
    if let Some(seconds) = task.cost.cpu_seconds {
        row.cost.cpu_seconds = Some(row.cost.cpu_seconds.unwrap_or_default() + seconds);
    }
    row.cost.peak_mem = row.cost.peak_mem.max(task.cost.peak_mem);
}

/// Takes back what [`note_task`] has added for a record that is replaced.
fn unnote_task(row: &mut FrameworkRow, task: &TaskRecord) {
    if !task.id.is_driver() {
        row.unmeasured -= u64::from(task.is_unmeasured());
        row.without_peak -= u64::from(task.lacks_peak());
        row.cost.cpu_seconds =
            row.cost.cpu_seconds.map(|sum| sum - task.cost.cpu_seconds.unwrap_or_default());
    }
}

fn spanning<Id: Copy + Ord>(ids: &RangeInclusive<Id>, id: Id) -> RangeInclusive<Id> {
    id.min(*ids.start())..=id.max(*ids.end())
}
