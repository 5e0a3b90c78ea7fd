//! Unpacking archives and image layers, whose content anybody may have chosen.

mod queue;
#[cfg(test)]
mod tests;
mod tree;

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use tar::EntryType;
use tender_protocol::Archive;
use tender_protocol::limits::ARCHIVE_ENTRIES;
use tokio_util::sync::CancellationToken;

pub(crate) use queue::Unpackers;
pub(crate) use tree::Purpose;
use tree::{Content, Entry, Tree};

/// The limit on what describes one entry of a tar file, which is held in memory.
const HEADER_BYTES: u64 = 1 << 20;
/// The limit on a zip file's list of entries, which is held in memory.
const ZIP_LIST_BYTES: u64 = 128 << 20;
const XZ_MEMORY_KIB: u32 = 128 << 10;

/// Unpacks at most `most_bytes` into a directory that nobody else can change meanwhile. It blocks.
pub(crate) fn unpack(
    file: File,
    format: Archive,
    (dir, purpose): (&Path, Purpose),
    most_bytes: u64,
    cancel: &CancellationToken,
) -> Result<()> {
    let tree = Tree::open(dir, purpose)?;
    let mut unpacker = Unpacker { tree, meter: &Meter::new(cancel), most_bytes, bytes: 0, entries: 0 };
    let file = BufReader::new(file);
    match format {
        Archive::Zip => unpacker.zip(file),
        Archive::Tar => unpacker.tar(file),
        Archive::TarGzip => unpacker.tar(flate2::bufread::MultiGzDecoder::new(file)),
        Archive::TarBzip2 => unpacker.tar(bzip2::bufread::MultiBzDecoder::new(file)),
        Archive::TarXz => unpacker.tar(lzma_rust2::XzReader::new_mem_limit(file, true, XZ_MEMORY_KIB)),
        Archive::TarZstd => unpacker.tar(zstd::Decoder::with_buffer(file)?),
    }
}

/// One unpacking, with what it has counted towards the limits.
struct Unpacker<'a> {
    tree: Tree,
    meter: &'a Meter<'a>,
    most_bytes: u64,
    bytes: u64,
    entries: usize,
}

impl Unpacker<'_> {
    fn tar(&mut self, reader: impl Read) -> Result<()> {
        let mut archive = tar::Archive::new(self.meter.on(reader));
        self.meter.allow(HEADER_BYTES);
        for entry in archive.entries()? {
            let mut entry = entry.context("it is damaged, or is not what its name says")?;
            let (header, path, size) = (entry.header().clone(), entry.path()?.into_owned(), entry.size());
            let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
            let is_sparse = extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse."));
            ensure!(
                !is_sparse,
                "it has a sparse file in the pax format; make it with `tar --format=gnu`, or without --sparse"
            );
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let content = match header.entry_type() {
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    Content::File(&mut entry, size)
                }
                EntryType::Directory => Content::Dir,
                EntryType::Symlink => Content::Symlink(target),
                EntryType::Link => Content::HardLink(target),
                // Devices and pipes. A task has no use for them that it could be allowed.
                _ => Content::Nothing,
            };
            let id = |id: io::Result<u64>| {
                id.ok().and_then(|id| u32::try_from(id).ok()).filter(|&id| id != u32::MAX).unwrap_or(0)
            };
            let owner = (id(header.uid()), id(header.gid()));
            let since_epoch = header.mtime().ok().map(Duration::from_secs);
            let modified = since_epoch.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time));
            self.add(Entry { path, content, mode: header.mode().unwrap_or(0o644), owner, modified })?;
        }
        // A compressed stream's checksum is at its end.
        io::copy(&mut archive.into_inner().take(HEADER_BYTES / 2), &mut io::sink())?;
        Ok(())
    }

    fn zip(&mut self, reader: BufReader<File>) -> Result<()> {
        self.meter.allow(ZIP_LIST_BYTES);
        let mut archive = zip::ZipArchive::new(self.meter.on(reader))
            .context("it is damaged, or is not what its name says")?;
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            let (path, mode, size) = (PathBuf::from(&*entry.name()?), entry.unix_mode(), entry.size());
            let content = if entry.is_dir() {
                Content::Dir
            } else if entry.is_symlink() {
                let mut target = Vec::new();
                entry.take(libc::PATH_MAX as u64).read_to_end(&mut target)?;
                Content::Symlink(OsString::from_vec(target).into())
            } else {
                Content::File(&mut entry, size)
            };
            self.add(Entry { path, content, mode: mode.unwrap_or(0o644), owner: (0, 0), modified: None })?;
        }
        Ok(())
    }

    fn add(&mut self, entry: Entry<'_>) -> Result<()> {
        let size = if let Content::File(_, size) = entry.content { size } else { 0 };
        self.bytes = self.bytes.saturating_add(size);
        self.entries += 1;
        ensure!(self.bytes <= self.most_bytes, "it unpacks to more than {}", ByteSize(self.most_bytes));
        ensure!(self.entries <= ARCHIVE_ENTRIES, "it has more than {ARCHIVE_ENTRIES} entries");
        // Compressed data can be a little larger than what it holds.
        self.meter.allow(2 * size + HEADER_BYTES);
        let path = entry.path.to_string_lossy().chars().take(200).collect::<String>();
        self.tree.add(entry).with_context(|| format!("its entry {path:?}"))?;
        self.meter.allow(HEADER_BYTES);
        Ok(())
    }
}

/// How many more bytes an archive's library may read before it must come back, as it keeps some of that in memory, and
/// whether the unpacking has been cancelled.
struct Meter<'a> {
    remaining: Cell<u64>,
    cancel: &'a CancellationToken,
}

/// A reader that fails once its meter has run out.
struct Metered<'a, R>(R, &'a Meter<'a>);

impl<'a> Meter<'a> {
    fn new(cancel: &'a CancellationToken) -> Self {
        Meter { remaining: Cell::new(0), cancel }
    }

    fn allow(&self, bytes: u64) {
        self.remaining.set(bytes);
    }

    fn on<R>(&'a self, reader: R) -> Metered<'a, R> {
        Metered(reader, self)
    }
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Metered(reader, meter) = self;
        if meter.cancel.is_cancelled() {
            return Err(io::Error::other("its task has ended"));
        }
        let length = reader.read(buffer)?;
        let left = meter.remaining.get().checked_sub(length as u64);
        meter.allow(left.ok_or_else(|| io::Error::other("what describes its entries is too large"))?);
        Ok(length)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}
