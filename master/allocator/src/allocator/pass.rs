//! Making offers: one task at a time, each to the framework whose turn it then is.

use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::messages::scheduler::Level;
use tender_protocol::{AgentId, DemandId, FrameworkId, Kind, OfferId, Resources, Time, limits};

use super::Allocator;
use crate::framework::Want;
use crate::ledger::{Account, Offer};
use crate::shapes::{Need, Shape};

/// Bounds how long one call holds up its caller.
const DECISIONS_PER_PASS: usize = 4096;

/// One of a framework's wants, and an agent.
type Pairing = (FrameworkId, Option<DemandId>, AgentId);

/// The offers of this pass.
type Drafts = BTreeMap<Pairing, OfferId>;

impl Allocator {
    /// Offers what is free to those who want it.
    pub fn allocate(&mut self, now: Time) -> Vec<Offer> {
        let (first, mut drafts) = (self.next_offer, Drafts::new());
        self.wake_for_new_room();
        self.interrupted = true;
        for _ in 0..DECISIONS_PER_PASS {
            match self.whose_turn() {
                Some(framework) => self.serve(framework, &mut drafts, now),
                None if self.start_new_rounds() => {}
                None => {
                    self.interrupted = false;
                    break;
                }
            }
        }
        let ids = (first.number..self.next_offer.number).map(|number| OfferId { number, ..first });
        ids.filter_map(|id| self.ledger.offer(id).cloned()).collect()
    }

    fn wake_for_new_room(&mut self) {
        let mut woken = BTreeSet::new();
        for agent in std::mem::take(&mut self.grown) {
            if let Some(account) = self.index.rank(agent).and(self.ledger.account(agent)) {
                self.shapes.note_room(agent, account, &mut woken);
                self.in_round.insert(agent);
            }
        }
        woken.into_iter().for_each(|framework| self.enrol(framework));
    }

    /// Where room is left although all who had not declined it had their turn, the decliners are asked again.
    fn start_new_rounds(&mut self) -> bool {
        let mut woken = BTreeSet::new();
        for agent in std::mem::take(&mut self.in_round) {
            if self.ledger.account(agent).is_some_and(|account| Need::Anything.fits(account)) {
                woken.extend(self.filters.new_round(agent));
            }
        }
        woken.iter().for_each(|&framework| self.enrol(framework));
        !woken.is_empty()
    }

    /// Nobody's if no wanted shape fits anywhere. Seeing that first saves passing over every framework of a
    /// full cluster each time that a task ends.
    fn whose_turn(&mut self) -> Option<FrameworkId> {
        loop {
            let shape = self.shapes.first_hopeful()?;
            if self.best_agent(self.shapes.get(shape), |_, _| true).is_some() {
                return self.tree.next(self.ledger.total(), self.exhausted());
            }
            self.shapes.give_up(shape);
        }
    }

    /// The resources of which no agent has enough free for anybody.
    fn exhausted(&self) -> Vec<Kind> {
        let most_free = |kind: &Kind| self.index.most_free().map(|most| most.get(kind)).unwrap_or_default();
        let kinds = self.ledger.total().iter().map(|(kind, _)| kind);
        kinds.filter(|kind| most_free(kind) < self.shapes.smallest_need(kind)).collect()
    }

    /// Adds one task to an offer for the framework, or parks it.
    fn serve(&mut self, id: FrameworkId, drafts: &mut Drafts, now: Time) {
        let mut unmet = self.frameworks[&id].unmet();
        let choice = unmet.find_map(|(demand, want)| Some((demand, self.agent_for(id, demand, want)?)));
        drop(unmet);
        let Some((demand, (agent, request))) = choice else { return self.pass_over(id) };

        let key = (id, demand, agent);
        let offer = *drafts.entry(key).or_insert_with(|| self.open_offer(key, now));
        self.ledger.extend_offer(offer, &request).expect("the agent was chosen because it fits");
        self.reindex(agent);

        let framework = self.frameworks.get_mut(&id).expect("it was just read");
        self.tree.grant(framework.node, request.quantities());
        if let Some(want) = demand.and_then(|_| framework.wants.get_mut(&demand)) {
            want.offered += 1;
            if want.offered == want.tasks {
                self.enrol(id);
            }
        }
    }

    fn pass_over(&mut self, id: FrameworkId) {
        // A shape that fits nowhere is not searched for again, for anybody, until an agent gains room for it.
        for shape in self.frameworks[&id].enrolled.clone() {
            if self.best_agent(self.shapes.get(shape), |_, _| true).is_none() {
                self.shapes.give_up(shape);
            }
        }
        self.park(id);
    }

    fn open_offer(&mut self, (framework, demand, agent): Pairing, now: Time) -> OfferId {
        let (id, cut) = (self.next_offer, demand.map(|demand| Level { demand, tasks: 0 }));
        self.next_offer.number += 1;
        let expires = now + self.offer_timeout;
        self.ledger.open_offer(Offer { id, framework, agent, resources: Resources::default(), cut, expires });
        id
    }

    /// Where the framework's next task of this kind should go, and what it would hold there.
    fn agent_for(
        &self,
        id: FrameworkId,
        demand: Option<DemandId>,
        want: &Want,
    ) -> Option<(AgentId, Resources)> {
        let shape = self.shapes.get(want.shape);
        let allowed =
            |agent: AgentId, account: &Account| self.may_offer((id, demand, agent), &shape.need, account);
        let mut preferred = want.preferred.iter().filter_map(|name| self.agents_by_name.get(name).copied());
        let agent = preferred
            .find(|&agent| self.room_on(agent, &shape.need).is_some_and(|account| allowed(agent, account)))
            .or_else(|| self.best_agent(shape, allowed))?;
        Some((agent, shape.need.request(self.ledger.account(agent)?).clone()))
    }

    /// Whether the agent, which has room for the need, may be offered for it.
    pub(super) fn may_offer(&self, (id, demand, agent): Pairing, need: &Need, account: &Account) -> bool {
        // A tiny shape must not keep the allocator cutting more tasks than one call can launch.
        let own_offers = account
            .offers()
            .filter_map(|offer| self.ledger.offer(offer))
            .filter(|offer| offer.framework == id);
        let offered_here: u64 = own_offers.filter_map(|offer| offer.cut).map(|cut| cut.tasks).sum();
        offered_here < limits::TASKS_PER_CALL as u64
            && account.spec.serves(&self.frameworks[&id].user)
            && !self.filters.hides(id, demand, agent, need.request(account).quantities())
    }

    /// The first agent in the placement's order on which the shape fits and that is `allowed`.
    pub(super) fn best_agent(
        &self,
        shape: &Shape,
        allowed: impl Fn(AgentId, &Account) -> bool,
    ) -> Option<AgentId> {
        let suits = |agent| self.room_on(agent, &shape.need).is_some_and(|account| allowed(agent, account));
        match &shape.candidates {
            Some(candidates) => candidates
                .iter()
                .copied()
                .filter(|&agent| suits(agent))
                .min_by_key(|&agent| (self.index.rank(agent), agent)),
            None => self.index.first(&|free| shape.need.is_within(free), &suits),
        }
    }

    /// The agent's account, if the agent can be offered and has room for the need.
    pub(super) fn room_on(&self, agent: AgentId, need: &Need) -> Option<&Account> {
        self.index.rank(agent).and(self.ledger.account(agent)).filter(|account| need.fits(account))
    }
}
