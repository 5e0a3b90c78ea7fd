//! A *unit* of demand is what must be granted in one piece: one task, or a whole gang. This finds agents for one.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use tender_protocol::{
    AgentId, Amount, DemandId, FrameworkId, Kind, Quantities, Resources, Time, Topology, User,
};

use super::Allocator;
use super::held_capacity::{Place, beside, tasks_in};
use super::packing::{Budget, Vacancy, pack};
use crate::account::Account;
use crate::amounts::{add_tasks, coverage, fraction, largest_fraction, minus, reduced};
use crate::framework::Framework;
use crate::shapes::{Requirements, ShapeId};
use crate::tree::{NodeId, WaitingDemand};

pub(super) static ANYWHERE: Topology = Topology::ANY;

/// One task of a demand, or a whole gang.
pub(super) struct DemandUnit<'a> {
    pub(super) framework: FrameworkId,
    pub(super) node: NodeId,
    pub(super) demand: DemandId,
    pub(super) is_gang: bool,
    pub(super) is_driver: bool,
    pub(super) topology: &'a Topology,
    /// The unit's tasks by demand, the hardest to place first.
    pub(super) members: Vec<Members<'a>>,
    pub(super) total: Quantities,
}

/// An agent, with its account.
pub(super) type Host<'a> = (AgentId, &'a Account);

/// The tasks of a [`DemandUnit`] that belong to one demand.
pub(super) struct Members<'a> {
    pub(super) framework: FrameworkId,
    pub(super) demand: DemandId,
    pub(super) count: u64,
    pub(super) shape: ShapeId,
    pub(super) requirements: &'a Requirements,
    pub(super) resources: &'a Resources,
}

/// Which agents a plan prefers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strategy {
    /// The agents where most of each member is free.
    Soonest,
    /// The agents that will have room first, by the time limits of their tasks as of this time.
    Earliest(Time),
    /// The smallest agents that will do, which packs best.
    Tightest,
    /// The smallest agents that will do, as if nothing were promised or declined.
    Unobstructed,
}

impl DemandUnit<'_> {
    pub(super) fn size(&self) -> u64 {
        self.members.iter().map(|members| members.count).sum()
    }

    /// Whether a search might place more members than are in `places`, which were found greedily. Members that are
    /// alike fit in any order, so only those after the first kind can have met bad luck.
    pub(super) fn is_worth_a_search(&self, places: &[Place]) -> bool {
        (self.members[0].count..self.size()).contains(&tasks_in(places))
    }
}

