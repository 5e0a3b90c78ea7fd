//! A master's history: every ended task and framework for a while, and each hour's totals for good.
//!
//! Every master has its own, in redb, and fills it from the log. Applying the log only queues a batch
//! ([`History::enqueue`]), and [`History::flush`] writes what has queued up, so nothing waits for this disk but a
//! reader and a snapshot. Batches are numbered, and one that is replayed after a restart is passed over.
//!
//! `tables` has the layout. `writing` and `retention` change it, `listings` and `usage` read it, and `transfer` copies
//! it to a backup or to another master. `repair` removes what is damaged, and `gap` says what is then in doubt.

mod gap;
mod listings;
mod repair;
mod retention;
mod summary;
mod tables;
#[cfg(test)]
mod tests;
mod transfer;
mod usage;
mod writing;

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use redb::backends::InMemoryBackend;
use redb::{Database, ReadableDatabase, Table};
use tender_core::history::{Batch, Mark};
use tender_protocol::{Time, codec};
use tender_sys::{Space, lock};

use tables::{Damaged, Raw, Tables};
use writing::Writer;

pub use retention::Retention;
pub use tables::Reader;
const CACHE_BYTES: usize = 4 << 20;
/// The backlog at which a leader adds no more to the log.
const MOST_BACKLOG: usize = 64 << 20;
/// The backlog beyond which batches are dropped and leave a gap, since a follower cannot make its leader wait.
const MOST_QUEUED: usize = 4 * MOST_BACKLOG;

/// One master's history. All that reads or writes it blocks.
pub struct History {
    path: Option<PathBuf>,
    retention: Retention,
    /// The database. After a failed write redb takes no other, so it is then closed, to be opened again.
    database: Mutex<Option<Arc<Database>>>,
    /// The lock that keeps batches in order.
    writing: Mutex<()>,
    queue: Mutex<Queue>,
    /// Whether the last attempt to write the queue has failed.
    is_stuck: AtomicBool,
}

/// The batches that are yet to be written, each with its number and its size.
#[derive(Default)]
struct Queue {
    batches: VecDeque<(u64, Arc<Batch>, usize)>,
    bytes: usize,
}

impl History {
    /// Opens the file, or creates it.
    pub fn open(path: &Path, retention: Retention) -> Result<Self> {
        Self::start(Some(path.into()), retention)
    }

    /// A history that lasts only as long as this value, for simulations.
    pub fn in_memory(retention: Retention) -> Result<Self> {
        Self::start(None, retention)
    }

    fn start(path: Option<PathBuf>, retention: Retention) -> Result<Self> {
        let (database, writing, queue, is_stuck) = Default::default();
        let history = History { path, retention, database, writing, queue, is_stuck };
        // A write makes the tables, and applies a size limit that has been lowered. On a full disk that can wait.
        match history.write_past_damage(|_| Ok(())) {
            Err(error) if !history.is_disk_full() => Err(error),
            _ => Ok(history),
        }
    }

    /// Queues a batch that the log has committed. It does not block.
    pub fn enqueue(&self, number: u64, batch: Arc<Batch>) {
        let bytes = codec::encoded_len(&batch);
        let mut queue = lock(&self.queue);
        if queue.bytes < MOST_QUEUED {
            queue.bytes += bytes;
            queue.batches.push_back((number, batch, bytes));
        }
    }

    /// The size of the batches that are yet to be written. It does not block.
    pub fn backlog(&self) -> usize {
        lock(&self.queue).bytes
    }

    /// Whether the disk has so little room that new tasks are counted, and get no records.
    pub fn is_disk_full(&self) -> bool {
        self.path.as_deref().and_then(Path::parent).is_some_and(|dir| !Space::is_left_in_reserve(dir, 0))
    }

