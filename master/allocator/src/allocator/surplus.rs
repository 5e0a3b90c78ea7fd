//! Finding the frameworks that are over their share while others wait.
//!
//! Task by task, it imagines the framework that is furthest above its share making room for the one that is
//! furthest below, for as long as that leaves the two in the same order. Only capacity that the waiting task could
//! use is asked for, and for a gang only if that makes room for all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::{AgentId, Amount, FrameworkId, Kind, PoolPath, Quantities, Resources, Time, limits};

use super::Allocator;
use super::units::{DemandUnit, Members};
use crate::account::Account;
use crate::amounts::{add_tasks, minus, plus};
use crate::pace::Pace;
use crate::policy::Ratio;
use crate::tree::{NodeId, Shares};

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// Bounds the holders and agents that one review looks at. A larger imbalance is undone in several.
const STEPS_PER_REVIEW: usize = 8192;

/// What a framework should give back, by agent.
pub type Surplus = BTreeMap<AgentId, Quantities>;

/// When shares are next reviewed, and what the last review said.
#[derive(Default)]
pub(super) struct Reviews {
    pace: Pace,
    is_off: bool,
    /// The frameworks to which the last review gave a surplus.
    told: BTreeSet<FrameworkId>,
}

/// One review, with the cluster as it would be after the moves so far.
#[derive(Clone)]
struct Review<'a> {
    allocator: &'a Allocator,
    shares: Shares,
    /// The frameworks that are above their share, by how far.
    holders: BTreeSet<(Ratio, FrameworkId)>,
    /// What would be free on the agents where something has changed hands, as each reservation scope sees it.
    free: BTreeMap<(AgentId, Option<PoolPath>), Quantities>,
    surpluses: BTreeMap<FrameworkId, Surplus>,
    steps: usize,
}

impl Allocator {
    /// Who should give back what.
    ///
    /// It answers only if something has changed, and at most ten times a second. A framework that no longer has
    /// a surplus is given an empty one, once.
    pub(crate) fn review_shares(&mut self, now: Time) -> BTreeMap<FrameworkId, Surplus> {
        if self.resumes.is_some() || self.review_deadline().is_none_or(|due| due > now) {
            return BTreeMap::new();
        }
        let mut surpluses = Review::new(self, now).run(now);
        self.reviews.pace.rest(self.changes, now, REVIEW_INTERVAL, self.tree.len());
        for id in std::mem::replace(&mut self.reviews.told, surpluses.keys().copied().collect()) {
            surpluses.entry(id).or_default();
        }
        surpluses
    }

    /// Turns off reviews of shares and the scan throttle: in a simulation no framework heeds a surplus, and a pass
    /// takes no time.
    pub fn configure_for_simulation(&mut self) {
        self.reviews.is_off = true;
        self.scan_throttle.never_rests = true;
    }

    pub(super) fn review_deadline(&self) -> Option<Time> {
        let is_idle = self.reviews.is_off || (self.unsatisfied.is_empty() && self.reviews.told.is_empty());
        self.reviews.pace.deadline(self.changes).filter(|_| !is_idle)
    }
}

impl<'a> Review<'a> {
    fn new(allocator: &'a Allocator, now: Time) -> Self {
        let mut review = Review {
            allocator,
            shares: allocator.shares(now),
            holders: BTreeSet::new(),
            free: BTreeMap::new(),
            surpluses: BTreeMap::new(),
            steps: STEPS_PER_REVIEW,
        };
        for &id in allocator.frameworks.keys() {
            review.list_if_above(id);
        }
        review
    }

