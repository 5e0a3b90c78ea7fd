//! For values that are encoded where no version has been agreed: greetings, the input of a hash, and notes that
//! say their own version. Their layout is that of version 1 in every release, so none of their fields may have a mark.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{MESSAGE_LIMIT, Malformed};
use crate::Version;

/// Encodes a value in the layout that every release shares.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    super::encode(Version::FIRST, value)
        .expect("a type of fixed layout has nothing that needs a later version")
}

/// Decodes what [`encode`] has made.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    super::decode(Version::FIRST, bytes)
}

/// Decodes the start of a message, which says what version the whole is in.
pub fn decode_start<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    Ok(super::decode_within::<T, MESSAGE_LIMIT>(Version::FIRST, bytes)?.0)
}