    /// Why a leader with this history must add no batch to the log, if it must not. The log is on the same disk, and a
    /// write to it that fails stops the master.
    pub fn refusal(&self) -> Option<&'static str> {
        let (dir, backlog) = (self.path.as_deref().and_then(Path::parent), self.backlog());
        if dir.is_some_and(|dir| !Space::is_any_left(dir, 2 * backlog as u64)) {
            Some("the leading master's disk is full")
        } else if backlog > MOST_BACKLOG || self.is_stuck.load(Relaxed) {
            Some("the leading master cannot write its history")
        } else {
            None
        }
    }

    /// Writes the queued batches durably. After a failure they are still queued.
    pub fn flush(&self) -> Result<()> {
        self.write_queue(!self.is_disk_full())
    }

    fn write_queue(&self, has_room: bool) -> Result<()> {
        let _writing = lock(&self.writing);
        let batches = lock(&self.queue).batches.clone();
        if !batches.is_empty() {
            let outcome = self.write_past_damage(|writer| {
                writer.has_room = has_room;
                writer.add(batches.iter().map(|(number, batch, _)| (*number, &**batch)))
            });
            self.is_stuck.store(outcome.is_err(), Relaxed);
            outcome?;
            let mut queue = lock(&self.queue);
            queue.bytes -= queue.batches.drain(..batches.len()).map(|(.., bytes)| bytes).sum::<usize>();
        }
        Ok(())
    }

    /// Notes that the log will never give the batches up to this one again. Any that are missing are a gap up to `mark`.
    pub fn expect(&self, number: u64, mark: Mark) -> Result<()> {
        self.flush()?;
        if self.read()?.last_batch() < number {
            self.write(|writer| {
                writer.skip_to(number, mark);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Drops the records that have grown too old. `elapsed` is the time since the last call, by a steady clock.
    pub fn expire(&self, now: Time, elapsed: Duration) -> Result<()> {
        self.write_past_damage(|writer| writer.expire(now, elapsed, self.retention.age))
    }

    /// Takes in what [`Reader::export`] has written: all of it, or after an error nothing.
    pub fn import(&self, source: &mut dyn Read) -> Result<()> {
        self.repair_after(self.write(|writer| writer.import(source)))
    }

    /// The history as it has been written so far. Later writes do not change it.
    pub fn read(&self) -> Result<Reader> {
        self.database()
            .and_then(|database| Reader::new(&database.begin_read()?, database, self.retention.age))
            .with_context(|| self.cannot("read"))
    }

    /// Reads the history. A damaged row fails this one read, and is then removed.
    pub fn look<T>(&self, look: impl FnOnce(&Reader) -> Result<T>) -> Result<T> {
        self.repair_after(self.read().and_then(|reader| look(&reader)))
    }

    /// Removes all damaged rows if the outcome is that of meeting one.
    fn repair_after<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.as_ref().is_err_and(anyhow::Error::is::<Damaged>) {
            self.transact(|mut tables| {
                let gap = repair::remove_damaged(&mut tables)?;
                let mut writer = Writer::new(tables)?;
                writer.state.note_gap(gap);
                writer.reindex()?;
                writer.finish()
            })?;
            return outcome.context("some rows have been dropped; try again");
        }
        outcome
    }

    /// Makes a change, and makes it again after a repair if it meets a damaged row.
    fn write_past_damage(&self, change: impl Fn(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        match self.repair_after(self.write(&change)) {
            Err(error) if error.is::<Damaged>() => self.write(change),
            outcome => outcome,
        }
    }

    fn write(&self, change: impl FnOnce(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        self.transact(|tables| {
            let mut writer = Writer::new(tables)?;
            change(&mut writer)?;
            writer.trim(self.retention.bytes)?;
            writer.finish()
        })
    }

    fn transact(&self, change: impl FnOnce(Tables<Table<'_, Raw, Raw>>) -> Result<()>) -> Result<()> {
        let write = || {
            let database = self.database()?;
            let mut transaction = database.begin_write()?;
            // Otherwise a master that has crashed would read the whole file before it led again.
            transaction.set_quick_repair(true);
            change(Tables::open(|table| transaction.open_table(table))?)?;
            anyhow::Ok(transaction.commit()?)
        };
        let outcome = write();
        if outcome.as_ref().is_err_and(is_redbs) && self.path.is_some() {
            *lock(&self.database) = None;
        }
        outcome.with_context(|| self.cannot("write to"))
    }

    fn database(&self) -> Result<Arc<Database>> {
        let mut open = lock(&self.database);
        if let Some(database) = &*open {
            return Ok(database.clone());
        }
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES);
        let database = match &self.path {
            Some(path) => {
                // Commands are private, and redb would make the file readable for all.
                File::options().append(true).create(true).mode(0o600).open(path)?;
                builder.create(path)?
            }
            None => builder.create_with_backend(InMemoryBackend::new())?,
        };
        Ok(open.insert(Arc::new(database)).clone())
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {}", self.path.as_deref().unwrap_or(Path::new("the history")).display())
    }
}

/// Whether redb itself has failed, and not what was to be written.
fn is_redbs(error: &anyhow::Error) -> bool {
    error.is::<redb::StorageError>()
        || error.is::<redb::TransactionError>()
        || error.is::<redb::TableError>()
        || error.is::<redb::CommitError>()
}
