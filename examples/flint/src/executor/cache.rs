//! Cached partitions.

use std::any::Any;
use std::sync::Arc;

use crate::engine::Workspace;
use crate::storage::{Blocks, Budget, Chunk, Lease, Store, heap_bytes};
use crate::wire::Failure;
use crate::{Data, Records};

/// A [`Kept`] of any type.
pub(super) trait Partition: Any + Send + Sync {
    /// All its records, for another executor.
    fn encode(&self, store: &Store) -> Result<Vec<Chunk>, Failure>;
}

/// The first records as they are, for as many as there was memory, and the rest on disk.
pub(super) struct Kept<T> {
    first: Vec<T>,
    rest: Blocks,
    _lease: Lease,
}

impl<T: Data + Clone> Kept<T> {
    pub(super) fn new(mut records: Records<T>, memory: &Budget, space: &Workspace) -> Result<Self, Failure> {
        let (mut first, mut lease, mut rest) =
            (Vec::new(), memory.lease(), space.store.without_memory().writer());
        let mut has_room = true;
        for record in space.guard(|| Ok(records.next())) {
            has_room = has_room && lease.grow(size_of::<T>() + heap_bytes(&record));
            match has_room {
                true => first.push(record),
                false => rest.push(0, &record)?,
            }
        }
        space.check()?;
        first.shrink_to_fit();
        Ok(Kept { first, rest: rest.finish()?, _lease: lease })
    }

    pub(super) fn records(partition: Arc<dyn Partition>, space: &Workspace) -> Records<T> {
        let partition: Arc<dyn Any + Send + Sync> = partition;
        let kept = partition.downcast::<Self>().expect("a step has one type of record");
        let (rest, mut indexes) = (space.read(kept.rest.chunks(0)), 0..kept.first.len());
        Box::new(space.guard(move || Ok(indexes.next().map(|index| kept.first[index].clone()))).chain(rest))
    }
}

impl<T: Data> Partition for Kept<T> {
    fn encode(&self, store: &Store) -> Result<Vec<Chunk>, Failure> {
        // Chunks in memory would outlive their lease.
        let mut writer = store.for_spills().writer();
        self.first.iter().try_for_each(|record| writer.push(0, record))?;
        Ok([writer.finish()?.chunks(0), self.rest.chunks(0)].concat())
    }
}
