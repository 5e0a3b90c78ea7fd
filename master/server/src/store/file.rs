//! The store's file: opening it, its tables, and the format that it is in.
//!
//! The format is the oldest that can hold what has been written, so a master can go back to an earlier release for
//! as long as its cluster's version allows. redb holds only integers and bytes, since its own encodings of richer
//! types change between releases.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use redb::{
    Database, DatabaseError, ReadTransaction, ReadableDatabase, ReadableTable, StorageError, TableDefinition,
    WriteTransaction,
};
use rustix::fs::FallocateFlags;
use tender_protocol::Version;

use super::commit_counter::CommitCounter;
use super::rows::{self, Damaged};

/// The table whose rows are the format and the number of commits.
pub(super) const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// The table of the log's entries, by index.
pub(super) const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// The table of this master's own values, by the names of their keys.
pub(super) const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");
/// The table whose one row is the snapshot's registry, which is too large to share pages with the values.
pub(super) const SNAPSHOT: TableDefinition<&str, &[u8]> = TableDefinition::new("snapshot");

/// How much disk space is claimed beyond the file's end, so that the master works on while something fills the disk.
const RESERVE_BYTES: u64 = 2 << 20;
const CACHE_BYTES: usize = 1 << 20;

/// The open database.
pub(super) struct StoreFile {
    path: PathBuf,
    /// The inode of the file that is open.
    inode: u64,
    database: Database,
    counter: CommitCounter,
}

impl StoreFile {
    /// Opens the file, or creates it. Every page is checked against redb's own checksums, which format 1 has too.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let is_new = !path.try_exists()?;
        let counter = CommitCounter::open(path.with_extension("commits"))?;
        if is_new {
            counter.note(0)?;
            drop(create_draft(path)?);
            adopt_draft(path)?;
        }
        let opened =
            Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(path);
        let database = opened.map_err(explain)?;
        let file = StoreFile { path: path.into(), inode: path.metadata()?.ino(), database, counter };

        // Opening a table makes it. That need not be durable before something is in it.
        let mut transaction = file.database.begin_write()?;
        transaction.set_durability(redb::Durability::None)?;
        format_in(&transaction.open_table(META)?)?;
        let commits = commits_in(&transaction.open_table(META)?)?;
        file.counter.check(commits)?;
        file.counter.note(commits)?;
        transaction.open_table(LOG)?;
        transaction.open_table(VALUES)?;
        transaction.open_table(SNAPSHOT)?;
        transaction.commit()?;
        Ok(file)
    }

    /// Begins a read, and gives the format that the rows are in.
    pub(super) fn begin_read(&self) -> Result<(ReadTransaction, Version)> {
        let transaction = self.database.begin_read()?;
        let format = format_in(&transaction.open_table(META)?)?;
        Ok((transaction, format))
    }

    /// Begins a write, and gives the format to write rows in. If that has to rise to `needed`, it does so in the
    /// same transaction.
    pub(super) fn begin_write(&self, needed: Version) -> Result<(WriteTransaction, Version)> {
        let transaction = self.database.begin_write()?;
        let format = format_in(&transaction.open_table(META)?)?;
        if needed <= format {
            return Ok((transaction, format));
        }
        Version::of_stored(needed.0.into())?;
        if format == Version::FIRST {
            wrap_rows(&transaction, LOG, needed)?;
            wrap_rows(&transaction, VALUES, needed)?;
            wrap_rows(&transaction, SNAPSHOT, needed)?;
        }
        transaction.open_table(META)?.insert("format", u64::from(needed.0))?;
        Ok((transaction, needed))
    }

    pub(super) fn commit(&self, transaction: WriteTransaction) -> Result<()> {
        let commits = commits_in(&transaction.open_table(META)?)? + 1;
        transaction.open_table(META)?.insert("commits", commits)?;
        transaction.commit()?;
        self.check_still_linked()?;
        let _ = self.claim_space();
        Ok(self.counter.note(commits)?)
    }

    /// Has the file system set aside the whole file, which redb leaves sparse, and some more.
    fn claim_space(&self) -> std::io::Result<()> {
        let file = self.path.metadata()?;
        if file.blocks() * 512 < file.len() + RESERVE_BYTES {
            let open = File::options().write(true).open(&self.path)?;
            rustix::fs::fallocate(open, FallocateFlags::KEEP_SIZE, 0, file.len() + RESERVE_BYTES)?;
        }
        Ok(())
    }

    /// Fails if the path no longer leads to the open file. That can still be written, but the next start would not
    /// find it.
    fn check_still_linked(&self) -> Result<()> {
        let is_there = self.path.metadata().is_ok_and(|file| file.ino() == self.inode);
        ensure!(is_there, "{} has been removed or replaced", self.path.display());
        Ok(())
    }

    /// Makes a draft with the same rows.
    pub(super) fn copy(&self) -> Result<Database> {
        let copy = || {
            let draft = create_draft(&self.path)?;
            let from = self.database.begin_read()?;
            let to = draft.begin_write()?;
            copy_table(&from, &to, META)?;
            copy_table(&from, &to, LOG)?;
            copy_table(&from, &to, VALUES)?;
            copy_table(&from, &to, SNAPSHOT)?;
            to.commit()?;
            Ok(draft)
        };
        copy().inspect_err(|_| _ = std::fs::remove_file(draft_of(&self.path)))
    }

    /// Puts a draft in the place of the file.
    pub(super) fn replace_with(&mut self, draft: Database) -> Result<()> {
        self.check_still_linked()?;
        adopt_draft(&self.path)?;
        self.inode = self.path.metadata()?.ino();
        self.database = draft;
        Ok(())
    }
}

