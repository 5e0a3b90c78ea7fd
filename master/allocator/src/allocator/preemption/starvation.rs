//! Which pools are starved, and for how long they have been.

use std::collections::BTreeMap;

use tender_protocol::{Amount, DemandId, FrameworkId, PoolPath, Quantities, Time};

use crate::Allocator;
use crate::allocator::units::DemandUnit;
use crate::amounts::{capped, plus, scale};
use crate::tree::{NodeId, Shares, Tree, below_minimum};

/// What a starved pool is below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Minimum,
    FairShare,
}

/// A pool whose timeout has passed.
pub(super) struct Starved {
    pub(super) cause: Cause,
    pub(super) path: PoolPath,
    pub(super) pool: NodeId,
    /// The units that wait in the pool and below it.
    pub(super) units: Vec<(FrameworkId, DemandId)>,
}

/// A timer for each pool that is starved, and each cause.
#[derive(Default)]
pub(super) struct Timers(BTreeMap<(Cause, PoolPath), Timer>);

/// How long one pool has been starved for one cause.
struct Timer {
    since: Time,
    due: Time,
    /// The pool's last claim was for more than ends the starving, and goes on until it is met.
    is_claiming: bool,
    /// How often the pool has used up a review and found nothing. It then goes behind the others.
    overruns: u64,
}

impl Timers {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        self.0.values().map(|timer| timer.due).filter(|&due| due > now).min()
    }

    pub(super) fn note_outcome(&mut self, pool: &Starved, is_claiming: bool, has_spent_review: bool) {
        if let Some(timer) = self.0.get_mut(&(pool.cause, pool.path.clone())) {
            timer.is_claiming = is_claiming;
            timer.overruns += u64::from(has_spent_review && !is_claiming);
        }
    }

    /// Whether these pools, in the order of their last review, would now be in another.
    pub(super) fn has_reordered(&self, pools: &[Starved]) -> bool {
        !pools.is_sorted_by_key(|pool| self.overruns(pool))
    }

    fn overruns(&self, pool: &Starved) -> u64 {
        self.0[&(pool.cause, pool.path.clone())].overruns
    }

    /// Whether the pool's time is up, and it has found nothing to take.
    pub(super) fn has_no_victims(&self, pool: &PoolPath, now: Time) -> bool {
        let timers = [Cause::Minimum, Cause::FairShare].map(|cause| self.0.get(&(cause, pool.clone())));
        timers.iter().flatten().any(|timer| timer.due <= now)
            && timers.iter().flatten().all(|timer| !timer.is_claiming)
    }

    /// Starts and resets timers, and returns the pools that are due: those below a minimum first.
    pub(super) fn update(&mut self, allocator: &Allocator, shares: &Shares, now: Time) -> Vec<Starved> {
        let tree = &allocator.tree;
        let mut waiting = BTreeMap::<NodeId, Vec<DemandUnit<'_>>>::new();
        for &id in &allocator.unsatisfied {
            for pool in tree.pools_above(allocator.frameworks[&id].node) {
                if tree.settings(pool).preempt_after.or(tree.settings(pool).fair_preempt_after).is_some() {
                    waiting.entry(pool).or_default().extend(allocator.waiting_units(id, now));
                }
            }
        }
        let old = std::mem::take(&mut self.0);
        let mut starved = Vec::new();
        for (pool, units) in waiting {
            let (path, settings) = (tree.pool_path(pool), tree.settings(pool));
            for (cause, timeout) in
                [(Cause::Minimum, settings.preempt_after), (Cause::FairShare, settings.fair_preempt_after)]
            {
                let Some(timeout) = timeout else { continue };
                let timer = old.get(&(cause, path.clone()));
                let is_claiming = timer.is_some_and(|timer| timer.is_claiming);
                if !is_claiming && !units.iter().any(|unit| cause.starves(tree, shares, pool, unit)) {
                    continue;
                }
                let (since, overruns) = timer.map_or((now, 0), |timer| (timer.since, timer.overruns));
                let due = since + timeout;
                self.0.insert((cause, path.clone()), Timer { since, due, is_claiming, overruns });
                if due <= now {
                    let units = units.iter().map(|unit| (unit.framework, unit.demand)).collect();
                    starved.push(Starved { cause, path: path.clone(), pool, units });
                }
            }
        }
        starved.sort_by_cached_key(|pool| {
            (self.overruns(pool), pool.cause, shares.fullness(pool.pool), pool.path.clone())
        });
        starved
    }
}

impl Cause {
    /// Whether the pool counts as starved while this unit waits in it.
    fn starves(self, tree: &Tree, shares: &Shares, pool: NodeId, unit: &DemandUnit<'_>) -> bool {
        let (held, share) = (shares.held(pool), shares.share(pool));
        let level = |amounts: &_| shares.level(amounts, &unit.total);
        match self {
            Cause::Minimum => below_minimum(held, tree.min(pool), &unit.total) && level(held) < level(share),
            Cause::FairShare => {
                // As in Hadoop, the threshold is rounded down to a whole slot; but to hold nothing is to starve.
                let slot = capped(&unit.total, unit.total.iter().map(|(kind, _)| (kind, Amount::whole(1))));
                let threshold = level(&scale(share, |_| tree.settings(pool).fair_preempt_below.as_f64()));
                level(&plus(held, &slot)) <= threshold
                    || (level(held) < threshold && level(held) == level(&Quantities::default()))
            }
        }
    }

    /// Whether the pool may preempt for this unit, beside what it holds and has claimed.
    pub(super) fn justifies(self, tree: &Tree, shares: &Shares, pool: NodeId, unit: &DemandUnit<'_>) -> bool {
        let (held, min) = (shares.held(pool), tree.min(pool));
        let after = plus(held, &unit.total);
        let limited = || min.iter().filter(|(kind, _)| unit.total.get(kind) > Amount::ZERO);
        // A task that is larger than the whole minimum would otherwise never be let in.
        let is_within_minimum = below_minimum(held, min, &unit.total)
            && limited().all(|(kind, min)| after.get(&kind) <= min || held.get(&kind) == Amount::ZERO);
        shares.level(&after, &unit.total) <= shares.level(shares.share(pool), &unit.total)
            && (self == Cause::FairShare || is_within_minimum)
    }
}
