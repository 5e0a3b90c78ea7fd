//! A master's state on disk: a snapshot of the registry, the log since, and a few values of its own.
//!
//! redb holds only integers and bytes, since its own encodings of richer types change between releases.

mod records;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tender_protocol::{Digest, codec};

use crate::registry::Registry;
pub(crate) use records::{Content, Entry, MasterId, Members, Position, Progress, Snapshot, Vote};

/// Rises with any change to the stored types but a new variant of an enum.
pub(crate) const FORMAT: u64 = 1;

const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// From an index to the [`Entry`] with that index.
const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// From a [`Key`]'s name to its value.
const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");
/// Its one row is the snapshot's registry, which is too large to share pages with the values.
const SNAPSHOT: TableDefinition<&str, &[u8]> = TableDefinition::new("snapshot");

/// Names a stored value, and its type.
pub(crate) struct Key<T>(&'static str, PhantomData<T>);

pub(crate) const ID: Key<MasterId> = Key("id", PhantomData);
pub(crate) const VOTE: Key<Vote> = Key("vote", PhantomData);
/// Present once this master has been told that it is no longer a member.
pub(crate) const REMOVED: Key<()> = Key("removed", PhantomData);
/// What this master's watched files were when they were last applied, whatever has been applied since.
pub(crate) const POLICY_FILE: Key<Digest> = Key("policy file", PhantomData);
pub(crate) const AUTOSCALE_FILE: Key<Digest> = Key("autoscale file", PhantomData);
/// The last entry that has left the log for the snapshot.
pub(crate) const PURGED: Key<Position> = Key("purged", PhantomData);
const PROGRESS: Key<Progress> = Key("progress", PhantomData);

/// Every write is durable when it returns.
#[derive(Clone)]
pub(crate) struct Store(Arc<Database>);

impl Store {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let open = || {
            if !path.try_exists()? {
                // A start that is cut short must not leave half a database.
                let draft = path.with_extension("new");
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
                drop(Database::create(&draft)?);
                std::fs::rename(draft, path)?;
                File::open(path.with_file_name("."))?.sync_all()?;
            }
            let store = Store(Arc::new(Database::builder().set_cache_size(1 << 20).create(path)?));
            // Opening a table makes it. That need not be durable before something is in it.
            let mut transaction = store.0.begin_write()?;
            transaction.set_durability(redb::Durability::None)?;
            let format = transaction.open_table(META)?.insert("format", FORMAT)?.map(|format| format.value());
            codec::check_format(format.unwrap_or(FORMAT), FORMAT)?;
            drop((
                transaction.open_table(LOG)?,
                transaction.open_table(VALUES)?,
                transaction.open_table(SNAPSHOT)?,
            ));
            transaction.commit()?;
            anyhow::Ok(store)
        };
        open().with_context(|| format!("cannot open the store {}", path.display()))
    }

    /// Makes an empty store that of a new cluster's only master.
    pub(crate) fn found(&self, id: MasterId, address: String, registry: &Registry) -> Result<()> {
        // A restored cluster must seem later than the one that it replaces, which had under one election a second.
        let term = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let first = Position { term, leader: id, index: 0 };
        let members = Members { voters: vec![[id].into()], addresses: [(id, address)].into() };
        self.write(|transaction| {
            put(transaction, &ID, &id)?;
            put(transaction, &VOTE, &Vote { term, leader: id, is_won: true })?;
            put(transaction, &PURGED, &first)?;
            let progress = Progress { applied: Some(first), members, members_since: Some(first) };
            put_snapshot(transaction, &Snapshot { progress, registry: codec::encode(registry).into() })
        })
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &Key<T>) -> Result<Option<T>> {
        get(&self.0.begin_read()?.open_table(VALUES)?, key)
    }

    pub(crate) fn put<T: Serialize>(&self, key: &Key<T>, value: &T) -> Result<()> {
        self.write(|transaction| put(transaction, key, value))
    }

    /// Stops at the entry that brings their size to `bytes`.
    pub(crate) fn entries(&self, indexes: impl RangeBounds<u64>, bytes: usize) -> Result<Vec<Entry>> {
        let (mut entries, mut size) = (Vec::new(), 0);
        let log = self.0.begin_read()?.open_table(LOG)?;
        for row in log.range((indexes.start_bound(), indexes.end_bound()))? {
            let (index, entry) = row?;
            entries.push(decode_entry(index.value(), entry.value())?);
            size += entry.value().len();
            if size >= bytes {
                break;
            }
        }
        Ok(entries)
    }

    pub(crate) fn last_position(&self) -> Result<Option<Position>> {
        match self.0.begin_read()?.open_table(LOG)?.last()? {
            Some((index, entry)) => Ok(Some(decode_entry(index.value(), entry.value())?.position)),
            None => self.get(&PURGED),
        }
    }

    pub(crate) fn append(&self, entries: &[Entry]) -> Result<()> {
        self.write(|transaction| {
            let mut log = transaction.open_table(LOG)?;
            for entry in entries {
                log.insert(entry.position.index, codec::encode(entry).as_slice())?;
            }
            Ok(())
        })
    }

    /// Removes the entries from this index on.
    pub(crate) fn truncate(&self, index: u64) -> Result<()> {
        self.write(|transaction| Ok(transaction.open_table(LOG)?.retain_in(index.., |_, _| false)?))
    }

    /// Removes the entries up to and with this one.
    pub(crate) fn purge(&self, last: Position) -> Result<()> {
        self.write(|transaction| {
            transaction.open_table(LOG)?.retain_in(..=last.index, |_, _| false)?;
            put(transaction, &PURGED, &last)
        })
    }

    pub(crate) fn snapshot(&self) -> Result<Option<Snapshot>> {
        let transaction = self.0.begin_read()?;
        let registry =
            transaction.open_table(SNAPSHOT)?.get("registry")?.map(|row| Bytes::copy_from_slice(row.value()));
        let progress = get(&transaction.open_table(VALUES)?, &PROGRESS)?;
        Ok(progress.zip(registry).map(|(progress, registry)| Snapshot { progress, registry }))
    }

    /// One that was made here can be overtaken by one from the leader, and is dropped then.
    pub(crate) fn save_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        self.write(|transaction| {
            let stored = get(&transaction.open_table(VALUES)?, &PROGRESS)?.unwrap_or_default();
            if stored.applied.is_some() && stored.applied >= snapshot.progress.applied {
                Ok(())
            } else {
                put_snapshot(transaction, snapshot)
            }
        })
    }

    /// The registry and the members as they would be if all of the log were agreed.
    pub(crate) fn latest(&self) -> Result<(Registry, Members)> {
        let (mut registry, mut progress) = (Registry::default(), Progress::default());
        if let Some(snapshot) = self.snapshot()? {
            (registry, progress) = (snapshot.decode()?, snapshot.progress);
        }
        ensure!(self.get(&PURGED)? <= progress.applied, "a part of the log is missing");
        for entry in self.entries(progress.applied.map_or(0, |last| last.index + 1).., usize::MAX)? {
            match entry.content {
                Content::Blank => {}
                Content::Proposal(proposal) => _ = registry.enact(proposal),
                Content::Members(members) => progress.members = members,
            }
        }
        Ok((registry, progress.members))
    }

    fn write(&self, change: impl FnOnce(&WriteTransaction) -> Result<()>) -> Result<()> {
        let write = || {
            let transaction = self.0.begin_write()?;
            change(&transaction)?;
            anyhow::Ok(transaction.commit()?)
        };
        write().context("cannot write to the store")
    }
}

impl Snapshot {
    pub(crate) fn decode(&self) -> Result<Registry> {
        codec::decode_stored(&self.registry).context("the snapshot is damaged, or from a newer release")
    }
}

fn decode_entry(index: u64, bytes: &[u8]) -> Result<Entry> {
    codec::decode_stored(bytes)
        .with_context(|| format!("entry {index} of the log is damaged, or from a newer release"))
}

fn get<T: DeserializeOwned>(
    values: &impl ReadableTable<&'static str, &'static [u8]>,
    key: &Key<T>,
) -> Result<Option<T>> {
    let value = values.get(key.0)?.map(|value| codec::decode_stored(value.value())).transpose();
    value.with_context(|| format!("the stored {} is damaged", key.0))
}

fn put<T: Serialize>(transaction: &WriteTransaction, key: &Key<T>, value: &T) -> Result<()> {
    transaction.open_table(VALUES)?.insert(key.0, codec::encode(value).as_slice())?;
    Ok(())
}

fn put_snapshot(transaction: &WriteTransaction, snapshot: &Snapshot) -> Result<()> {
    transaction.open_table(SNAPSHOT)?.insert("registry", &*snapshot.registry)?;
    put(transaction, &PROGRESS, &snapshot.progress)
}
