//! Holding capacity for a large task or a gang, which would otherwise lose it piece by piece to small tasks.
//!
//! A unit that has waited long enough gathers, at its own turn, what is free on the agents of its plan. Those
//! ahead of it have had their pick by then, and those behind cannot take it. At each review the holds are
//! loosened and must be won again in turn, so that capacity goes to whoever has got ahead meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::{AgentId, DemandId, FrameworkId, Quantities, Time, exponential_backoff};

use super::Allocator;
use super::held_capacity::{HeldCapacity, Place};
use super::pass::Pass;
use super::units::{DemandUnit, Strategy};
use crate::account::Account;
use crate::amounts::{coverage, sum};
use crate::framework::Stalls;
use crate::pace::Pace;
use crate::tree::below_minimum;

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// How many holds there can be at once. The frameworks that are first in turn get them.
const MOST_HOLDS: usize = 64;
/// How many agents planning may look at between two reviews, but for one plan of any size.
const STEPS_PER_REVIEW: usize = 16_384;
/// How many steps of planning cost as much as a node does in other reviews. One large plan thus puts the next review off.
const STEPS_PER_NODE: usize = 10;
/// A hold that gains nothing for this long may be behind a task that never ends, and moves. The timeout doubles
/// with each move, so that the hold outlasts tasks of any length in the end.
const FIRST_STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// From this stall on, a hold with nowhere to move gives the capacity up, for four times as long as it had waited.
const STALLS_BEFORE_RESTING: u32 = 3;
/// The longest that a stalled hold keeps its room idle for a start that is known.
const LONGEST_IDLE_WAIT: Duration = Duration::from_secs(24 * 3600);

impl Stalls {
    fn timeout(self) -> Duration {
        exponential_backoff(FIRST_STALL_TIMEOUT, self.count)
    }
}

/// All holds, and when they are next reviewed.
#[derive(Default)]
pub(super) struct Holds {
    each: BTreeMap<(FrameworkId, DemandId), Hold>,
    /// Holders on whose agents capacity has come free. They get a turn even if no whole task fits.
    pub(super) due_a_turn: BTreeSet<FrameworkId>,
    /// The frameworks that were due a hold and could not have one. They try again after the next review.
    denied: BTreeSet<FrameworkId>,
    pace: Pace,
    steps_taken: usize,
}

/// Capacity that a waiting task or gang gathers at its turns.
pub(super) struct Hold {
    pub(super) capacity: HeldCapacity,
    /// What the hold had gathered at its last turn.
    pub(super) gathered: Quantities,
    /// The most that the hold has had since it first lent, with what was out on loan. To get that back is no gain.
    before_lending: Quantities,
    gained_at: Time,
    /// Whether the hold was active when it was lifted for the present turn.
    was_active: bool,
    /// The agents on which the hold has stalled.
    avoided: BTreeSet<AgentId>,
}

impl Hold {
    /// A hold that has no places yet.
    fn new(unit: &DemandUnit<'_>, now: Time) -> Self {
        let capacity = HeldCapacity::new(unit, Vec::new(), unit.total.clone());
        let gathered = Quantities::default();
        Hold {
            capacity,
            gathered,
            before_lending: Quantities::default(),
            gained_at: now,
            was_active: false,
            avoided: BTreeSet::new(),
        }
    }

    /// Whether to have this much would be more than the hold has had.
    fn would_gain(&self, amounts: &Quantities) -> bool {
        !(self.gathered.contains(amounts) || self.before_lending.contains(amounts))
    }
}

impl Holds {
    pub(super) fn get(&self, id: FrameworkId, demand: DemandId) -> Option<&Hold> {
        self.each.get(&(id, demand))
    }

    pub(super) fn held_capacity(&self) -> impl Iterator<Item = &HeldCapacity> {
        self.each.values().map(|hold| &hold.capacity)
    }

