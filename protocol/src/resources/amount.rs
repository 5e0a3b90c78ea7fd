//! Fixed-point amounts.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Invalid, invalid, limits};

/// A non-negative number with three decimals, kept as an integer so that ten times 0.1 is exactly 1.
///
/// Addition and subtraction saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Amount(u64);

impl Amount {
    /// A number of bytes as MiB, rounded down.
    #[doc(hidden)]
    pub fn mib_of(bytes: u64) -> Self {
        Amount::from_milli(((u128::from(bytes) * 1000) >> 20) as u64)
    }

    /// An amount of memory or disk, which is in MiB, as bytes.
    pub fn mib_as_bytes(self) -> u64 {
        u64::try_from((u128::from(self.milli()) << 20) / 1000).unwrap_or(u64::MAX)
    }

    /// An amount of zero, which is the same as a kind being absent.
    pub const ZERO: Amount = Amount(0);

    /// An amount of so many whole units.
    pub const fn whole(units: u64) -> Self {
        Amount(units.saturating_mul(1000))
    }

    /// An amount of so many thousandths of a unit.
    pub const fn from_milli(milli: u64) -> Self {
        Amount(milli)
    }

    /// The amount in thousandths.
    pub const fn milli(self) -> u64 {
        self.0
    }

    /// Whether there is no fraction.
    pub const fn is_whole(self) -> bool {
        self.0.is_multiple_of(1000)
    }

    /// The nearest floating-point number.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl TryFrom<f64> for Amount {
    type Error = Invalid;

    /// Rounds to three decimals.
    fn try_from(units: f64) -> Result<Self, Invalid> {
        if !(0.0..=limits::AMOUNT as f64).contains(&units) {
            return Err(invalid!("must be a number from 0 to {}", limits::AMOUNT));
        }
        Ok(Amount((units * 1000.0).round() as u64))
    }
}

impl FromStr for Amount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.trim().parse::<f64>().map_err(|_| invalid!("must be a number, such as 4 or 0.5"))?.try_into()
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = format!("{}.{:03}", self.0 / 1000, self.0 % 1000);
        f.pad(digits.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Add for Amount {
    type Output = Amount;

    #[inline]
    fn add(self, other: Amount) -> Amount {
        Amount(self.0.saturating_add(other.0))
    }
}

impl Sub for Amount {
    type Output = Amount;

    #[inline]
    fn sub(self, other: Amount) -> Amount {
        Amount(self.0.saturating_sub(other.0))
    }
}
