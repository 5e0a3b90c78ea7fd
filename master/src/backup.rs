//! Backups, and new clusters made from them.
//!
//! A backup is a line, `tender-backup FORMAT SHA-256`, and then the encoded authority and registry.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tender_protocol::io::{Clock, files};
use tender_protocol::{Digest, codec};

use crate::authority::Authority;
use crate::folder::{Folder, Standing};
use crate::registry::Registry;
use crate::store::{self, FORMAT};

/// How a backup begins.
pub const MAGIC: &str = "tender-backup";
const LARGEST_FILE: u64 = u32::MAX as u64;

pub(crate) fn encode(authority: &Authority, registry: &Registry) -> Vec<u8> {
    let content = codec::encode(&(authority, registry));
    [format!("{MAGIC} {FORMAT} {}\n", Digest::of(&content)).into_bytes(), content].concat()
}

pub(crate) fn decode(file: &[u8]) -> Result<(Authority, Registry)> {
    let header = file.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    let (content, header) = (&file[header.len()..], str::from_utf8(header).unwrap_or_default());
    let [MAGIC, format, digest] = header.split_whitespace().take(4).collect::<Vec<_>>()[..] else {
        bail!("it is not from `tender backup`; give such a file, or a stopped master's whole folder");
    };
    store::check_format(format.parse().context("it is damaged")?)?;
    ensure!(Digest::of(content).to_string() == digest, "it is damaged or cut short");
    codec::decode_stored(content).context("it is from a newer release")
}

/// Makes `dir` the folder of a cluster's only master. `source` is a backup, or a stopped master's folder.
pub(crate) fn restore(dir: &Path, source: &Path, address: String) -> Result<()> {
    let (authority, mut registry) =
        read(source).with_context(|| format!("cannot restore from {}", source.display()))?;
    let folder = Folder::open(dir)?;
    let (Standing::Empty, _) = folder.inspect()? else {
        bail!("{} is a master's folder already; restore into a new --dir", dir.display());
    };
    registry.skip_ahead(Clock::start().now());
    folder.found(&authority, address, &registry).map(drop)
}

fn read(source: &Path) -> Result<(Authority, Registry)> {
    if !source.is_dir() {
        return decode(&files::read_limited(source, LARGEST_FILE)?);
    }
    let open = || {
        Folder::open(source).map_err(|error| match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::ResourceBusy) => {
                anyhow!("it is in use; stop its master, or use `tender backup`")
            }
            _ => error,
        })
    };
    match Folder::is_at(source).then(|| open()?.inspect()).transpose()? {
        Some((Standing::Member(_, authority), registry)) => Ok((authority, registry)),
        _ => bail!("it is not the folder of a cluster's master"),
    }
}
