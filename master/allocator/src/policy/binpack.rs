use super::{Placement, Rank, Room};

/// The fullest agent first. That keeps whole agents free for large tasks.
pub struct Binpack;

impl Placement for Binpack {
    fn rank(&self, agent: &Room<'_>) -> Rank {
        Rank::by(u64::MAX - agent.utilisation())
    }
}
