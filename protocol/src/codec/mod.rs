//! The one place that knows how values become bytes, on the wire and on disk.
//!
//! The bytes have no field names, so both sides must use the same [`Version`]. A type that derives [`Versioned`]
//! says what each version has of it, and so one definition serves them all.

pub mod fixed;
#[doc(hidden)]
pub mod support;
#[cfg(test)]
mod tests;

use std::fmt::Display;

use bincode::config;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Invalid, TooNew, Version, invalid, limits};

/// Derives `Serialize` and `Deserialize` for a type that differs between versions.
///
/// | Mark | In versions before `N` |
/// |---|---|
/// | `#[since(N)]` on a field | It reads as its default. Any other value is [`TooNew`] to write |
/// | `#[since(N, optional)]` on a field | It reads as its default. Its value is left out |
/// | `#[since(N)]` on a variant | It is [`TooNew`] to write |
/// | `#[since(N, instead = VALUE)]` on a variant | `VALUE` is written in its place. That may use `self` |
///
/// Whoever sends what may be too new must [`check`] it first, and refuse the work or leave the message out. A message
/// that is found too new only as it is written ends its connection for good.
///
/// `#[until(N)]` marks a field that versions after `N` leave out, and read as its default. It is only for what can be
/// worked out again, such as an index: old entries of the log are passed on in later versions too.
///
/// An enum names the last of the variants that it began with. Each one after that must have a mark:
///
/// ```
/// # use tender_protocol::codec::Versioned;
/// #[derive(Versioned)]
/// #[original(..=Rain)]
/// enum Weather {
///     Sun,
///     Rain,
///     #[since(2, instead = Weather::Rain)]
///     Drizzle,
/// }
/// ```
///
/// ```compile_fail
/// # use tender_protocol::codec::Versioned;
/// #[derive(Versioned)]
/// #[original(..=Rain)]
/// enum Weather {
///     Sun,
///     Rain,
///     Drizzle,
/// }
/// ```
pub use tender_derive::Versioned;

/// The most memory that one decoded message may claim. Without a limit, a few bytes that claim a huge string abort the
/// process. The limit counts decoded bytes, and one byte on the wire can be an eight-byte integer.
const MESSAGE_LIMIT: usize = 8 * limits::FRAME_BYTES;
const STORED_LIMIT: usize = u32::MAX as usize;

/// Bytes that are not an encoding of the expected type.
#[derive(Debug, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(String);

/// Encodes a value for a reader of this version.
pub fn encode(version: Version, value: &impl Serialize) -> Result<Vec<u8>, TooNew> {
    let mut bytes = Vec::new();
    append(version, value, &mut bytes)?;
    Ok(bytes)
}

