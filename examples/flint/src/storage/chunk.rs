//! Chunks: the unit in which records are stored and sent.
//!
//! A chunk is a count of four bytes and then that many encoded records. The count is needed because a record can
//! be of no bytes.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lock;
use crate::codec;
use crate::wire::Failure;

/// The size at which a chunk is sealed.
pub(crate) const FULL_BYTES: usize = 64 << 10;
const COUNT_BYTES: usize = size_of::<u32>();

/// The size at which a new file is begun. A chunk that is still needed keeps at most about this much from being
/// freed.
const FILE_BYTES: u64 = 256 << 20;

/// A sealed chunk, in memory or in a file.
#[derive(Clone)]
pub(crate) enum Chunk {
    Memory(Bytes),
    Disk { file: Arc<File>, offset: u64, length: usize },
}

impl Chunk {
    pub(crate) fn is_on_disk(&self) -> bool {
        matches!(self, Chunk::Disk { .. })
    }

    pub(crate) fn read(self) -> io::Result<Bytes> {
        match self {
            Chunk::Memory(bytes) => Ok(bytes),
            Chunk::Disk { file, offset, length } => {
                let mut bytes = vec![0; length];
                file.read_exact_at(&mut bytes, offset)?;
                Ok(bytes.into())
            }
        }
    }
}

/// The files in one directory for chunks that do not fit in memory.
///
/// Writers share a file, since one each would use up the process's descriptors. It has no name, so it goes with its
/// last chunk or with the process.
#[derive(Clone)]
pub(super) struct Disk {
    pub(super) dir: Arc<Path>,
    /// The newest file, and its length.
    tail: Arc<Mutex<(Weak<File>, u64)>>,
}

impl Disk {
    pub(super) fn new(dir: Arc<Path>) -> Self {
        Disk { dir, tail: Arc::default() }
    }

    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<Chunk> {
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot spill to {}: {error}", self.dir.display()))
        };
        let (file, offset) = self.reserve(bytes.len() as u64).map_err(explain)?;
        file.write_all_at(bytes, offset).map_err(explain)?;
        Ok(Chunk::Disk { file, offset, length: bytes.len() })
    }

    /// The file and the offset at which so many bytes may be written.
    fn reserve(&self, length: u64) -> io::Result<(Arc<File>, u64)> {
        let mut tail = lock(&self.tail);
        let (file, offset) = match (tail.0.upgrade(), tail.1) {
            (Some(file), end @ ..FILE_BYTES) => (file, end),
            _ => (Arc::new(tempfile::tempfile_in(&self.dir)?), 0),
        };
        *tail = (Arc::downgrade(&file), offset + length);
        Ok((file, offset))
    }
}

/// The bytes of a series of chunks, wherever they come from. It is boxed so that decoding is compiled once for each
/// type of record, and not for each source too.
pub(crate) type Chunks = Box<dyn Iterator<Item = Result<Bytes, Failure>>>;

/// The bytes of each chunk, read when its turn comes.
pub(crate) fn read_chunks(
    chunks: impl IntoIterator<Item = Chunk>,
) -> impl Iterator<Item = Result<Bytes, Failure>> {
    chunks.into_iter().map(|chunk| Ok(chunk.read()?))
}

/// A chunk that is being written.
#[derive(Default)]
pub(super) struct ChunkBuilder {
    bytes: Vec<u8>,
    records: u32,
}

impl ChunkBuilder {
    #[inline]
    pub(super) fn push(&mut self, record: &impl Serialize) -> Result<(), Failure> {
        if self.records == 0 {
            self.bytes.extend([0; COUNT_BYTES]);
        }
        self.records += 1;
        codec::append(record, &mut self.bytes)
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES || self.records as usize >= FULL_BYTES
    }

    /// Takes the chunk's bytes, unless it has no records, and begins an empty one.
    pub(super) fn seal(&mut self) -> Option<Bytes> {
        let ChunkBuilder { mut bytes, records } = std::mem::take(self);
        *bytes.first_chunk_mut()? = records.to_le_bytes();
        Some(bytes.into_boxed_slice().into())
    }
}

/// The records in a series of chunks.
pub(crate) struct Decoder<T, I> {
    chunks: I,
    rest: Bytes,
    records: u32,
    record: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned, I: Iterator<Item = Result<Bytes, Failure>>> Decoder<T, I> {
    pub(crate) fn new(chunks: I) -> Self {
        Decoder { chunks, rest: Bytes::new(), records: 0, record: PhantomData }
    }

    #[inline]
    pub(crate) fn read(&mut self) -> Result<Option<T>, Failure> {
        while self.records == 0 {
            if !self.rest.is_empty() {
                return Err(codec::left_over::<T>());
            }
            let Some(chunk) = self.chunks.next().transpose()? else { return Ok(None) };
            self.rest = chunk;
            self.records = self.rest.get_u32_le();
        }
        let (record, length) = codec::decode_first(&self.rest)?;
        self.rest.advance(length);
        self.records -= 1;
        Ok(Some(record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_shared_until_it_is_full_or_no_longer_needed() {
        let disk = Disk::new(std::env::temp_dir().into());
        let [first, second, third] = [5, FILE_BYTES, 5].map(|length| disk.clone().reserve(length).unwrap());
        assert_eq!([first.1, second.1, third.1], [0, 5, 0]);
        assert!(Arc::ptr_eq(&first.0, &second.0) && !Arc::ptr_eq(&first.0, &third.0));
        drop(third);
        assert_eq!(disk.reserve(5).unwrap().1, 0);
    }
}
