use tender_protocol::{Amount, Kind, Quantities};

use super::{Child, Ratio};
use crate::amounts::{fraction, largest_fraction};

/// How holdings of several resources become one number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    /// By this resource. A child that has no use for it would always be first, so it goes by its dominant one.
    One(Kind),
    /// By whichever is the largest fraction.
    Dominant,
}

impl Measure {
    /// The child's usage as a fraction of `whole`.
    pub fn of(&self, child: &Child<'_>, whole: &Quantities) -> Ratio {
        match self {
            Measure::One(kind) if child.demand.get(kind).min(whole.get(kind)) > Amount::ZERO => {
                fraction(child.usage.get(kind), whole.get(kind))
            }
            _ => largest_fraction(child.usage, whole, child.usage),
        }
    }

    /// Whether `whole` has anything that the child uses.
    pub(super) fn applies(child: &Child<'_>, whole: &Quantities) -> bool {
        child.demand.iter().any(|(kind, _)| whole.get(&kind) > Amount::ZERO)
    }
}
