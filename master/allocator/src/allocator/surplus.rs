//! Finding the frameworks that are over their share while others wait.
//!
//! Task by task, it imagines the framework that is last in turn making room for the one that is first, for as
//! long as that leaves the two in the same order. Only room that the waiting task could use is asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::{AgentId, Amount, DemandId, FrameworkId, Kind, Quantities, Time, limits};

use super::Allocator;
use crate::framework::Want;
use crate::shapes::Need;
use crate::tree::Trial;

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// Bounds the nodes and agents that one review looks at. A larger imbalance is undone in several.
const STEPS_PER_REVIEW: usize = 8192;

/// What a framework should give back, by agent.
pub type Surplus = BTreeMap<AgentId, Quantities>;

#[derive(Default)]
pub(super) struct Reviews {
    /// Whether holdings or demands have changed since the last one.
    pub(super) is_needed: bool,
    not_before: Time,
    /// The frameworks that take offers and have declared more than they were offered.
    pub(super) wanting: BTreeSet<FrameworkId>,
    /// Those to whom the last one gave a surplus.
    told: BTreeSet<FrameworkId>,
}

impl Reviews {
    pub(super) fn next_deadline(&self) -> Option<Time> {
        (self.is_needed && !(self.wanting.is_empty() && self.told.is_empty())).then_some(self.not_before)
    }
}

struct Review<'a> {
    allocator: &'a Allocator,
    trial: Trial<'a>,
    /// What would be free on the agents where something has changed hands.
    free: BTreeMap<AgentId, Quantities>,
    surpluses: BTreeMap<FrameworkId, Surplus>,
    steps: usize,
}

/// A framework's unmet demand, and how many of its tasks still have no room.
struct Waiter<'a> {
    id: FrameworkId,
    demand: Option<DemandId>,
    need: &'a Need,
    tasks: u64,
}

impl Allocator {
    /// Who should give back what. Call it after [`Allocator::allocate`].
    ///
    /// It answers only if something has changed, and at most ten times a second. A framework that no longer has
    /// a surplus is given an empty one, once.
    pub fn review_shares(&mut self, now: Time) -> BTreeMap<FrameworkId, Surplus> {
        if self.interrupted || self.reviews.next_deadline().is_none_or(|due| due > now) {
            return BTreeMap::new();
        }
        let mut surpluses = Review::new(self).run();
        (self.reviews.is_needed, self.reviews.not_before) = (false, now + REVIEW_INTERVAL);
        for id in std::mem::replace(&mut self.reviews.told, surpluses.keys().copied().collect()) {
            surpluses.entry(id).or_default();
        }
        surpluses
    }
}

impl<'a> Review<'a> {
    fn new(allocator: &'a Allocator) -> Self {
        let (trial, (free, surpluses)) =
            (Trial::new(&allocator.tree, allocator.ledger.total()), Default::default());
        Review { allocator, trial, free, surpluses, steps: STEPS_PER_REVIEW }
    }

    fn run(mut self) -> BTreeMap<FrameworkId, Surplus> {
        let frameworks = &self.allocator.frameworks;
        let place = |trial: &Trial<'_>, waiter: &Waiter<'_>| {
            (trial.standing(frameworks[&waiter.id].node), waiter.id, waiter.demand)
        };
        let mut queue: BTreeMap<_, _> =
            self.waiters().map(|waiter| (place(&self.trial, &waiter), waiter)).collect();
        while let Some((_, mut waiter)) = queue.pop_first().filter(|_| self.steps > 0) {
            if self.make_room(&waiter).is_some() && waiter.tasks > 1 {
                waiter.tasks -= 1;
                queue.insert(place(&self.trial, &waiter), waiter);
            }
        }
        self.surpluses
    }

    /// Those that turn down the room that there is are not waiting.
    fn waiters(&self) -> impl Iterator<Item = Waiter<'a>> + use<'a> {
        let allocator = self.allocator;
        allocator.reviews.wanting.iter().flat_map(move |&id| {
            let framework = &allocator.frameworks[&id];
            let waiter = move |(demand, want): (Option<DemandId>, &Want)| {
                let shape = allocator.shapes.get(want.shape);
                let room = allocator.best_agent(shape, |_, account| account.spec.serves(&framework.user));
                let tasks = want.tasks - want.offered;
                room.is_none().then_some(Waiter { id, demand, need: &shape.need, tasks })
            };
            framework.unmet().filter_map(waiter)
        })
    }

    /// Finds room for one more task.
    fn make_room(&mut self, waiter: &Waiter<'_>) -> Option<()> {
        let (allocator, Need::Task(shape, _)) = (self.allocator, waiter.need) else { return None };
        let (shape, node) = (shape.quantities(), allocator.frameworks[&waiter.id].node);
        for holder in self.trial.behind(node, &mut self.steps) {
            for (agent, account) in allocator.ledger.accounts_of(holder) {
                self.steps = self.steps.checked_sub(1)?;
                let suits = allocator.index.rank(agent).is_some()
                    && waiter.need.fits_when_idle(account)
                    && allocator.may_offer((waiter.id, waiter.demand, agent), waiter.need, account);
                let Some(mut kept) = account.used_by(holder).filter(|_| suits).cloned() else { continue };
                let surplus = self.surpluses.get(&holder);
                if surplus.is_some_and(|agents| agents.len() == limits::SURPLUS_AGENTS) {
                    break;
                }
                surplus.and_then(|agents| agents.get(&agent)).iter().for_each(|&given| kept -= given);

                let free = self.free.get(&agent).unwrap_or(account.free().quantities());
                let Some(given) = part_that_makes_room(&kept, free, shape) else { continue };
                if self.trial.exchange((allocator.frameworks[&holder].node, &given), (node, shape)) {
                    let mut free = free.clone();
                    free += &given;
                    free -= shape;
                    self.free.insert(agent, free);
                    *self.surpluses.entry(holder).or_default().entry(agent).or_default() += &given;
                    return Some(());
                }
            }
        }
        None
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
