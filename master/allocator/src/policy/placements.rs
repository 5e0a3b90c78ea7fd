//! The built-in placements, which rank agents.

use tender_protocol::Kind;

use super::{Placement, Rank, Room};

/// The fullest agent first. That keeps whole agents free for large tasks.
pub struct Binpack;

impl Placement for Binpack {
    fn rank(&self, agent: &Room<'_>) -> Rank {
        Rank::by(u64::MAX - agent.utilisation())
    }
}

/// The emptiest agent first. That gives each task the quietest neighbours.
pub struct Spread;

impl Placement for Spread {
    fn rank(&self, agent: &Room<'_>) -> Rank {
        Rank::by(agent.utilisation())
    }
}

/// The agent with the least free first, whatever its size: by the smaller of its free MiB and thousandths of a
/// CPU, and then by the larger.
pub struct LeastFree;

impl Placement for LeastFree {
    fn rank(&self, agent: &Room<'_>) -> Rank {
        let (cpus, mem) = (agent.free.get(&Kind::Cpus).milli(), agent.free.get(&Kind::Mem).milli() / 1000);
        Rank::by(cpus.min(mem)).then(cpus.max(mem))
    }
}
