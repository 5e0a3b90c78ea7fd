//! Checks that recompute from scratch what the rest keeps up step by step.

use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::{AgentId, DemandId, FrameworkId, Quantities, Resources};

use super::Allocator;
use crate::account::Account;
use crate::amounts::sum;

impl Allocator {
    /// Checks the ledger and all that follows from it, and says what is wrong. Call it after [`Allocator::advance`].
    ///
    /// It takes time in proportion to agents times demands.
    pub fn audit(&self) -> Result<(), String> {
        self.ledger.audit()?;
        self.tree.audit()?;
        self.audit_holdings()?;
        self.audit_held_capacity()?;
        self.audit_demand()
    }

    fn audit_holdings(&self) -> Result<(), String> {
        let mut held = BTreeMap::<FrameworkId, Quantities>::new();
        for (&framework, resources) in self.ledger.accounts().flat_map(|(_, account)| &account.used) {
            *held.entry(framework).or_default() += resources.quantities();
        }
        for offer in self.ledger.offers() {
            if !self.frameworks.contains_key(&offer.framework) || !self.is_listed(offer.agent) {
                return Err(format!("{offer:?} has outlived its framework or its agent's connection"));
            }
            *held.entry(offer.framework).or_default() += offer.resources.quantities();
        }
        for (id, framework) in self.frameworks.iter() {
            let (by_ledger, by_tree) = (held.remove(id).unwrap_or_default(), self.tree.held(framework.node));
            if by_ledger != *by_tree {
                return Err(format!("{id} holds {by_ledger:?}, but is ranked by {by_tree:?}"));
            }
        }
        Ok(())
    }

    fn audit_held_capacity(&self) -> Result<(), String> {
        let mut on_agents = BTreeMap::<_, (Quantities, Quantities)>::new();
        let mut in_pools = BTreeMap::<_, Quantities>::new();
        for held in self.held_capacity().filter(|held| held.is_active) {
            for place in &held.places {
                let (promised, got) = on_agents.entry(place.agent).or_default();
                *promised += place.resources.quantities();
                *got += place.gathered.quantities();
            }
            for pool in self.tree.pools_above(self.frameworks[&held.framework].node) {
                *in_pools.entry(pool).or_default() += &held.reserved;
            }
        }
        for (agent, account) in self.ledger.accounts() {
            let (promised, got) = on_agents.remove(&agent).unwrap_or_default();
            let set_aside = sum(account.set_aside.values().map(Resources::quantities));
            if (&promised, &got) != (&account.promised, &set_aside)
                || !account.spec.total.quantities().contains(&promised)
            {
                return Err(format!("{agent} holds {got:?} of {promised:?}, but its account disagrees"));
            }
        }
        for (path, pool) in self.tree.pools(None) {
            if in_pools.remove(&pool).unwrap_or_default() != *self.tree.reserved(pool) {
                return Err(format!("what is reserved in {path} is not what its holds and claims need"));
            }
        }
        Ok(())
    }

    fn audit_demand(&self) -> Result<(), String> {
        let mut shapes = BTreeSet::new();
        for (&id, framework) in self.frameworks.iter() {
            for (&demand, declared) in &framework.demands {
                shapes.insert(declared.shape);
                let offered = declared.offered;
                if offered != self.ledger.tasks_offered(id, demand) {
                    return Err(format!(
                        "{id} counts {offered} tasks as offered, which its offers do not hold"
                    ));
                }
            }
            let is_settled = framework.takes_offers() && self.resumes.is_none();
            for (demand, _) in framework.units() {
                if is_settled && self.could_be_served(id, demand) {
                    return Err(format!("{id} waits for {demand:?}, although there is room"));
                }
            }
            if !(framework.is_admitted || framework.removed || self.admission.is_stale)
                && self.job_limit_in_the_way(id).is_none()
            {
                return Err(format!("{id} is queued, although no limit is in its way"));
            }
        }
        if shapes.len() != self.shapes.len() {
            return Err("a shape is kept that nobody wants".into());
        }
        Ok(())
    }

    /// Whether a demand could be offered now. A gang counts only if its members are alike: the search for unlike ones
    /// may give up.
    fn could_be_served(&self, id: FrameworkId, demand: Option<DemandId>) -> bool {
        let framework = &self.frameworks[&id];
        let requirements = self.shapes.requirements(framework.demands[&demand].shape);
        let offerable = |&(agent, _): &(AgentId, &Account)| {
            self.account_if_fits(agent, requirements)
                .is_some_and(|account| self.may_offer((id, demand, agent), requirements, account))
        };
        let mut accounts = self.ledger.accounts().filter(offerable);
        let Some(unit) = demand.map(|demand| self.unit(id, demand)) else { return accounts.next().is_some() };
        let [members] = unit.members.as_slice() else { return false };
        let most = if unit.topology.one_per_agent { 1 } else { members.count };
        let fitting = |&(_, account): &(AgentId, &Account)| {
            let mut left = requirements.available(account).clone();
            (0..most).take_while(|_| left.take(members.resources).is_some()).count() as u64
        };
        let domains = self.by_domain(&unit, accounts, |&(agent, _)| agent);
        self.tree.limit_in_the_way(unit.node, &unit.total).is_none()
            && domains.iter().any(|hosts| hosts.iter().map(fitting).sum::<u64>() >= members.count)
    }
}
