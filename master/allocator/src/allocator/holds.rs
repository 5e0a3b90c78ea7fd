//! Holding room for a large task or a gang, which would otherwise lose it piece by piece to small tasks.
//!
//! An ask that has waited long enough gathers, at its own turn, what is free on the agents of its plan. Those
//! ahead of it have had their pick by then, and those behind cannot take it. At each review the holds are
//! loosened and must be won again in turn, so that room goes to whoever has got ahead meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::{AgentId, DemandId, FrameworkId, Quantities, Time, doubled};

use super::Allocator;
use super::asks::{Aim, Ask};
use super::earmarks::{HeldCapacity, Place, tasks_in};
use super::pass::Drafts;
use crate::amounts::{coverage, sum};
use crate::framework::Stalls;
use crate::pace::Pace;
use crate::tree::below_minimum;

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// Those that are first in turn get them.
const MOST_HOLDS: usize = 64;
/// How many agents planning may look at between two reviews, but for one plan of any size.
const STEPS_PER_REVIEW: usize = 16_384;
/// So many cost as much as a node does in other reviews. One large plan thus puts the next review off.
const STEPS_PER_NODE: usize = 10;
/// A hold that gains nothing for this long may be behind a task that never ends, and moves. It is twice as
/// patient after each move, so that it outlasts tasks of any length in the end.
const FIRST_PATIENCE: Duration = Duration::from_secs(30);
/// From this stall on, a hold with nowhere to move gives the room up, for four times as long as it had waited.
const STALLS_BEFORE_RESTING: u32 = 3;

impl Stalls {
    fn patience(self) -> Duration {
        doubled(FIRST_PATIENCE, self.count)
    }
}

#[derive(Default)]
pub(super) struct Holds {
    each: BTreeMap<(FrameworkId, DemandId), Hold>,
    /// Holders on whose agents room has come free. They get a turn even if no whole task fits.
    pub(super) stirred: BTreeSet<FrameworkId>,
    /// Those that were due a hold and could not have one. They try again after the next review.
    denied: BTreeSet<FrameworkId>,
    pace: Pace,
    steps_taken: usize,
}

pub(super) struct Hold {
    pub(super) capacity: HeldCapacity,
    /// As of its last turn.
    pub(super) gathered: Quantities,
    gained_at: Time,
    /// Where it has stalled.
    avoided: BTreeSet<AgentId>,
}

impl Holds {
    pub(super) fn get(&self, id: FrameworkId, demand: DemandId) -> Option<&Hold> {
        self.each.get(&(id, demand))
    }

    pub(super) fn earmarks(&self) -> impl Iterator<Item = &HeldCapacity> {
        self.each.values().map(|hold| &hold.capacity)
    }

    pub(super) fn of_framework(&self, id: FrameworkId) -> impl Iterator<Item = &Hold> {
        self.each.range((id, DemandId(0))..=(id, DemandId(u64::MAX))).map(|(_, hold)| hold)
    }

    pub(super) fn gathered_for(&self, id: FrameworkId) -> Quantities {
        sum(self.of_framework(id).map(|hold| &hold.gathered))
    }

    pub(super) fn active_for(&self, id: FrameworkId) -> usize {
        self.of_framework(id).filter(|hold| hold.capacity.is_active).count()
    }

    pub(super) fn extract(&mut self, dropped: impl Fn(&HeldCapacity) -> bool) -> Vec<HeldCapacity> {
        self.each.extract_if(.., |_, hold| dropped(&hold.capacity)).map(|(_, hold)| hold.capacity).collect()
    }

    /// Says whether there is room for one more, if need be in place of one that has not been won again.
    fn make_way(&mut self) -> bool {
        self.each.len() < MOST_HOLDS
            || self.each.extract_if(.., |_, hold| !hold.capacity.is_active).next().is_some()
    }
}

impl Allocator {
    pub(super) fn holds_deadline(&self) -> Option<Time> {
        let has_work = !(self.holds.each.is_empty() && self.holds.denied.is_empty());
        self.holds.pace.deadline(self.changes).filter(|_| has_work)
    }

