//! Fair shares, and what readers see of the pools.

use std::cmp::Reverse;
use std::time::Duration;

use tender_protocol::{Amount, FrameworkId, Kind, PoolPath, Quantities, Time, Waiting};

use super::{Allocator, Query};
use crate::FrameworkSpec;
use crate::amounts::{largest_fraction, scale};
use crate::framework::Framework;
use crate::pace::Pace;
use crate::tree::{LineUp, PastUse, Shares};

/// How a pool stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolReport {
    /// The pool.
    pub path: PoolPath,
    /// The pool's weight among its siblings.
    pub weight: Amount,
    /// How many frameworks run in the pool and below it.
    pub running: u64,
    /// How many frameworks in the pool and below it a `max_running` holds back.
    pub queued: u64,
    /// What the pool holds in tasks and offers.
    pub held: Quantities,
    /// What the pool holds and what it waits for, together.
    pub demand: Quantities,
    /// The pool's minimum, as amounts.
    pub min: Quantities,
    /// The pool's maximum, as amounts.
    pub max: Vec<(Kind, Amount)>,
    /// What the pool is entitled to, given everyone's demand.
    pub fair_share: Quantities,
}

/// Shares for readers, who may ask far more often than they can be worked out.
#[derive(Default)]
pub(super) struct KnownShares {
    pub(super) shares: Shares,
    /// All who waited when the shares were worked out, if a reader has asked since.
    pub(super) line_up: Option<LineUp>,
    pace: Pace,
}

impl Query<'_> {
    /// The pools that are declared or in use, by path.
    pub fn pools(&mut self, after: Option<&PoolPath>, now: Time) -> impl Iterator<Item = PoolReport> {
        self.0.refresh_shares_for_reader(now);
        let (tree, shares, admission) = (&self.tree, &self.known_shares.shares, &self.admission);
        tree.pools(after).map(|(path, pool)| PoolReport {
            path: path.clone(),
            weight: tree.settings(pool).weight,
            running: admission.running.get(path) as u64,
            queued: admission.queued.get(path) as u64,
            held: tree.held(pool).clone(),
            demand: shares.demand(pool).clone(),
            min: tree.min(pool).clone(),
            max: tree.max(pool).to_vec(),
            fair_share: shares.share(pool).clone(),
        })
    }

    /// The pools that hold the largest parts of the cluster, with what they hold. None is there without its parent.
    pub fn largest_pools(&self, most: usize) -> Vec<(PoolPath, Quantities)> {
        let mut pools: Vec<_> =
            self.tree.pools(None).map(|(path, pool)| (path, self.tree.held(pool))).collect();
        pools.retain(|(_, held)| !held.is_empty());
        pools.sort_by_cached_key(|(_, held)| Reverse(largest_fraction(held, self.total(), self.total())));
        pools.into_iter().take(most).map(|(path, held)| (path.clone(), held.clone())).collect()
    }

    /// The framework's pool and those above it, each with its maximum as amounts.
    pub fn maximums_above(&self, id: FrameworkId) -> impl Iterator<Item = (&PoolPath, &[(Kind, Amount)])> {
        let pools =
            self.frameworks.get(&id).into_iter().flat_map(|framework| self.tree.pools_above(framework.node));
        pools.map(|pool| (self.tree.pool_path(pool), self.tree.max(pool)))
    }

    /// The maximum of the framework's user, as amounts.
    pub fn user_maximum(&self, id: FrameworkId) -> &[(Kind, Amount)] {
        self.frameworks.get(&id).map_or(&[], |framework| self.tree.user_maximum(framework.node))
    }

    /// What pools and users have held lately, where a `half_life` ranks by that.
    pub fn past_use(&self, now: Time) -> PastUse {
        self.tree.past_use(now)
    }

    /// Whether the pool is declared or in use.
    pub fn has_pool(&self, path: &PoolPath) -> bool {
        self.tree.has_pool(path)
    }

    /// Says where minimums add up to more than there is, and so are scaled down.
    pub fn warnings(&mut self) -> Vec<String> {
        self.0.follow_total();
        let warning = |(pool, promised, available): (Option<&PoolPath>, Quantities, Quantities)| {
            let (whose, of) = match pool {
                Some(pool) => (format!("the pools in {pool}"), format!("{pool} is guaranteed")),
                None => ("the top pools".into(), "the cluster has".into()),
            };
            let available = if available.is_empty() { "none".into() } else { available.to_string() };
            format!(
                "the minimums of {whose} add up to {promised}, but {of} {available}; they are scaled down"
            )
        };
        self.tree.overpromised().filter(|_| !self.ledger.total().is_empty()).map(warning).collect()
    }

    /// The limit that moving the framework to this pool would break there.
    pub fn obstacle_to_move(&mut self, id: FrameworkId, to: &PoolPath) -> Option<Waiting> {
        let framework = self.frameworks.get(&id)?;
        let Framework { node, is_admitted, .. } = *framework;
        let from = framework.spec.pool.clone();
        let spec = FrameworkSpec { pool: to.clone(), ..framework.spec.clone() };

        let probe = self.0.tree.add(id, &spec);
        let tree = &self.tree;
        let is_entered = |pool| from.lineage().all(|shared| shared != *tree.pool_path(pool));
        let taken = |pool, kind: &Kind| is_entered(pool).then(|| tree.held(pool).get(kind));
        let entered = tree.pools_above(probe).filter(|&pool| is_entered(pool));
        let full = entered.filter(|_| is_admitted).find_map(|pool| self.full_pool(pool));
        let mut gangs = self.frameworks[&id].gangs.keys().map(|&gang| self.unit(id, gang).total);
        let limit = tree.maximum_in_the_way(probe, tree.held(node), taken);
        let limit = limit.or_else(|| gangs.find_map(|total| tree.maximum_below(probe, &total)));
        let obstacle = full.or(limit.map(|limit| limit.why));
        self.0.tree.remove(probe);
        obstacle
    }
}

