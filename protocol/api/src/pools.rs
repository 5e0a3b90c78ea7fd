//! Pools, and the policy.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Number;
use tender_protocol::messages::views::{PolicyView, PoolView};
use utoipa::ToSchema;

use super::{Amounts, number};

#[derive(Serialize, ToSchema)]
pub struct Pool {
    /// Its path, such as `prod/etl`.
    name: String,
    order: String,
    /// Whether an operator has set the order in place of the policy's.
    order_overridden: bool,
    #[schema(value_type = f64)]
    weight: Number,
    /// Its frameworks, with those of the pools below it, that no `max_running` holds back.
    running: u64,
    /// Those that one does.
    queued: u64,
    /// In tasks and offers.
    used: Amounts,
    /// That, and what it waits for.
    demand: Amounts,
    min: Amounts,
    /// A resource that is absent has no limit.
    max: Amounts,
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
