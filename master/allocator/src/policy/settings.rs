use std::sync::Arc;
use std::time::Duration;

use tender_protocol::{Amount, PoolPath, User};

use super::{Bound, Drf, Order, Placement};

/// How a cluster is shared.
#[derive(Clone)]
pub struct Policy {
    /// The settings of pools and users.
    pub rules: Arc<dyn Rules>,
    /// Ranks agents.
    pub placement: Arc<dyn Placement>,
    /// How long a task or a gang waits before room is held for it.
    pub hold_after: Duration,
    /// The time from a notice of preemption to SIGTERM, and the most from that to SIGKILL.
    pub preempt_grace: Duration,
}

/// Gives settings to any pool and any user, since both come into being on demand.
pub trait Rules: Send + Sync {
    /// The pools that exist even when empty.
    fn declared(&self) -> Vec<PoolPath>;

    /// The settings of a pool, with defaults and inheritance applied. Of the root's, only the order counts.
    fn pool(&self, path: Option<&PoolPath>) -> PoolPolicy;

    /// How many of a user's frameworks may run at once.
    fn max_running(&self, user: &User) -> Option<u64>;
}

/// The settings of one pool.
#[derive(Clone)]
pub struct PoolPolicy {
    /// Ranks its children.
    pub order: Arc<dyn Order>,
    /// Its weight among its siblings, at most [`tender_protocol::limits::WEIGHT`]. With none it comes last.
    pub weight: Amount,
    /// For orders that go by it.
    pub priority: i32,
    /// Below this it is served before its siblings.
    pub min: Option<Bound>,
    /// It is never offered more.
    pub max: Option<Bound>,
    /// How many frameworks may run in it and below it.
    pub max_running: Option<u64>,
    /// How much one user's frameworks may hold of it.
    pub user_limit: Option<UserLimit>,
    /// How long it may be below its minimum before it preempts.
    pub preempt_after: Option<Duration>,
    /// How long it may be below `fair_preempt_below` of its fair share.
    pub fair_preempt_after: Option<Duration>,
    /// From 0 to 1.
    pub fair_preempt_below: Amount,
    /// Whether its tasks may be preempted.
    pub preemptible: bool,
}

/// The Capacity Scheduler's limit on one user in a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserLimit {
    /// The users that want more split the pool evenly, but the limit stays at or above this percentage of it.
    pub percent: Amount,
    /// Nor is it ever above this multiple of the pool's minimum.
    pub factor: Option<Amount>,
}

impl Default for PoolPolicy {
    fn default() -> Self {
        PoolPolicy {
            order: Arc::new(Drf),
            weight: Amount::whole(1),
            priority: 0,
            min: None,
            max: None,
            max_running: None,
            user_limit: None,
            preempt_after: None,
            fair_preempt_after: None,
            fair_preempt_below: Amount::from_milli(500),
            preemptible: true,
        }
    }
}