    pub(super) fn of_framework(&self, id: FrameworkId) -> impl Iterator<Item = &Hold> {
        self.each.range((id, DemandId(0))..=(id, DemandId(u64::MAX))).map(|(_, hold)| hold)
    }

    pub(super) fn gathered_for(&self, id: FrameworkId) -> Quantities {
        sum(self.of_framework(id).map(|hold| &hold.gathered))
    }

    /// When the holds are next to be reviewed.
    pub(super) fn deadline(&self, changes: u64) -> Option<Time> {
        self.pace.deadline(changes).filter(|_| !(self.each.is_empty() && self.denied.is_empty()))
    }

    pub(super) fn active_for(&self, id: FrameworkId) -> usize {
        self.of_framework(id).filter(|hold| hold.capacity.is_active).count()
    }

    pub(super) fn extract(&mut self, dropped: impl Fn(&HeldCapacity) -> bool) -> Vec<HeldCapacity> {
        self.each.extract_if(.., |_, hold| dropped(&hold.capacity)).map(|(_, hold)| hold.capacity).collect()
    }

    /// Says whether there can be one more hold, if need be in place of one that has not been won again.
    fn make_way(&mut self) -> bool {
        self.each.len() < MOST_HOLDS
            || self.each.extract_if(.., |_, hold| !hold.capacity.is_active).next().is_some()
    }
}

impl Allocator {
    /// If a review is due, has every hold won again in turn.
    pub(super) fn review_holds(&mut self, now: Time) {
        if self.holds.deadline(self.changes).is_some_and(|due| due <= now) {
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

    /// Gives a turn to those that hold capacity on an agent that has gained some.
    pub(super) fn wake_holders(&mut self, agent: AgentId) {
        let holders = self.holds.held_capacity().filter(|held| held.is_active && held.is_on(agent));
        for id in holders.map(|held| held.framework).collect::<Vec<_>>() {
            self.holds.due_a_turn.insert(id);
            self.wake(id);
        }
    }

    /// Takes a hold out of the ledger for its unit's turn, so that the unit sees its capacity as free.
    pub(super) fn lift_hold(&mut self, id: FrameworkId, demand: DemandId) -> Option<Hold> {
        let mut hold = self.holds.each.remove(&(id, demand))?;
        hold.was_active = hold.capacity.is_active;
        self.deactivate(&mut hold.capacity);
        Some(hold)
    }

    /// Frees what a hold has gathered for a borrower to pick from, until [`Allocator::close_hold`].
    pub(super) fn open_hold(&mut self, unit: (FrameworkId, DemandId)) {
        let Some(mut hold) = self.holds.each.remove(&unit) else { return };
        hold.before_lending.raise_to(&hold.gathered);
        for place in &mut hold.capacity.places {
            self.scatter(unit.0, place);
        }
        self.holds.each.insert(unit, hold);
    }

    /// Has a hold gather what a borrower has left.
    pub(super) fn close_hold(&mut self, unit: (FrameworkId, DemandId)) {
        let Some(mut hold) = self.holds.each.remove(&unit) else { return };
        for place in &mut hold.capacity.places {
            self.gather(unit.0, place);
        }
        self.holds.each.insert(unit, hold);
    }

    /// Gathers for a unit that has found no capacity. Says whether its hold was complete, and has been offered.
    pub(super) fn hold_capacity(
        &mut self,
        id: FrameworkId,
        demand: DemandId,
        lifted: Option<Hold>,
        pass: &mut Pass,
    ) -> bool {
        let now = pass.now;
        let active = lifted.as_ref().filter(|hold| hold.was_active);
        let old_agents = active.map(|hold| Vec::from_iter(hold.capacity.agents()));
        let hold = if self.is_due_a_hold(id, demand, now) {
            let hold = lifted.unwrap_or_else(|| Hold::new(&self.unit(id, demand), now));
            self.choose_hold(hold, now)
        } else {
            None
        };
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
            let is_offered = self.offer_places(id, &hold.capacity.places, pass);
            if is_offered {
                self.note_favoured(id);
            } else {
                self.announce(id, hold.capacity.agents());
            }
            return is_offered;
        }
        let gathered = if hold.capacity.places.is_empty() { headroom } else { hold.capacity.got() };
        if hold.would_gain(&gathered) {
            hold.gained_at = now;
        }
        if !hold.before_lending.is_empty() {
            let with_loans = self.with_loans(id, &hold.capacity.places, now);
            if hold.would_gain(&with_loans) {
                hold.gained_at = now;
                hold.before_lending.raise_to(&with_loans);
            }
        }
        hold.gathered = gathered;
        let stalls_at = hold.gained_at + self.stalls(id, demand).timeout();
        if stalls_at > now {
            self.alarms.insert((stalls_at, id));
        }
        self.holds.each.insert((id, demand), hold);
        false
    }

    /// Whether the unit has waited long enough for a hold. If it will have later, an alarm is set.
    fn is_due_a_hold(&mut self, id: FrameworkId, demand: DemandId, now: Time) -> bool {
        let framework = &self.frameworks[&id];
        let unit = self.unit(id, demand);
        if !self.could_ever_fit(&unit) {
            return false;
        }
        // Capacity that such a pool let go by would go to tasks that it then has to kill.
        let would_preempt = self.tree.pools_above(unit.node).any(|pool| {
            self.tree.settings(pool).preempt_after.is_some()
                && below_minimum(self.tree.held(pool), self.tree.min(pool), &unit.total)
        });
        let wait = if would_preempt { Duration::ZERO } else { self.policy.hold_after };
        let declared = &framework.demands[&Some(demand)];
        let not_before = declared.stalls.rests_until.max(framework.declines.not_waiting_until);
        let due = not_before.max(declared.since + wait);
        if due > now {
            self.alarms.insert((due, id));
        }
        due <= now
    }

    /// Decides where a hold gathers in this turn; nothing if its unit may have no hold now.
    fn choose_hold(&mut self, mut hold: Hold, now: Time) -> Option<Hold> {
        let id = hold.capacity.framework;
        let node = self.frameworks[&id].node;
        let total = &hold.capacity.reserved;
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
            self.choose_places(&mut hold, now)
        };
        if !(is_held && self.holds.make_way()) {
            self.holds.denied.insert(id);
            return None;
        }
        Some(hold)
    }

