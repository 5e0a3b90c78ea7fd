//! Decimals from 0 to 1. In binary floating point, 100 times 0.07 would round up to 8.

use std::fmt;

/// How 1 is represented. A double keeps this many decimals of a number up to 1.
const WHOLE: u128 = 10u128.pow(15);

/// An exact decimal from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fraction(u128);

impl Fraction {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let number = text.parse::<f64>().ok().filter(|number| (0.0..=1.0).contains(number))?;
        Some(Fraction((number * WHOLE as f64).round() as u128))
    }

    pub(super) fn percent(self) -> f64 {
        self.0 as f64 / (WHOLE / 100) as f64
    }

    /// This fraction of a count, rounded up.
    pub fn rounded_up(self, of: u64) -> u64 {
        (self.0 * u128::from(of)).div_ceil(WHOLE) as u64
    }

    /// This fraction of a count, rounded down.
    pub fn rounded_down(self, of: u64) -> u64 {
        (self.0 * u128::from(of) / WHOLE) as u64
    }
}

impl fmt::Display for Fraction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0 as f64 / WHOLE as f64).fmt(f)
    }
}