    pub(super) fn review_holds(&mut self, now: Time) {
        if self.holds_deadline().is_some_and(|due| due <= now) {
            let work = self.holds.denied.len() + std::mem::take(&mut self.holds.steps_taken) / STEPS_PER_NODE;
            self.holds.pace.rest(self.changes, now, REVIEW_INTERVAL, work);
            self.loosen_holds();
            let denied = std::mem::take(&mut self.holds.denied);
            self.wake_all(denied);
        }
    }

    pub(super) fn loosen_holds(&mut self) {
        let mut holds = std::mem::take(&mut self.holds.each);
        for hold in holds.values_mut() {
            self.loosen(&mut hold.capacity);
        }
        let holders: Vec<_> = holds.keys().map(|&(id, _)| id).collect();
        self.holds.each = holds;
        self.wake_all(holders);
    }

    /// Gives a turn to those that hold room on an agent that has gained some.
    pub(super) fn stir_holders(&mut self, agent: AgentId) {
        let holders = self.holds.earmarks().filter(|earmark| earmark.is_active && earmark.is_on(agent));
        for id in holders.map(|earmark| earmark.framework).collect::<Vec<_>>() {
            self.holds.stirred.insert(id);
            self.wake(id);
        }
    }

    /// Takes a hold out of the books for its ask's turn, so that the ask sees its room as free.
    pub(super) fn lift_hold(&mut self, id: FrameworkId, demand: DemandId) -> Option<(Hold, bool)> {
        let mut hold = self.holds.each.remove(&(id, demand))?;
        let was_active = hold.capacity.is_active;
        self.deactivate(&mut hold.capacity);
        Some((hold, was_active))
    }

    /// The turn of an ask that has found no room. Says whether its hold was complete, and has been offered.
    pub(super) fn hold_room(
        &mut self,
        (id, demand): (FrameworkId, DemandId),
        lifted: Option<(Hold, bool)>,
        drafts: &mut Drafts,
        now: Time,
    ) -> bool {
        let was_active = lifted.as_ref().is_some_and(|&(_, was_active)| was_active);
        let old = lifted.map(|(hold, _)| hold);
        let old_agents =
            old.as_ref().filter(|_| was_active).map(|hold| Vec::from_iter(hold.capacity.agents()));
        let is_due = self.is_due_a_hold(id, demand, now);
        let hold = if is_due { self.choose_hold(id, demand, old, was_active, now) } else { None };
        if let Some(agents) = old_agents
            && hold.as_ref().is_none_or(|new| !new.capacity.agents().eq(agents.iter().copied()))
        {
            self.announce(id, agents);
        }
        let Some(mut hold) = hold else { return false };

        let headroom = self.tree.headroom(self.frameworks[&id].node, &hold.capacity.reserved);
        self.activate(&mut hold.capacity);
        if hold.capacity.is_complete() {
            self.deactivate(&mut hold.capacity);
            self.offer_places(id, &hold.capacity.places, drafts, now);
            self.favour(id);
            return true;
        }
        let gathered = if hold.capacity.places.is_empty() { headroom } else { hold.capacity.got() };
        if !hold.gathered.contains(&gathered) {
            hold.gained_at = now;
        }
        hold.gathered = gathered;
        let stalls_at = hold.gained_at + self.stalls(id, demand).patience();
        if stalls_at > now {
            self.alarms.insert((stalls_at, id));
        }
        self.holds.each.insert((id, demand), hold);
        false
    }

    /// If it will be later, an alarm is set.
    fn is_due_a_hold(&mut self, id: FrameworkId, demand: DemandId, now: Time) -> bool {
        let framework = &self.frameworks[&id];
        let ask = self.ask(id, demand);
        if !self.could_ever_fit(&ask) {
            return false;
        }
        // Room that such a pool let go by would go to tasks that it then has to kill.
        let would_preempt = self.tree.pools_above(ask.node).any(|pool| {
            self.tree.settings(pool).preempt_after.is_some()
                && below_minimum(self.tree.held(pool), self.tree.min(pool), &ask.total)
        });
        let wait = if would_preempt { Duration::ZERO } else { self.policy.hold_after };
        let want = &framework.wants[&Some(demand)];
        let due = (want.since + wait).max(want.stalls.rests_until).max(framework.declines.not_waiting_until);
        if due > now {
            self.alarms.insert((due, id));
        }
        due <= now
    }