    /// Keeps the hold's places or finds better ones, and says whether there is anything to gather.
    fn choose_places(&mut self, hold: &mut Hold, now: Time) -> bool {
        let (id, demand) = (hold.capacity.framework, hold.capacity.demand);
        if !self.can_promise(id, &hold.capacity.places) {
            hold.capacity.places.clear();
        }
        let has_places = !hold.capacity.places.is_empty();
        let agents = self.index.len();
        let may_plan = if has_places {
            !hold.was_active && self.holds.steps_taken + agents <= STEPS_PER_REVIEW
        } else {
            self.holds.steps_taken < STEPS_PER_REVIEW
        };
        let is_stalled = has_places
            && now >= hold.gained_at + self.stalls(id, demand).timeout()
            && !hold.would_gain(&self.within_reach(id, &hold.capacity.places));
        if is_stalled {
            self.move_hold(hold, now);
        } else if may_plan {
            let unit = self.unit(id, demand);
            let mut places = self.whole_plan(&unit, &hold.avoided, now);
            if places.is_none() && !hold.avoided.is_empty() {
                places = self.whole_plan(&unit, &BTreeSet::new(), now);
            }
            if let Some(places) = places.filter(|new| self.is_better_plan(&unit, new, hold, now)) {
                hold.capacity.places = places;
            }
        }
        if is_stalled || may_plan {
            self.holds.steps_taken += agents;
        }
        // Where tasks are sure to end, their room must not go to others that might never. Borrowers count from their
        // offer on, or a hold that has lent everything would be dropped, and would never learn that it has stalled.
        let is_sure_to_gain =
            |account: &Account| !account.ends.is_empty() || !self.offered_on_loan(account).is_empty();
        let has_ends = |agent| self.ledger.account(agent).is_some_and(is_sure_to_gain);
        !self.within_reach(id, &hold.capacity.places).is_empty() || hold.capacity.agents().any(has_ends)
    }

