//! Checks that recompute from scratch what the rest keeps up step by step.

use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::{FrameworkId, Quantities};

use super::Allocator;

impl Allocator {
    /// Checks the books, and says what is wrong with them. Call it after [`Allocator::allocate`].
    ///
    /// It takes time in proportion to agents times demands.
    pub fn audit(&self) -> Result<(), String> {
        self.ledger.audit()?;
        self.tree.audit()?;
        self.audit_holdings()?;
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
        for (id, framework) in &self.frameworks {
            let (by_ledger, by_tree) = (held.remove(id).unwrap_or_default(), self.tree.held(framework.node));
            if by_ledger != *by_tree {
                return Err(format!("{id} holds {by_ledger:?}, but is ranked by {by_tree:?}"));
            }
        }
        Ok(())
    }

    fn audit_demand(&self) -> Result<(), String> {
        let mut shapes = BTreeSet::new();
        for (&id, framework) in &self.frameworks {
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
            for (demand, want) in framework.unmet().filter(|_| framework.takes_offers() && !self.interrupted)
            {
                let need = &self.shapes.get(want.shape).need;
                let could_serve = |agent| {
                    self.room_on(agent, need)
                        .is_some_and(|room| self.may_offer((id, demand, agent), need, room))
                };
                if let Some((agent, _)) = self.ledger.accounts().find(|&(agent, _)| could_serve(agent)) {
                    return Err(format!("{id} waits for {need:?}, although {agent} has room"));
                }
            }
        }
        if shapes.len() != self.shapes.len() {
            return Err("a shape is kept that nobody wants".into());
        }
        Ok(())
    }
}
