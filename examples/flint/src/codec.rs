//! The one place that knows how values become bytes.
//!
//! Nothing that it writes outlives a run or is read by another build, so the format needs no version.

use std::any::type_name;

use bincode::config;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::Failure;

/// The limit on a decoded value, which keeps a type that reads back other than it was written from asking for all
/// memory.
const DECODED_BYTES: usize = u32::MAX as usize;

pub(crate) fn encode<T: Serialize>(value: &T) -> Result<Bytes, Failure> {
    let mut bytes = Vec::new();
    append(value, &mut bytes)?;
    Ok(bytes.into())
}

/// Encodes one of Flint's own messages, which hold nothing that can fail to be encoded.
pub(crate) fn message(message: &impl Serialize) -> Bytes {
    encode(message).expect("a message is plain data")
}

/// Encodes a value at the end of `buffer`.
#[inline]
pub(crate) fn append<T: Serialize>(value: &T, buffer: &mut Vec<u8>) -> Result<(), Failure> {
    match bincode::serde::encode_into_std_write(value, buffer, config::standard()) {
        Ok(_) => Ok(()),
        Err(error) => Err(codec_failure(type_name::<T>(), &error)),
    }
}

/// Decodes a value that takes all of `bytes`.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
    match decode_first(bytes)? {
        (value, length) if length == bytes.len() => Ok(value),
        _ => Err(left_over::<T>()),
    }
}

/// The value that `bytes` begin with, and its length.
#[inline]
pub(crate) fn decode_first<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, usize), Failure> {
    bincode::serde::decode_from_slice(bytes, config::standard().with_limit::<DECODED_BYTES>())
        .map_err(|error| codec_failure(type_name::<T>(), &error))
}

/// The failure for bytes that are left after a `T` has been decoded.
pub(crate) fn left_over<T>() -> Failure {
    codec_failure(type_name::<T>(), &"it deserialises fewer bytes than it serialised")
}

#[cold]
fn codec_failure(name: &str, cause: &dyn std::fmt::Display) -> Failure {
    Failure::Fatal(format!(
        "cannot send a {name}: {cause}; types that are sent between processes cannot rely on field names, as serde's flatten, tag, \
         untagged and skip_serializing_if do"
    ))
}
