use tender_protocol::Kind;

use super::{Placement, Rank, Room};

/// The agent with the least free first, whatever its size: by the smaller of its free MiB and thousandths of a
/// CPU, and then by the larger.
pub struct LeastFree;

impl Placement for LeastFree {
    fn rank(&self, agent: &Room<'_>) -> Rank {
        let (cpus, mem) = (agent.free.get(&Kind::Cpus).milli(), agent.free.get(&Kind::Mem).milli() / 1000);
        Rank::by(cpus.min(mem)).then(cpus.max(mem))
    }
}