impl Allocator {
    /// The unit of a demand, which must be declared. A gang goes by its first demand.
    pub(super) fn unit(&self, id: FrameworkId, demand: DemandId) -> DemandUnit<'_> {
        let framework = &self.frameworks[&id];
        let gang = framework.gangs.get(&demand);
        let members = |&demand: &DemandId| {
            let declared = &framework.demands[&Some(demand)];
            let requirements = self.shapes.requirements(declared.shape);
            let resources = requirements.task.as_ref().expect("a declared demand has a shape");
            let count = gang.map_or(1, |_| declared.tasks);
            Members { framework: id, demand, count, shape: declared.shape, requirements, resources }
        };
        let mut members: Vec<_> =
            gang.map_or(&[demand][..], |gang| &gang.demands).iter().map(members).collect();
        members.sort_by_cached_key(|members| {
            let shape = members.resources.quantities();
            let size = largest_fraction(shape, self.ledger.total(), shape);
            Reverse((members.requirements.is_constrained(), size))
        });
        let mut total = Quantities::default();
        for members in &members {
            add_tasks(&mut total, members.resources.quantities(), members.count);
        }
        DemandUnit {
            framework: id,
            node: framework.node,
            demand,
            is_gang: gang.is_some(),
            is_driver: framework.demands[&Some(demand)].is_driver,
            topology: gang.map_or(&ANYWHERE, |gang| &gang.topology),
            members,
            total,
        }
    }

    /// What the framework truly waits for: not what it declines, nor what could never be granted.
    pub(super) fn waiting_units(&self, id: FrameworkId, now: Time) -> impl Iterator<Item = DemandUnit<'_>> {
        let framework = &self.frameworks[&id];
        let is_waiting = framework.is_waiting(now);
        let demands = framework.units().filter(move |_| is_waiting).filter_map(|(demand, _)| demand);
        demands.map(move |demand| self.unit(id, demand)).filter(|unit| self.could_ever_fit(unit))
    }

    /// How many more times the framework wants the unit.
    pub(super) fn times_wanted(&self, unit: &DemandUnit<'_>) -> u64 {
        let unmet = self.frameworks[&unit.framework].demands[&Some(unit.demand)].unmet();
        if unit.is_gang { unmet.min(1) } else { unmet }
    }

    /// For each user with a maximum, the part of all that the user waits for which that allows.
    pub(super) fn allowed_parts(&self, now: Time) -> BTreeMap<&User, f64> {
        let mut wanted = BTreeMap::<&User, (NodeId, Quantities)>::new();
        for &id in &self.unsatisfied {
            let Framework { node, spec, .. } = &self.frameworks[&id];
            if !self.tree.user_maximum(*node).is_empty() {
                wanted.entry(&spec.user).or_insert((*node, Quantities::default())).1 +=
                    &self.waiting_demand(id, now).wanted;
            }
        }
        let part = |(node, wanted): &(NodeId, Quantities)| {
            let limited = self.tree.user_headroom(*node).filter(|(kind, _)| wanted.get(kind) > Amount::ZERO);
            limited.map(|(kind, left)| fraction(left, wanted.get(&kind)).as_f64()).fold(1.0, f64::min)
        };
        wanted.iter().map(|(&user, wanted)| (user, part(wanted))).collect()
    }

    /// What the framework waits for, as fair shares count it.
    pub(super) fn waiting_demand(&self, id: FrameworkId, now: Time) -> WaitingDemand {
        let mut waiting = WaitingDemand { wanted: Quantities::default(), next: None };
        for unit in self.waiting_units(id, now) {
            add_tasks(&mut waiting.wanted, &unit.total, self.times_wanted(&unit));
            waiting.next.get_or_insert_with(|| unit.members[0].resources.quantities().clone());
        }
        waiting
    }

    /// Whether the unit would fit the agents and its maximums if nothing else ran.
    pub(super) fn could_ever_fit(&self, unit: &DemandUnit<'_>) -> bool {
        self.tree.maximum_below(unit.node, &unit.total).is_none()
            && unit.members.iter().all(|members| self.has_feasible_agent(members))
            && (!unit.is_gang || self.gang_capacity(unit) == unit.size())
    }

    /// Whether some agent could hold one of these tasks. Only agents that have come since the last call are looked at.
    pub(super) fn has_feasible_agent(&self, members: &Members<'_>) -> bool {
        let known = &self.frameworks[&members.framework].demands[&Some(members.demand)].feasible_agent;
        let suits = |&agent: &AgentId| {
            self.ledger.account(agent).is_some_and(|account| self.could_host(members, agent, account))
        };
        let agent = match known.get() {
            (version, agent) if version == self.agents_version => agent,
            (_, Some(agent)) => {
                Some(agent).filter(suits).or_else(|| self.arrivals.values().copied().find(suits))
            }
            (version, None) => self.arrivals.range(version + 1..).map(|(_, &agent)| agent).find(suits),
        };
        known.set((self.agents_version, agent));
        agent.is_some()
    }

    /// Whether the agent can be offered to the framework, and could hold one of these tasks if it were idle.
    pub(super) fn could_host(&self, members: &Members<'_>, agent: AgentId, account: &Account) -> bool {
        self.is_listed(agent)
            && members.requirements.fits_when_idle(account)
            && account.spec.serves(&self.frameworks[&members.framework].spec.user)
    }

    /// Whether one of these tasks would be offered on the agent once capacity had been freed there.
    pub(super) fn could_offer(&self, task: &Members<'_>, agent: AgentId, account: &Account) -> bool {
        self.is_listed(agent)
            && task.requirements.fits_when_idle(account)
            && self.may_offer((task.framework, Some(task.demand), agent), task.requirements, account)
    }

    /// How many members the agents could hold when idle.
    pub(super) fn gang_capacity(&self, unit: &DemandUnit<'_>) -> u64 {
        let known = &self.frameworks[&unit.framework].gangs[&unit.demand].capacity;
        let capacity = match known.get() {
            Some((version, capacity)) if version == self.agents_version => capacity,
            _ => tasks_in(&self.plan(unit, Strategy::Unobstructed, |_| true)),
        };
        known.set(Some((self.agents_version, capacity)));
        capacity
    }

    /// Like [`Allocator::plan`], if there are places for all.
    pub(super) fn plan_whole(
        &self,
        unit: &DemandUnit<'_>,
        strategy: Strategy,
        allowed: impl Fn(AgentId) -> bool,
    ) -> Option<Vec<Place>> {
        Some(self.plan(unit, strategy, allowed)).filter(|places| tasks_in(places) == unit.size())
    }

    /// Sorts things by the domain of their agents, in the order in which they come. Those in none are left out.
    pub(super) fn by_domain<T>(
        &self,
        unit: &DemandUnit<'_>,
        things: impl IntoIterator<Item = T>,
        agent_of: impl Fn(&T) -> AgentId,
    ) -> Vec<Vec<T>> {
        if unit.topology.same.is_none() {
            return Vec::from_iter(Some(Vec::from_iter(things)).filter(|all| !all.is_empty()));
        }
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        for thing in things {
            if let Some(domain) =
                self.ledger.account(agent_of(&thing)).and_then(|account| account.spec.domain(unit.topology))
            {
                domains.entry(domain).or_default().push(thing);
            }
        }
        domains.into_values().collect()
    }

    /// Finds places for as many members as would fit once the tasks there had ended. It looks at every agent.
    pub(super) fn plan(
        &self,
        unit: &DemandUnit<'_>,
        strategy: Strategy,
        allowed: impl Fn(AgentId) -> bool,
    ) -> Vec<Place> {
        let hosts = self.ledger.accounts().filter(|&(agent, _)| allowed(agent));
        let domains = self.by_domain(unit, hosts, |&(agent, _)| agent);
        let merit = |places: &[Place]| match strategy {
            _ if domains.len() == 1 => 0,
            Strategy::Soonest => coverage(&self.within_reach(unit.framework, places), &unit.total),
            Strategy::Earliest(now) => earliness(self.expected_start(unit.framework, places, now)),
            Strategy::Tightest | Strategy::Unobstructed => 0,
        };
        let mut budget = Budget::default();
        let plans =
            domains.iter().map(|hosts| (self.plan_in(unit, strategy, hosts, &mut budget), hosts.len()));
        let best = plans.min_by_key(|(places, size)| (Reverse((tasks_in(places), merit(places))), *size));
        best.map(|(places, _)| places).unwrap_or_default()
    }

    /// Plans within one domain. Where unlike members are in each other's way, the strategy yields to a search.
    fn plan_in(
        &self,
        unit: &DemandUnit<'_>,
        strategy: Strategy,
        hosts: &[Host<'_>],
        budget: &mut Budget,
    ) -> Vec<Place> {
        let places = self.plan_greedily(unit, strategy, hosts);
        if !unit.is_worth_a_search(&places) {
            return places;
        }
        let vacancy = |&host @ (agent, account): &Host<'_>| {
            let capacity = unit.members[0].requirements.capacity(account);
            let room = if strategy == Strategy::Unobstructed {
                capacity.clone()
            } else {
                reduced(capacity, &account.promised)
            };
            Vacancy::new(unit, agent, Cow::Owned(room), |members| self.may_plan(members, strategy, host))
        };
        let vacancies = Vec::from_iter(hosts.iter().filter(|&&host| self.is_host(unit, host)).map(vacancy));
        std::cmp::max_by_key(pack(unit, &vacancies, budget), places, |places| tasks_in(places))
    }

    fn may_plan(&self, members: &Members<'_>, strategy: Strategy, (agent, account): Host<'_>) -> bool {
        let is_declined =
            || self.filters.hides(members.framework, Some(members.demand), agent, members.resources);
        self.could_host(members, agent, account) && (strategy == Strategy::Unobstructed || !is_declined())
    }

    /// Gives each member in turn the agent that the strategy prefers.
    fn plan_greedily(&self, unit: &DemandUnit<'_>, strategy: Strategy, hosts: &[Host<'_>]) -> Vec<Place> {
        let mut places = BTreeMap::<AgentId, Place>::new();
        for members in &unit.members {
            let score = |agent: AgentId, account: &Account, place: Option<&Place>| {
                if place.is_some() && unit.topology.one_per_agent {
                    return None;
                }
                let (merit, room) = self.weigh_for_plan(members, strategy, account, place)?;
                Some((merit, Reverse(room), Reverse(agent)))
            };
            let suitable = hosts.iter().filter(|&&host| self.may_plan(members, strategy, host));
            let mut best: BinaryHeap<_> =
                suitable.filter_map(|&(agent, account)| score(agent, account, places.get(&agent))).collect();
            for _ in 0..members.count {
                let Some((.., Reverse(agent))) = best.pop() else { break };
                let place = places.entry(agent).or_insert_with(|| Place::new(agent));
                place.add(members);
                let account = self.ledger.account(agent).expect("only agents that have accounts are scored");
                best.extend(score(agent, account, Some(place)));
            }
        }
        places.into_values().collect()
    }

    /// If an idle agent could hold a member beside those of `place`, how well that suits the strategy, and its room.
    fn weigh_for_plan(
        &self,
        members: &Members<'_>,
        strategy: Strategy,
        account: &Account,
        place: Option<&Place>,
    ) -> Option<(u64, Quantities)> {
        let (nothing, shape) = (Resources::default(), members.resources.quantities());
        let planned = place.map_or(&nothing, |place| &place.resources);
        let (capacity, available) =
            (members.requirements.capacity(account), members.requirements.available(account));
        let needed = beside(planned, members.resources, capacity)?;
        let mut room = minus(capacity.quantities(), planned.quantities());
        if strategy != Strategy::Unobstructed {
            room -= &account.promised;
        }
        let merit = match strategy {
            Strategy::Soonest => {
                let mut free = available.quantities().clone();
                if shape.get(&Kind::Gpus) > Amount::ZERO {
                    free.set(Kind::Gpus, available.gpus_toward(&needed).get(&Kind::Gpus));
                }
                // Of two agents with the amounts free, one may have them on another user's GPU.
                2 * coverage(&minus(&free, planned.quantities()), shape)
                    + u64::from(available.gpus_suffice_for(&needed) > 0)
            }
            Strategy::Earliest(now) => earliness(self.ready_at(account, available.clone(), &needed, now)),
            Strategy::Tightest | Strategy::Unobstructed => 0,
        };
        room.contains(shape).then_some((merit, room))
    }
}

/// Higher for an earlier time, and lowest for one that is not known.
fn earliness(time: Option<Time>) -> u64 {
    time.map_or(0, |time| u64::MAX - time.0)
}
