//! An *ask* is what must be granted in one piece: one task, or a whole gang. This finds agents for one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use tender_protocol::{AgentId, DemandId, FrameworkId, Quantities, Resources, Time};

use super::Allocator;
use super::earmarks::Place;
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
            let need = &self.shapes.get(want.shape).need;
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
        members
            .iter()
            .for_each(|members| add_tasks(&mut total, members.resources.quantities(), members.count));
        Ask { framework: id, node: framework.node, demand, is_gang: gang.is_some(), members, total }
    }

    /// What the framework truly waits for: not what it declines, nor what could never be granted.
    pub(super) fn waiting_asks(&self, id: FrameworkId, now: Time) -> impl Iterator<Item = Ask<'_>> {
        let framework = &self.frameworks[&id];
        let is_waiting = framework.is_waiting(now);
        let asks = framework
            .asks()
            .filter_map(move |(demand, _)| Some(self.ask(id, demand.filter(|_| is_waiting)?)));
        asks.filter(|ask| self.could_ever_fit(ask))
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
        let suits = |agent: &AgentId| {
            let account = self.index.rank(*agent).and(self.ledger.account(*agent));
            account.is_some_and(|it| it.spec.serves(&framework.spec.user) && members.need.fits_when_idle(it))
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

    /// How many members the agents could hold when idle.
    pub(super) fn gang_capacity(&self, ask: &Ask<'_>) -> u64 {
        let known = &self.frameworks[&ask.framework].gangs[&ask.demand].capacity;
        let capacity = match known.get() {
            Some((version, capacity)) if version == self.agents_version => capacity,
            _ => self.plan(ask, Aim::Ever, |_| true).iter().map(|place| place.members.len() as u64).sum(),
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
                    place.map_or(Some(Resources::default()), |place| unplanned.take(&place.need))?;
                let mut capacity = unplanned.quantities().clone();
                if aim != Aim::Ever {
                    capacity -= &account.promised;
                }
                let free = minus(members.need.room(account).quantities(), planned.quantities());
                let covered = if aim == Aim::Soonest { coverage(&free, shape) } else { 0 };
                (capacity.contains(shape) && unplanned.contains(members.resources)).then_some((
                    covered,
                    Reverse(capacity),
                    Reverse(agent),
                ))
            };
            let suits = |&(agent, account): &(AgentId, &Account)| {
                self.index.rank(agent).is_some()
                    && allowed(agent)
                    && members.need.fits_when_idle(account)
                    && account.spec.serves(&self.frameworks[&ask.framework].spec.user)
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
                best.extend(
                    self.ledger.account(agent).and_then(|account| score(agent, account, Some(place))),
                );
            }
        }
        places.into_values().collect()
    }
}