    /// Whether the unit would start sooner in these places, or if that is not known, would have more of them at once.
    fn is_better_plan(&self, unit: &DemandUnit<'_>, new: &[Place], hold: &Hold, now: Time) -> bool {
        let (id, old) = (unit.framework, &hold.capacity.places);
        let score = |places: &[Place]| coverage(&self.within_reach(id, places), &unit.total);
        match (self.expected_start(id, new, now), self.expected_start(id, old, now)) {
            (Some(new), Some(old)) => new < old,
            (Some(_), None) if old.is_empty() => true,
            // What the hold has lent is still its own.
            (None, Some(_)) if !hold.before_lending.is_empty() => false,
            _ => score(new) > score(old),
        }
    }

    /// Moves a stalled hold to other agents. If there are none it waits where its start is known, and otherwise rests.
    fn move_hold(&mut self, hold: &mut Hold, now: Time) {
        let (id, demand) = (hold.capacity.framework, hold.capacity.demand);
        let is_short = |place: &&Place| {
            self.ledger.available(id, place.agent).is_none_or(|free| !free.contains(&place.resources))
        };
        hold.avoided.extend(hold.capacity.places.iter().filter(is_short).map(|place| place.agent));
        hold.gained_at = now;
        let mut stalls = *self.stalls(id, demand);
        stalls.count += 1;
        let unit = self.unit(id, demand);
        let earliest = self.plan_whole(&unit, Strategy::Earliest(now), |_| true);
        let known = earliest.and_then(|places| Some((self.expected_start(id, &places, now)?, places)));
        // Tasks without a time limit may well end first, unless the known start is near.
        let is_worth_a_try = |places: &Vec<Place>| {
            known.as_ref().is_none_or(|(start, _)| {
                *start > now + stalls.timeout() && self.expected_start(id, places, now).is_none()
            })
        };
        if let Some(places) = self.whole_plan(&unit, &hold.avoided, now).filter(is_worth_a_try) {
            hold.capacity.places = places;
            hold.before_lending = Quantities::default();
        } else if let Some((start, places)) = known
            && (start <= now + LONGEST_IDLE_WAIT || !hold.before_lending.is_empty())
        {
            hold.capacity.places = places;
        } else if stalls.count >= STALLS_BEFORE_RESTING {
            stalls.rests_until = now + stalls.timeout().saturating_mul(2);
            self.alarms.insert((stalls.rests_until, id));
            hold.capacity.places.clear();
        } else {
            hold.avoided.clear();
        }
        *self.stalls(id, demand) = stalls;
    }

    fn stalls(&mut self, id: FrameworkId, demand: DemandId) -> &mut Stalls {
        &mut self.demand_mut(id, demand).expect("only a demand that is declared gets a turn").stalls
    }

    /// Places for all of the unit, on agents that are not `avoided`.
    fn whole_plan(
        &self,
        unit: &DemandUnit<'_>,
        avoided: &BTreeSet<AgentId>,
        now: Time,
    ) -> Option<Vec<Place>> {
        let plan = |strategy| self.plan_whole(unit, strategy, |agent| !avoided.contains(&agent));
        let likeliest =
            plan(Strategy::Soonest).or_else(|| unit.is_gang.then(|| plan(Strategy::Tightest))?)?;
        let start = |places: &[Place]| self.expected_start(unit.framework, places, now);
        let Some(known) = start(&likeliest) else { return Some(likeliest) };
        plan(Strategy::Earliest(now))
            .filter(|places| start(places).is_some_and(|start| start < known))
            .or(Some(likeliest))
    }
}
