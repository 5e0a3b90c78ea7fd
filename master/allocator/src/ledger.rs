//! The ledger: who holds what, on every agent.
//!
//! Every offer, task and hold takes its resources out of an agent's account here, so no policy can overcommit one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::messages::scheduler::Level;
use tender_protocol::{
    AgentId, DemandId, FrameworkId, OfferId, PoolPath, Quantities, Resources, TaskId, Tenant, Time, User,
    VolumeId,
};

use crate::account::{Account, AgentSpec};
use crate::amounts::sum;
use crate::policy::GpuSharing;
use crate::{IdMap, IdSets, Reservations, Tally};

/// Resources of one agent, set aside for one framework until it answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The offer's id. Later offers have higher ones.
    pub id: OfferId,
    /// The framework that the offer is for.
    pub framework: FrameworkId,
    /// The agent that has the resources.
    pub agent: AgentId,
    /// What is offered.
    pub resources: Resources,
    /// The demand that the offer was cut for, and how many tasks it holds.
    pub cut: Option<Level>,
    /// When the offer is taken back.
    pub expires: Time,
    /// How long the demand had gone without an offer.
    pub waited: Duration,
    /// If the offer has capacity that is held for another, the longest that its tasks may run.
    pub max_time: Option<Duration>,
}

/// More was asked for than there is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it needs {needed:?}, but only {left:?} is left")]
pub struct Shortfall {
    needed: Resources,
    left: Resources,
}

/// Takes `request` out of `from`, or says what is missing.
fn take(from: &mut Resources, request: &Resources) -> Result<Resources, Box<Shortfall>> {
    from.take(request).ok_or_else(|| Box::new(Shortfall { needed: request.clone(), left: from.clone() }))
}

/// Takes each request in turn. Their parts of GPUs are arranged so that all fit, if they can.
pub(crate) fn take_each(
    from: &mut Resources,
    requests: &[&Resources],
) -> Vec<Result<Resources, Box<Shortfall>>> {
    if !requests.iter().any(|request| request.has_gpu_parts()) {
        return requests.iter().map(|request| take(from, request)).collect();
    }
    let mut located = Vec::from_iter(requests.iter().copied().cloned());
    from.locate_gpus(&mut located);
    located.iter().map(|request| take(from, request)).collect()
}

/// The accounts of all agents, the open offers, and indexes of both.
#[derive(Default)]
pub(crate) struct Ledger {
    accounts: IdMap<AgentId, Account>,
    offers: IdMap<OfferId, Offer>,
    offers_by_framework: IdSets<FrameworkId, OfferId>,
    /// Where each framework has tasks.
    agents_by_framework: IdSets<FrameworkId, AgentId>,
    total: Quantities,
    used: Quantities,
    pools: BTreeMap<FrameworkId, PoolPath>,
    users: IdMap<FrameworkId, User>,
    gpu_sharing: GpuSharing,
    /// On how many agents each pool has something reserved.
    reserved_for: Tally<PoolPath>,
    volumes: BTreeMap<VolumeId, AgentId>,
    /// The agents whose held capacity, or views of GPUs, have changed since [`Ledger::take_shifted`].
    updated: BTreeSet<AgentId>,
}

impl Ledger {
    pub(crate) fn total(&self) -> &Quantities {
        &self.total
    }

    pub(crate) fn used(&self) -> &Quantities {
        &self.used
    }

    pub(crate) fn account(&self, agent: AgentId) -> Option<&Account> {
        self.accounts.get(&agent)
    }

    pub(crate) fn accounts(&self) -> impl Iterator<Item = (AgentId, &Account)> {
        self.accounts.iter().map(|(&agent, account)| (agent, account))
    }

    /// The accounts of the agents on which the framework has tasks.
    pub(crate) fn accounts_of(&self, framework: FrameworkId) -> impl Iterator<Item = (AgentId, &Account)> {
        self.agents_by_framework.of(framework).map(|&agent| (agent, &self.accounts[&agent]))
    }

    pub(crate) fn offer(&self, id: OfferId) -> Option<&Offer> {
        self.offers.get(&id)
    }

