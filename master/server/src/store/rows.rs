//! How a value is laid out in a row of the store.
//!
//! In format 1 a row is the value's bytes alone, as release 0.1.0 reads it. In every later format they follow a
//! CRC-32 of all the rest and the version that they are in, each as four big-endian bytes. So a row outlasts a
//! change of format as it is.

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tender_protocol::{Version, codec};

/// The error for stored bytes that are not what was written, with the sign by which that was noticed.
#[derive(Debug, thiserror::Error)]
#[error(
    "it is damaged ({0}); if the other masters are up, move this master's directory aside and start it with --join, \
     or else --restore a backup into a new --dir"
)]
pub(super) struct Damaged(pub(super) String);

pub(super) fn encode(format: Version, value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(wrap(format, format, &codec::encode(format, value)?))
}

pub(super) fn decode<T: DeserializeOwned>(format: Version, row: &[u8]) -> Result<T> {
    let (version, bytes) = unwrap(format, row)?;
    Ok(codec::decode_stored(version, bytes).map_err(|error| Damaged(error.to_string()))?)
}

/// The row for bytes that are in `version`, which is no later than `format`.
pub(super) fn wrap(format: Version, version: Version, bytes: &[u8]) -> Vec<u8> {
    if format == Version::FIRST {
        return bytes.into();
    }
    let mut row = [&[0; 4], &version.0.to_be_bytes(), bytes].concat();
    let checksum = crc32fast::hash(&row[4..]);
    row[..4].copy_from_slice(&checksum.to_be_bytes());
    row
}

/// Checks a row, and gives its bytes and the version that they are in.
pub(super) fn unwrap(format: Version, row: &[u8]) -> Result<(Version, &[u8])> {
    if format == Version::FIRST {
        return Ok((Version::FIRST, row));
    }
    let cut_short = || Damaged("a record is cut short".into());
    let (checksum, checked) = row.split_first_chunk().ok_or_else(cut_short)?;
    ensure!(
        crc32fast::hash(checked) == u32::from_be_bytes(*checksum),
        Damaged("a record does not match its checksum".into())
    );
    let (version, bytes) = checked.split_first_chunk().ok_or_else(cut_short)?;
    Ok((Version::of_stored(u32::from_be_bytes(*version).into())?, bytes))
}