    fn choose_hold(
        &mut self,
        id: FrameworkId,
        demand: DemandId,
        old: Option<Hold>,
        was_active: bool,
        now: Time,
    ) -> Option<Hold> {
        let mut hold = old.unwrap_or_else(|| {
            let ask = self.ask(id, demand);
            let capacity = HeldCapacity::new(&ask, Vec::new(), ask.total.clone());
            Hold { capacity, gathered: Quantities::default(), gained_at: now, avoided: BTreeSet::new() }
        });
        let (node, total) = (self.frameworks[&id].node, &hold.capacity.reserved);
        if self.tree.user_limit_in_the_way(node, total).is_some() {
            return None;
        }
        let headroom = self.tree.headroom(node, total);
        let is_held = if headroom != *total {
            // Agents are held only for what the pool may take. Until then its own small tasks are kept out.
            hold.capacity.places.clear();
            if headroom.iter().count() < total.iter().count() {
                return None;
            }
            true
        } else {
            self.choose_places(&mut hold, was_active, now)
        };
        if !(is_held && self.holds.make_way()) {
            self.holds.denied.insert(id);
            return None;
        }
        Some(hold)
    }

    /// Keeps the hold's places or finds better ones, and says whether there is anything to gather.
    fn choose_places(&mut self, hold: &mut Hold, was_active: bool, now: Time) -> bool {
        let (id, demand) = (hold.capacity.framework, hold.capacity.demand);
        if !self.can_promise(id, &hold.capacity.places) {
            hold.capacity.places.clear();
        }
        let (has_places, agents) = (!hold.capacity.places.is_empty(), self.index.len());
        let may_plan = if has_places {
            !was_active && self.holds.steps_taken + agents <= STEPS_PER_REVIEW
        } else {
            self.holds.steps_taken < STEPS_PER_REVIEW
        };
        let is_stalled = has_places
            && now >= hold.gained_at + self.stalls(id, demand).patience()
            && hold.gathered.contains(&self.within_reach(id, &hold.capacity.places));
        if is_stalled {
            self.move_hold(hold, now);
        } else if may_plan {
            let ask = self.ask(id, demand);
            let mut places = self.whole_plan(&ask, &hold.avoided);
            if places.is_none() && !hold.avoided.is_empty() {
                places = self.whole_plan(&ask, &BTreeSet::new());
            }
            let score = |places: &[Place]| coverage(&self.within_reach(id, places), &ask.total);
            if let Some(places) = places.filter(|new| score(new) > score(&hold.capacity.places)) {
                hold.capacity.places = places;
            }
        }
        self.holds.steps_taken += if is_stalled || may_plan { agents } else { 0 };
        !self.within_reach(id, &hold.capacity.places).is_empty()
    }

    fn move_hold(&mut self, hold: &mut Hold, now: Time) {
        let (id, demand) = (hold.capacity.framework, hold.capacity.demand);
        let is_short =
            |place: &&Place| self.within_reach(id, &[(*place).clone()]) != *place.resources.quantities();
        hold.avoided.extend(hold.capacity.places.iter().filter(is_short).map(|place| place.agent));
        hold.gained_at = now;
        let mut stalls = *self.stalls(id, demand);
        stalls.count += 1;
        if let Some(places) = self.whole_plan(&self.ask(id, demand), &hold.avoided) {
            hold.capacity.places = places;
        } else if stalls.count >= STALLS_BEFORE_RESTING {
            stalls.rests_until = now + stalls.patience().saturating_mul(2);
            self.alarms.insert((stalls.rests_until, id));
            hold.capacity.places.clear();
        } else {
            hold.avoided.clear();
        }
        *self.stalls(id, demand) = stalls;
    }

    fn stalls(&mut self, id: FrameworkId, demand: DemandId) -> &mut Stalls {
        let want = self.frameworks.get_mut(&id).and_then(|framework| framework.want_mut(demand));
        &mut want.expect("only what is wanted gets a turn").stalls
    }

    fn whole_plan(&self, ask: &Ask<'_>, avoided: &BTreeSet<AgentId>) -> Option<Vec<Place>> {
        let aims = if ask.is_gang { &[Aim::Soonest, Aim::Tightest][..] } else { &[Aim::Soonest] };
        let mut plans = aims.iter().map(|&aim| self.plan(ask, aim, |agent| !avoided.contains(&agent)));
        plans.find(|places| tasks_in(places) == ask.size())
    }
}
