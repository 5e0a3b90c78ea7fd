//! A pack: one user's logs and results from one worker, in one file. It is a stored format.
//!
//! The content of each log and file comes first. An index follows, and then its CRC-32, its version and its length, as
//! four, four and eight big-endian bytes.

use std::collections::BTreeMap;
use std::io::{self, SeekFrom};
use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempPath};
use tender_net::Control;
use tender_net::transfer::{self, PIECE_BYTES};
use tender_protocol::crypto::Hasher;
use tender_protocol::messages::files::{Depth, FileInfo, FileKind};
use tender_protocol::messages::request::{Answer, Follow, Piece, Read, Reply, Target};
use tender_protocol::{Blob, Refusal, SandboxPath, TaskId, Version, codec};
use tender_sys::blocking;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufWriter};

const TRAILER_BYTES: i64 = 16;

/// One log or file in a pack.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) task: TaskId,
    pub(crate) target: Target,
    /// The parts that there are, in order. A log lacks what was rotated away.
    pub(crate) parts: Vec<Part>,
    /// How long it was, with what is missing.
    pub(crate) length: u64,
    /// Why the agent would not give it, if it would not.
    pub(crate) failure: Option<Refusal>,
}

/// A piece of a log or a file, as its agent sent it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    /// Where it begins in the log or the file.
    offset: u64,
    /// Where it begins in the pack.
    position: u64,
    length: u64,
    checksum: u32,
}

/// A pack that is being written. Dropping it removes the file.
pub(crate) struct PackWriter {
    file: BufWriter<File>,
    path: TempPath,
    hasher: Hasher,
    index: Vec<Entry>,
}

impl PackWriter {
    pub(crate) fn new(dir: &Path) -> io::Result<Self> {
        let (file, path) = NamedTempFile::new_in(dir)?.into_parts();
        let file = BufWriter::with_capacity(PIECE_BYTES, file.into());
        Ok(PackWriter { file, path, hasher: Hasher::default(), index: Vec::new() })
    }

    pub(crate) fn size(&self) -> u64 {
        self.hasher.size()
    }

    /// Adds the next piece of an entry.
    pub(crate) async fn write(&mut self, entry: &mut Entry, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let length = bytes.len() as u64;
        if length > 0 {
            entry.parts.push(Part {
                offset,
                position: self.size(),
                length,
                checksum: crc32fast::hash(bytes),
            });
        }
        entry.length = offset.saturating_add(length);
        self.append(bytes).await
    }

    pub(crate) fn close(&mut self, entry: Entry) {
        self.index.push(entry);
    }

    /// Writes the index, and makes the content durable.
    pub(crate) async fn finish(mut self) -> io::Result<(Blob, TempPath)> {
        let index = codec::encode(Version::NEWEST, &self.index)?;
        let checksum = crc32fast::hash(&index).to_be_bytes();
        for bytes in
            [&index[..], &checksum, &Version::NEWEST.0.to_be_bytes(), &(index.len() as u64).to_be_bytes()]
        {
            self.append(bytes).await?;
        }
        self.file.flush().await?;
        self.file.get_ref().sync_data().await?;
        Ok((self.hasher.finish(), self.path))
    }

    async fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.file.write_all(bytes).await
    }
}

/// Answers a read from a pack, as the agent would have.
pub(crate) async fn serve(mut pack: File, read: &Read, stream: &mut Control) -> io::Result<()> {
    let Read { task, target, from } = read;
    let (task_id, index) = (*task, read_index(&mut pack).await);
    let decode = move || {
        let (version, index) = index?;
        let entries: Vec<Entry> = codec::decode_stored(version, &index)?;
        io::Result::Ok(Vec::from_iter(entries.into_iter().filter(|entry| entry.task == task_id)))
    };
    let Ok(entries) = blocking(decode).await else { return stream.send.write(&Answer::Err(damaged())).await };
    let wanted = match target {
        Target::Log(output, _) | Target::Tail(output, _) => Target::Log(*output, Follow::No),
        Target::Listing(root, depth) if let Some(files) = listing(&entries, root, *depth) => {
            stream.send.write(&Answer::Ok(Reply::Proceed)).await?;
            return transfer::send_from(&codec::fixed::encode(&files), *from, &mut stream.send).await;
        }
        Target::File(_) | Target::Listing(..) | Target::Outputs => target.clone(),
    };
    let Some(entry) = entries.into_iter().find(|entry| is_same(&entry.target, &wanted)) else {
        let why = match target {
            Target::File(path) | Target::Listing(path, _) => format!(
                "the worker of {task} has been stopped, and {:?} was not among the task's results",
                path.as_str()
            ),
            _ => format!("{task} had no sandbox when its worker was stopped"),
        };
        return stream.send.write(&Answer::Err(Refusal::NotFound(why))).await;
    };
    if let Some(refusal) = entry.failure {
        return stream.send.write(&Answer::Err(refusal)).await;
    }
    stream.send.write(&Answer::Ok(Reply::Proceed)).await?;
    let mut offset = if let Target::Tail(..) = target { entry.length.saturating_sub(*from) } else { *from };
    for part in &entry.parts {
        let end = part.offset.saturating_add(part.length);
        offset = offset.max(part.offset);
        if offset < end {
            let mut bytes = vec![0; part.length as usize];
            pack.seek(SeekFrom::Start(part.position)).await?;
            pack.read_exact(&mut bytes).await?;
            if crc32fast::hash(&bytes) != part.checksum {
                return stream.send.write(&Piece::Failed(damaged())).await;
            }
            let bytes = Bytes::from(bytes).slice((offset - part.offset) as usize..);
            stream.send.write(&Piece::Data { offset, bytes }).await?;
            offset = end;
        }
    }
    if offset < entry.length {
        stream.send.write(&Piece::Data { offset: entry.length, bytes: Bytes::new() }).await?;
    }
    stream.send.write(&Piece::End).await
}

