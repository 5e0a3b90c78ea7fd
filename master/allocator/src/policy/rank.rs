//! The keys by which policy modules rank.

use std::cmp::Ordering;

use smallvec::{SmallVec, smallvec};
use tender_protocol::Amount;

/// A child's place among its siblings: by rank, then by share, lower first.
///
/// Of equals, the one that has waited longest goes first, then the one with the lower tie, and then the first by
/// name.
#[derive(Clone, Debug)]
#[must_use]
pub struct Turn {
    pub(crate) rank: Rank,
    pub(crate) share: Ratio,
    pub(crate) tie: u64,
}

impl Turn {
    /// A strict order: a lower rank gets all that it wants first. The rank must not depend on usage.
    pub fn by_rank(rank: Rank) -> Self {
        Turn { rank, share: Ratio::ZERO, tie: 0 }
    }

    /// A fair order, ahead of any with a rank. The share must grow in proportion to usage.
    pub fn by_share(share: Ratio) -> Self {
        Turn::by_rank(Rank(SmallVec::new())).then_share(share)
    }

    /// Makes children of the same rank share.
    pub fn then_share(self, share: Ratio) -> Self {
        Turn { share, ..self }
    }

    /// Sets the key that breaks ties.
    pub fn ties_by(self, tie: u64) -> Self {
        Turn { tie, ..self }
    }
}

/// A place in an order: a list of keys, compared from the first. Lower comes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(SmallVec<[Ratio; 2]>);

impl Rank {
    /// Ranks by one key.
    pub fn by(key: impl Into<Ratio>) -> Self {
        Rank(smallvec![key.into()])
    }

    /// Adds a key that breaks ties.
    #[must_use]
    pub fn then(mut self, key: impl Into<Ratio>) -> Self {
        self.0.push(key.into());
        self
    }
}

/// A fraction that compares exactly. Rounded shares would tie where the real ones do not.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    numerator: u128,
    denominator: u128,
}

impl Ratio {
    /// The fraction 0.
    pub const ZERO: Ratio = Ratio { numerator: 0, denominator: 1 };
    /// The fraction 1.
    pub const ONE: Ratio = Ratio { numerator: 1, denominator: 1 };

    /// Makes a fraction. One with a denominator of zero counts as zero.
    pub fn new(numerator: u128, denominator: u128) -> Self {
        if denominator == 0 { Ratio::ZERO } else { Ratio { numerator, denominator } }
    }

    /// Divides by a weight, which must be above zero.
    #[must_use]
    pub fn divided_by(self, weight: Amount) -> Self {
        let denominator = self.denominator.saturating_mul(weight.milli().into());
        Ratio::new(self.numerator.saturating_mul(1000), denominator)
    }

    pub(crate) fn as_f64(self) -> f64 {
        self.numerator as f64 / self.denominator as f64
    }
}

impl From<u64> for Ratio {
    fn from(whole: u64) -> Self {
        Ratio::new(whole.into(), 1)
    }
}

impl Ord for Ratio {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.denominator == other.denominator {
            return self.numerator.cmp(&other.numerator);
        }
        let product = |a: u128, b: u128| {
            let (low, high) = a.carrying_mul(b, 0);
            (high, low)
        };
        product(self.numerator, other.denominator).cmp(&product(other.numerator, self.denominator))
    }
}

impl PartialOrd for Ratio {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ratio {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ratio {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_compare_exactly() {
        assert_eq!(Ratio::new(2, 3), Ratio::new(12, 18));
        let huge = u128::MAX / 2;
        assert!(Ratio::new(huge - 2, huge - 1) < Ratio::new(huge - 1, huge));
    }
}