    fn run(mut self, now: Time) -> BTreeMap<FrameworkId, Surplus> {
        let allocator = self.allocator;
        let units = allocator.unsatisfied.iter().flat_map(|&id| allocator.waiting_units(id, now));
        // Capacity that is there and is not taken is not wanted.
        let lacks_capacity = |unit: &DemandUnit<'_>| {
            unit.is_gang || !allocator.has_agent_for(unit.framework, unit.members[0].shape)
        };
        let place = |shares: &Shares, unit: &DemandUnit<'_>| {
            (shares.fullness(unit.node), unit.framework, unit.demand)
        };
        let waiter =
            |unit: DemandUnit<'a>| (place(&self.shares, &unit), (allocator.times_wanted(&unit), unit));
        let mut queue: BTreeMap<_, _> = units.filter(lacks_capacity).map(waiter).collect();
        while let Some((_, (tasks, unit))) =
            queue.pop_first().filter(|&((fullness, ..), _)| fullness < Ratio::ONE)
        {
            if unit.is_gang {
                self.make_room_for_gang(&unit);
            } else if self.make_room(&unit, &unit.members[0]).is_some() && tasks > 1 {
                queue.insert(place(&self.shares, &unit), (tasks - 1, unit));
            }
        }
        self.surpluses
    }

    fn list_if_above(&mut self, id: FrameworkId) {
        let fullness = self.shares.fullness(self.allocator.frameworks[&id].node);
        let holds_something = self.allocator.ledger.accounts_of(id).next().is_some();
        if fullness > Ratio::ONE && holds_something {
            self.holders.insert((fullness, id));
        }
    }

    /// Finds capacity for all the members that a gang found none for at its last turn, or changes nothing.
    fn make_room_for_gang(&mut self, unit: &DemandUnit<'_>) -> Option<()> {
        let allocator = self.allocator;
        if self.holders.is_empty() || allocator.tree.limit_in_the_way(unit.node, &unit.total).is_some() {
            return None;
        }
        // The copy takes about a step for each framework.
        self.steps = self.steps.checked_sub(allocator.frameworks.len().min(STEPS_PER_REVIEW / 8))?;
        let mut trial = self.clone();
        let placed = allocator.frameworks[&unit.framework].gangs[&unit.demand].placed;
        let mut tasks =
            unit.members.iter().rev().flat_map(|members| (0..members.count).map(move |_| members));
        for task in tasks.by_ref().take(placed as usize) {
            trial.shares.suppose(&allocator.tree, unit.node, |held| *held += task.resources.quantities());
        }
        if tasks.all(|task| trial.make_room(unit, task).is_some()) {
            *self = trial;
        } else {
            self.steps = trial.steps;
        }
        Some(())
    }

    /// What a task could have on an agent without any move. For a gang that takes in what is held for it, and leaves out
    /// the room of the members that are placed.
    fn free_for(
        &self,
        unit: &DemandUnit<'_>,
        task: &Members<'_>,
        agent: AgentId,
        account: &Account,
    ) -> Quantities {
        let available = task.requirements.available(account);
        let mut free = available.quantities().clone();
        if available.has_gpu_parts() && task.resources.get(&Kind::Gpus) > Amount::ZERO {
            free.set(Kind::Gpus, usable_gpus(available, task.resources));
        }
        if unit.is_gang {
            let hold = self.allocator.holds.get(unit.framework, unit.demand);
            for place in
                hold.iter().flat_map(|hold| &hold.capacity.places).filter(|place| place.agent == agent)
            {
                free += place.got();
            }
            let shape = task.resources.quantities();
            let fitting =
                shape.iter().map(|(kind, amount)| free.get(&kind).milli() / amount.milli().max(1)).min();
            let mut taken = Quantities::default();
            add_tasks(&mut taken, shape, fitting.unwrap_or(0));
            free -= &taken;
        }
        free
    }

    /// Finds capacity for one more task of a unit.
    fn make_room(&mut self, unit: &DemandUnit<'_>, task: &Members<'_>) -> Option<()> {
        let (allocator, shape) = (self.allocator, task.resources.quantities());
        let mut found = None;
        'search: for &(fullness, holder) in self.holders.iter().rev() {
            for (agent, account) in allocator.ledger.accounts_of(holder) {
                self.steps = self.steps.checked_sub(1)?;
                let suits = allocator.could_offer(task, agent, account)
                    && task.requirements.volumes().all(|volume| account.free.volumes().contains(&volume));
                let Some(used) = account.used_by(holder).filter(|_| suits) else { continue };
                let surplus = self.surpluses.get(&holder);
                if surplus.is_some_and(|agents| agents.len() == limits::SURPLUS_AGENTS) {
                    break;
                }
                let given_before = surplus.and_then(|agents| agents.get(&agent));
                let kept = given_before.map_or_else(|| used.clone(), |given| minus(used, given));

                let scope = &task.requirements.scope;
                let free = self.free.get(&(agent, scope.clone())).cloned();
                let free = &free.unwrap_or_else(|| self.free_for(unit, task, agent, account));
                let Some(given) = part_that_makes_room(&kept, free, shape) else { continue };
                let giver = &allocator.frameworks[&holder];
                let all_given = (&giver.spec.pool, &plus(&given, &minus(used, &kept)));
                if self.is_fair((giver.node, &given), (unit.node, shape))
                    && account.returning(&mut account.holdings.clone(), all_given, scope.as_ref()).is_empty()
                {
                    found = Some((fullness, holder, agent, minus(&plus(free, &given), shape), given));
                    break 'search;
                }
            }
        }
        let (fullness, holder, agent, free, given) = found?;
        self.shares.suppose(&allocator.tree, allocator.frameworks[&holder].node, |held| *held -= &given);
        self.shares.suppose(&allocator.tree, unit.node, |held| *held += shape);
        self.holders.remove(&(fullness, holder));
        self.list_if_above(holder);
        self.free.insert((agent, task.requirements.scope.clone()), free);
        *self.surpluses.entry(holder).or_default().entry(agent).or_default() += &given;
        Some(())
    }

    /// Whether a move leaves the giver's side at or above the taker's, which could otherwise be asked to undo it.
    fn is_fair(
        &self,
        (holder, given): (NodeId, &Quantities),
        (waiter, shape): (NodeId, &Quantities),
    ) -> bool {
        let (tree, shares) = (&self.allocator.tree, &self.shares);
        let Some(giver) = tree.branch(holder, waiter).last() else { return false };
        let Some(taker) = tree.branch(waiter, holder).last() else { return false };
        shares.fullness_with(giver, &minus(shares.held(giver), given))
            >= shares.fullness_with(taker, &plus(shares.held(taker), shape))
    }
}

