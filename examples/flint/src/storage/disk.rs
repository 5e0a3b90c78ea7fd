//! Files for chunks that do not fit in memory.
//!
//! Writers share a file, since one each would use up the process's descriptors. It has no name, so it goes with
//! its last chunk or with the process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use super::{Chunk, lock};

/// The size at which a new file is begun. A chunk that is still needed keeps at most about this much from being
/// freed.
const FILE_BYTES: u64 = 256 << 20;

/// The spill files in one directory.
#[derive(Clone)]
pub(super) struct Disk {
    dir: Arc<Path>,
    /// The newest file, and its length.
    tail: Arc<Mutex<(Weak<File>, u64)>>,
}

impl Disk {
    pub(super) fn new(dir: Arc<Path>) -> Self {
        Disk { dir, tail: Arc::default() }
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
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
