//! A hash table that knows when it has used up its memory.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::mem::needs_drop;
use std::num::NonZeroU64;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{FAN_OUT, Workspace, part_of};
use crate::storage::{Lease, Writer, heap_bytes};
use crate::wire::Failure;
use crate::{Data, Key};

/// How many records are looked up together, unless they are large.
const BATCH: usize = 64;
const BATCH_BYTES: usize = 64 << 10;

/// A key's hash in one table.
pub(super) type Hash = NonZeroU64;

pub(super) struct Table<K, A> {
    entries: HashTable<Entry<K, A>>,
    hasher: RandomState,
    /// Nothing if the table may grow without limit.
    lease: Option<Lease>,
}

struct Entry<K, A> {
    key: K,
    /// Absent only while it is being folded, which with the hash inside takes no room to say.
    value: Option<(Hash, A)>,
}

impl<K: Eq, A> Entry<K, A> {
    fn hash(&self) -> u64 {
        self.value.as_ref().map_or(0, |(hash, _)| hash.get())
    }

    fn is_of(&self, hash: Hash, key: &K) -> bool {
        self.hash() == hash.get() && self.key == *key
    }
}

impl<K: Key, A: Data> Table<K, A> {
    /// While a table doubles, the old and the new one together have three slots an entry.
    const ENTRY_BYTES: usize = 3 * (size_of::<Entry<K, A>>() + 1);

    pub(super) fn new(space: &Workspace) -> Self {
        Table { lease: Some(space.memory.lease()), ..Self::unlimited() }
    }

    pub(super) fn unlimited() -> Self {
        Table { entries: HashTable::new(), hasher: RandomState::default(), lease: None }
    }

    /// Takes the next few records, and gets their entries into the processor's cache.
    ///
    /// A lookup in a large table mostly waits for memory. In a loop that does nothing else, many wait at once.
    pub(super) fn read_ahead<V: Data>(
        &self,
        records: &mut dyn Iterator<Item = (K, V)>,
        batch: &mut Vec<(Hash, (K, V))>,
    ) {
        let mut bytes = 0;
        while batch.len() < BATCH && bytes < BATCH_BYTES {
            let Some(record) = records.next() else { break };
            bytes += heap_bytes(&record);
            batch.push((Hash::new(self.hasher.hash_one(&record.0)).unwrap_or(Hash::MIN), record));
        }
        let touch = |(hash, _): &(Hash, _)| self.entries.find(hash.get(), |_| true).map_or(0, Entry::hash);
        black_box(batch.iter().map(touch).fold(0, u64::wrapping_add));
    }

    /// Folds records into their keys' values. It says whether it stopped because it is full.
    pub(super) fn fill<V: Data>(
        &mut self,
        records: &mut dyn Iterator<Item = (K, V)>,
        fold: impl Fn(Option<A>, V) -> A,
    ) -> bool {
        let (mut records, mut batch) = (records.fuse(), Vec::new());
        loop {
            self.read_ahead(&mut records, &mut batch);
            if batch.is_empty() {
                return false;
            }
            let growth = batch.drain(..).map(|(hash, record)| self.fold_in(hash, record, &fold)).sum();
            let fits = growth == 0 || self.lease.as_mut().is_none_or(|lease| lease.grow(growth));
            if !fits && !self.reweigh(growth) {
                return true;
            }
        }
    }

    /// Returns what the table can have grown by at most.
    #[inline]
    fn fold_in<V: Data>(
        &mut self,
        hash: Hash,
        (key, value): (K, V),
        fold: impl Fn(Option<A>, V) -> A,
    ) -> usize {
        // Twice, for a list's spare room.
        let growth = if needs_drop::<A>() { 2 * size_of::<V>() + heap_bytes(&value) } else { 0 };
        if let Some(entry) = self.entries.find_mut(hash.get(), |entry| entry.is_of(hash, &key)) {
            entry.value = Some((hash, fold(entry.value.take().map(|(_, sum)| sum), value)));
            return growth;
        }
        let first = fold(None, value);
        let growth = Self::ENTRY_BYTES + heap_bytes(&key) + growth.max(heap_bytes(&first));
        self.entries.insert_unique(hash.get(), Entry { key, value: Some((hash, first)) }, Entry::hash);
        growth
    }

    /// Folding may have kept less than it was given. Says whether that frees enough to be worth going on.
    #[cold]
    fn reweigh(&mut self, growth: usize) -> bool {
        let Some(lease) = self.lease.as_mut().filter(|_| needs_drop::<A>()) else { return false };
        let weight =
            |entry: &Entry<K, A>| Self::ENTRY_BYTES + heap_bytes(&entry.key) + heap_bytes(&entry.value);
        let bytes: usize = self.entries.iter().map(weight).sum();
        if bytes >= (lease.bytes() + growth) / 3 {
            return false;
        }
        lease.shrink_to(2 * bytes);
        lease.grow(2 * bytes - lease.bytes())
    }

    pub(super) fn get(&self, hash: Hash, key: &K) -> Option<&A> {
        let (_, value) = self.entries.find(hash.get(), |entry| entry.is_of(hash, key))?.value.as_ref()?;
        Some(value)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The memory stays leased until the iterator is dropped.
    pub(super) fn into_entries(self) -> impl Iterator<Item = (K, A)> {
        let Table { entries, lease, .. } = self;
        entries.into_iter().filter_map(move |Entry { key, value }| {
            let _held = &lease;
            Some((key, value?.1))
        })
    }
}

/// Writes each record to the part of its key.
pub(super) fn spill<K: Key, V: Data>(
    mut records: impl Iterator<Item = (K, V)>,
    level: u64,
    writer: &mut Writer,
) -> Result<(), Failure> {
    records.try_for_each(|record| writer.push(part_of(&record.0, level, FAN_OUT), &record))
}
