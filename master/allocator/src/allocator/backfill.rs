//! Backfill: lending held capacity to tasks that will have ended before its holder could start.
//!
//! It follows a pass, so all who are ahead of a holder have had their pick. A task is known to end only by its time
//! limit. While the holder's start is unknown, it risks a short delay, after which only borrowers are in its way and
//! the start is known.

use std::time::Duration;

use tender_protocol::{AgentId, DemandId, FrameworkId, Quantities, Resources, TaskId, Time};

use super::Allocator;
use super::held_capacity::Place;
use super::pass::Pass;
use crate::account::Account;
use crate::amounts::{least, plus, sum};

use crate::tree::Waiter;

/// The longest task that borrows from a holder whose start is unknown.
pub(super) const SHORT: Duration = Duration::from_secs(300);
/// A task that is this late, as after a slow fetch, tells nothing of when it will end.
const MOST_OVERDUE: Duration = Duration::from_secs(60);
/// Backfill waits between its rounds only once it looks at more frameworks and held places than this.
const FEW: usize = 256;
/// How many frameworks and held places one round may look at.
const STEPS_PER_ROUND: usize = 16_384;

/// A hold that has gathered something, with how long a task may borrow that.
struct Lender {
    unit: (FrameworkId, DemandId),
    window: Duration,
    /// What a borrower would find on each of its agents.
    room: Vec<Quantities>,
}

#[derive(Clone, Copy)]
struct Borrower {
    unit: (FrameworkId, DemandId),
    max_time: Duration,
}

impl Allocator {
    /// Notes that a running task will have ended by this time.
    pub fn expect_end(&mut self, task: TaskId, agent: AgentId, resources: &Resources, by: Time) {
        if !resources.is_empty() {
            self.ledger.expect_end(task, agent, resources, by);
        }
    }

    /// When the agent is sure to have `needed` for a framework that has `has` there now; nothing if that is not known.
    pub(super) fn ready_at(
        &self,
        account: &Account,
        mut has: Resources,
        needed: &Resources,
        now: Time,
    ) -> Option<Time> {
        // To count what has only been offered to a borrower as back at once errs toward lending less.
        has += &self.offered_on_loan(account);
        if has.contains(needed) {
            return Some(now);
        }
        let mut ends = Vec::from_iter(account.ends.values().filter(|(by, _)| now.since(*by) <= MOST_OVERDUE));
        ends.sort_by_key(|(by, _)| *by);
        for (by, freed) in ends {
            has += freed;
            if has.contains(needed) {
                return Some(now.max(*by));
            }
        }
        None
    }

    /// What borrowers have been offered on an agent, and have yet to answer.
    pub(super) fn offered_on_loan(&self, account: &Account) -> Resources {
        let offers = account.offers.iter().filter_map(|&offer| self.ledger.offer(offer));
        self.ledger.freed_by_offers(offers.filter(|offer| offer.max_time.is_some()))
    }

    /// What the framework has gathered in a place, with what is free for it on that agent.
    fn at_hand(&self, id: FrameworkId, place: &Place) -> Option<Resources> {
        let mut at_hand = self.ledger.available(id, place.agent)?.clone();
        at_hand += &place.gathered;
        Some(at_hand)
    }

    /// When all of the places are sure to be free for the framework; nothing if that is not known.
    pub(super) fn expected_start(&self, id: FrameworkId, places: &[Place], now: Time) -> Option<Time> {
        let ready = |place: &Place| {
            let has = self.at_hand(id, place)?;
            self.ready_at(self.ledger.account(place.agent)?, has, &place.resources, now)
        };
        places.iter().try_fold(None, |latest, place| Some(latest.max(Some(ready(place)?))))?
    }

    /// How much of the places the framework has, or is sure to have once short borrowers have ended.
    pub(super) fn with_loans(&self, id: FrameworkId, places: &[Place], now: Time) -> Quantities {
        let secured = |place: &Place| {
            let account = self.ledger.account(place.agent)?;
            let ending = account
                .ends
                .values()
                .filter(|(by, _)| *by <= now + SHORT)
                .map(|(_, freed)| freed.quantities());
            let returning = plus(&sum(ending), self.offered_on_loan(account).quantities());
            let has = self.at_hand(id, place)?;
            Some(least(&plus(has.quantities(), &returning), place.resources.quantities()))
        };
        sum(&Vec::from_iter(places.iter().filter_map(secured)))
    }

    /// The longest that a task of the demand can run, by its own limit or its pool's.
    pub(super) fn max_time(&self, id: FrameworkId, demand: DemandId) -> Option<Duration> {
        let framework = &self.frameworks[&id];
        let of_pool = self.tree.max_time(framework.node);
        let of_task = |demand: &DemandId| {
            let declared = &framework.demands[&Some(*demand)];
            declared.max_time.into_iter().chain(of_pool).min().filter(|_| !declared.is_driver)
        };
        let members =
            framework.gangs.get(&demand).map_or(std::slice::from_ref(&demand), |gang| &gang.demands);
        members.iter().try_fold(Duration::ZERO, |longest, member| Some(longest.max(of_task(member)?)))
    }

