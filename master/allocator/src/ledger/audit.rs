//! Checks that the ledger's accounts add up.

use tender_protocol::{AgentId, Quantities, Resources};

use super::{Ledger, held};
use crate::account::Account;
use crate::amounts::sum;

impl Ledger {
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
