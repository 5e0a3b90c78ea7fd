//! The built-in placements, which rank agents.

use std::hash::BuildHasher;

use smallvec::SmallVec;
use tender_protocol::{Amount, Kind, Quantities};

use super::{Mix, Placement, Rank, Room};

/// The fullest agent first. That keeps whole agents free for large tasks.
pub struct Binpack;

impl Placement for Binpack {
    fn rank(&self, agent: &Room<'_>) -> Rank {
        Rank::by(u64::MAX - agent.utilisation())
    }
}

/// As [`Binpack`] on agents without GPUs, which come first. On the others, where a task leaves the most of the GPUs
/// usable by the tasks that are commonly asked for.
///
/// The measure builds on that of Fragmentation Gradient Descent (Weng et al., USENIX ATC 2023), which counts the GPUs
/// that the next task could use. It adds how many of them the CPUs and the memory could still feed, and so sees GPUs
/// being stranded before they are.
pub struct FragmentAware;

impl Placement for FragmentAware {
    fn rank(&self, agent: &Room<'_>) -> Rank {
        if agent.total.get(&Kind::Gpus) == Amount::ZERO {
            return Rank::by(0).then(u64::MAX - agent.utilisation());
        }
        // The fewest free GPUs come first, and then the fewest CPUs. A hash of the rest tells other states apart.
        let cpus = agent.free.get(&Kind::Cpus).milli().min(u32::MAX.into());
        let rest = foldhash::quality::FixedState::default()
            .hash_one((agent.free.get(&Kind::Mem), FreeGpus::of(agent)));
        Rank::by(1 + agent.free.get(&Kind::Gpus).milli()).then(cpus << 32 | rest >> 32)
    }

    fn worth(&self, agent: &Room<'_>, mix: &Mix) -> Option<u64> {
        if agent.total.get(&Kind::Gpus) == Amount::ZERO {
            return None;
        }
        let gpus = FreeGpus::of(agent);
        let worth_to = |shape: &Quantities| {
            let each = shape.get(&Kind::Gpus).milli();
            let usable = gpus.usable_for(each);
            let feeds =
                |kind| agent.free.get(kind).milli().saturating_mul(each).checked_div(shape.get(kind).milli());
            usable + [Kind::Cpus, Kind::Mem].iter().filter_map(feeds).fold(usable, u64::min)
        };
        let fitting = mix.shapes().filter(|(shape, _)| agent.free.contains(shape));
        Some(fitting.map(|(shape, count)| count * worth_to(shape)).sum())
    }
}

/// What is free of an agent's GPUs, in thousandths, whichever devices those are.
#[derive(Hash)]
struct FreeGpus {
    in_whole: u64,
    parts: SmallVec<[u64; 8]>,
}

impl FreeGpus {
    fn of(agent: &Room<'_>) -> Self {
        let mut parts =
            SmallVec::from_iter(agent.free_gpus().filter(|free| !free.is_whole()).map(Amount::milli));
        parts.sort_unstable();
        FreeGpus { in_whole: agent.free.get(&Kind::Gpus).milli() - parts.iter().sum::<u64>(), parts }
    }

    /// How much is on the devices that a task of this size could use.
    fn usable_for(&self, task: u64) -> u64 {
        let in_parts: u64 = self.parts.iter().filter(|&&free| free >= task).sum();
        in_parts + if self.in_whole >= task { self.in_whole } else { 0 }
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
