//! Checks that recompute from scratch what the rest keeps up step by step.

use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::{DemandId, FrameworkId, Quantities};

use super::Allocator;
use crate::account::Account;
use crate::amounts::plus;

impl Allocator {
    /// Checks the books, and says what is wrong with them. Call it after [`Allocator::advance`].
    ///
    /// It takes time in proportion to agents times demands.
    pub fn audit(&self) -> Result<(), String> {
        self.ledger.audit()?;
        self.tree.audit()?;
        self.audit_holdings()?;
        self.audit_earmarks()?;
        self.audit_demand()
    }

    fn audit_holdings(&self) -> Result<(), String> {
        let mut held = BTreeMap::<FrameworkId, Quantities>::new();
        for (framework, resources) in self.ledger.accounts().flat_map(|(_, account)| account.used()) {
            *held.entry(framework).or_default() += resources.quantities();
        }
        for offer in self.ledger.offers() {
            if !self.frameworks.contains_key(&offer.framework) || self.index.rank(offer.agent).is_none() {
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

    fn audit_earmarks(&self) -> Result<(), String> {
        let (mut on_agents, mut in_pools) =
            (BTreeMap::<_, (Quantities, Quantities)>::new(), BTreeMap::<_, Quantities>::new());
        for earmark in self.earmarks().filter(|earmark| earmark.is_active) {
            for place in &earmark.places {
                let (promised, got) = on_agents.entry(place.agent).or_default();
                *promised += place.need.quantities();
                *got += place.got();
            }
            let pools = self.tree.pools_above(self.frameworks[&earmark.framework].node);
            pools.for_each(|pool| *in_pools.entry(pool).or_default() += &earmark.reserved);
        }
        for (agent, account) in self.ledger.accounts() {
            let (promised, got) = on_agents.remove(&agent).unwrap_or_default();
            let set_aside =
                account.set_aside.values().fold(Quantities::default(), |sum, it| plus(&sum, it.quantities()));
            if (&promised, &got) != (&account.promised, &set_aside)
                || !account.spec.total.quantities().contains(&promised)
            {
                return Err(format!(
                    "{agent} has {got:?} of {promised:?} earmarked, which its account does not bear out"
                ));
            }
        }
        match self
            .tree
            .pools(None)
            .find(|(_, pool)| in_pools.remove(pool).unwrap_or_default() != *self.tree.reserved(*pool))
        {
            Some((path, _)) => Err(format!("what is reserved in {path} is not what its earmarks need")),
            None => Ok(()),
        }
    }

    fn audit_demand(&self) -> Result<(), String> {
        let mut shapes = BTreeSet::new();
        for (&id, framework) in self.frameworks.iter() {
            for (&demand, want) in &framework.wants {
                shapes.insert(want.shape);
                let cuts = self.ledger.offers_to(id).filter_map(|offer| offer.cut);
                if want.offered
                    != cuts.filter(|cut| Some(cut.demand) == demand).map(|cut| cut.tasks).sum::<u64>()
                {
                    return Err(format!(
                        "{id} counts {} tasks as offered, which its offers do not hold",
                        want.offered
                    ));
                }
            }
            for (demand, _) in framework.asks().filter(|_| framework.takes_offers() && self.resumes.is_none())
            {
                if self.could_be_served(id, demand) {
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

    /// A gang counts only if its members are alike: packing unlike ones is a matter of luck.
    fn could_be_served(&self, id: FrameworkId, demand: Option<DemandId>) -> bool {
        let framework = &self.frameworks[&id];
        let need = &self.shapes.get(framework.wants[&demand].shape).need;
        let room = |(agent, _)| {
            self.room_on(agent, need).filter(|room| self.may_offer((id, demand, agent), need, room))
        };
        let mut rooms = self.ledger.accounts().filter_map(room);
        let Some(ask) = demand.map(|demand| self.ask(id, demand)) else { return rooms.next().is_some() };
        let [members] = ask.members.as_slice() else { return false };
        let fitting = |room: &Account| {
            let mut left = need.room(room).clone();
            (0..members.count).take_while(|_| left.take(members.resources).is_some()).count() as u64
        };
        self.tree.limit_in_the_way(ask.node, &ask.total).is_none()
            && rooms.map(fitting).sum::<u64>() >= members.count
    }
}
