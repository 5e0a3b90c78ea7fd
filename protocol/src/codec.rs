//! The one place that knows how values become bytes, on the wire and on disk.

use std::fmt::Display;

use bincode::config;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Invalid, invalid, limits};

/// Bytes that are not an encoding of the expected type.
#[derive(Debug, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(String);

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(value, &mut bytes);
    bytes
}

/// Appends the value's length, as four big-endian bytes, and then the value.
pub fn append_frame(value: &impl Serialize, buffer: &mut Vec<u8>) {
    let start = buffer.len();
    buffer.extend([0; 4]);
    append(value, buffer);
    let length = u32::try_from(buffer.len() - start - 4).unwrap_or(u32::MAX);
    buffer[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

fn append(value: &impl Serialize, buffer: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, buffer, config::standard())
        .expect("protocol types know their lengths, and a Vec takes any write");
}

/// The length of [`encode`]'s result.
pub fn encoded_len(value: &impl Serialize) -> usize {
    let mut counter = bincode::enc::write::SizeWriter::default();
    bincode::serde::encode_into_writer(value, &mut counter, config::standard())
        .expect("protocol types know their lengths");
    counter.bytes_written
}

/// Decodes what a peer sent.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    // Without a limit, a few bytes that claim a huge string abort the process. The limit counts decoded
    // bytes, and one byte on the wire can be an eight-byte integer.
    decode_within::<T, { 8 * limits::FRAME_BYTES }>(bytes)
}

/// Decodes what this program stored, which can be larger than any message.
pub fn decode_stored<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    decode_within::<T, { u32::MAX as usize }>(bytes)
}

/// Refuses stored data whose format is later than the one that this release writes.
pub fn check_format<N: Ord + Display>(found: N, own: N) -> Result<(), Invalid> {
    match found <= own {
        true => Ok(()),
        false => Err(invalid!("it has format {found}, from a newer release; this one reads format {own}")),
    }
}

fn decode_within<T: DeserializeOwned, const LIMIT: usize>(bytes: &[u8]) -> Result<T, Malformed> {
    match bincode::serde::decode_from_slice(bytes, config::standard().with_limit::<LIMIT>()) {
        Ok((value, length)) if length == bytes.len() => Ok(value),
        Ok((_, length)) => Err(Malformed(format!("{} bytes are left over", bytes.len() - length))),
        Err(error) => Err(Malformed(crate::Reason::text(error))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claimed_length_is_not_allocated() {
        let huge = encode(&(u64::MAX / 2));
        assert!(decode::<String>(&huge).is_err());
        assert!(decode::<Vec<u64>>(&huge).is_err());
        assert!(decode::<bytes::Bytes>(&huge).is_err());
    }

    #[test]
    fn trailing_bytes_are_an_error() {
        assert_eq!(decode::<u8>(&[1]).unwrap(), 1);
        assert!(decode::<u8>(&[1, 2]).is_err());
    }

    #[test]
    fn a_full_frame_of_small_numbers_decodes() {
        let numbers = vec![1u64; limits::FRAME_BYTES - 5];
        let bytes = encode(&numbers);
        assert_eq!(bytes.len(), limits::FRAME_BYTES);
        assert!(decode::<Vec<u64>>(&bytes).unwrap() == numbers);
    }
}
