//! Values that files give as text.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use humantime::DurationError;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Invalid, invalid};

/// Reads a value with [`FromStr`], so that an error points at its line, and writes it with [`Display`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.trim().parse().map(Text).map_err(de::Error::custom)
    }
}

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// A duration that is read with [`parse_duration`], and written in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HumanDuration(pub Duration);

impl FromStr for HumanDuration {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_duration(text).map(HumanDuration)
    }
}

impl Display for HumanDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// Parses a duration such as `90s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, Invalid> {
    let too_long = || invalid!("the duration is too long");
    // humantime 2.4 can panic when it adds terms up, so it is given one at a time.
    let (mut sum, mut rest) = (Duration::ZERO, text);
    loop {
        let (term, later) = split_first_term(rest);
        #[expect(clippy::disallowed_methods, reason = "one term alone cannot make it panic")]
        let length = humantime::parse_duration(term).map_err(|error| match error {
            DurationError::NumberOverflow => too_long(),
            _ => invalid!(
                "{text:?} is not a duration; write a number and a unit, as in 500ms, 30s, 10m, 2h or 7d"
            ),
        })?;
        sum = sum.checked_add(length).ok_or_else(too_long)?;
        if later.is_empty() {
            return Ok(sum);
        }
        rest = later;
    }
}

/// Splits a duration where its second number begins, which is at the first digit after a unit.
fn split_first_term(text: &str) -> (&str, &str) {
    let unit = text.find(char::is_alphabetic).unwrap_or(text.len());
    let next_number = text[unit..].find(|character: char| character.is_ascii_digit());
    text.split_at(next_number.map_or(text.len(), |offset| unit + offset))
}

/// The number of the line that holds this byte.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_the_spellings_of_humantime() {
        let longest = "18446744073709551615s 999ms";
        for text in ["0", "90s", "1h30m", " 1 hour 2 mins ", "1.5h 0.25s", "1 000ms", "1M 5µs 3ns", longest]
        {
            #[expect(clippy::disallowed_methods, reason = "it is the reference")]
            let expected = humantime::parse_duration(text).unwrap();
            assert_eq!(parse_duration(text), Ok(expected), "{text}");
        }
        for text in ["", "5", "s", "-1s", "1h 30", "1h, 2m", "1s.5s", "1é2s"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_sum_that_overflows_is_an_error() {
        for rest in ["1000ms", "1000ms !", "0.5s 0.5s", "999ms1000µs", "1s"] {
            assert!(parse_duration(&format!("18446744073709551615s {rest}")).is_err(), "{rest}");
        }
    }
}
