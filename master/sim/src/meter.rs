//! How much of the cluster tasks have used.

use std::collections::BTreeMap;
use std::time::Duration;

use tender_protocol::{Kind, Quantities};

/// What the agents have and what tasks use, each with its sum over time in unit-seconds.
#[derive(Default)]
pub(super) struct Meter {
    pub(super) total: Quantities,
    pub(super) used: Quantities,
    total_sums: BTreeMap<Kind, f64>,
    used_sums: BTreeMap<Kind, f64>,
}

impl Meter {
    pub(super) fn run_for(&mut self, time: Duration) {
        if time.is_zero() {
            return;
        }
        for (level, sums) in [(&self.total, &mut self.total_sums), (&self.used, &mut self.used_sums)] {
            for (kind, amount) in level.iter() {
                *sums.entry(kind).or_default() += amount.as_f64() * time.as_secs_f64();
            }
        }
    }

    /// The fraction of each resource that was used.
    pub(super) fn utilisation(mut self) -> Vec<(Kind, f64)> {
        // If no time has passed, it is the state at the start that counts.
        if self.total_sums.is_empty() {
            self.run_for(Duration::from_secs(1));
        }
        let fraction =
            |(kind, total): (Kind, f64)| (kind.clone(), self.used_sums.get(&kind).unwrap_or(&0.0) / total);
        self.total_sums.into_iter().map(fraction).collect()
    }
}