/// Appends the value's length, as four big-endian bytes, and then the value. A failure appends nothing.
pub fn append_frame(version: Version, value: &impl Serialize, buffer: &mut Vec<u8>) -> Result<(), TooNew> {
    let start = buffer.len();
    buffer.extend([0; 4]);
    append(version, value, buffer).inspect_err(|_| buffer.truncate(start))?;
    let length = u32::try_from(buffer.len() - start - 4).unwrap_or(u32::MAX);
    buffer[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

fn append(version: Version, value: &impl Serialize, buffer: &mut Vec<u8>) -> Result<(), TooNew> {
    let (written, outcome) = support::in_version(version, || {
        bincode::serde::encode_into_std_write(value, buffer, config::standard())
    });
    written.expect("protocol types know their lengths, and a Vec takes any write");
    outcome
}

/// The length of a value in the newest version, which is what limits on size count.
pub fn encoded_len(value: &impl Serialize) -> usize {
    encoded_len_in(Version::NEWEST, value)
}

/// The length of what this version has of a value.
pub fn encoded_len_in(version: Version, value: &impl Serialize) -> usize {
    measure(version, value).0
}

/// The encoded length of a value in this version, and whether the version can hold it.
fn measure(version: Version, value: &impl Serialize) -> (usize, Result<(), TooNew>) {
    let mut counter = bincode::enc::write::SizeWriter::default();
    let (counted, outcome) = support::in_version(version, || {
        bincode::serde::encode_into_writer(value, &mut counter, config::standard())
    });
    counted.expect("protocol types know their lengths");
    (counter.bytes_written, outcome)
}

/// The oldest version in which the value can be written.
pub fn version_needed(value: &impl Serialize) -> Version {
    let mut version = Version::FIRST;
    // What is left out may itself hold something of a still later version.
    while let Err(TooNew(later)) = measure(version, value).1 {
        version = later;
    }
    version
}

/// Says whether the value can be written in this version. For the newest, that costs nothing.
pub fn check(version: Version, value: &impl Serialize) -> Result<(), TooNew> {
    if version >= Version::NEWEST {
        return Ok(());
    }
    measure(version, value).1.map_err(|_| TooNew(version_needed(value)))
}

/// The value as a reader of this version would get it.
pub fn reduce<T: Serialize + DeserializeOwned>(version: Version, value: T) -> Result<T, TooNew> {
    if version >= Version::NEWEST {
        return Ok(value);
    }
    Ok(decode_stored(version, &encode(version, &value)?).expect("it has just been encoded"))
}

/// Decodes what a peer sent.
pub fn decode<T: DeserializeOwned>(version: Version, bytes: &[u8]) -> Result<T, Malformed> {
    whole(decode_within::<T, MESSAGE_LIMIT>(version, bytes)?)
}

/// Decodes what this program stored, which can be larger than any message.
pub fn decode_stored<T: DeserializeOwned>(version: Version, bytes: &[u8]) -> Result<T, Malformed> {
    whole(decode_within::<T, STORED_LIMIT>(version, bytes)?)
}

/// Decodes the values that [`append_frame`] has written one after another.
pub fn decode_frames<T: DeserializeOwned>(
    version: Version,
    mut frames: &[u8],
) -> impl Iterator<Item = Result<T, Malformed>> {
    std::iter::from_fn(move || {
        let rest = Some(std::mem::take(&mut frames)).filter(|rest| !rest.is_empty())?;
        let split = rest
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_be_bytes(*length) as usize));
        let Some((frame, rest)) = split else { return Some(Err(Malformed("a frame is cut short".into()))) };
        frames = rest;
        Some(decode_stored(version, frame))
    })
}

/// Refuses stored data whose format is later than the one that this release writes.
pub fn check_format<N: Ord + Display>(found: N, own: N) -> Result<(), Invalid> {
    if found > own {
        return Err(invalid!("it has format {found}, from a newer release; this one reads format {own}"));
    }
    Ok(())
}

/// Decodes one value, and also gives the bytes that follow it.
fn decode_within<T: DeserializeOwned, const LIMIT: usize>(
    version: Version,
    bytes: &[u8],
) -> Result<(T, &[u8]), Malformed> {
    let config = config::standard().with_limit::<LIMIT>();
    match support::in_version(version, || bincode::serde::decode_from_slice(bytes, config)).0 {
        Ok((value, length)) => Ok((value, &bytes[length..])),
        Err(error) => Err(Malformed(crate::Reason::text(error))),
    }
}

/// Refuses a value that left bytes over.
fn whole<T>((value, rest): (T, &[u8])) -> Result<T, Malformed> {
    match rest.len() {
        0 => Ok(value),
        extra => Err(Malformed(format!("{extra} bytes are left over"))),
    }
}

impl From<TooNew> for std::io::Error {
    fn from(too_new: TooNew) -> Self {
        std::io::Error::new(std::io::ErrorKind::Unsupported, too_new)
    }
}

impl From<Malformed> for std::io::Error {
    fn from(malformed: Malformed) -> Self {
        std::io::Error::new(std::io::ErrorKind::InvalidData, malformed)
    }
}
