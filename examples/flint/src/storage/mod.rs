//! Where records wait: in memory while a budget lasts, and then on disk.
//!
//! The driver and the executors use it alike. A [`Store`] gives a [`Writer`], which makes [`Blocks`] of [`Chunk`]s,
//! and a [`BlockStore`] keeps those for their readers.

mod blocks;
mod chunk;
mod memory;
mod size;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::codec;
use crate::wire::{Generation, NodeId, OutputId, PartitionId};

pub(crate) use blocks::{Blocks, Store, Writer};
pub(crate) use chunk::{Chunk, Chunks, Decoder, FULL_BYTES, read_chunks};
pub(crate) use memory::{Budget, Lease};
pub(crate) use size::heap_bytes;

/// What a process keeps of some nodes' partitions, until the driver releases those nodes.
pub(crate) struct BlockStore<T: ?Sized>(Mutex<BTreeMap<PartitionId, (Generation, Arc<T>)>>);

impl<T: ?Sized> Default for BlockStore<T> {
    fn default() -> Self {
        BlockStore(Mutex::default())
    }
}

impl<T: ?Sized> BlockStore<T> {
    /// Stores an output, and returns the copy that stays: the first of the latest generation, since somebody may
    /// already have read that.
    pub(crate) fn put(&self, output: OutputId, content: Arc<T>) -> Arc<T> {
        self.put_unless(output, content, |stored| stored >= output.generation)
    }

    /// Stores the copy that others have read elsewhere, which therefore replaces one of the same generation too.
    pub(crate) fn adopt(&self, output: OutputId, content: Arc<T>) {
        self.put_unless(output, content, |stored| stored > output.generation);
    }

    fn put_unless(&self, output: OutputId, content: Arc<T>, stays: impl Fn(Generation) -> bool) -> Arc<T> {
        let mut entries = lock(&self.0);
        let kept = entries.remove(&output.part).filter(|&(stored, _)| stays(stored));
        entries.entry(output.part).or_insert(kept.unwrap_or((output.generation, content))).1.clone()
    }

    pub(crate) fn get(&self, part: PartitionId) -> Option<Arc<T>> {
        lock(&self.0).get(&part).map(|(_, content)| content.clone())
    }

    /// The stored output, unless it is of another generation.
    pub(crate) fn get_generation(&self, output: OutputId) -> Option<Arc<T>> {
        let (stored, content) = lock(&self.0).get(&output.part)?.clone();
        (stored == output.generation).then_some(content)
    }

    pub(crate) fn get_or_default(&self, part: PartitionId) -> Arc<T>
    where
        T: Default,
    {
        lock(&self.0).entry(part).or_default().1.clone()
    }

    /// Removes all of a node's partitions, and returns them in order.
    pub(crate) fn release(&self, node: NodeId) -> Vec<Arc<T>> {
        lock(&self.0).extract_if(node.parts(), |_, _| true).map(|(_, (_, content))| content).collect()
    }
}

impl BlockStore<Blocks> {
    /// The answer to [`Request::Blocks`](crate::wire::Request).
    pub(crate) fn chunks(&self, stage: NodeId, partitions: &[usize], block: usize) -> io::Result<Vec<Chunk>> {
        let entries = lock(&self.0);
        let mut chunks = Vec::new();
        for &partition in partitions {
            let (_, blocks) = entries.get(&stage.part(partition)).ok_or_else(missing_output)?;
            chunks.push(blocks.chunks(block));
        }
        let counts: Vec<_> = chunks.iter().map(Vec::len).collect();
        Ok([Chunk::Memory(codec::message(&counts))].into_iter().chain(chunks.into_iter().flatten()).collect())
    }

    /// The answer to [`Request::Output`](crate::wire::Request).
    pub(crate) fn whole_output(&self, part: PartitionId) -> io::Result<Vec<Chunk>> {
        let blocks = self.get(part).ok_or_else(missing_output)?;
        let numbered =
            |(block, chunk): &(usize, Chunk)| [Chunk::Memory(codec::message(block)), chunk.clone()];
        Ok(blocks.chunks.iter().flat_map(numbered).collect())
    }
}

fn missing_output() -> io::Error {
    io::Error::other("it no longer has that output")
}

/// Locks a mutex even if it is poisoned: no holder of Flint's locks leaves their content broken when it panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
