//! A string that makes a cheap key.

use std::fmt;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

const SHORT_BYTES: usize = 15;

/// A short one is two integers, which are hashed, compared and copied several times as fast as a `String` is.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Word {
    /// Its length plus one, and then its bytes, from the lowest bits up.
    Short(NonZeroU64, u64),
    #[expect(clippy::box_collection, reason = "a thin pointer keeps every word at 16 bytes")]
    Long(Box<String>),
}

impl From<&str> for Word {
    #[inline]
    fn from(text: &str) -> Self {
        if text.len() > SHORT_BYTES {
            return Word::Long(Box::new(text.into()));
        }
        let bits = text.bytes().rfold(0, |bits, byte| bits << 8 | u128::from(byte)) << 8;
        Word::Short(NonZeroU64::MIN.saturating_add(text.len() as u64) | bits as u64, (bits >> 64) as u64)
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Word::Short(low, high) => {
                let bytes = (u128::from(*high) << 64 | u128::from(low.get())).to_le_bytes();
                f.write_str(&String::from_utf8_lossy(&bytes[1..usize::from(bytes[0])]))
            }
            Word::Long(text) => f.write_str(text),
        }
    }
}
