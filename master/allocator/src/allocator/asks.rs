//! An *ask* is what must be granted in one piece: one task, or a whole gang. This finds agents for one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use tender_protocol::{AgentId, DemandId, FrameworkId, Quantities, Resources, Time};

use super::Allocator;
use super::earmarks::{Place, tasks_in};
use crate::account::Account;
use crate::amounts::{add_tasks, coverage, largest_fraction, minus};
use crate::shapes::{Requirements, ShapeId};
use crate::tree::{NodeId, Stake};

pub(super) struct Ask<'a> {
    pub(super) framework: FrameworkId,
    pub(super) node: NodeId,
    pub(super) demand: DemandId,
    pub(super) is_gang: bool,
    /// The hardest to place first.
    pub(super) members: Vec<Members<'a>>,
    pub(super) total: Quantities,
}

/// So many tasks of one demand.
pub(super) struct Members<'a> {
    pub(super) demand: DemandId,
    pub(super) count: u64,
    pub(super) shape: ShapeId,
    pub(super) need: &'a Requirements,
    pub(super) resources: &'a Resources,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aim {
    /// The agents where most of each member is free.
    Soonest,
    /// The smallest that will do, which packs best.
    Tightest,
    /// The same, as if nothing were promised or declined.
    Ever,
}

impl Ask<'_> {
    pub(super) fn size(&self) -> u64 {
        self.members.iter().map(|members| members.count).sum()
    }
}

