//! A hash table that knows when it has used up its memory.

use std::collections::hash_map::Entry;
use std::mem::needs_drop;

use foldhash::HashMap;

use super::{FAN_OUT, Workspace, part_of};
use crate::storage::{Lease, Writer, heap_bytes};
use crate::wire::Failure;
use crate::{Data, Key};

pub(super) struct Table<K, A> {
    /// A value is absent only while it is being folded.
    entries: HashMap<K, Option<A>>,
    /// Nothing if the table may grow without limit.
    lease: Option<Lease>,
}

impl<K: Key, A: Data> Table<K, A> {
    /// While a table doubles, the old and the new one together have three slots an entry.
    const ENTRY_BYTES: usize = 3 * (size_of::<(K, Option<A>)>() + 1);

    pub(super) fn new(space: &Workspace) -> Self {
        Table { entries: HashMap::default(), lease: Some(space.memory.lease()) }
    }

    pub(super) fn unlimited() -> Self {
        Table { entries: HashMap::default(), lease: None }
    }

    /// Folds records into their keys' values. It says whether it stopped because it is full.
    pub(super) fn fill<V: Data>(
        &mut self,
        records: &mut dyn Iterator<Item = (K, V)>,
        fold: impl Fn(Option<A>, V) -> A,
    ) -> bool {
        for (key, value) in records {
            // What the value can grow by at most, allowing for a list's spare room.
            let mut growth = if needs_drop::<A>() { 2 * size_of::<V>() + heap_bytes(&value) } else { 0 };
            match self.entries.entry(key) {
                Entry::Occupied(mut entry) => {
                    let slot = entry.get_mut();
                    *slot = Some(fold(slot.take(), value));
                }
                Entry::Vacant(entry) => {
                    let first = fold(None, value);
                    growth = Self::ENTRY_BYTES + heap_bytes(entry.key()) + growth.max(heap_bytes(&first));
                    entry.insert(Some(first));
                }
            }
            if growth > 0 && !self.lease.as_mut().is_none_or(|lease| lease.grow(growth)) && !self.reweigh() {
                return true;
            }
        }
        false
    }

    /// Folding may have kept less than it was given. Says whether that frees enough to be worth going on.
    #[cold]
    fn reweigh(&mut self) -> bool {
        let Some(lease) = self.lease.as_mut().filter(|_| needs_drop::<A>()) else { return false };
        let weight = |(key, value)| Self::ENTRY_BYTES + heap_bytes(key) + heap_bytes(value);
        let bytes: usize = self.entries.iter().map(weight).sum();
        let is_worth_it = bytes < lease.bytes() / 3;
        if is_worth_it {
            lease.shrink_to(2 * bytes);
        }
        is_worth_it
    }

    pub(super) fn get(&self, key: &K) -> Option<&A> {
        self.entries.get(key)?.as_ref()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The memory stays leased until the iterator is dropped.
    pub(super) fn into_entries(self) -> impl Iterator<Item = (K, A)> {
        let Table { entries, lease } = self;
        entries.into_iter().filter_map(move |(key, value)| {
            let _held = &lease;
            Some((key, value?))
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
