use tender_protocol::Quantities;

use super::{Child, ChildKind, Measure, Order, Rank, Turn};

/// Hadoop's Capacity Scheduler: the pool that uses the least of its guarantee goes first, so what is spare is
/// lent in proportion to guarantees. Frameworks queue.
pub struct Capacity {
    /// What is compared.
    pub by: Measure,
}

impl Order for Capacity {
    fn rank(&self, child: &Child<'_>, cluster: &Quantities) -> Turn {
        let turn = match child.kind {
            ChildKind::Framework { .. } => Turn::by_rank(child.place_in_queue()),
            ChildKind::Pool { guarantee, .. } if Measure::applies(child, guarantee) => {
                Turn::by_share(self.by.of(child, guarantee))
            }
            ChildKind::Pool { .. } => {
                Turn::by_rank(Rank::by(1)).then_share(self.by.of(child, cluster).divided_by(child.weight))
            }
        };
        turn.ties_by(child.arrival)
    }
}