    /// The open offers, the oldest first.
    pub(crate) fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.offers.values()
    }

    pub(crate) fn offers_to(&self, framework: FrameworkId) -> impl Iterator<Item = &Offer> {
        self.offers_by_framework.of(framework).map(|id| &self.offers[id])
    }

    /// The open offers of an agent, the oldest first.
    pub(crate) fn offers_on(&self, agent: AgentId) -> impl Iterator<Item = &Offer> {
        self.account(agent).into_iter().flat_map(|account| &account.offers).map(|id| &self.offers[id])
    }

    /// How many tasks of a demand the framework's open offers hold.
    pub(crate) fn tasks_offered(&self, framework: FrameworkId, demand: Option<DemandId>) -> u64 {
        let cuts = self.offers_to(framework).filter_map(|offer| offer.cut);
        cuts.filter(|cut| Some(cut.demand) == demand).map(|cut| cut.tasks).sum()
    }

    pub(crate) fn agent_with(&self, volume: VolumeId) -> Option<AgentId> {
        self.volumes.get(&volume).copied()
    }

    /// A pool's reservation scope: the lowest of it and its ancestors for which something is reserved on any agent.
    /// Frameworks with the same scope see the same capacity everywhere.
    pub(crate) fn scope(&self, pool: &PoolPath) -> Option<PoolPath> {
        pool.lineage().filter(|pool| self.reserved_for.get(pool) > 0).last()
    }

    /// The pools for which something is reserved on any agent.
    pub(crate) fn scopes(&self) -> impl Iterator<Item = &PoolPath> {
        self.reserved_for.keys()
    }

    /// Notes a framework's pool, or forgets it. Its offers and tasks then count against that pool's reservations.
    pub(crate) fn set_pool(&mut self, framework: FrameworkId, pool: Option<PoolPath>) {
        match pool {
            Some(pool) => self.pools.insert(framework, pool),
            None => self.pools.remove(&framework),
        };
        for agent in self.reserving_agents_of(framework) {
            self.change(agent, |_| ());
        }
    }

    /// Notes a framework's user, or forgets it.
    pub(crate) fn set_user(&mut self, framework: FrameworkId, user: Option<User>) {
        match user {
            Some(user) => self.users.insert(framework, user),
            None => self.users.remove(&framework),
        };
        for agent in Vec::from_iter(self.agents_by_framework.of(framework).copied()) {
            self.change(agent, |_| ());
        }
    }

    pub(crate) fn set_gpu_sharing(&mut self, sharing: GpuSharing) {
        if std::mem::replace(&mut self.gpu_sharing, sharing) != sharing {
            for agent in Vec::from_iter(self.accounts.keys().copied()) {
                self.change(agent, |_| ());
            }
        }
    }

    /// As whom the framework has parts of GPUs.
    pub(crate) fn tenant(&self, framework: FrameworkId) -> Tenant {
        match self.gpu_sharing {
            GpuSharing::All => Tenant::Anybody,
            GpuSharing::User => self.users.get(&framework).cloned().map_or(Tenant::Nobody, Tenant::Only),
        }
    }

    /// What a framework holds, as it would come free while its other tasks stayed on the same GPUs.
    pub(crate) fn freed_by(&self, framework: FrameworkId, held: &Resources) -> Resources {
        held.clone().for_tenant(&self.tenant(framework))
    }

    /// What would [come free](Ledger::freed_by) if these offers were declined.
    pub(crate) fn freed_by_offers<'a>(&self, offers: impl Iterator<Item = &'a Offer>) -> Resources {
        let mut freed = Resources::default();
        for offer in offers {
            freed += &self.freed_by(offer.framework, &offer.resources);
        }
        freed
    }

    /// The agents that have reservations, of those on which the framework has tasks or offers.
    pub(crate) fn reserving_agents_of(&self, framework: FrameworkId) -> BTreeSet<AgentId> {
        let agents = self.accounts_of(framework).map(|(agent, _)| agent);
        let agents = agents.chain(self.offers_to(framework).map(|offer| offer.agent));
        agents.filter(|agent| !self.accounts[agent].spec.reservations.is_empty()).collect()
    }

    pub(crate) fn open_account(&mut self, agent: AgentId, mut spec: AgentSpec) {
        self.total += spec.total.quantities();
        let reservations = std::mem::take(&mut spec.reservations);
        let replaced = self.accounts.insert(agent, Account::new(spec));
        assert!(replaced.is_none(), "{agent} has an account already");
        self.set_reservations(agent, reservations);
    }

    pub(crate) fn close_account(&mut self, agent: AgentId) -> Option<Account> {
        self.account(agent)?;
        self.set_reservations(agent, Reservations::default());
        self.set_draining(agent, false);
        let account = self.accounts.remove(&agent)?;
        assert!(account.offers.is_empty(), "{agent} leaves with offers outstanding");
        self.total -= account.spec.total.quantities();
        self.used -= &account.total_used();
        for &framework in account.used.keys() {
            self.agents_by_framework.remove(framework, &agent);
        }
        Some(account)
    }

    pub(crate) fn set_reservations(&mut self, agent: AgentId, reservations: Reservations) {
        let old = std::mem::replace(&mut self.account_mut(agent).spec.reservations, reservations.clone());
        for pool in old.pools() {
            self.reserved_for.remove(pool.clone());
        }
        for volume in old.volumes() {
            self.volumes.remove(&volume);
        }
        for pool in reservations.pools() {
            self.reserved_for.add(pool.clone());
        }
        self.volumes.extend(reservations.volumes().map(|volume| (volume, agent)));
        self.update_views(agent);
    }

    pub(crate) fn set_draining(&mut self, agent: AgentId, is_draining: bool) {
        self.change(agent, |account| account.is_draining = is_draining);
    }

    /// Replaces the agent's arrival, and returns the old one.
    pub(crate) fn set_arrival(&mut self, agent: AgentId, arrival: u64) -> u64 {
        std::mem::replace(&mut self.account_mut(agent).arrival, arrival)
    }

    /// Records an offer that holds nothing yet.
    pub(crate) fn open_offer(&mut self, offer: Offer) {
        self.account_mut(offer.agent).offers.insert(offer.id);
        self.offers_by_framework.insert(offer.framework, offer.id);
        self.offers.insert(offer.id, offer);
    }

    /// Moves one more task's worth from its framework's capacity into an offer.
    pub(crate) fn extend_offer(&mut self, id: OfferId, request: &Resources) {
        let Offer { framework, agent, .. } = self.offers[&id];
        let taken = self.take_available(framework, agent, request);
        let offer = self.offers.get_mut(&id).expect("only open offers are extended");
        offer.resources += &taken;
        let tasks = u64::from(offer.cut.is_some());
        if let Some(cut) = &mut offer.cut {
            cut.tasks += 1;
        }
        self.change(agent, |account| account.offered_tasks += tasks);
    }

    /// Drops an offer's volumes that are no more, and adds those that are free for its framework.
    pub(crate) fn renew_volumes(&mut self, id: OfferId) {
        let Offer { framework, agent, ref resources, .. } = self.offers[&id];
        let kept = resources.volumes().iter().filter(|volume| self.volumes.contains_key(volume));
        let free = self.available(framework, agent).into_iter().flat_map(Resources::volumes);
        let renewed = resources.clone().with_volumes(kept.chain(free).copied());
        self.offers.modify(id, |offer| offer.resources = renewed);
        self.update_views(agent);
    }

    /// Frees what an offer held.
    pub(crate) fn close_offer(&mut self, id: OfferId) -> Option<Offer> {
        let offer = self.offers.remove(&id)?;
        self.offers_by_framework.remove(offer.framework, &id);
        self.change(offer.agent, |account| {
            account.offers.remove(&id);
            account.offered_tasks -= offer.cut.map_or(0, |cut| cut.tasks);
            account.free += &offer.resources;
        });
        Some(offer)
    }

    /// Moves resources from free to used, whoever they are reserved for. A task may hold a volume that is no more.
    pub(crate) fn charge(
        &mut self,
        framework: FrameworkId,
        agent: AgentId,
        resources: &Resources,
    ) -> Result<(), Box<Shortfall>> {
        let taken = take(&mut self.account_mut(agent).free, &resources.clone().with_volumes([]))?;
        let taken = taken.with_volumes(resources.volumes().iter().copied());
        self.change(agent, |account| *account.used.entry(framework).or_default() += &taken);
        self.agents_by_framework.insert(framework, agent);
        self.used += taken.quantities();
        Ok(())
    }

    /// Changes how much of what a framework uses on the agent counts against no reservation.
    pub(crate) fn update_exempt(
        &mut self,
        id: FrameworkId,
        agent: AgentId,
        update: impl Fn(&mut Quantities),
    ) {
        self.change(agent, |account| {
            update(account.exempt.entry(id).or_default());
            account.exempt.retain(|_, exempt| !exempt.is_empty());
        });
    }

    pub(crate) fn expect_end(&mut self, task: TaskId, agent: AgentId, held: &Resources, by: Time) {
        let freed = self.freed_by(task.framework, held);
        self.accounts.modify(agent, |account| _ = account.ends.insert(task, (by, freed)));
    }

    /// Notes that an offer has capacity which is lent for at most this long.
    pub(crate) fn mark_lent(&mut self, id: OfferId, max_time: Duration) {
        self.offers.modify(id, |offer| offer.max_time = Some(max_time));
    }

    /// Undoes [`Ledger::charge`] for one task.
    pub(crate) fn refund(&mut self, task: TaskId, agent: AgentId, resources: &Resources) {
        let framework = task.framework;
        self.change(agent, |account| {
            account.ends.remove(&task);
            give_back(&mut account.used, framework, resources, &mut account.free);
        });
        self.used -= resources.quantities();
        if self.accounts[&agent].used_by(framework).is_none() {
            self.agents_by_framework.remove(framework, &agent);
        }
    }

    /// Takes some of a framework's capacity out of what can be offered, and returns it with its ports and GPUs named.
    pub(crate) fn set_aside(
        &mut self,
        framework: FrameworkId,
        agent: AgentId,
        resources: &Resources,
    ) -> Resources {
        let taken = self.take_available(framework, agent, resources);
        if !taken.is_empty() {
            self.change(agent, |account| *account.set_aside.entry(framework).or_default() += &taken);
            self.updated.insert(agent);
        }
        taken
    }

    /// Undoes [`Ledger::set_aside`].
    pub(crate) fn put_back(&mut self, framework: FrameworkId, agent: AgentId, resources: &Resources) {
        self.change(agent, |account| {
            give_back(&mut account.set_aside, framework, resources, &mut account.free);
        });
        self.updated.insert(agent);
    }

    /// What the framework could be given on the agent now.
    pub(crate) fn available(&self, framework: FrameworkId, agent: AgentId) -> Option<&Resources> {
        Some(self.account(agent)?.available(self.pools.get(&framework)))
    }

    /// Takes a request out of what is free, but not from other pools' reservations.
    ///
    /// # Panics
    /// If the request is not [available](Ledger::available) to the framework.
    fn take_available(&mut self, framework: FrameworkId, agent: AgentId, request: &Resources) -> Resources {
        const FITS: &str = "only what is available is offered or set aside";
        let account = self.accounts.get_mut(&agent).expect("the agent has an account");
        // Which devices are withheld shifts with each grant, so those that were chosen beforehand stand.
        let is_chosen = request.gpus().next().is_some() && request.is_concrete();
        if account.spec.reservations.is_empty() || is_chosen {
            return take(&mut account.free, request).expect(FITS);
        }
        let named = take(&mut account.available(self.pools.get(&framework)).clone(), request).expect(FITS);
        take(&mut account.free, &named).expect(FITS)
    }

    /// Every change to what is held goes through here, so that the total and the views follow.
    fn change(&mut self, agent: AgentId, change: impl FnOnce(&mut Account)) {
        let account = self.accounts.get_mut(&agent).expect("the agent has an account");
        let counted = account.counts();
        change(account);
        match (counted, account.counts()) {
            (true, false) => self.total -= account.spec.total.quantities(),
            (false, true) => self.total += account.spec.total.quantities(),
            _ => {}
        }
        let has_views = !(account.spec.reservations.is_empty() && account.free.volumes().is_empty());
        if account.free.has_gpu_parts() {
            self.update_tenants(agent);
        }
        if has_views {
            self.update_views(agent);
        }
    }

    /// Works out who may have the rest of each GPU that is partly taken.
    fn update_tenants(&mut self, agent: AgentId) {
        let mut tenants = BTreeMap::new();
        let holders =
            held(&self.accounts[&agent], &self.offers).filter(|_| self.gpu_sharing == GpuSharing::User);
        for (framework, resources) in holders {
            for (number, _) in resources.gpus() {
                let tenant = self.tenant(framework);
                if *tenants.entry(number).or_insert_with(|| tenant.clone()) != tenant {
                    tenants.insert(number, Tenant::Nobody);
                }
            }
        }
        self.account_mut(agent)
            .free
            .set_gpu_tenants(|number| tenants.get(&number).cloned().unwrap_or_default());
    }

    fn update_views(&mut self, agent: AgentId) {
        let held: Vec<_> = held(&self.accounts[&agent], &self.offers)
            .map(|(framework, resources)| (self.pools.get(&framework), resources.clone()))
            .collect();
        self.accounts.modify(agent, |account| account.update_views(&held, &self.pools));

        if self.accounts[&agent].spec.total.gpus().next().is_some() {
            self.updated.insert(agent);
        }
    }

    /// The agents on which somebody may have more than at the last call. `changes` is the allocator's count.
    pub(crate) fn take_shifted(&mut self, changes: u64) -> impl Iterator<Item = AgentId> {
        let updated = std::mem::take(&mut self.updated).into_iter();
        updated.filter(move |agent| {
            self.accounts.get_mut(agent).is_some_and(|account| account.has_shifted(changes))
        })
    }

    /// What the held capacity on the agent will amount to once it has all been gathered.
    pub(crate) fn promised_mut(&mut self, agent: AgentId) -> &mut Quantities {
        &mut self.account_mut(agent).promised
    }

    fn account_mut(&mut self, agent: AgentId) -> &mut Account {
        self.accounts.get_mut(&agent).expect("the agent has an account")
    }

    /// Checks that the accounts add up, and that the indexes agree with them.
    pub(crate) fn audit(&self) -> Result<(), String> {
        let mut total = Quantities::default();
        for (agent, account) in self.accounts() {
            let mut sum = account.free.clone();
            for (_, resources) in held(account, &self.offers) {
                if !sum.volumes().is_disjoint(resources.volumes()) {
                    return Err(format!(
                        "a volume of {resources:?} on {agent} is held twice, or is free too"
                    ));
                }
                sum += resources;
            }
            if sum.clone().with_volumes([]) != account.spec.total {
                return Err(format!("{agent} has {:?}, but its books add up to {sum:?}", account.spec.total));
            }
            let cuts = self.offers_on(agent).filter_map(|offer| offer.cut);
            if cuts.map(|cut| cut.tasks).sum::<u64>() != account.offered_tasks {
                return Err(format!("the offers of {agent} do not hold {} tasks", account.offered_tasks));
            }
            if account.counts() {
                total += sum.quantities();
            }
        }
        if total != self.total {
            return Err(format!("the agents have {total:?}, but the cluster's total is {:?}", self.total));
        }
        let used = self.accounts.values().flat_map(|account| account.used.values());
        if sum(used.map(Resources::quantities)) != self.used {
            return Err(format!("the tasks do not use {:?} in all", self.used));
        }
        let indexed = self.agents_by_framework.count();
        let is_indexed = |(agent, account): (AgentId, &Account)| {
            account.used.keys().all(|&id| self.agents_by_framework.range(id, agent..=agent).next().is_some())
        };
        if indexed != self.accounts.values().map(|account| account.used.len()).sum::<usize>()
            || !self.accounts().all(is_indexed)
        {
            return Err("the index of where frameworks have tasks is wrong".into());
        }
        let by_agent: usize = self.accounts.values().map(|account| account.offers.len()).sum();
        if [by_agent, self.offers_by_framework.count()] != [self.offers.len(); 2] {
            return Err("the indexes of offers disagree".into());
        }
        Ok(())
    }
}

/// All that is not free on an agent, with the framework that has each part.
fn held<'a>(
    account: &'a Account,
    offers: &'a IdMap<OfferId, Offer>,
) -> impl Iterator<Item = (FrameworkId, &'a Resources)> {
    let offered = account.offers.iter().map(|id| (offers[id].framework, &offers[id].resources));
    let taken = account.set_aside.iter().chain(&account.used);
    taken.map(|(&framework, resources)| (framework, resources)).chain(offered)
}

/// Moves resources from a framework's entry back to `free`.
fn give_back(
    from: &mut BTreeMap<FrameworkId, Resources>,
    framework: FrameworkId,
    resources: &Resources,
    free: &mut Resources,
) {
    let held = from.entry(framework).or_default();
    // An agent is believed even if it reports two tasks with one volume.
    *held += &Resources::default().with_volumes(resources.volumes().iter().copied());
    *free += &held.take(resources).expect("only what is held is given back");
    if held.is_empty() {
        from.remove(&framework);
    }
}
