//! Backups, and new clusters made from them.
//!
//! A backup is a line, `tender-backup VERSION SHA-256 LENGTH`, and then that many bytes with that hash: the authority,
//! the registry and the list of kept files, in the cluster's version. The content of each of those files follows,
//! and from version 2 on the history.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use tender_core::state::Registry;
use tender_history::{History, Reader, Retention};
use tender_net::transfer;
use tender_protocol::crypto::Hasher;
use tender_protocol::{Blob, Digest, User, Version, codec};
use tender_sys::Clock;
use tender_sys::cache::{Cache, Entry};

use crate::data_dir::{DataDir, DirState};
use crate::security::Authority;

/// How a backup begins.
pub const MAGIC: &str = "tender-backup";
const LONGEST_HEADER: u64 = 256;
const DAMAGED: &str = "it is damaged or cut short";

/// A reader of the bytes of a backup. While it lives, its files are not removed from the cache.
#[derive(Clone)]
pub(crate) struct Backup {
    version: Version,
    /// All that comes before the files.
    start: Cursor<Bytes>,
    /// The files that have not been opened yet.
    files: VecDeque<Arc<Entry>>,
    /// The file that is being read.
    open: Option<Arc<File>>,
}

impl Backup {
    /// Makes a backup. A file that this master lacks, or has only damaged, is left out: its log says so, and the
    /// rest is worth having.
    pub(crate) fn new(authority: &Authority, registry: &Registry, cache: &Cache) -> io::Result<Self> {
        Self::with_files(authority, registry, |user, blob| {
            cache.find(user, blob).filter(|entry| entry.is_sound())
        })
    }

    /// Makes a backup with those of the kept files that `find` gives.
    pub(crate) fn with_files(
        authority: &Authority,
        registry: &Registry,
        find: impl Fn(&User, Blob) -> Option<Arc<Entry>>,
    ) -> io::Result<Self> {
        let kept: BTreeSet<_> = registry.kept_files().collect();
        let present = kept.into_iter().filter_map(|(user, blob)| Some(((user, blob), find(user, blob)?)));
        let (list, files): (Vec<_>, _) = present.unzip();
        let version = registry.version();
        let content = codec::encode(version, &(authority, registry, list))?;
        let header = format!("{MAGIC} {version} {} {}\n", Digest::of(&content), content.len());
        Ok(Backup {
            version,
            start: Cursor::new([header.into_bytes(), content].concat().into()),
            files,
            open: None,
        })
    }

    /// Writes the whole backup, with this history.
    pub(crate) fn write_with(mut self, history: &Reader, sink: &mut dyn Write) -> Result<()> {
        io::copy(&mut self, sink)?;
        if self.version > Version::FIRST {
            history.export(0, sink)?;
        }
        Ok(())
    }
}

impl Read for Backup {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = match &mut self.open {
                Some(file) => file.read(buffer)?,
                None => self.start.read(buffer)?,
            };
            match self.files.pop_front_if(|_| length == 0 && !buffer.is_empty()) {
                Some(next) => self.open = Some(Arc::new(File::open(next.path())?)),
                None => return Ok(length),
            }
        }
    }
}

/// What a backup holds before its files. The last part lists those.
type Contents = (Authority, Registry, Vec<(User, Blob)>);

/// Reads all that comes before the files.
pub(crate) fn decode(file: &mut impl BufRead) -> Result<Contents> {
    let (mut header, mut content) = (Vec::new(), Vec::new());
    file.take(LONGEST_HEADER).read_until(b'\n', &mut header)?;
    let mut words = str::from_utf8(&header).unwrap_or_default().split_whitespace();
    ensure!(
        words.next() == Some(MAGIC),
        "it is not from `tender backup`; give such a file, or a stopped master's whole directory"
    );
    let version = Version::of_stored(words.next().and_then(|format| format.parse().ok()).context(DAMAGED)?)?;
    let digest = words.next();
    let length = words.next().and_then(|length| length.parse().ok()).context(DAMAGED)?;
    file.take(length).read_to_end(&mut content)?;
    ensure!(Some(Digest::of(&content).to_string().as_str()) == digest, DAMAGED);
    let (authority, mut registry, files): Contents =
        codec::decode_stored(version, &content).context(DAMAGED)?;
    registry.reindex();
    Ok((authority, registry, files))
}

/// Makes `dir` the data directory of a cluster's only master. `source` is a backup, or a stopped master's
/// directory.
pub fn restore(dir: &Path, source: &Path, address: String) -> Result<()> {
    let about = || format!("cannot restore from {}", source.display());
    let (mut backup, stopped) = open(source).with_context(about)?;
    let (authority, mut registry, files) = decode(&mut backup).with_context(about)?;
    let data_dir = DataDir::open(dir)?;
    let (DirState::Empty, _) = data_dir.inspect()? else {
        bail!("{} is a master's directory already; restore into a new --dir", dir.display());
    };
    let cache = data_dir.files()?;
    for (user, blob) in files {
        extract(&mut backup, blob, cache.reserve(&user, blob, u64::MAX)?.path()).with_context(about)?;
    }
    data_dir.discard_history()?;
    let history = data_dir.history(Retention::ALL)?;
    if let Some(stopped) = stopped {
        copy_history(&stopped, &history, dir).with_context(about)?;
    } else if registry.version() > Version::FIRST {
        history.import(&mut backup).with_context(about)?;
    }
    registry.skip_batches(history.read()?.last_batch());
    registry.skip_ahead(Clock::start().now());
    data_dir.bootstrap(&authority, address, &registry).map(drop)
}

/// Copies a stopped master's history by way of a file in `dir`, and adds what had yet to get there from its log.
fn copy_history(stopped: &DataDir, history: &History, dir: &Path) -> Result<()> {
    let mut copy = tempfile::tempfile_in(dir)?;
    stopped.history(Retention::ALL)?.read()?.export(0, &mut BufWriter::new(&copy))?;
    copy.rewind()?;
    history.import(&mut BufReader::new(copy))?;
    stopped.store.latest(|number, batch| history.enqueue(number, batch))?;
    history.flush()
}

/// Copies the next file of a backup to `path`, if it matches its hash.
fn extract(backup: &mut impl Read, blob: Blob, path: &Path) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    let mut hasher = Hasher::default();
    io::copy(&mut backup.take(blob.size), &mut file)?;
    io::copy(&mut file.reopen()?, &mut hasher)?;
    ensure!(hasher.finish() == blob, DAMAGED);
    file.persist(path)?.sync_data()?;
    Ok(transfer::make_durable(path)?)
}

/// Reads a backup file, or makes a backup of a stopped master's directory. That one has no history, which is
/// still in the directory.
fn open(source: &Path) -> Result<(Box<dyn BufRead>, Option<DataDir>)> {
    if !source.is_dir() {
        return Ok((Box::new(BufReader::new(File::open(source)?)), None));
    }
    let not_a_masters = || anyhow!("it is not the directory of a cluster's master");
    ensure!(DataDir::is_at(source), not_a_masters());
    let data_dir =
        DataDir::open(source).map_err(|error| match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::ResourceBusy) => {
                anyhow!("it is in use; stop its master, or use `tender backup`")
            }
            _ => error,
        })?;
    let (DirState::Member(_, authority), registry) = data_dir.inspect()? else {
        return Err(not_a_masters());
    };
    let backup = Backup::new(&authority, &registry, &data_dir.files()?)?;
    Ok((Box::new(BufReader::new(backup)), Some(data_dir)))
}
