//! A string that makes a cheap key.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

const SHORT_BYTES: usize = 15;
/// Lets the last word of a line be read as a whole block, like any other.
const PADDING: &str = "                ";

/// A word of text. A short one is two integers, which are hashed, compared and copied several times as fast as a
/// `String` is. The order of words is not that of their text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Word {
    /// The word's length plus one, and then its bytes, from the lowest bits up.
    Short(NonZeroU64, u64),
    #[expect(clippy::box_collection, reason = "a thin pointer keeps every word at 16 bytes")]
    Long(Box<String>),
}

impl Word {
    /// The words between ASCII white space, one at a time, since a line may be a whole book.
    pub(super) fn split(line: &str) -> impl Iterator<Item = Word> + use<> {
        let is_space = |byte: &u8| matches!(byte, b' ' | b'\t'..=b'\r');
        let (length, mut next) = (line.len(), 0);
        let line = [line, PADDING].concat();
        std::iter::from_fn(move || {
            let start = next + line.as_bytes().get(next..length)?.iter().position(|byte| !is_space(byte))?;
            let rest = &line.as_bytes()[start..];
            // A loop over the bytes would cost a mispredicted branch for each word.
            let block = u128::from_le_bytes(*rest.first_chunk()?);
            let guess = printable_bytes(block);
            if guess <= SHORT_BYTES && is_space(&rest[guess]) {
                next = start + guess + 1;
                return Some(Word::short(block & !(u128::MAX << (8 * guess)), guess));
            }
            next = start + rest.iter().position(is_space)?;
            Some(line[start..next].into())
        })
    }

    #[inline]
    fn short(bytes: u128, length: usize) -> Self {
        let bits = bytes << 8;
        Word::Short(NonZeroU64::MIN.saturating_add(length as u64) | bits as u64, (bits >> 64) as u64)
    }
}

/// How many of a block's bytes, from the lowest up, come before a space or a control character.
#[inline]
fn printable_bytes(block: u128) -> usize {
    const ONES: u128 = u128::MAX / 0xff;
    let borrows = block.wrapping_sub(ONES * u128::from(b'!')) & !block & (ONES << 7);
    borrows.trailing_zeros() as usize / 8
}

/// Leaves out the variant's number, so that a short word is hashed in a single step.
impl Hash for Word {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Word::Short(low, high) => (low.get(), *high).hash(hasher),
            Word::Long(text) => text.hash(hasher),
        }
    }
}

impl From<&str> for Word {
    #[inline]
    fn from(text: &str) -> Self {
        if text.len() > SHORT_BYTES {
            return Word::Long(Box::new(text.into()));
        }
        Word::short(text.bytes().rfold(0, |bits, byte| bits << 8 | u128::from(byte)), text.len())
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn splitting_agrees_with_the_standard_library(line in "([a!é\u{0}\u{1f}\u{a0}]{0,18}[ \t-\r]{0,2}){0,6}") {
            let words = Vec::from_iter(line.split([' ', '\t', '\n', '\u{b}', '\u{c}', '\r']).filter(|word| !word.is_empty()));
            assert!(Word::split(&line).eq(words.iter().copied().map(Word::from)));
            assert_eq!(Vec::from_iter(Word::split(&line).map(|word| word.to_string())), words);
        }
    }
}
