//! Measures resources over time.

use std::collections::BTreeMap;

use tender_protocol::{Kind, Quantities};

/// A quantity, and its sum over time in unit-seconds.
#[derive(Default)]
pub(super) struct Meter {
    pub(super) level: Quantities,
    pub(super) sums: BTreeMap<Kind, f64>,
}

impl Meter {
    pub(super) fn run_for(&mut self, seconds: f64) {
        for (kind, amount) in self.level.iter() {
            *self.sums.entry(kind).or_default() += amount.as_f64() * seconds;
        }
    }
}