    pub(super) fn backfill_deadline(&self) -> Option<Time> {
        let has_lender = || self.holds.held_capacity().any(|held| held.has_gathered());
        self.backfill_pace.deadline(self.changes).filter(|_| has_lender())
    }

    /// Offers held capacity to those who may borrow it, in turn. Says whether it has offered any.
    pub(super) fn backfill(&mut self, pass: &mut Pass) -> bool {
        if self.backfill_deadline().is_none_or(|due| due > pass.now) {
            return false;
        }
        let (mut borrowers, mut steps, mut has_lent) =
            (self.borrowers(pass.now), self.unsatisfied.len(), false);
        while steps < STEPS_PER_ROUND && !borrowers.is_empty() {
            let lenders = self.lenders(pass.now);
            steps += borrowers.len() + lenders.iter().map(|lender| lender.room.len()).sum::<usize>();
            borrowers.retain(|&borrower| self.could_borrow(borrower, &lenders));
            let Some(index) = self.first_in_turn(&borrowers) else { break };
            if self.lend(borrowers[index], &lenders, pass) {
                has_lent = true;
            } else {
                borrowers.remove(index);
            }
        }
        self.backfill_pace.rest(self.changes, pass.now, Duration::ZERO, steps.saturating_sub(FEW));
        has_lent
    }

    fn lenders(&self, now: Time) -> Vec<Lender> {
        let holds = self.holds.held_capacity().filter(|held| held.has_gathered());
        let free = |place: &Place| self.ledger.account(place.agent).map(|account| account.free.quantities());
        holds
            .map(|held| Lender {
                unit: (held.framework, held.demand),
                window: self
                    .expected_start(held.framework, &held.places, now)
                    .map_or(SHORT, |start| start.since(now)),
                room: held
                    .places
                    .iter()
                    .map(|place| sum(free(place).into_iter().chain([place.gathered.quantities()])))
                    .collect(),
            })
            .collect()
    }

    fn borrowers(&self, now: Time) -> Vec<Borrower> {
        let waiting = self.unsatisfied.iter().filter(|id| self.frameworks[id].is_waiting(now));
        let units = waiting
            .flat_map(|&id| self.frameworks[&id].units().filter_map(move |(demand, _)| Some((id, demand?))));
        units.filter_map(|unit| Some(Borrower { unit, max_time: self.max_time(unit.0, unit.1)? })).collect()
    }

    /// Whether the unit still waits, and one of its tasks has the amounts in a hold that it would not delay.
    fn could_borrow(&self, borrower: Borrower, lenders: &[Lender]) -> bool {
        let (id, demand) = borrower.unit;
        let declared = &self.frameworks[&id].demands[&Some(demand)];
        let requirements = self.shapes.requirements(declared.shape);
        let mut room =
            lenders.iter().filter(|lender| lender.lends_to(borrower)).flat_map(|lender| &lender.room);
        declared.unmet() > 0 && room.any(|room| requirements.is_within(room))
    }

    fn first_in_turn(&self, borrowers: &[Borrower]) -> Option<usize> {
        let firsts = borrowers.chunk_by(|one, other| one.unit.0 == other.unit.0).map(|units| units[0].unit);
        let waiters: Vec<Waiter> = firsts.map(|(id, demand)| self.waiter(&self.unit(id, demand))).collect();
        let first = *self.tree.line_up(&waiters).frameworks.first()?;
        borrowers.iter().position(|borrower| borrower.unit.0 == first)
    }

    /// Offers a unit out of the holds that it would not delay, and says whether it fitted.
    fn lend(&mut self, borrower: Borrower, lenders: &[Lender], pass: &mut Pass) -> bool {
        let (id, demand) = borrower.unit;
        let lending = Vec::from_iter(
            lenders.iter().filter(|lender| lender.lends_to(borrower)).map(|lender| lender.unit),
        );
        for &holder in &lending {
            self.open_hold(holder);
        }
        for shape in Vec::from_iter(self.unit(id, demand).members.iter().map(|members| members.shape)) {
            self.shapes.forget_candidates(shape);
        }
        pass.lent_for = Some(borrower.max_time);
        let is_granted = self.grant_free_capacity(id, Some(demand), pass);
        pass.lent_for = None;
        for holder in lending {
            self.close_hold(holder);
        }
        if is_granted {
            self.wake(id);
        }
        is_granted
    }
}

impl Lender {
    fn lends_to(&self, borrower: Borrower) -> bool {
        borrower.max_time <= self.window && borrower.unit != self.unit
    }
}