impl Allocator {
    /// Works the fair shares out again, unless that was done too recently for the size of the tree.
    pub(super) fn refresh_shares_for_reader(&mut self, now: Time) {
        // The minimums follow only a refresh that they have asked for themselves.
        self.follow_shares(now);
        self.refresh_shares(now);
    }

    pub(super) fn shares(&self, now: Time) -> Shares {
        let allowed = self.allowed_parts(now);
        self.tree.shares(&|id| {
            let mut waiting = self.waiting_demand(id, now);
            if let Some(&part) = allowed.get(&self.frameworks[&id].spec.user) {
                waiting.wanted = scale(&waiting.wanted, |_| part);
            }
            waiting
        })
    }

    /// Works the fair shares out again if that is due, and says whether it was.
    fn refresh_shares(&mut self, now: Time) -> bool {
        self.follow_total();
        let is_due = self.known_shares.pace.deadline(self.changes).is_some_and(|due| due <= now);
        if is_due {
            self.known_shares.shares = self.shares(now);
            self.known_shares.line_up = None;
            // A small tree is always up to date.
            let nodes = self.tree.len().saturating_sub(256);
            self.known_shares.pace.rest(self.changes, now, Duration::ZERO, nodes);
        }
        is_due
    }

    /// Keeps the minimums up to date that are percentages of a parent's fair share.
    pub(super) fn follow_shares(&mut self, now: Time) {
        if self.tree.needs_shares() && self.refresh_shares(now) {
            // Each level's shares depend on the minimums that the level above has just given it.
            for _ in 0..tender_protocol::limits::POOL_DEPTH {
                if !self.tree.follow_shares(&self.known_shares.shares) {
                    break;
                }
                self.known_shares.shares = self.shares(now);
                self.wake_all_limited();
            }
        }
    }
}
