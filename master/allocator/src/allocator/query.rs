//! The questions that can be put to the allocator.

use tender_protocol::{
    AgentId, Amount, Demand, FrameworkId, Kind, PoolPath, Quantities, Resources, Time, Waiting,
};

use super::{Allocator, Fleet, Forecast, PoolReport};

/// An allocator that can be asked but not told. Some answers are cached, so those methods take `&mut self`.
pub struct Query<'a>(&'a mut Allocator);

/// What a framework holds, wants and is entitled to.
pub struct FrameworkReport {
    /// What its tasks use.
    pub used: Quantities,
    /// How many tasks it has declared and not launched.
    pub pending: u64,
    /// Its fair share, which in a large tree can be a moment old.
    pub fair_share: Quantities,
}

impl Allocator {
    /// Lends the allocator to somebody who only has questions.
    pub fn query(&mut self) -> Query<'_> {
        Query(self)
    }
}

impl Query<'_> {
    /// Reports on one framework.
    pub fn framework(&mut self, id: FrameworkId, now: Time) -> FrameworkReport {
        self.0.refresh_shares_for_reader(now);
        FrameworkReport {
            used: self.0.used_by(id),
            pending: self.0.pending(id),
            fair_share: self.0.fair_share(id),
        }
    }

    /// Rises with every change in holdings, demand, agents or policy.
    pub fn changes(&self) -> u64 {
        self.0.changes
    }

    /// What the agents have, but for those that are drained.
    pub fn total(&self) -> &Quantities {
        self.0.total()
    }

    /// What tasks use on all agents.
    pub fn used(&self) -> &Quantities {
        self.0.used()
    }

    /// The total, or what the cluster can grow to.
    pub fn largest_total(&self) -> Quantities {
        self.0.largest_total()
    }

    /// What tasks use on an agent.
    pub fn used_on(&self, agent: AgentId) -> Quantities {
        self.0.used_on(agent)
    }

    /// Whether the pool is declared or in use.
    pub fn has_pool(&self, path: &PoolPath) -> bool {
        self.0.has_pool(path)
    }

    /// The pools that are declared or in use, by path.
    pub fn pools(&mut self, after: Option<&PoolPath>, now: Time) -> impl Iterator<Item = PoolReport> {
        self.0.pools(after, now)
    }

    /// The pools that hold the largest parts of the cluster, with what they hold. None is there without its parent.
    pub fn largest_pools(&self, most: usize) -> Vec<(PoolPath, Quantities)> {
        self.0.largest_pools(most)
    }

    /// The framework's pool and those above it, each with its maximum as amounts.
    pub fn maximums_above(&self, id: FrameworkId) -> impl Iterator<Item = (&PoolPath, &[(Kind, Amount)])> {
        self.0.maximums_above(id)
    }

    /// Where minimums add up to more than there is, and so are scaled down.
    pub fn warnings(&mut self) -> Vec<String> {
        self.0.warnings()
    }

    /// Why the framework's first unmet demand is not being offered; nothing if it has none.
    pub fn why(&mut self, id: FrameworkId, now: Time) -> Option<Waiting> {
        self.0.why(id, now)
    }

    /// Whether a task of the framework's first unmet demand could run on this agent alone, and there not beside `held`.
    pub fn is_kept_out_by(&self, id: FrameworkId, agent: AgentId, held: &Resources) -> bool {
        self.0.is_kept_out_by(id, agent, held)
    }

    /// Whether some agent has room now for one task of the demand, were it the framework's.
    pub fn has_room_for(&mut self, id: FrameworkId, demand: Demand) -> bool {
        self.0.has_room_for(id, demand)
    }

    /// What moving the framework to this pool would break there.
    pub fn obstacle_to_move(&mut self, id: FrameworkId, to: &PoolPath) -> Option<Waiting> {
        self.0.obstacle_to_move(id, to)
    }

    /// `tasks_on` gives the live tasks of a worker. The time that it takes grows with the agents and those tasks.
    pub fn forecast<'a, Tasks: Iterator<Item = (FrameworkId, &'a Resources)>>(
        &mut self,
        fleet: &Fleet,
        tasks_on: impl Fn(AgentId) -> Tasks,
        now: Time,
    ) -> Forecast {
        self.0.forecast(fleet, tasks_on, now)
    }
}
