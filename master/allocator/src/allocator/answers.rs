//! How offers end: accepted, declined or expired.

use std::collections::BTreeMap;
use std::time::Duration;

use tender_protocol::{AgentId, Filter, FrameworkId, OfferId, Resources, Time, exponential_backoff};

use super::Allocator;
use crate::framework::{Declines, Framework};
use crate::ledger::{self, Offer, Shortfall};

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(120);
/// How long a framework that has turned capacity down does not count as waiting. It doubles each time that the
/// capacity had been held or cleared for it.
const NOT_WAITING: Duration = Duration::from_secs(10);

/// An offer that was named has ended, is named twice, or is another framework's or agent's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the offer is not valid")]
pub struct StaleOffer;

impl Allocator {
    /// Takes each request, in order, out of the sum of the offers, and declines what is left.
    ///
    /// Returns what each request was given. One that does not fit is no obstacle to those after it. If any
    /// offer is stale or a gang's, nothing is taken and the others are declined.
    pub fn accept<'a>(
        &mut self,
        (framework, agent): (FrameworkId, AgentId),
        offers: &[OfferId],
        requests: impl IntoIterator<Item = &'a Resources>,
        filter: Filter,
        now: Time,
    ) -> Result<Vec<Result<Resources, Box<Shortfall>>>, StaleOffer> {
        let is_own = |offer: &Offer| {
            (offer.framework, offer.agent) == (framework, agent) && self.rest_of_gang(offer).is_empty()
        };
        let is_valid = |(index, id): (usize, &OfferId)| {
            self.ledger.offer(*id).is_some_and(is_own) && !offers[..index].contains(id)
        };
        if !offers.iter().enumerate().all(is_valid) {
            for &offer in offers {
                self.decline(framework, offer, Filter::Brief, now);
            }
            return Err(StaleOffer);
        }

        let (mut left, mut taken) = (Resources::default(), Resources::default());
        for offer in offers.iter().filter_map(|&offer| self.ledger.offer(offer)) {
            left += &offer.resources;
        }
        let grants = ledger::take_each(&mut left, &Vec::from_iter(requests));
        for grant in grants.iter().flatten() {
            taken += grant;
        }
        if left.is_empty() && !taken.is_empty() {
            self.use_up((framework, agent), offers, &taken);
            return Ok(grants);
        }

        let closed: Vec<_> = offers.iter().filter_map(|&offer| self.answer(offer)).collect();
        if taken.is_empty() {
            for offer in &closed {
                self.note_refusal(offer, filter, now);
            }
        } else {
            self.charge(framework, agent, &taken).expect("what the offers held is free again");
            self.note_acceptance(framework, agent);
        }
        if !left.is_empty() {
            let one_per_demand: BTreeMap<_, _> =
                closed.iter().map(|offer| (offer.cut.map(|cut| cut.demand), offer)).collect();
            for offer in one_per_demand.values() {
                self.filters.add(offer, left.clone(), filter, now);
            }
        }
        Ok(grants)
    }

    /// Turns whole offers into tasks, which is the usual answer. That changes neither what the framework holds nor what
    /// is free, so nothing is ranked again.
    fn use_up(&mut self, (id, agent): (FrameworkId, AgentId), offers: &[OfferId], all: &Resources) {
        for &offer in offers {
            if let Some(closed) = self.ledger.close_offer(offer) {
                self.count_as_unmet(&closed);
            }
        }
        self.ledger.charge(id, agent, all).expect("what the offers held is free again");
        self.frameworks.modify(id, |framework| framework.back_off_count = 0);
        self.changes += 1;
        self.admit(id);
        self.note_acceptance(id, agent);
    }

    fn note_acceptance(&mut self, id: FrameworkId, agent: AgentId) {
        self.note_launch(id);
        self.start_round(agent);
    }

    /// Lets the open frameworks that have declined the agent be offered it again.
    pub(super) fn start_round(&mut self, agent: AgentId) {
        let decliners = self.filters.new_round(agent);
        self.wake_all(decliners);
    }

    /// Takes an offer back, with the rest of its gang, and sets a filter. A stale offer is ignored.
    pub fn decline(&mut self, framework: FrameworkId, offer: OfferId, filter: Filter, now: Time) {
        let Some(first) = self.ledger.offer(offer).filter(|offer| offer.framework == framework) else {
            return;
        };
        for id in [offer].into_iter().chain(self.rest_of_gang(first)) {
            if let Some(offer) = self.answer(id) {
                self.note_refusal(&offer, filter, now);
                self.filters.add(&offer, offer.resources.clone(), filter, now);
            }
        }
    }

    /// Ends the filters, back-offs and offers that are due, and returns the offers to rescind.
    pub(crate) fn expire(&mut self, now: Time) -> Vec<Offer> {
        while let Some(framework) = self.filters.expire_next(now) {
            self.enrol(framework);
        }
        while let Some(&(_, id)) = self.back_offs.first().filter(|&&(until, _)| until <= now) {
            self.back_offs.pop_first();
            self.frameworks.modify(id, |framework| framework.backed_off = None);
            self.enrol(id);
        }
        while let Some(&(_, id)) = self.alarms.first().filter(|&&(at, _)| at <= now) {
            self.alarms.pop_first();
            self.enrol(id);
        }
        let due = self.ledger.offers().take_while(|offer| offer.expires <= now);
        let mut expired = self.close_offers(due.map(|offer| offer.id).collect());
        for offer in &expired {
            self.note_refusal(offer, Filter::Brief, now);
            self.back_off(offer.framework, now);
        }
        expired.append(&mut self.orphaned);
        expired
    }

    /// Makes no offers to a framework for a while, which doubles each time that it lets some expire.
    fn back_off(&mut self, id: FrameworkId, now: Time) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        if framework.backed_off.is_none() {
            let until =
                now + exponential_backoff(FIRST_BACK_OFF, framework.back_off_count).min(LONGEST_BACK_OFF);
            framework.back_off_count = framework.back_off_count.saturating_add(1);
            framework.backed_off = Some(until);
            self.back_offs.insert((until, id));
            self.enrol(id);
        }
    }

    /// Notes that an offer went unused, so that nothing is held or preempted for its framework for a while.
    fn note_refusal(&mut self, offer: &Offer, filter: Filter, now: Time) {
        if offer.cut.is_none() {
            return self.filters.note_asked(offer.framework, offer.agent);
        }
        let id = offer.framework;
        let Some(Framework { declines, .. }) = self.frameworks.get_mut(&id) else { return };
        let is_waste = std::mem::take(&mut declines.was_favoured);
        // With no filter, it only says that the demand has been met meanwhile.
        if is_waste || filter != Filter::For(Duration::ZERO) {
            declines.wasted += u32::from(is_waste);
            let until = now + exponential_backoff(NOT_WAITING, declines.wasted);
            self.alarms.remove(&(std::mem::replace(&mut declines.not_waiting_until, until), id));
            self.alarms.insert((until, id));
            self.drop_held(|held| held.framework == id);
        }
    }

    /// Notes that the framework has been offered capacity that was held or cleared for it.
    pub(super) fn note_favoured(&mut self, id: FrameworkId) {
        self.frameworks.modify(id, |framework| framework.declines.was_favoured = true);
    }

    pub(super) fn note_launch(&mut self, id: FrameworkId) {
        self.frameworks.modify(id, |framework| framework.declines = Declines::default());
    }

    /// Closes an offer that its framework answered in time.
    pub(super) fn answer(&mut self, id: OfferId) -> Option<Offer> {
        let offer = self.close_offer(id)?;
        self.frameworks.modify(offer.framework, |framework| framework.back_off_count = 0);
        Some(offer)
    }

    /// Frees what the offer held. The tasks that it was cut for are unmet demand again.
    pub(super) fn close_offer(&mut self, id: OfferId) -> Option<Offer> {
        let offer = self.ledger.close_offer(id)?;
        self.subtract_held(offer.framework, offer.resources.quantities());
        self.reindex(offer.agent);
        self.grown.insert(offer.agent);
        self.count_as_unmet(&offer);
        self.frameworks.contains_key(&offer.framework).then_some(offer)
    }

    pub(super) fn close_offers(&mut self, offers: Vec<OfferId>) -> Vec<Offer> {
        offers.into_iter().filter_map(|offer| self.close_offer(offer)).collect()
    }

    fn count_as_unmet(&mut self, closed: &Offer) {
        if let Some(cut) = closed.cut
            && let Some(declared) = self.demand_mut(closed.framework, cut.demand)
        {
            declared.offered -= cut.tasks;
            self.enrol(closed.framework);
        }
    }
}
