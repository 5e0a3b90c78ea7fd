//! The view of the allocator that readers get. [`Query`] has more methods in `explain`, `pools` and `forecast`.

use std::ops::Deref;
use std::time::Duration;

use tender_protocol::{AgentId, Amount, Demand, FrameworkId, OfferId, Quantities, Time};

use super::Allocator;
use crate::account::Account;
use crate::shapes::Requirements;

/// A borrow of the allocator that answers questions and takes no orders.
///
/// Some answers are cached, so those methods take `&mut self`.
pub struct Query<'a>(pub(super) &'a mut Allocator);

/// What a framework holds, waits for and is entitled to.
#[derive(Default)]
pub struct FrameworkReport {
    /// What the framework's tasks use.
    pub used: Quantities,
    /// How many tasks the framework has declared and not launched.
    pub pending: u64,
    /// The framework's fair share, which in a large tree can be a moment old.
    pub fair_share: Quantities,
}

impl Deref for Query<'_> {
    type Target = Allocator;

    fn deref(&self) -> &Allocator {
        self.0
    }
}

impl Query<'_> {
    /// Reports on one framework.
    pub fn framework(&mut self, id: FrameworkId, now: Time) -> FrameworkReport {
        self.0.refresh_shares_for_reader(now);
        let Some(framework) = self.frameworks.get(&id) else { return FrameworkReport::default() };

        FrameworkReport {
            used: self.used_by(id),
            pending: self.pending(id),
            fair_share: self.known_shares.shares.share(framework.node).clone(),
        }
    }

    /// How many tasks the framework has declared and not launched.
    pub fn pending(&self, id: FrameworkId) -> u64 {
        let demands = self.frameworks.get(&id).into_iter().flat_map(|framework| &framework.demands);
        let declared = demands.filter(|(demand, _)| demand.is_some());
        declared.map(|(_, declared)| declared.tasks).fold(0, u64::saturating_add)
    }

    /// The longest that a task which is launched in these offers may run, if they have capacity that is only lent.
    pub fn lent_for(&self, offers: &[OfferId]) -> Option<Duration> {
        offers.iter().filter_map(|&offer| self.ledger.offer(offer)?.max_time).min()
    }

    /// The longest that a task in the framework's pool may run.
    pub fn max_time_in_pool(&self, id: FrameworkId) -> Option<Duration> {
        self.tree.max_time(self.frameworks.get(&id)?.node)
    }

    /// What the agents have, but for those that are drained.
    pub fn total(&self) -> &Quantities {
        self.ledger.total()
    }

    /// What tasks use on all agents.
    pub fn used(&self) -> &Quantities {
        self.ledger.used()
    }

    /// The cluster's total, or what it can grow to if that is more.
    pub fn largest_total(&self) -> Quantities {
        self.tree.largest(self.total())
    }

    /// What tasks use on an agent.
    pub fn used_on(&self, agent: AgentId) -> Quantities {
        self.ledger.account(agent).map(Account::total_used).unwrap_or_default()
    }

    /// How much of which of an agent's GPUs each framework's tasks use.
    pub fn gpus_used_on(&self, agent: AgentId) -> impl Iterator<Item = (u32, FrameworkId, Amount)> {
        let used = self.ledger.account(agent).into_iter().flat_map(|account| &account.used);
        used.flat_map(|(&id, used)| used.gpus().map(move |(number, amount)| (number, id, amount)))
    }

    /// Whether some agent has capacity now for one task of the demand, were it the framework's.
    pub fn has_capacity_for(&mut self, id: FrameworkId, demand: Demand) -> bool {
        let Some(framework) = self.frameworks.get(&id) else { return false };
        let scope = self.ledger.scope(&framework.spec.pool);
        let shape = self.0.shapes.intern(Requirements::of(&demand, scope, &self.0.ledger.tenant(id)));
        let fits = self.has_agent_for(id, shape);
        self.0.shapes.release(shape);
        fits
    }
}
