//! Who holds what. On every agent, what is free, set aside, offered and used adds up to its total.

use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::messages::scheduler::Level;
use tender_protocol::{AgentId, Attributes, FrameworkId, Name, OfferId, Quantities, Resources, Time, User};

/// What the allocator needs to know of an agent.
#[derive(Clone, Debug)]
pub struct AgentSpec {
    /// Unique in the cluster.
    pub name: Name,
    /// With every port named.
    pub total: Resources,
    /// What constraints are checked against.
    pub attributes: Attributes,
    /// If set, only this user's frameworks are offered the agent.
    pub only_user: Option<User>,
}

impl AgentSpec {
    pub(crate) fn serves(&self, user: &User) -> bool {
        self.only_user.as_ref().is_none_or(|only| only == user)
    }
}

/// Resources of one agent, set aside for one framework until it answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// Later offers have higher ids.
    pub id: OfferId,
    /// Whom it is for.
    pub framework: FrameworkId,
    /// Where the resources are.
    pub agent: AgentId,
    /// What it holds.
    pub resources: Resources,
    /// The demand that it was cut for, and how many tasks it holds.
    pub cut: Option<Level>,
    /// When it is taken back.
    pub expires: Time,
}

/// More was asked for than there is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it needs {needed:?}, but only {left:?} is left")]
pub struct Shortfall {
    needed: Resources,
    left: Resources,
}

/// Takes `request` out of `from`, or says what is missing.
pub(crate) fn take(from: &mut Resources, request: &Resources) -> Result<Resources, Box<Shortfall>> {
    from.take(request).ok_or_else(|| Box::new(Shortfall { needed: request.clone(), left: from.clone() }))
}

#[derive(Default)]
pub(crate) struct Ledger {
    accounts: BTreeMap<AgentId, Account>,
    offers: BTreeMap<OfferId, Offer>,
    offers_by_framework: BTreeSet<(FrameworkId, OfferId)>,
    /// Where each framework has tasks.
    agents_by_framework: BTreeSet<(FrameworkId, AgentId)>,
    total: Quantities,
}

pub(crate) struct Account {
    pub(crate) spec: AgentSpec,
    /// Higher for one that was opened later.
    pub(crate) arrival: u64,
    free: Resources,
    /// What has been gathered for those who wait.
    set_aside: Resources,
    /// What they will have gathered in the end.
    promised: Quantities,
    offers: BTreeSet<OfferId>,
    used: BTreeMap<FrameworkId, Resources>,
}

impl Account {
    pub(crate) fn free(&self) -> &Resources {
        &self.free
    }

    pub(crate) fn promised(&self) -> &Quantities {
        &self.promised
    }

    pub(crate) fn set_aside(&self) -> &Quantities {
        self.set_aside.quantities()
    }

    pub(crate) fn offers(&self) -> impl Iterator<Item = OfferId> {
        self.offers.iter().copied()
    }

    pub(crate) fn used_by(&self, framework: FrameworkId) -> Option<&Quantities> {
        self.used.get(&framework).map(Resources::quantities)
    }

    pub(crate) fn used(&self) -> impl Iterator<Item = (FrameworkId, &Resources)> {
        self.used.iter().map(|(&framework, resources)| (framework, resources))
    }
}

impl Ledger {
    pub(crate) fn total(&self) -> &Quantities {
        &self.total
    }

    pub(crate) fn account(&self, agent: AgentId) -> Option<&Account> {
        self.accounts.get(&agent)
    }

    pub(crate) fn accounts(&self) -> impl Iterator<Item = (AgentId, &Account)> {
        self.accounts.iter().map(|(&agent, account)| (agent, account))
    }

    /// Those on which the framework has tasks.
    pub(crate) fn accounts_of(&self, framework: FrameworkId) -> impl Iterator<Item = (AgentId, &Account)> {
        let agents = self.agents_by_framework.range((framework, AgentId(0))..=(framework, AgentId(u64::MAX)));
        agents.map(|&(_, agent)| (agent, &self.accounts[&agent]))
    }

    pub(crate) fn offer(&self, id: OfferId) -> Option<&Offer> {
        self.offers.get(&id)
    }