impl Allocator {
    /// `demand` must be declared; for a gang, it is its first.
    pub(super) fn ask(&self, id: FrameworkId, demand: DemandId) -> Ask<'_> {
        let framework = &self.frameworks[&id];
        let gang = framework.gangs.get(&demand);
        let members = |&demand: &DemandId| {
            let want = &framework.wants[&Some(demand)];
            let need = self.shapes.need(want.shape);
            let resources = need.task.as_ref().expect("a declared demand has a shape");
            Members { demand, count: gang.map_or(1, |_| want.tasks), shape: want.shape, need, resources }
        };
        let mut members: Vec<_> =
            gang.map_or(&[demand][..], |gang| &gang.demands).iter().map(members).collect();
        members.sort_by_cached_key(|members| {
            let shape = members.resources.quantities();
            Reverse((members.need.is_constrained(), largest_fraction(shape, self.ledger.total(), shape)))
        });
        let mut total = Quantities::default();
        for members in &members {
            add_tasks(&mut total, members.resources.quantities(), members.count);
        }
        Ask { framework: id, node: framework.node, demand, is_gang: gang.is_some(), members, total }
    }

    /// What the framework truly waits for: not what it declines, nor what could never be granted.
    pub(super) fn waiting_asks(&self, id: FrameworkId, now: Time) -> impl Iterator<Item = Ask<'_>> {
        let framework = &self.frameworks[&id];
        let is_waiting = framework.is_waiting(now);
        let demands = framework.asks().filter(move |_| is_waiting).filter_map(|(demand, _)| demand);
        demands.map(move |demand| self.ask(id, demand)).filter(|ask| self.could_ever_fit(ask))
    }

    /// How many more times the framework wants the ask.
    pub(super) fn times_wanted(&self, ask: &Ask<'_>) -> u64 {
        let unmet = self.frameworks[&ask.framework].wants[&Some(ask.demand)].unmet();
        if ask.is_gang { unmet.min(1) } else { unmet }
    }

    pub(super) fn stake(&self, id: FrameworkId, now: Time) -> Stake {
        let mut stake = Stake { wanted: Quantities::default(), next: None };
        for ask in self.waiting_asks(id, now) {
            add_tasks(&mut stake.wanted, &ask.total, self.times_wanted(&ask));
            stake.next.get_or_insert_with(|| ask.members[0].resources.quantities().clone());
        }
        stake
    }

    /// Whether the ask would fit the agents and its maximums if nothing else ran.
    pub(super) fn could_ever_fit(&self, ask: &Ask<'_>) -> bool {
        self.tree.maximum_below(ask.node, &ask.total).is_none()
            && ask.members.iter().all(|members| self.has_home(ask.framework, members))
            && (!ask.is_gang || self.gang_capacity(ask) == ask.size())
    }

    /// Whether some agent could hold one. Only agents that have come since it was last asked are looked at.
    pub(super) fn has_home(&self, id: FrameworkId, members: &Members<'_>) -> bool {
        let framework = &self.frameworks[&id];
        let known = &framework.wants[&Some(members.demand)].home;
        let suits = |&agent: &AgentId| {
            self.ledger.account(agent).is_some_and(|account| self.could_host(id, members, agent, account))
        };
        let home = match known.get() {
            (version, home) if version == self.agents_version => home,
            (_, Some(home)) => {
                Some(home).filter(suits).or_else(|| self.arrivals.values().copied().find(suits))
            }
            (version, None) => self.arrivals.range(version + 1..).map(|(_, &agent)| agent).find(suits),
        };
        known.set((self.agents_version, home));
        home.is_some()
    }

    /// Whether the agent can be offered to the framework, and could hold one of these tasks if it were idle.
    fn could_host(&self, id: FrameworkId, members: &Members<'_>, agent: AgentId, account: &Account) -> bool {
        self.is_listed(agent)
            && members.need.fits_when_idle(account)
            && account.spec.serves(&self.frameworks[&id].spec.user)
    }

    /// Whether one of these tasks would be offered on the agent once capacity had been freed there.
    pub(super) fn could_offer(
        &self,
        id: FrameworkId,
        task: &Members<'_>,
        agent: AgentId,
        account: &Account,
    ) -> bool {
        self.could_host(id, task, agent, account)
            && self.may_offer((id, Some(task.demand), agent), task.need, account)
    }

    /// How many members the agents could hold when idle.
    pub(super) fn gang_capacity(&self, ask: &Ask<'_>) -> u64 {
        let known = &self.frameworks[&ask.framework].gangs[&ask.demand].capacity;
        let capacity = match known.get() {
            Some((version, capacity)) if version == self.agents_version => capacity,
            _ => tasks_in(&self.plan(ask, Aim::Ever, |_| true)),
        };
        known.set(Some((self.agents_version, capacity)));
        capacity
    }

    /// Places for as many members as would have room once the tasks there had ended. It looks at every agent.
    pub(super) fn plan(&self, ask: &Ask<'_>, aim: Aim, allowed: impl Fn(AgentId) -> bool) -> Vec<Place> {
        let mut places = BTreeMap::<AgentId, Place>::new();
        for members in &ask.members {
            let shape = members.resources.quantities();
            let score = |agent: AgentId, account: &Account, place: Option<&Place>| {
                let mut unplanned = members.need.capacity(account).clone();
                let planned =
                    place.map_or(Some(Resources::default()), |place| unplanned.take(&place.resources))?;
                let mut capacity = unplanned.quantities().clone();
                if aim != Aim::Ever {
                    capacity -= &account.promised;
                }
                let free = minus(members.need.room(account).quantities(), planned.quantities());
                let covered = if aim == Aim::Soonest { coverage(&free, shape) } else { 0 };
                let fits = capacity.contains(shape) && unplanned.contains(members.resources);
                fits.then_some((covered, Reverse(capacity), Reverse(agent)))
            };
            let suits = |&(agent, account): &(AgentId, &Account)| {
                allowed(agent)
                    && self.could_host(ask.framework, members, agent, account)
                    && (aim == Aim::Ever
                        || !self.filters.hides(ask.framework, Some(members.demand), agent, members.resources))
            };
            let suitable = self.ledger.accounts().filter(suits);
            let mut best: BinaryHeap<_> =
                suitable.filter_map(|(agent, account)| score(agent, account, places.get(&agent))).collect();
            for _ in 0..members.count {
                let Some((.., Reverse(agent))) = best.pop() else { break };
                let place = places.entry(agent).or_insert_with(|| Place::new(agent));
                place.add(members);
                if let Some(score) =
                    self.ledger.account(agent).and_then(|account| score(agent, account, Some(place)))
                {
                    best.push(score);
                }
            }
        }
        places.into_values().collect()
    }
}
