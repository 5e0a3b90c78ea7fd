//! A master's history: every ended task and framework for a while, and each hour's totals for good.
//!
//! Every master has its own, in redb, and fills it from the log. Applying the log only queues a batch
//! ([`History::enqueue`]), and [`History::flush`] writes what has queued up, so nothing waits for this disk but a
//! reader and a snapshot. Batches are numbered, and one that is replayed after a restart is passed over.
//!
//! `tables` has the layout. `writing` and `retention` change it, `listings` and `usage` read it, and `transfer` copies
//! it to a backup or to another master.

mod listings;
mod retention;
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
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use redb::backends::InMemoryBackend;
use redb::{Database, ReadableDatabase};
use tender_core::history::Batch;
use tender_protocol::{Time, codec};
use tender_sys::lock;

pub use retention::Retention;
pub use tables::Reader;
use writing::Writer;

const CACHE_BYTES: usize = 4 << 20;

/// One master's history. All that reads or writes it blocks.
pub struct History {
    path: Option<PathBuf>,
    retention: Retention,
    /// The database. After a failed write redb takes no other, so it is then closed, to be opened again.
    database: Mutex<Option<Arc<Database>>>,
    /// The lock that keeps batches in order.
    writing: Mutex<()>,
    queue: Mutex<Queue>,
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
        let (database, writing, queue) = Default::default();
        let history = History { path, retention, database, writing, queue };
        // A write makes the tables, and applies a size limit that has been lowered.
        history.write(|_| Ok(()))?;
        Ok(history)
    }

    /// Queues a batch that the log has committed. It does not block.
    pub fn enqueue(&self, number: u64, batch: Arc<Batch>) {
        let bytes = codec::encoded_len(&batch);
        let mut queue = lock(&self.queue);
        queue.bytes += bytes;
        queue.batches.push_back((number, batch, bytes));
    }

    /// The size of the batches that are yet to be written. It does not block.
    pub fn backlog(&self) -> usize {
        lock(&self.queue).bytes
    }

    /// Writes the queued batches durably. After a failure they are still queued.
    pub fn flush(&self) -> Result<()> {
        let _writing = lock(&self.writing);
        let batches = lock(&self.queue).batches.clone();
        if !batches.is_empty() {
            self.write(|writer| writer.add(batches.iter().map(|(number, batch, _)| (*number, &**batch))))?;
            let mut queue = lock(&self.queue);
            queue.bytes -= queue.batches.drain(..batches.len()).map(|(.., bytes)| bytes).sum::<usize>();
        }
        Ok(())
    }

    /// Notes that the log will never give the batches up to this one again. Any that are missing are a gap.
    pub fn expect(&self, number: u64) -> Result<()> {
        self.flush()?;
        if self.read()?.last_batch() < number {
            self.write(|writer| {
                writer.skip_to(number);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Drops the records that have grown too old. `elapsed` is the time since the last call, by a steady clock.
    pub fn expire(&self, now: Time, elapsed: Duration) -> Result<()> {
        self.write(|writer| writer.despite_damage(|writer| writer.expire(now, elapsed, self.retention.age)))
    }

    /// Takes in what [`Reader::export`] has written: all of it, or after an error nothing.
    pub fn import(&self, source: &mut dyn Read) -> Result<()> {
        self.write(|writer| writer.import(source))
    }

    /// The history as it has been written so far. Later writes do not change it.
    pub fn read(&self) -> Result<Reader> {
        self.database()
            .and_then(|database| Reader::new(&database.begin_read()?, database))
            .with_context(|| self.cannot("read"))
    }

    fn write(&self, change: impl FnOnce(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        let write = || {
            let database = self.database()?;
            let mut transaction = database.begin_write()?;
            // Otherwise a master that has crashed would read the whole file before it led again.
            transaction.set_quick_repair(true);
            let mut writer = Writer::new(&transaction)?;
            change(&mut writer)?;
            writer.despite_damage(|writer| writer.trim(self.retention.bytes))?;
            writer.finish()?;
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