/// The name under which a store is made, so that a crash leaves no half of one.
fn draft_of(path: &Path) -> PathBuf {
    path.with_extension("new")
}

fn create_draft(path: &Path) -> Result<Database> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(draft_of(path))?;
    Ok(Database::builder().set_cache_size(CACHE_BYTES).create(draft_of(path))?)
}

fn adopt_draft(path: &Path) -> Result<()> {
    std::fs::rename(draft_of(path), path)?;
    Ok(File::open(path.with_file_name("."))?.sync_all()?)
}

fn copy_table<K: redb::Key + 'static, V: redb::Value + 'static>(
    from: &ReadTransaction,
    to: &WriteTransaction,
    table: TableDefinition<K, V>,
) -> Result<()> {
    let mut copy = to.open_table(table)?;
    for row in from.open_table(table)?.iter()? {
        let (key, value) = row?;
        copy.insert(key.value(), value.value())?;
    }
    Ok(())
}

/// Turns the errors that mean damage into [`Damaged`], which says what to do.
fn explain(error: DatabaseError) -> anyhow::Error {
    match error {
        DatabaseError::Storage(StorageError::Corrupted(cause)) => Damaged(cause).into(),
        DatabaseError::Storage(StorageError::Io(cause))
            if matches!(cause.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) =>
        {
            Damaged(cause.to_string()).into()
        }
        // No release has written an older kind of redb file.
        DatabaseError::UpgradeRequired(_) => Damaged(error.to_string()).into(),
        _ => error.into(),
    }
}

fn commits_in(meta: &impl ReadableTable<&'static str, u64>) -> Result<u64> {
    Ok(meta.get("commits")?.map_or(0, |commits| commits.value()))
}

fn format_in(meta: &impl ReadableTable<&'static str, u64>) -> Result<Version> {
    match meta.get("format")? {
        Some(format) => Ok(Version::of_stored(format.value())?),
        None => Ok(Version::FIRST),
    }
}

/// Moves a table from format 1 to `format`.
fn wrap_rows<K: redb::Key + 'static>(
    transaction: &WriteTransaction,
    table: TableDefinition<K, &[u8]>,
    format: Version,
) -> Result<()> {
    let mut table = transaction.open_table(table)?;
    let mut wrapped = Vec::new();
    for row in table.iter()? {
        let (key, value) = row?;
        let key = K::as_bytes(&key.value()).as_ref().to_vec();
        wrapped.push((key, rows::wrap(format, Version::FIRST, value.value())));
    }
    for (key, row) in wrapped {
        table.insert(K::from_bytes(&key), row.as_slice())?;
    }
    Ok(())
}
