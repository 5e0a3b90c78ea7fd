//! Policy modules, and the settings that choose among them.

mod binpack;
mod drf;
mod rank;

use std::collections::BTreeMap;
use std::sync::Arc;

use tender_protocol::{Amount, PoolPath, Quantities};

pub use binpack::Binpack;
pub use drf::Drf;
pub use rank::{Rank, Ratio};

/// Ranks the children of a pool. The next task goes to the child with the lowest rank that can use it, and
/// ties go by name.
pub trait Order: Send + Sync {
    /// Must depend on its arguments alone: a child is ranked again only when they change.
    fn rank(&self, child: &Child<'_>, cluster: &Quantities) -> Rank;

    /// Whether the ranks even out the children's weighted dominant shares. The pool's parent then sees what
    /// it would hold if they were even, which keeps one child's gain from starving its siblings.
    fn evens_shares(&self) -> bool {
        false
    }
}

/// Ranks agents. A task goes to the agent with the lowest rank that has room, and ties go to the older.
pub trait Placement: Send + Sync {
    /// Must depend on its argument alone.
    fn rank(&self, agent: &Room<'_>) -> Rank;
}

/// A framework or a pool that wants more, as an [`Order`] sees it.
#[non_exhaustive]
pub struct Child<'a> {
    /// What it holds in tasks and offers; for a pool, as [`Order::evens_shares`] describes.
    pub usage: &'a Quantities,
    /// Its weight among its siblings.
    pub weight: Amount,
    /// How many times it has been granted something.
    pub grants: u64,
}

impl Child<'_> {
    /// Its largest fraction of any one of the cluster's resources, divided by its weight.
    pub fn dominant_share(&self, cluster: &Quantities) -> Ratio {
        let share = |(kind, used): (_, Amount)| {
            let entitled = u128::from(cluster.get(&kind).milli()) * u128::from(self.weight.milli());
            Ratio::new(u128::from(used.milli()) * 1000, entitled)
        };
        self.usage.iter().map(share).max().unwrap_or(Ratio::ZERO)
    }
}

/// An agent, as a [`Placement`] sees it.
#[non_exhaustive]
pub struct Room<'a> {
    /// All that it has.
    pub total: &'a Quantities,
    /// What is neither used nor offered.
    pub free: &'a Quantities,
}

/// How a cluster is shared.
#[derive(Clone)]
#[non_exhaustive]
pub struct Policy {
    /// Ranks the top pools, and the children of every pool that does not choose otherwise.
    pub order: Arc<dyn Order>,
    /// Ranks agents.
    pub placement: Arc<dyn Placement>,
    /// Pools with settings of their own. Others are made on demand, with the defaults.
    pub pools: BTreeMap<PoolPath, PoolPolicy>,
}

/// The settings of one pool.
#[derive(Clone)]
#[non_exhaustive]
pub struct PoolPolicy {
    /// Its weight among its siblings; above zero, and at most [`tender_protocol::limits::WEIGHT`].
    pub weight: Amount,
    /// Ranks its children, in place of its parent's order.
    pub order: Option<Arc<dyn Order>>,
}

impl Default for Policy {
    fn default() -> Self {
        Policy { order: Arc::new(Drf), placement: Arc::new(Binpack), pools: BTreeMap::new() }
    }
}

impl Default for PoolPolicy {
    fn default() -> Self {
        PoolPolicy { weight: Amount::whole(1), order: None }
    }
}
