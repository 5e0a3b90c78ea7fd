use tender_protocol::Kind;

use super::{Placement, Rank, Ratio, Room};

/// The fullest agent first, by the mean of its used fractions of CPU and memory. That keeps whole agents
/// free for large tasks.
pub struct Binpack;

impl Placement for Binpack {
    fn rank(&self, agent: &Room<'_>) -> Rank {
        const PRECISION: u128 = 1 << 40;
        let free_fraction = |kind| {
            (u128::from(agent.free.get(kind).milli()) * PRECISION)
                .checked_div(agent.total.get(kind).milli().into())
        };
        let fractions = [Kind::Cpus, Kind::Mem].iter().filter_map(free_fraction);
        Rank::by(Ratio::new(fractions.clone().sum(), fractions.count() as u128))
    }
}
