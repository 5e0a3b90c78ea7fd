//! Numbered blocks of records: a task's output with one for each reader, or a table's spilled buckets.

use std::hash::BuildHasher;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use foldhash::quality::FixedState;
use serde::Serialize;

use super::chunk::{ChunkBuilder, Disk};
use super::{Budget, Chunk, Lease};
use crate::wire::Failure;

/// What a writer's unfinished chunks may take together. With many blocks, its chunks are smaller for it.
const MAX_UNSEALED_BYTES: usize = 4 << 20;

/// A budget for blocks in memory, and a disk for the rest.
#[derive(Clone)]
pub(crate) struct Store {
    disk: Disk,
    budget: Budget,
}

impl Store {
    pub(crate) fn new(dir: PathBuf, memory: usize) -> Self {
        Store { disk: Disk::new(dir.into()), budget: Budget::new(memory) }
    }

    /// A store with the same budget, whose files are in `dir`.
    pub(crate) fn in_dir(&self, dir: &Path) -> Self {
        Store { disk: Disk::new(dir.into()), budget: self.budget.clone() }
    }

    /// A store with the same files, to which every chunk goes.
    pub(crate) fn without_memory(&self) -> Self {
        Store { disk: self.disk.clone(), budget: Budget::new(0) }
    }

    pub(crate) fn writer(&self) -> Writer {
        let blocks = Blocks { chunks: Vec::new(), fingerprint: 0, lease: self.budget.lease() };
        Writer { disk: self.disk.clone(), builders: Vec::new(), unsealed_bytes: 0, blocks }
    }

    /// A store for what a task puts aside because memory has run out. It has files of its own, which go sooner than
    /// outputs.
    pub(crate) fn for_spills(&self) -> Self {
        self.in_dir(&self.disk.dir).without_memory()
    }
}

/// All that one [`Writer`] wrote.
pub(crate) struct Blocks {
    /// Each chunk with its block, ordered by block. An empty block takes no space, which matters where there are
    /// thousands.
    pub(super) chunks: Vec<(usize, Chunk)>,
    /// A hash of all the chunks, in the order in which they were written.
    pub(crate) fingerprint: u64,
    lease: Lease,
}

impl Blocks {
    pub(crate) fn chunks(&self, block: usize) -> Vec<Chunk> {
        let from_block = &self.chunks[self.chunks.partition_point(|(number, _)| *number < block)..];
        from_block.iter().take_while(|(number, _)| *number == block).map(|(_, chunk)| chunk.clone()).collect()
    }

    /// A block's chunks, if they are in memory and take at most `max_bytes`.
    pub(crate) fn small(&self, block: usize, mut max_bytes: usize) -> Option<Vec<Bytes>> {
        let within_limit = |chunk| {
            let Chunk::Memory(bytes) = chunk else { return None };
            max_bytes = max_bytes.checked_sub(bytes.len())?;
            Some(bytes)
        };
        self.chunks(block).into_iter().map(within_limit).collect()
    }
}

/// Encodes records into blocks, a chunk at a time.
pub(crate) struct Writer {
    disk: Disk,
    /// The unfinished chunk of each block.
    builders: Vec<ChunkBuilder>,
    unsealed_bytes: usize,
    blocks: Blocks,
}

impl Writer {
    #[inline]
    pub(crate) fn push(&mut self, block: usize, record: &impl Serialize) -> Result<(), Failure> {
        if block >= self.builders.len() {
            self.builders.resize_with(block + 1, ChunkBuilder::default);
        }
        let builder = &mut self.builders[block];
        let before = builder.len();
        builder.push(record)?;
        self.unsealed_bytes += builder.len() - before;
        if builder.is_full() {
            self.seal(block)?;
        } else if self.unsealed_bytes > MAX_UNSEALED_BYTES {
            self.seal_all()?;
        }
        Ok(())
    }

    /// Adds a chunk that was written elsewhere.
    pub(crate) fn push_chunk(&mut self, block: usize, bytes: Bytes) -> io::Result<()> {
        self.blocks.fingerprint =
            FixedState::with_seed(0).hash_one((self.blocks.fingerprint, block, &bytes[..]));
        let fits = self.blocks.lease.grow(bytes.len() + 2 * size_of::<Chunk>());
        let chunk = if fits { Chunk::Memory(bytes) } else { self.disk.write(&bytes)? };
        self.blocks.chunks.push((block, chunk));
        Ok(())
    }

    pub(crate) fn finish(mut self) -> io::Result<Blocks> {
        self.seal_all()?;
        self.blocks.chunks.sort_by_key(|(block, _)| *block);
        Ok(self.blocks)
    }

    fn seal_all(&mut self) -> io::Result<()> {
        (0..self.builders.len()).try_for_each(|block| self.seal(block))
    }

    fn seal(&mut self, block: usize) -> io::Result<()> {
        let Some(bytes) = self.builders[block].seal() else { return Ok(()) };
        self.unsealed_bytes -= bytes.len();
        self.push_chunk(block, bytes)
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;
    use crate::storage::Decoder;

    fn read<T: DeserializeOwned>(blocks: &Blocks, block: usize) -> Vec<T> {
        let mut decoder = Decoder::new(blocks.chunks(block).into_iter().map(|chunk| Ok(chunk.read()?)));
        std::iter::from_fn(|| decoder.read().unwrap()).collect()
    }

    #[test]
    fn blocks_keep_their_order_in_memory_and_on_disk() {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = Store::new(dir.path().into(), 100_000).writer();
        for number in 0..100_000usize {
            writer.push(number % 2 * 2, &number).unwrap();
        }
        let blocks = writer.finish().unwrap();
        let on_disk: Vec<_> = blocks.chunks(0).iter().map(Chunk::is_on_disk).collect();
        assert!(on_disk.contains(&true) && blocks.lease.bytes() > 0);
        assert!(read::<usize>(&blocks, 2).into_iter().eq((1..100_000).step_by(2)));
        assert_eq!((read::<usize>(&blocks, 1), dir.path().read_dir().unwrap().count()), (vec![], 0));
    }

    #[test]
    fn records_of_no_bytes_are_counted() {
        let mut writer = Store::new(PathBuf::new(), usize::MAX).writer();
        for _ in 0..70_000 {
            writer.push(0, &()).unwrap();
        }
        assert_eq!(read::<()>(&writer.finish().unwrap(), 0).len(), 70_000);
    }
}
