//! Agents coming and going, their reservations, and the indexes in which they are searched for.

use tender_protocol::{AgentId, DemandId, FrameworkId, OfferId, PoolPath, Resources};

use super::Allocator;
use crate::index::AgentIndex;
use crate::policy::Room;
use crate::shapes::Requirements;
use crate::{AgentSpec, Offer, Reservations};

/// What decides whether an agent is offered. Its tasks count either way.
#[derive(Clone, Debug, Default)]
pub struct Availability {
    /// Whether the agent is there to be sent tasks.
    pub is_connected: bool,
    /// Whether the agent is being drained. Once idle, it then also leaves the total that shares are of.
    pub is_draining: bool,
    /// Why the agent cannot start tasks, if it cannot.
    pub fault: Option<String>,
}

impl Allocator {
    /// Adds an agent with what its tasks use, in place of any account that it had.
    ///
    /// # Panics
    /// If the tasks use more than the agent has.
    pub fn add_agent<'a>(
        &mut self,
        agent: AgentId,
        spec: AgentSpec,
        tasks: impl IntoIterator<Item = (FrameworkId, &'a Resources)>,
    ) {
        if self.ledger.account(agent).is_some() {
            let rescinded = self.remove_agent(agent);
            self.orphaned.extend(rescinded);
        }
        self.agents_by_name.insert(spec.name.clone(), agent);
        let is_plain = spec.reservations.is_empty();
        self.tracking_scopes(is_plain, |allocator| allocator.ledger.open_account(agent, spec));
        self.list(agent);
        for (framework, resources) in tasks {
            self.charge(framework, agent, resources).expect("the tasks fit their agent");
        }
    }

    /// Stops offering an agent and returns the offers to rescind. Its tasks still count.
    pub(crate) fn suspend_agent(&mut self, agent: AgentId) -> Vec<Offer> {
        self.suspend_sparing(agent, &[])
    }

    /// Like [`Allocator::suspend_agent`], but the `spared` offers stay open.
    fn suspend_sparing(&mut self, agent: AgentId, spared: &[OfferId]) -> Vec<Offer> {
        self.drop_held(|held| held.is_on(agent));
        self.unlist(agent);
        self.start_round(agent);
        let offers = self.ledger.offers_on(agent).map(|offer| offer.id);
        let offers: Vec<_> = offers.filter(|offer| !spared.contains(offer)).collect();
        offers.into_iter().filter_map(|offer| self.close_with_gang(offer)).collect()
    }

    /// Offers an agent, or stops offering it and returns the offers to rescind.
    pub fn set_availability(&mut self, agent: AgentId, availability: Availability) -> Vec<Offer> {
        let Availability { is_connected, is_draining, fault } = availability;
        if self.ledger.account(agent).is_none() {
            return Vec::new();
        }
        let is_offered = is_connected && !is_draining && fault.is_none();
        match fault {
            Some(fault) => self.faults.insert(agent, fault),
            None => self.faults.remove(&agent),
        };
        let rescinded = if is_offered { Vec::new() } else { self.suspend_agent(agent) };
        self.ledger.set_draining(agent, is_draining);
        if is_offered && !self.is_listed(agent) {
            self.list(agent);
        }
        rescinded
    }

    /// Forgets an agent and what its tasks use, and returns the offers to rescind.
    pub fn remove_agent(&mut self, agent: AgentId) -> Vec<Offer> {
        let rescinded = self.suspend_agent(agent);
        self.preemptions.forget_agent(agent);
        self.faults.remove(&agent);
        let is_plain = self.ledger.account(agent).is_none_or(|account| account.spec.reservations.is_empty());
        let closed = self.tracking_scopes(is_plain, |allocator| allocator.ledger.close_account(agent));
        if let Some(account) = closed {
            self.arrivals.remove(&account.arrival);
            if self.agents_by_name.get(&account.spec.name) == Some(&agent) {
                self.agents_by_name.remove(&account.spec.name);
            }
            for (framework, used) in account.used {
                self.subtract_held(framework, used.quantities());
            }
        }
        rescinded
    }

    /// Replaces an agent's reservations, and returns the offers to rescind. Its tasks run on.
    ///
    /// An open framework that is the `author` of the change keeps its offers, which follow the volumes that come
    /// and go. So it can reserve, create and launch without another framework coming in between.
    pub fn set_reservations(
        &mut self,
        agent: AgentId,
        reservations: Reservations,
        author: Option<FrameworkId>,
    ) -> Vec<Offer> {
        if self.ledger.account(agent).is_none_or(|account| account.spec.reservations == reservations) {
            return Vec::new();
        }
        let is_spared = |offer: &&Offer| Some(offer.framework) == author && offer.cut.is_none();
        let spared: Vec<_> = self.ledger.offers_on(agent).filter(is_spared).map(|offer| offer.id).collect();
        let was_listed = self.is_listed(agent);
        let rescinded = self.suspend_sparing(agent, &spared);
        self.tracking_scopes(false, |allocator| allocator.ledger.set_reservations(agent, reservations));
        for offer in spared {
            self.ledger.renew_volumes(offer);
        }
        if was_listed {
            self.list(agent);
        }
        rescinded
    }

