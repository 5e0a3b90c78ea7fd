//! Unpacking archives and image layers, whose content anybody may have chosen.

mod compression;
mod queue;
mod sparse;
pub(crate) mod stack;
#[cfg(test)]
mod tests;
mod tree;

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use jiff::tz::TimeZone;
use tar::EntryType;
use tender_protocol::Archive;
use tender_protocol::limits::ARCHIVE_ENTRIES;
use tokio_util::sync::CancellationToken;
use zip::ExtraField;
use zip::read::ZipFile;

use compression::Decompressed;
pub(crate) use compression::format_of;
pub(crate) use queue::Unpackers;
use sparse::Sparse;
pub(crate) use tree::Purpose;
use tree::{Content, Entry, Tree};

/// The limit on what describes one entry of a tar file, which is held in memory.
const HEADER_BYTES: u64 = 1 << 20;
/// The limit on a zip file's list of entries, which is held in memory.
const ZIP_LIST_BYTES: u64 = 128 << 20;
const TAR_BLOCK_BYTES: usize = 512;
const DAMAGED: &str = "it is damaged, or is not in the format that its name says";
/// How a file begins in which macOS keeps the extended attributes of another.
const APPLE_DOUBLE: [u8; 4] = [0, 5, 0x16, 7];

/// Unpacks at most `most_bytes` into a directory that nobody else can change meanwhile. `named` is the format
/// that the archive is said to have, which counts only if its content does not tell. It blocks.
pub(crate) fn unpack(
    file: File,
    named: Archive,
    (dir, purpose): (&Path, Purpose<'_>),
    most_bytes: u64,
    cancel: &CancellationToken,
) -> Result<()> {
    let tree = Tree::open(dir, purpose)?;
    let mut unpacker = Unpacker { tree, meter: &Meter::new(cancel), most_bytes, bytes: 0, entries: 0 };
    let mut file = BufReader::new(file);
    match format_of(file.fill_buf()?).unwrap_or(named) {
        Archive::Zip => unpacker.zip(file),
        format => unpacker.tar(Decompressed::new(file, format)?),
    }
}

/// One unpacking, with what it has counted towards the limits.
struct Unpacker<'a> {
    tree: Tree<'a>,
    meter: &'a Meter<'a>,
    most_bytes: u64,
    bytes: u64,
    entries: usize,
}

impl Unpacker<'_> {
    fn tar(&mut self, mut reader: impl Read) -> Result<()> {
        // GNU tar's label has no size, which the library takes for damage.
        let mut first = Vec::new();
        reader.by_ref().take(TAR_BLOCK_BYTES as u64).read_to_end(&mut first).context(DAMAGED)?;
        if first.len() == TAR_BLOCK_BYTES
            && tar::Header::from_byte_slice(&first).entry_type().as_byte() == b'V'
        {
            first.clear();
        }
        let mut archive = tar::Archive::new(self.meter.on(first.as_slice().chain(reader)));
        self.meter.allow(HEADER_BYTES);
        for entry in archive.entries()? {
            let mut entry = entry.context(DAMAGED)?;
            let (header, mut path, size) = (entry.header().clone(), entry.path()?.into_owned(), entry.size());
            let sparse = Sparse::of(entry.pax_extensions()?)?;
            let mut expanded;
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let content = match header.entry_type() {
                EntryType::Regular if let Some(sparse) = &sparse => {
                    path.clone_from(&sparse.path);
                    expanded = sparse.expand(&mut entry)?;
                    Content::File(&mut expanded, sparse.size)
                }
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    Content::File(&mut entry, size)
                }
                EntryType::Directory => Content::Dir,
                EntryType::Symlink => Content::Symlink(target),
                EntryType::Link => Content::HardLink(target),
                EntryType::Fifo => Content::Pipe,
                // Devices, which no task may make, and what describes the archive as a whole.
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
        let mut archive = zip::ZipArchive::new(self.meter.on(reader)).context(DAMAGED)?;
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            // Some tools for Windows write its separator, which no name there can hold.
            let name = entry.name()?.replace('\\', "/");
            let (mode, size, modified) = (entry.unix_mode(), entry.size(), time_of(&entry));
            let is_dir = name.ends_with('/') || mode.is_some_and(|mode| mode & libc::S_IFMT == libc::S_IFDIR);
            let content = if is_dir {
                Content::Dir
            } else if entry.is_symlink() {
                let mut target = Vec::new();
                entry.take(libc::PATH_MAX as u64).read_to_end(&mut target)?;
                Content::Symlink(OsString::from_vec(target).into())
            } else {
                Content::File(&mut entry, size)
            };
            let mode = mode.unwrap_or(if is_dir { 0o755 } else { 0o644 });
            self.add(Entry { path: name.into(), content, mode, owner: (0, 0), modified })?;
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
        self.write(entry).with_context(|| format!("its entry {path:?}"))?;
        self.meter.allow(HEADER_BYTES);
        Ok(())
    }

    /// Writes an entry, unless it only holds the extended attributes of a Mac's file, which a task would take for data.
    fn write(&self, entry: Entry<'_>) -> Result<()> {
        let is_apples_name =
            entry.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"._"));
        match entry.content {
            _ if self.tree.is_layer() => self.tree.add(entry),
            Content::Dir if entry.path.starts_with("__MACOSX") => Ok(()),
            Content::File(content, size) if is_apples_name => {
                let mut start = Vec::new();
                content.take(APPLE_DOUBLE.len() as u64).read_to_end(&mut start)?;
                if start == APPLE_DOUBLE {
                    return Ok(io::copy(&mut content.take(size), &mut io::sink()).map(drop)?);
                }
                self.tree.add(Entry { content: Content::File(&mut start.chain(content), size), ..entry })
            }
            _ => self.tree.add(entry),
        }
    }
}

/// When a zip file's entry was changed. Unless an extra field says, that is in the unknown time zone of its maker, for
/// which the agent's stands in.
fn time_of(entry: &ZipFile<'_, impl Read>) -> Option<SystemTime> {
    /// Windows counts tenths of microseconds since 1601.
    const SECONDS_FROM_1601: u64 = 11_644_473_600;
    let seconds = entry.extra_data_fields().find_map(|field| match field {
        ExtraField::ExtendedTimestamp(times) => times.mod_time().map(u64::from),
        ExtraField::Ntfs(times) => (times.mtime() / 10_000_000).checked_sub(SECONDS_FROM_1601),
        _ => None,
    });
    let local = || {
        let time = jiff::civil::DateTime::try_from(entry.last_modified()?).ok()?;
        u64::try_from(TimeZone::system().to_timestamp(time).ok()?.as_second()).ok()
    };
    seconds.or_else(local).map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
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
        meter.allow(left.ok_or_else(|| io::Error::other("the metadata of its entries is too large"))?);
        Ok(length)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}
