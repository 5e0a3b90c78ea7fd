//! A hash table that knows when it has used up its memory.

use std::hash::BuildHasher;
use std::mem::needs_drop;

use foldhash::fast::RandomState;

use super::index::{Index, prefetch};
use super::{FAN_OUT, Workspace, hash_partition};
use crate::storage::{Lease, Writer, heap_bytes};
use crate::wire::Failure;
use crate::{Data, Key};

/// How many records are looked up together, unless they are large.
const BATCH: usize = 64;
const BATCH_BYTES: usize = 64 << 10;

/// Keys, each with the fold `A` of its values.
pub(super) struct Table<K, A> {
    /// The entries in the order of their arrival, which puts the frequent keys near each other. A value is absent
    /// only while it is being folded.
    entries: Vec<(K, Option<A>)>,
    index: Index,
    hasher: RandomState,
    /// The table's memory, or `None` if it may grow without limit.
    lease: Option<Lease>,
}

/// A lookup that has been begun.
#[derive(Clone, Copy)]
pub(super) struct Lookup {
    hash: u32,
    /// The key's position, unless it is new or shares its hash with another.
    guess: u32,
}

impl<K: Key, A: Data> Table<K, A> {
    /// The memory for an entry, which counts twice for the list's spare capacity.
    const ENTRY_BYTES: usize = 2 * size_of::<(K, Option<A>)>() + Index::BYTES_PER_ENTRY;

    pub(super) fn new(space: &Workspace) -> Self {
        Table { lease: Some(space.memory.lease()), ..Self::unlimited() }
    }

    pub(super) fn unlimited() -> Self {
        Table { entries: Vec::new(), index: Index::new(), hasher: RandomState::default(), lease: None }
    }

    /// Takes the next few records, and has the processor fetch their entries side by side.
    pub(super) fn read_ahead<V: Data>(
        &self,
        records: &mut impl Iterator<Item = (K, V)>,
        batch: &mut Vec<(Lookup, (K, V))>,
    ) {
        let mut bytes = 0;
        while batch.len() < BATCH && bytes < BATCH_BYTES {
            let Some(record) = records.next() else { break };
            let hash = self.hasher.hash_one(&record.0) as u32;
            self.index.prefetch(hash);
            bytes += heap_bytes(&record);
            batch.push((Lookup { hash, guess: u32::MAX }, record));
        }
        for (lookup, _) in batch {
            if let Some(position) = self.index.find(lookup.hash, |_| true) {
                prefetch(&self.entries[position]);
                lookup.guess = position as u32;
            }
        }
    }

    /// Folds records into their keys' values. It says whether it stopped because it is full.
    pub(super) fn fill<V: Data>(
        &mut self,
        records: &mut impl Iterator<Item = (K, V)>,
        fold: impl Fn(Option<A>, V) -> A,
    ) -> bool {
        let mut records = records.fuse();
        let mut batch = Vec::new();
        while self.entries.len() + BATCH <= Index::MAX_ENTRIES {
            self.read_ahead(&mut records, &mut batch);
            if batch.is_empty() {
                return false;
            }
            let growth = batch.drain(..).map(|(lookup, record)| self.fold_in(lookup, record, &fold)).sum();
            let fits = growth == 0 || self.lease.as_mut().is_none_or(|lease| lease.grow(growth));
            if !fits && !self.remeasure(growth) {
                break;
            }
        }
        true
    }

    /// Folds one record into its key's value, and returns what the table can have grown by at most.
    #[inline]
    fn fold_in<V: Data>(
        &mut self,
        lookup: Lookup,
        (key, value): (K, V),
        fold: impl Fn(Option<A>, V) -> A,
    ) -> usize {
        // Twice, for a list's spare capacity.
        let growth = if needs_drop::<A>() { 2 * size_of::<V>() + heap_bytes(&value) } else { 0 };
        if let Some(position) = self.find(lookup, &key) {
            let (_, sum) = &mut self.entries[position];
            *sum = Some(fold(sum.take(), value));
            return growth;
        }
        let first = fold(None, value);
        let growth = Self::ENTRY_BYTES + heap_bytes(&key) + growth.max(heap_bytes(&first));
        self.index.push(lookup.hash);
        self.entries.push((key, Some(first)));
        growth
    }

    /// Measures the entries, since folding may have kept less than it was given. It says whether that frees enough
    /// to be worth going on.
    #[cold]
    fn remeasure(&mut self, growth: usize) -> bool {
        let Some(lease) = self.lease.as_mut().filter(|_| needs_drop::<A>()) else { return false };
        let bytes: usize = self.entries.iter().map(|entry| Self::ENTRY_BYTES + heap_bytes(entry)).sum();
        if bytes >= (lease.bytes() + growth) / 3 {
            return false;
        }
        lease.shrink_to(2 * bytes);
        lease.grow(2 * bytes - lease.bytes())
    }

    pub(super) fn get(&self, lookup: Lookup, key: &K) -> Option<&A> {
        self.entries[self.find(lookup, key)?].1.as_ref()
    }

    #[inline]
    fn find(&self, Lookup { hash, guess }: Lookup, key: &K) -> Option<usize> {
        let is_at = |position: usize| self.entries.get(position).is_some_and(|(other, _)| other == key);
        if is_at(guess as usize) { Some(guess as usize) } else { self.index.find(hash, is_at) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The keys with their values. The memory stays leased until the iterator is dropped.
    pub(super) fn into_entries(self) -> impl Iterator<Item = (K, A)> {
        let Table { entries, lease, .. } = self;
        entries.into_iter().filter_map(move |(key, value)| {
            let _held = &lease;
            Some((key, value?))
        })
    }
}

/// Writes each record to the bucket of its key.
pub(super) fn spill<K: Key, V: Data>(
    mut records: impl Iterator<Item = (K, V)>,
    level: u64,
    writer: &mut Writer,
) -> Result<(), Failure> {
    records.try_for_each(|record| writer.push(hash_partition(&record.0, level, FAN_OUT), &record))
}
