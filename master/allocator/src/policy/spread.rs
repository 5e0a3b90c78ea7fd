use super::{Placement, Rank, Room};

/// The emptiest agent first. That gives each task the quietest neighbours.
pub struct Spread;

impl Placement for Spread {
    fn rank(&self, agent: &Room<'_>) -> Rank {
        Rank::by(agent.utilisation())
    }
}