/// How much of the free GPUs counts toward such tasks. The rest is in parts that are too small, or another user's.
fn usable_gpus(free: &Resources, task: &Resources) -> Amount {
    let each = task.get(&Kind::Gpus);
    match free.gpus_suffice_for(task) {
        0 => Some(free.gpus_toward(task).get(&Kind::Gpus))
            .filter(|&nearest| nearest < each)
            .unwrap_or_default(),
        times => Amount::from_milli(times * each.milli()),
    }
}

/// The least fraction of `held` that with `free` holds `shape`. It is of every resource, since ending a task
/// frees them all.
fn part_that_makes_room(held: &Quantities, free: &Quantities, shape: &Quantities) -> Option<Quantities> {
    let milli = |amount: Amount| u128::from(amount.milli());
    let (mut numerator, mut denominator) = (0, 1);
    for (kind, needed) in shape.iter() {
        let (lacking, held) = (milli(needed).saturating_sub(milli(free.get(&kind))), milli(held.get(&kind)));
        if lacking > held {
            return None;
        }
        if lacking * denominator > numerator * held {
            (numerator, denominator) = (lacking, held);
        }
    }
    let part = |(kind, amount): (Kind, Amount)| {
        (kind, Amount::from_milli((milli(amount) * numerator / denominator) as u64))
    };
    Some(held.iter().map(part).collect())
}
