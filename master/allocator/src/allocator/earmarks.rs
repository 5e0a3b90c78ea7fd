//! Room that is set aside for an ask as it comes free. Both holds and preemption work through these.
//!
//! What the active earmarks need on an agent never adds up to more than the agent has. So all of them are
//! complete once the tasks there have ended, and none can wait for another.

use tender_protocol::{AgentId, DemandId, FrameworkId, Kind, Quantities, Resources, Time};

use super::Allocator;
use super::asks::Members;
use super::pass::Drafts;
use crate::amounts::{least, plus};

pub(super) struct HeldCapacity {
    pub(super) framework: FrameworkId,
    pub(super) demand: DemandId,
    /// None if only a maximum is in the way.
    pub(super) places: Vec<Place>,
    /// What it counts against the maximums above its framework.
    pub(super) reserved: Quantities,
    /// Otherwise it is only a plan, and others may use the room.
    pub(super) is_active: bool,
}

/// The part of an ask that goes on one agent.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) agent: AgentId,
    pub(super) members: Vec<DemandId>,
    pub(super) need: Resources,
    got: Resources,
}

impl Place {
    pub(super) fn new(agent: AgentId) -> Self {
        Place { agent, members: Vec::new(), need: Resources::default(), got: Resources::default() }
    }

    pub(super) fn add(&mut self, members: &Members<'_>) {
        self.members.push(members.demand);
        self.need += members.resources;
    }

    pub(super) fn got(&self) -> &Quantities {
        self.got.quantities()
    }

    pub(super) fn is_complete(&self) -> bool {
        self.got.contains(&self.need)
    }
}

impl HeldCapacity {
    pub(super) fn new(
        framework: FrameworkId,
        demand: DemandId,
        places: Vec<Place>,
        reserved: Quantities,
    ) -> Self {
        HeldCapacity { framework, demand, places, reserved, is_active: false }
    }

    pub(super) fn is_on(&self, agent: AgentId) -> bool {
        self.places.iter().any(|place| place.agent == agent)
    }

    pub(super) fn is_complete(&self) -> bool {
        !self.places.is_empty() && self.places.iter().all(Place::is_complete)
    }

    pub(super) fn need(&self) -> Quantities {
        self.places.iter().fold(Quantities::default(), |sum, place| plus(&sum, place.need.quantities()))
    }

    pub(super) fn got(&self) -> Quantities {
        self.places.iter().fold(Quantities::default(), |sum, place| plus(&sum, place.got()))
    }
}

/// As much of `need` as is `free`. Ports and volumes are taken only with all the rest, and nothing is while
/// another has a volume.
fn portion(need: &Resources, free: &Resources) -> Resources {
    if free.contains(need) {
        return need.clone();
    }
    if !free.volumes().is_superset(need.volumes()) {
        return Resources::default();
    }
    let there = least(need.quantities(), free.quantities());
    let parts = there.iter().filter(|(kind, _)| *kind != Kind::Ports);
    parts.fold(Resources::default(), |sum, (kind, amount)| sum.with(kind, amount))
}

impl Allocator {
    /// Whether the places can be promised beside those that are.
    pub(super) fn can_promise(&self, id: FrameworkId, places: &[Place]) -> bool {
        places.iter().all(|place| {
            self.ledger.account(place.agent).is_some_and(|account| {
                account
                    .capacity(Some(&self.frameworks[&id].spec.pool))
                    .quantities()
                    .contains(&plus(&account.promised, place.need.quantities()))
            })
        })
    }

    /// How much of the places is free now.
    pub(super) fn within_reach(&self, id: FrameworkId, places: &[Place]) -> Quantities {
        let free = |place: &Place| Some(portion(&place.need, self.ledger.room(id, place.agent)?));
        places.iter().filter_map(free).fold(Quantities::default(), |sum, free| plus(&sum, free.quantities()))
    }

