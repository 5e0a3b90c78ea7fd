//! The store's file: opening it, its tables, and the format that it is in.
//!
//! The format is the oldest that can hold what has been written, so a master can go back to an earlier release for
//! as long as its cluster's version allows. redb holds only integers and bytes, since its own encodings of richer
//! types change between releases.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Result;
use redb::{
    Database, DatabaseError, ReadTransaction, ReadableDatabase, ReadableTable, StorageError, TableDefinition,
    WriteTransaction,
};
use tender_protocol::Version;

use super::rows::{self, Damaged};
use super::witness::Witness;

/// Its rows are the format and the number of commits.
pub(super) const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// From an index to the entry with that index.
pub(super) const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// From a key's name to its value.
pub(super) const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");
/// Its one row is the snapshot's registry, which is too large to share pages with the values.
pub(super) const SNAPSHOT: TableDefinition<&str, &[u8]> = TableDefinition::new("snapshot");

pub(super) struct StoreFile {
    database: Database,
    witness: Witness,
}

impl StoreFile {
    /// Creates it if need be. Every page is checked against redb's own checksums, which format 1 has too.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let is_new = !path.try_exists()?;
        let witness = Witness::open(path.with_extension("commits"))?;
        if is_new {
            witness.note(0)?;
            // A start that is cut short must not leave half a database.
            let draft = path.with_extension("new");
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            drop(Database::create(&draft)?);
            std::fs::rename(draft, path)?;
            File::open(path.with_file_name("."))?.sync_all()?;
        }
        let opened = Database::builder().set_cache_size(1 << 20).set_check_integrity_on_open(true).open(path);
        let file = StoreFile { database: opened.map_err(explain)?, witness };

        // Opening a table makes it. That need not be durable before something is in it.
        let mut transaction = file.database.begin_write()?;
        transaction.set_durability(redb::Durability::None)?;
        format_in(&transaction.open_table(META)?)?;
        let commits = commits_in(&transaction.open_table(META)?)?;
        file.witness.check(commits)?;
        file.witness.note(commits)?;
        drop((
            transaction.open_table(LOG)?,
            transaction.open_table(VALUES)?,
            transaction.open_table(SNAPSHOT)?,
        ));
        transaction.commit()?;
        Ok(file)
    }

    /// Also gives the format that its rows are in.
    pub(super) fn begin_read(&self) -> Result<(ReadTransaction, Version)> {
        let transaction = self.database.begin_read()?;
        let format = format_in(&transaction.open_table(META)?)?;
        Ok((transaction, format))
    }

    /// Also gives the format to write rows in. If that has to rise to `needed`, it does so in the same transaction.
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
        Ok(self.witness.note(commits)?)
    }
}

fn explain(error: DatabaseError) -> anyhow::Error {
    match error {
        DatabaseError::Storage(StorageError::Corrupted(sign)) => Damaged(sign).into(),
        DatabaseError::Storage(StorageError::Io(sign))
            if matches!(sign.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) =>
        {
            Damaged(sign.to_string()).into()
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