    /// Makes a change that, unless it `is_plain`, may give a pool its first reservation or take its last.
    fn tracking_scopes<T>(&mut self, is_plain: bool, change: impl FnOnce(&mut Self) -> T) -> T {
        if is_plain {
            return change(self);
        }
        let before: Vec<_> = self.ledger.scopes().cloned().collect();
        let outcome = change(self);
        if !self.ledger.scopes().eq(&before) {
            for id in self.frameworks.keys().copied().collect::<Vec<_>>() {
                self.follow_scope(id);
            }
        }
        outcome
    }

    /// Files the framework's demands under the reservations that it may use now.
    pub(super) fn follow_scope(&mut self, id: FrameworkId) {
        let Some(framework) = self.frameworks.get(&id) else { return };
        let scope = self.ledger.scope(&framework.spec.pool);
        self.revise_requirements(id, |_, requirements| {
            (requirements.scope != scope)
                .then(|| Requirements { scope: scope.clone(), ..requirements.clone() })
        });
    }

    /// Replaces the requirements of each demand for which `revise` gives new ones.
    pub(super) fn revise_requirements(
        &mut self,
        id: FrameworkId,
        revise: impl Fn(Option<DemandId>, &Requirements) -> Option<Requirements>,
    ) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        let mut outdated = Vec::new();
        for (&demand, declared) in &mut framework.demands {
            if let Some(requirements) = revise(demand, self.shapes.requirements(declared.shape)) {
                outdated.push(std::mem::replace(&mut declared.shape, self.shapes.intern(requirements)));
                declared.feasible_agent.take();
                declared.misfit = None;
            }
        }
        if !outdated.is_empty() {
            for gang in framework.gangs.values() {
                gang.capacity.set(None);
            }
            self.enrol(id);
            for shape in outdated {
                self.shapes.release(shape);
            }
        }
    }

    /// Offers the agent, and has all who wait look at it as at a new one.
    fn list(&mut self, agent: AgentId) {
        self.preemptions.note_change();
        self.agents_version += 1;
        self.changes += 1;
        self.arrivals.remove(&self.ledger.set_arrival(agent, self.agents_version));
        self.arrivals.insert(self.agents_version, agent);
        self.place(agent);
        if let Some(account) = self.ledger.account(agent) {
            self.shapes.note_capacity(account);
        }
        self.grown.insert(agent);
        self.wake_unschedulable();
    }

    /// Takes the agent out of the indexes, so that it is not offered.
    fn unlist(&mut self, agent: AgentId) {
        self.preemptions.note_change();
        self.agents_version += 1;
        self.changes += 1;
        self.index.remove(agent);
        let Some(account) = self.ledger.account(agent) else { return };
        for pool in account.spec.reservations.pools_with_resources() {
            self.reserved.entry(pool.clone()).and_modify(|index| index.remove(agent));
            if self.reserved.get(pool).is_some_and(|index| index.len() == 0) {
                self.reserved.remove(pool);
            }
        }
    }

    /// Follows a change in what is free on an agent.
    pub(super) fn reindex(&mut self, agent: AgentId) {
        if self.is_listed(agent) {
            self.place(agent);
        }
    }

    /// Ranks the agent, and puts it in each index that it belongs in.
    fn place(&mut self, agent: AgentId) {
        let Some(account) = self.ledger.account(agent) else { return };
        let rank = self.policy.placement.rank(&Room::new(&account.spec.total, &account.free));
        for pool in account.spec.reservations.pools_with_resources() {
            let index = self.reserved.entry(pool.clone()).or_default();
            index.insert(agent, rank.clone(), account.available(Some(pool)).largest_request());
        }
        self.index.insert(agent, rank, account.available(None).largest_request());
    }

    /// Whether the agent can be offered: it is connected, not draining, and has no fault.
    pub(super) fn is_listed(&self, agent: AgentId) -> bool {
        self.index.rank(agent).is_some()
    }

    /// The indexes to search, in order. Reserved capacity comes first, as it is of no use to anybody else.
    pub(super) fn indexes_for(&self, scope: Option<&PoolPath>) -> impl Iterator<Item = &AgentIndex> {
        let upwards = std::iter::successors(scope.cloned(), PoolPath::parent);
        upwards.filter_map(|pool| self.reserved.get(&pool)).chain([&self.index])
    }
}