    pub(super) fn activate(&mut self, earmark: &mut HeldCapacity) {
        earmark.is_active = true;
        self.tree.reserve(self.frameworks[&earmark.framework].node, &earmark.reserved);
        for place in &mut earmark.places {
            self.ledger.promise(place.agent, place.need.quantities());
            self.gather(earmark.framework, place);
        }
    }

    /// Adds to an active place what has come free.
    pub(super) fn gather(&mut self, id: FrameworkId, place: &mut Place) {
        self.ledger.put_back(id, place.agent, &std::mem::take(&mut place.got));
        let free = self.ledger.room(id, place.agent).expect("an earmark's agents have accounts");
        place.got = self.ledger.set_aside(id, place.agent, &portion(&place.need, free));
        self.reindex(place.agent);
    }

    /// Frees its room without telling anybody, for a caller that is about to take it again.
    pub(super) fn deactivate(&mut self, earmark: &mut HeldCapacity) {
        if std::mem::take(&mut earmark.is_active) {
            self.tree.unreserve(self.frameworks[&earmark.framework].node, &earmark.reserved);
            for place in &mut earmark.places {
                self.ledger.unpromise(place.agent, place.need.quantities());
                self.ledger.put_back(earmark.framework, place.agent, &std::mem::take(&mut place.got));
                self.reindex(place.agent);
            }
        }
    }

    /// Lets those who wait know that an earmark's room is free.
    pub(super) fn announce(&mut self, earmark: &HeldCapacity) {
        self.grown.extend(earmark.places.iter().map(|place| place.agent));
        self.wake_limited(self.frameworks[&earmark.framework].node, usize::MAX);
    }

    pub(super) fn loosen(&mut self, earmark: &mut HeldCapacity) {
        if earmark.is_active {
            self.deactivate(earmark);
            self.announce(earmark);
        }
    }

    /// Ends the holds and claims that are `dropped`.
    pub(super) fn drop_earmarks(&mut self, dropped: impl Fn(&HeldCapacity) -> bool) {
        let mut earmarks = self.holds.extract(&dropped);
        earmarks.extend(self.preemptions.claims.extract_if(.., |earmark| dropped(earmark)));
        for mut earmark in earmarks {
            self.loosen(&mut earmark);
            self.wake(earmark.framework);
        }
    }

    /// Ends those of a framework that no longer wants them.
    pub(super) fn drop_idle_earmarks(&mut self, id: FrameworkId) {
        let has_claim = self.preemptions.claims.iter().any(|claim| claim.framework == id);
        if !has_claim && self.holds.of_framework(id).next().is_none() {
            return;
        }
        let framework = &self.frameworks[&id];
        let wanted: Vec<_> =
            framework.asks().filter(|_| framework.takes_offers()).map(|(demand, _)| demand).collect();
        self.drop_earmarks(|earmark| earmark.framework == id && !wanted.contains(&Some(earmark.demand)));
    }

    pub(super) fn earmarks(&self) -> impl Iterator<Item = &HeldCapacity> {
        self.holds.earmarks().chain(&self.preemptions.claims)
    }

    /// Offers places whose room is free.
    pub(super) fn offer_places(&mut self, id: FrameworkId, places: &[Place], drafts: &mut Drafts, now: Time) {
        let wants = &self.frameworks[&id].wants;
        let member = |agent, demand| {
            let task = self.shapes.get(wants[&Some(demand)].shape).need.task.clone();
            (agent, demand, task.expect("a declared demand has a shape"))
        };
        let mut members: Vec<_> = places
            .iter()
            .flat_map(|place| place.members.iter().map(|&demand| member(place.agent, demand)))
            .collect();
        // One that takes any port must not take one that another names.
        members.sort_by_key(|(.., resources)| resources.ports().count() == 0);
        for (agent, demand, resources) in members {
            self.grant((id, Some(demand), agent), &resources, drafts, now);
        }
    }
}
