//! Which pools are starved, for how long they have been, and which tasks they may take.
//!
//! A task that was launched after a pool's time was up, with the pool waiting and nothing changed, got its room by the
//! order in that pool's presence. To kill it would only repeat that choice. It is spared for as long as it came late,
//! and for at least [`LEAST_REPRIEVE`]; from a minimum, for just that. So under steady demand the kills stop, and a
//! task that never ends still goes.

use std::collections::BTreeMap;
use std::time::Duration;

use tender_protocol::{Amount, DemandId, FrameworkId, PoolPath, Quantities, Time};

use crate::Allocator;
use crate::allocator::units::DemandUnit;
use crate::amounts::{capped, plus, scale};
use crate::tree::{NodeId, Shares, Tree, below_minimum};

const LEAST_REPRIEVE: Duration = Duration::from_secs(600);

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
    /// When its time would have been up, had it stayed starved since it first was after the last change.
    first_due: Time,
}

impl Starved {
    /// From when on the pool may take a task that was launched at this time.
    pub(super) fn may_take_from(&self, launched: Time) -> Time {
        if launched <= self.first_due {
            launched
        } else if self.cause == Cause::Minimum {
            launched + LEAST_REPRIEVE
        } else {
            launched + launched.since(self.first_due).max(LEAST_REPRIEVE)
        }
    }
}

/// A timer for each pool that is starved, and each cause.
#[derive(Default)]
pub(super) struct Timers {
    each: BTreeMap<(Cause, PoolPath), Timer>,
    /// The pools that have been starved, and have waited ever since with nothing changed.
    steady: BTreeMap<PoolPath, Steady>,
}

struct Steady {
    since: Time,
    /// What the pool held and wanted then. To want more is a change.
    demand: Quantities,
}

/// How long one pool has been starved for one cause.
struct Timer {
    since: Time,
    due: Time,
    /// Whether the pool is starved still, and is not only going on with its claims.
    is_starved: bool,
    /// The pool's last claim was for more than ends the starving, and goes on until it is met.
    is_claiming: bool,
    /// How often the pool has used up a review and found nothing. It then goes behind the others.
    overruns: u64,
}

impl Timers {
    pub(super) fn is_empty(&self) -> bool {
        self.each.is_empty() && self.steady.is_empty()
    }

    pub(super) fn note_change(&mut self) {
        self.steady.clear();
    }

    pub(super) fn next_deadline(&self, now: Time) -> Option<Time> {
        self.each.values().map(|timer| timer.due).filter(|&due| due > now).min()
    }

    pub(super) fn note_outcome(&mut self, pool: &Starved, is_claiming: bool, has_spent_review: bool) {
        if let Some(timer) = self.each.get_mut(&(pool.cause, pool.path.clone())) {
            timer.is_claiming = is_claiming;
            timer.overruns += u64::from(has_spent_review && !is_claiming);
        }
    }

    /// Whether these pools, in the order of their last review, would now be in another.
    pub(super) fn has_reordered(&self, pools: &[Starved]) -> bool {
        !pools.is_sorted_by_key(|pool| self.overruns(pool))
    }

    fn overruns(&self, pool: &Starved) -> u64 {
        self.each[&(pool.cause, pool.path.clone())].overruns
    }

    /// Whether the pool's time is up, and it has found nothing to take.
    pub(super) fn has_no_victims(&self, pool: &PoolPath, now: Time) -> bool {
        self.of(pool).any(|timer| timer.is_starved && timer.due <= now)
            && self.of(pool).all(|timer| !timer.is_claiming)
    }

    pub(super) fn due_in(&self, pool: &PoolPath, now: Time) -> Option<Duration> {
        self.of(pool).filter(|timer| timer.due > now).map(|timer| timer.due.since(now)).min()
    }

    fn of(&self, pool: &PoolPath) -> impl Iterator<Item = &Timer> {
        [Cause::Minimum, Cause::FairShare]
            .into_iter()
            .filter_map(|cause| self.each.get(&(cause, pool.clone())))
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
        let Timers { each: old, mut steady } = std::mem::take(self);
        let mut starved = Vec::new();
        for (pool, units) in waiting {
            let (path, settings) = (tree.pool_path(pool), tree.settings(pool));
            let demand = shares.demand(pool);
            if let Some(same) =
                steady.remove(path).filter(|old| !units.is_empty() && old.demand.contains(demand))
            {
                self.steady.insert(path.clone(), same);
            }
            for (cause, timeout) in
                [(Cause::Minimum, settings.preempt_after), (Cause::FairShare, settings.fair_preempt_after)]
            {
                let Some(timeout) = timeout else { continue };
                let timer = old.get(&(cause, path.clone()));
                let is_claiming = timer.is_some_and(|timer| timer.is_claiming);
                let is_starved = units.iter().any(|unit| cause.starves(tree, shares, pool, unit));
                if !(is_starved || is_claiming) {
                    continue;
                }
                let (since, overruns) = timer.map_or((now, 0), |timer| (timer.since, timer.overruns));
                let due = since + timeout;
                let steady = self.steady.entry(path.clone());
                let steady_since =
                    steady.or_insert_with(|| Steady { since: now, demand: demand.clone() }).since;
                self.each
                    .insert((cause, path.clone()), Timer { since, due, is_starved, is_claiming, overruns });
                if due <= now {
                    let units = units.iter().map(|unit| (unit.framework, unit.demand)).collect();
                    starved.push(Starved {
                        cause,
                        path: path.clone(),
                        pool,
                        units,
                        first_due: steady_since + timeout,
                    });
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
            Cause::Minimum => is_below_minimum_for(held, tree.min(pool), unit) && level(held) < level(share),
            Cause::FairShare => {
                // As in Hadoop, the threshold is rounded down to a whole slot; but less than one task is too little.
                let slot = capped(&unit.total, unit.total.iter().map(|(kind, _)| (kind, Amount::whole(1))));
                let threshold = level(&scale(share, |_| tree.settings(pool).fair_preempt_below.as_f64()));
                level(&plus(held, &slot)) <= threshold
                    || (level(held) < threshold && level(held) < level(&unit.total))
            }
        }
    }

    /// Whether the pool may preempt for this unit, beside what it holds and has claimed.
    pub(super) fn justifies(self, tree: &Tree, shares: &Shares, pool: NodeId, unit: &DemandUnit<'_>) -> bool {
        let (held, min) = (shares.held(pool), tree.min(pool));
        let after = plus(held, &unit.total);
        let limited = || min.iter().filter(|(kind, _)| unit.total.get(kind) > Amount::ZERO);
        // A driver holds some memory, and is no task.
        let runs_none = unit.total.iter().any(|(kind, _)| held.get(&kind) == Amount::ZERO);
        let level = |amounts: &_| shares.level(amounts, &unit.total);
        // A task that is larger than the whole minimum, or share, would otherwise never be let in.
        let is_within_share = level(&after) <= level(shares.share(pool))
            || (runs_none && level(held) < level(shares.share(pool)));
        let is_within_minimum = is_below_minimum_for(held, min, unit)
            && (runs_none || limited().all(|(kind, min)| after.get(&kind) <= min));
        is_within_share && (self == Cause::FairShare || is_within_minimum)
    }
}

/// A minimum of GPUs is no claim on CPUs. It is one on what a driver needs, since the GPUs can be had only through that.
fn is_below_minimum_for(held: &Quantities, min: &Quantities, unit: &DemandUnit<'_>) -> bool {
    below_minimum(held, min, if unit.is_driver { min } else { &unit.total })
}
