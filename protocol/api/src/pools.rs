//! Pools, and the policy.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Number;
use tender_protocol::messages::views::{PolicyView, PoolView};
use utoipa::ToSchema;

use super::{Amounts, number};

/// A pool: a node of the tree by which frameworks share the cluster.
#[derive(Serialize, ToSchema)]
pub struct Pool {
    /// The pool's path, such as `prod/etl`.
    name: String,
    /// The order in which the pool serves what is in it, such as `drf` or `fifo`.
    order: String,
    /// Whether an operator has set the order in place of the policy's.
    order_overridden: bool,
    #[schema(value_type = f64)]
    weight: Number,
    /// The number of frameworks, in this pool and those below it, that no `max_running` holds back.
    running: u64,
    /// The number of frameworks, in this pool and those below it, that a `max_running` holds back.
    queued: u64,
    /// What the pool holds in tasks and offers.
    used: Amounts,
    /// What the pool holds, plus what it waits for.
    demand: Amounts,
    /// The pool's minimum.
    min: Amounts,
    /// The pool's maximum. A resource that is absent has no limit.
    max: Amounts,
    /// What the pool is entitled to, given everyone's demand.
    fair_share: Amounts,
}

impl From<&PoolView> for Pool {
    fn from(pool: &PoolView) -> Self {
        Pool {
            name: pool.path.to_string(),
            order: pool.order.to_string(),
            order_overridden: pool.is_order_overridden,
            weight: number(pool.weight),
            running: pool.running,
            queued: pool.queued,
            used: (&pool.used).into(),
            demand: (&pool.demand).into(),
            min: (&pool.min).into(),
            max: pool.max.iter().cloned().collect(),
            fair_share: (&pool.fair_share).into(),
        }
    }
}

/// Puts each pool just before those below it.
pub fn sort_as_tree(pools: &mut [PoolView]) {
    pools.sort_by(|one, other| one.path.as_str().split('/').cmp(other.path.as_str().split('/')));
}

/// The policy by which the cluster is shared.
#[derive(Serialize, ToSchema)]
pub struct Policy {
    /// The policy in force, as TOML.
    text: String,
    /// The order among the top pools.
    order: String,
    /// The orders that operators have set in place of the policy's, by pool. `/` stands for the top.
    overrides: BTreeMap<String, String>,
    pub warnings: Vec<String>,
    /// Why the file that a master watches is not in force.
    file_error: Option<String>,
}

impl From<PolicyView> for Policy {
    fn from(PolicyView { text, order, orders, warnings, file_error }: PolicyView) -> Self {
        let name = |pool| super::text(pool).unwrap_or("/".into());
        let overrides = orders.into_iter().map(|(pool, order)| (name(pool), order.to_string()));
        Policy { text, order, overrides: overrides.collect(), warnings, file_error }
    }
}