    /// From the oldest on.
    pub(crate) fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.offers.values()
    }

    pub(crate) fn offers_to(&self, framework: FrameworkId) -> impl Iterator<Item = &Offer> {
        let first = OfferId { term: Default::default(), number: 0 };
        let from_here = self.offers_by_framework.range((framework, first)..);
        from_here.take_while(move |(owner, _)| *owner == framework).map(|(_, id)| &self.offers[id])
    }

    pub(crate) fn open_account(&mut self, agent: AgentId, spec: AgentSpec, arrival: u64) {
        self.total += spec.total.quantities();
        let (set_aside, promised, offers, used) = Default::default();
        let account = Account { free: spec.total.clone(), spec, arrival, set_aside, promised, offers, used };
        let replaced = self.accounts.insert(agent, account);
        assert!(replaced.is_none(), "{agent} has an account already");
    }

    pub(crate) fn close_account(&mut self, agent: AgentId) -> Option<Account> {
        let account = self.accounts.remove(&agent)?;
        assert!(account.offers.is_empty(), "{agent} leaves with offers outstanding");
        self.total -= account.spec.total.quantities();
        account.used.keys().for_each(|&framework| _ = self.agents_by_framework.remove(&(framework, agent)));
        Some(account)
    }

    /// Records an offer that holds nothing yet.
    pub(crate) fn open_offer(&mut self, offer: Offer) {
        self.account_mut(offer.agent).offers.insert(offer.id);
        self.offers_by_framework.insert((offer.framework, offer.id));
        self.offers.insert(offer.id, offer);
    }

    /// Moves one more task's worth from what is free into an offer.
    pub(crate) fn extend_offer(&mut self, id: OfferId, request: &Resources) -> Result<(), Box<Shortfall>> {
        let offer = self.offers.get_mut(&id).expect("only open offers are extended");
        let account = self.accounts.get_mut(&offer.agent).expect("an offer's agent has an account");
        offer.resources += &take(&mut account.free, request)?;
        if let Some(cut) = &mut offer.cut {
            cut.tasks += 1;
        }
        Ok(())
    }

    /// Frees what an offer held.
    pub(crate) fn close_offer(&mut self, id: OfferId) -> Option<Offer> {
        let offer = self.offers.remove(&id)?;
        self.offers_by_framework.remove(&(offer.framework, id));
        let account = self.account_mut(offer.agent);
        account.offers.remove(&id);
        account.free += &offer.resources;
        Some(offer)
    }

    /// Moves resources from free to used.
    pub(crate) fn charge(
        &mut self,
        framework: FrameworkId,
        agent: AgentId,
        resources: &Resources,
    ) -> Result<(), Box<Shortfall>> {
        let account = self.account_mut(agent);
        let taken = take(&mut account.free, resources)?;
        *account.used.entry(framework).or_default() += &taken;
        self.agents_by_framework.insert((framework, agent));
        Ok(())
    }

    /// Undoes [`Ledger::charge`].
    pub(crate) fn refund(&mut self, framework: FrameworkId, agent: AgentId, resources: &Resources) {
        let account = self.account_mut(agent);
        let used = account.used.entry(framework).or_default();
        account.free += &used.take(resources).expect("only what was charged is refunded");
        if used.is_empty() {
            account.used.remove(&framework);
            self.agents_by_framework.remove(&(framework, agent));
        }
    }

    /// Takes resources that are free out of what can be offered, and returns them with their ports named.
    pub(crate) fn set_aside(&mut self, agent: AgentId, resources: &Resources) -> Resources {
        let account = self.account_mut(agent);
        let taken = account.free.take(resources).expect("only what is free is set aside");
        account.set_aside += &taken;
        taken
    }

    /// Undoes [`Ledger::set_aside`].
    pub(crate) fn put_back(&mut self, agent: AgentId, resources: &Resources) {
        let account = self.account_mut(agent);
        account.free += &account.set_aside.take(resources).expect("only what was set aside is put back");
    }

    pub(crate) fn promise(&mut self, agent: AgentId, amounts: &Quantities) {
        self.account_mut(agent).promised += amounts;
    }

    pub(crate) fn unpromise(&mut self, agent: AgentId, amounts: &Quantities) {
        self.account_mut(agent).promised -= amounts;
    }

    fn account_mut(&mut self, agent: AgentId) -> &mut Account {
        self.accounts.get_mut(&agent).expect("the agent has an account")
    }

    pub(crate) fn audit(&self) -> Result<(), String> {
        let mut total = Quantities::default();
        for (agent, account) in self.accounts() {
            let mut sum = account.free.clone();
            sum += &account.set_aside;
            account.offers().for_each(|id| sum += &self.offers[&id].resources);
            account.used().for_each(|(_, resources)| sum += resources);
            if sum != account.spec.total {
                return Err(format!("{agent} has {:?}, but its books add up to {sum:?}", account.spec.total));
            }
            total += sum.quantities();
        }
        if total != self.total {
            return Err(format!("the agents have {total:?}, but the cluster's total is {:?}", self.total));
        }
        let users =
            self.accounts().flat_map(|(agent, account)| account.used.keys().map(move |&id| (id, agent)));
        if self.agents_by_framework != users.collect() {
            return Err("the index of where frameworks have tasks is wrong".into());
        }
        let by_agent: usize = self.accounts.values().map(|account| account.offers.len()).sum();
        if [by_agent, self.offers_by_framework.len()] != [self.offers.len(); 2] {
            return Err("the indexes of offers disagree".into());
        }
        Ok(())
    }
}