/// The listing of a path among one task's entries, if any of its results is at or below that. A pack has only the
/// files' names and content, so they are listed as their owner's alone.
fn listing(entries: &[Entry], root: &SandboxPath, depth: Depth) -> Option<Vec<FileInfo>> {
    let mut listed = BTreeMap::new();
    for entry in entries {
        let Target::File(path) = &entry.target else { continue };
        let Some(mut rest) = path.below(root) else { continue };
        let (path, kind, bytes, mode) = match (depth, rest.next(), rest.next()) {
            (Depth::Children, Some(child), Some(_)) => {
                (root.join(child).ok()?, FileKind::Directory, 0, 0o700)
            }
            _ if entry.failure.is_some() => (path.clone(), FileKind::Unreadable, 0, 0),
            _ => (path.clone(), FileKind::File, entry.length, 0o600),
        };
        listed.insert(path.clone(), FileInfo { path, kind, bytes, mode, modified: None });
    }
    (!listed.is_empty()).then(|| listed.into_values().collect())
}

fn damaged() -> Refusal {
    Refusal::Invalid("the leading master's copy of the stopped worker's logs and results is damaged".into())
}

/// Whether two targets name the same thing, as `out` and `./out` do.
fn is_same(one: &Target, other: &Target) -> bool {
    match (one, other) {
        (Target::File(one), Target::File(other)) => one.parts().eq(other.parts()),
        _ => one == other,
    }
}

/// The encoded index, and the version that it is in.
async fn read_index(pack: &mut File) -> io::Result<(Version, Vec<u8>)> {
    let end = pack.seek(SeekFrom::End(-TRAILER_BYTES)).await?;
    let checksum = pack.read_u32().await?;
    let version = Version::of_stored(pack.read_u32().await?.into()).map_err(io::Error::other)?;
    let length = pack.read_u64().await?.min(end);
    let mut index = vec![0; length as usize];
    pack.seek(SeekFrom::Start(end - length)).await?;
    pack.read_exact(&mut index).await?;
    if crc32fast::hash(&index) == checksum {
        Ok((version, index))
    } else {
        Err(io::ErrorKind::InvalidData.into())
    }
}

#[cfg(test)]
mod tests {
    use tender_protocol::Output;

    use super::*;

    #[tokio::test]
    async fn the_format_is_unchanged_and_damage_to_the_index_is_noticed() {
        let dir = tempfile::tempdir().unwrap();
        let mut pack = PackWriter::new(dir.path()).unwrap();
        let (task, target) = ("fw-7.1.0".parse().unwrap(), Target::Log(Output::Stderr, Follow::No));
        let mut entry = Entry { task, target, parts: Vec::new(), length: 0, failure: None };
        pack.write(&mut entry, 5, b"hi").await.unwrap();
        pack.write(&mut entry, 9, b"").await.unwrap();
        pack.close(entry);
        let (_, path) = pack.finish().await.unwrap();

        let mut bytes = std::fs::read(&path).unwrap();
        assert_eq!(
            hex::encode(&bytes),
            "68690107010000010001050002fcac2a93d80900057b791c000000020000000000000012"
        );
        assert!(read_index(&mut File::open(&path).await.unwrap()).await.is_ok());
        bytes[3] ^= 1;
        std::fs::write(&path, bytes).unwrap();
        assert!(read_index(&mut File::open(&path).await.unwrap()).await.is_err());
    }
}
