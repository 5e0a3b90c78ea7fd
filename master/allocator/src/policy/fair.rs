use tender_protocol::{Amount, Quantities};

use super::{Child, ChildKind, Measure, Order, Turn};

/// Hadoop's Fair Scheduler: the lowest use of one resource for its weight goes first, and of equals the earlier.
pub struct Fair {
    /// What is compared.
    pub by: Measure,
    /// Whether a framework's weight is multiplied by log₂(1 + its tasks).
    pub size_based: bool,
}

impl Order for Fair {
    fn rank(&self, child: &Child<'_>, cluster: &Quantities) -> Turn {
        let mut share = self.by.of(child, cluster).divided_by(child.weight);
        if let (true, ChildKind::Framework { tasks }) = (self.size_based, child.kind) {
            let size = (1.0 + tasks.max(1) as f64).log2();
            share = share.divided_by(Amount::from_milli((size * 1000.0).round() as u64));
        }
        Turn::by_share(share).ties_by(child.arrival)
    }
}
