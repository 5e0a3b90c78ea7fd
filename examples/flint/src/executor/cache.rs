//! Cached partitions.

use std::any::Any;
use std::sync::Arc;

use crate::engine::Workspace;
use crate::storage::{Blocks, Budget, Chunk, Lease, Store, heap_bytes};
use crate::wire::Failure;
use crate::{Data, Records};

/// A [`CachedRecords`] of any type.
pub(super) trait Partition: Any + Send + Sync {
    /// Encodes all of the partition's records, for another executor.
    fn encode(&self, store: &Store) -> Result<Vec<Chunk>, Failure>;
}

/// A cached partition: its first records as they are, for as many as there was memory, and the rest on disk.
pub(super) struct CachedRecords<T> {
    in_memory: Vec<T>,
    on_disk: Blocks,
    _lease: Lease,
}

impl<T: Data + Clone> CachedRecords<T> {
    pub(super) fn new(mut records: Records<T>, memory: &Budget, space: &Workspace) -> Result<Self, Failure> {
        let mut in_memory = Vec::new();
        let mut lease = memory.lease();
        let mut on_disk = space.store.without_memory().writer();
        let mut fits = true;
        for record in space.guard(|| Ok(records.next())) {
            fits = fits && lease.grow(size_of::<T>() + heap_bytes(&record));
            if fits {
                in_memory.push(record);
            } else {
                on_disk.push(0, &record)?;
            }
        }
        space.check()?;
        in_memory.shrink_to_fit();
        Ok(CachedRecords { in_memory, on_disk: on_disk.finish()?, _lease: lease })
    }

    /// Copies of the records of a partition of this type.
    pub(super) fn records(partition: Arc<dyn Partition>, space: &Workspace) -> Records<T> {
        let partition: Arc<dyn Any + Send + Sync> = partition;
        let cached = partition.downcast::<Self>().expect("a node has one type of record");
        let on_disk = space.read(cached.on_disk.chunks(0));
        let mut indexes = 0..cached.in_memory.len();
        let in_memory = space.guard(move || Ok(indexes.next().map(|index| cached.in_memory[index].clone())));
        Box::new(in_memory.chain(on_disk))
    }
}

impl<T: Data> Partition for CachedRecords<T> {
    fn encode(&self, store: &Store) -> Result<Vec<Chunk>, Failure> {
        // Chunks in memory would outlive their lease.
        let mut writer = store.for_spills().writer();
        for record in &self.in_memory {
            writer.push(0, record)?;
        }
        Ok([writer.finish()?.chunks(0), self.on_disk.chunks(0)].concat())
    }
}
