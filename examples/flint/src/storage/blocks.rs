//! Numbered blocks of records: a task's output with one for each reader, or a table's spilled parts.

use std::hash::BuildHasher;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use foldhash::quality::FixedState;
use serde::Serialize;

use super::chunk::Draft;
use super::disk::Disk;
use super::{Budget, Chunk, Lease};
use crate::wire::Failure;

/// What a writer's unfinished chunks may take together. With many blocks, its chunks are smaller for it.
const DRAFT_BYTES: usize = 4 << 20;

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

    /// With the same budget.
    pub(crate) fn in_dir(&self, dir: &Path) -> Self {
        Store { disk: Disk::new(dir.into()), budget: self.budget.clone() }
    }

    pub(crate) fn without_memory(&self) -> Self {
        Store { disk: self.disk.clone(), budget: Budget::new(0) }
    }

    pub(crate) fn writer(&self) -> Writer {
        let blocks = Blocks { chunks: Vec::new(), fingerprint: 0, lease: self.budget.lease() };
        Writer { disk: self.disk.clone(), drafts: Vec::new(), draft_bytes: 0, blocks }
    }

    /// For what a task puts aside because memory has run out. It has files of its own, which go sooner than outputs.
    pub(crate) fn for_spills(&self) -> Self {
        self.in_dir(self.disk.dir()).without_memory()
    }
}

pub(crate) struct Blocks {
    /// Ordered by block. An empty block takes no room, which matters where there are thousands.
    chunks: Vec<(usize, Chunk)>,
    fingerprint: u64,
    lease: Lease,
}

impl Blocks {
    /// A hash of all that is in them.
    pub(crate) fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub(crate) fn chunks(&self, block: usize) -> Vec<Chunk> {
        let from_block = &self.chunks[self.chunks.partition_point(|(number, _)| *number < block)..];
        from_block.iter().take_while(|(number, _)| *number == block).map(|(_, chunk)| chunk.clone()).collect()
    }

    pub(crate) fn numbered_chunks(&self) -> &[(usize, Chunk)] {
        &self.chunks
    }

    /// A block's chunks, if they are in memory and no larger than this.
    pub(crate) fn small(&self, block: usize, mut most_bytes: usize) -> Option<Vec<Bytes>> {
        let within_limit = |chunk| {
            let Chunk::Memory(bytes) = chunk else { return None };
            most_bytes = most_bytes.checked_sub(bytes.len())?;
            Some(bytes)
        };
        self.chunks(block).into_iter().map(within_limit).collect()
    }
}

pub(crate) struct Writer {
    disk: Disk,
    drafts: Vec<Draft>,
    draft_bytes: usize,
    blocks: Blocks,
}

impl Writer {
    #[inline]
    pub(crate) fn push(&mut self, block: usize, record: &impl Serialize) -> Result<(), Failure> {
        if block >= self.drafts.len() {
            self.drafts.resize_with(block + 1, Draft::default);
        }
        let draft = &mut self.drafts[block];
        let before = draft.len();
        draft.push(record)?;
        self.draft_bytes += draft.len() - before;
        if draft.is_full() {
            self.seal(block)?;
        } else if self.draft_bytes > DRAFT_BYTES {
            self.seal_all()?;
        }
        Ok(())
    }

    /// Adds a chunk that was written elsewhere.
    pub(crate) fn push_chunk(&mut self, block: usize, bytes: Bytes) -> io::Result<()> {
        self.blocks.fingerprint =
            FixedState::with_seed(0).hash_one((self.blocks.fingerprint, block, &bytes[..]));
        let chunk = match self.blocks.lease.grow(bytes.len() + 2 * size_of::<Chunk>()) {
            true => Chunk::Memory(bytes),
            false => self.disk.write(&bytes).map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("cannot spill to {}: {error}", self.disk.dir().display()),
                )
            })?,
        };
        self.blocks.chunks.push((block, chunk));
        Ok(())
    }

    pub(crate) fn finish(mut self) -> io::Result<Blocks> {
        self.seal_all()?;
        self.blocks.chunks.sort_by_key(|(block, _)| *block);
        Ok(self.blocks)
    }

    fn seal_all(&mut self) -> io::Result<()> {
        (0..self.drafts.len()).try_for_each(|block| self.seal(block))
    }

    fn seal(&mut self, block: usize) -> io::Result<()> {
        let Some(bytes) = self.drafts[block].seal() else { return Ok(()) };
        self.draft_bytes -= bytes.len();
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
        (0..100_000usize).for_each(|number| writer.push(number % 2 * 2, &number).unwrap());
        let blocks = writer.finish().unwrap();
        let on_disk: Vec<_> = blocks.chunks(0).iter().map(Chunk::is_on_disk).collect();
        assert!(on_disk.contains(&true) && blocks.lease.bytes() > 0);
        assert!(read::<usize>(&blocks, 2).into_iter().eq((1..100_000).step_by(2)));
        assert_eq!((read::<usize>(&blocks, 1), dir.path().read_dir().unwrap().count()), (vec![], 0));
    }

    #[test]
    fn records_of_no_bytes_are_counted() {
        let mut writer = Store::new(PathBuf::new(), usize::MAX).writer();
        (0..70_000).for_each(|_| writer.push(0, &()).unwrap());
        assert_eq!(read::<()>(&writer.finish().unwrap(), 0).len(), 70_000);
    }
}
