//! Capacity that is set aside for a unit of demand as it comes free. Both holds and preemption work through it.
//!
//! What is promised on an agent never adds up to more than the agent has. So all held capacity is complete once the
//! tasks there have ended, and none can wait for another.

use tender_protocol::{AgentId, Amount, DemandId, FrameworkId, Kind, Quantities, Resources};

use super::Allocator;
use super::pass::Pass;
use super::units::{DemandUnit, Members};
use crate::amounts::{least, plus, sum};
use crate::ledger;

/// The capacity that one task or gang gathers, for a hold or for a claim of preemption.
pub(super) struct HeldCapacity {
    pub(super) framework: FrameworkId,
    pub(super) demand: DemandId,
    /// Where the capacity is gathered. Empty if only a maximum is in the way.
    pub(super) places: Vec<Place>,
    /// What counts against the maximums above the framework meanwhile.
    pub(super) reserved: Quantities,
    /// While inactive, this is only a plan, and others may use the capacity.
    pub(super) is_active: bool,
}

/// The part of a unit that goes on one agent.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) agent: AgentId,
    pub(super) members: Vec<DemandId>,
    pub(super) resources: Resources,
    /// What is set aside. It can have more of the GPUs than the members need.
    pub(super) gathered: Resources,
    /// How much of what the members need that is.
    got: Quantities,
}

impl Place {
    pub(super) fn new(agent: AgentId) -> Self {
        Place {
            agent,
            members: Vec::new(),
            resources: Resources::default(),
            gathered: Resources::default(),
            got: Quantities::default(),
        }
    }

    pub(super) fn add(&mut self, members: &Members<'_>) {
        self.members.push(members.demand);
        self.resources += members.resources;
    }

    pub(super) fn got(&self) -> &Quantities {
        &self.got
    }

    pub(super) fn is_complete(&self) -> bool {
        self.gathered.contains(&self.resources)
    }
}

impl HeldCapacity {
    pub(super) fn new(unit: &DemandUnit<'_>, places: Vec<Place>, reserved: Quantities) -> Self {
        HeldCapacity { framework: unit.framework, demand: unit.demand, places, reserved, is_active: false }
    }

    pub(super) fn agents(&self) -> impl Iterator<Item = AgentId> {
        self.places.iter().map(|place| place.agent)
    }

    pub(super) fn is_on(&self, agent: AgentId) -> bool {
        self.agents().any(|own| own == agent)
    }

    pub(super) fn is_complete(&self) -> bool {
        !self.places.is_empty() && self.places.iter().all(Place::is_complete)
    }

    pub(super) fn has_gathered(&self) -> bool {
        self.places.iter().any(|place| !place.gathered.is_empty())
    }

    /// What the places will hold once they are complete.
    pub(super) fn total(&self) -> Quantities {
        sum(self.places.iter().map(|place| place.resources.quantities()))
    }

    pub(super) fn got(&self) -> Quantities {
        sum(self.places.iter().map(Place::got))
    }
}

/// As much of `resources` as is `free`. Ports and volumes are taken only with all the rest, and nothing is while
/// another has a volume. GPUs are taken from the devices that are nearest to being of use.
pub(super) fn portion(resources: &Resources, free: &Resources) -> Resources {
    if free.contains(resources) {
        return resources.clone();
    }
    if !free.volumes().is_superset(resources.volumes()) {
        return Resources::default();
    }
    let amounts = Resources::from(least(resources.quantities(), free.quantities()));
    let mut portion = amounts.with(Kind::Ports, Amount::ZERO).with(Kind::Gpus, Amount::ZERO);
    if resources.get(&Kind::Gpus) > Amount::ZERO {
        portion += &free.gpus_toward(resources);
    }
    portion
}

/// What the tasks of a `load` and one more ask for together, if the room holds them all.
pub(super) fn beside(load: &Resources, task: &Resources, room: &Resources) -> Option<Resources> {
    if !room.quantities().contains(&plus(load.quantities(), task.quantities())) {
        return None;
    }
    let mut all = load.clone();
    all += task;
    let names_clash = all.ports().count() < load.ports().count() + task.ports().count()
        || !load.volumes().is_disjoint(task.volumes());
    (!names_clash && room.contains(&all)).then_some(all)
}

/// How many tasks the places are for.
pub(super) fn tasks_in(places: &[Place]) -> u64 {
    places.iter().map(|place| place.members.len() as u64).sum()
}

impl Allocator {
    /// Whether the places can be promised beside what is promised already.
    pub(super) fn can_promise(&self, id: FrameworkId, places: &[Place]) -> bool {
        let pool = Some(&self.frameworks[&id].spec.pool);
        places.iter().all(|place| {
            let Some(account) = self.ledger.account(place.agent) else { return false };
            let promised = plus(&account.promised, place.resources.quantities());
            account.capacity(pool).quantities().contains(&promised)
        })
    }

    /// How much of the places is free now.
    pub(super) fn within_reach(&self, id: FrameworkId, places: &[Place]) -> Quantities {
        let free = |place: &Place| Some(portion(&place.resources, self.ledger.available(id, place.agent)?));
        places.iter().filter_map(free).fold(Quantities::default(), |sum, free| plus(&sum, free.quantities()))
    }

    /// Promises the places in the ledger, and gathers what is free of them.
    pub(super) fn activate(&mut self, held: &mut HeldCapacity) {
        held.is_active = true;
        self.tree.update_reserved(self.frameworks[&held.framework].node, |sum| *sum += &held.reserved);
        for place in &mut held.places {
            *self.ledger.promised_mut(place.agent) += place.resources.quantities();
            self.gather(held.framework, place);
        }
    }

    /// Frees what a place has gathered. It stays promised.
    pub(super) fn scatter(&mut self, id: FrameworkId, place: &mut Place) {
        self.ledger.put_back(id, place.agent, &std::mem::take(&mut place.gathered));
        place.got = Quantities::default();
        self.reindex(place.agent);
    }

    /// Adds to an active place what has come free.
    pub(super) fn gather(&mut self, id: FrameworkId, place: &mut Place) {
        self.ledger.put_back(id, place.agent, &std::mem::take(&mut place.gathered));
        let free = self.ledger.available(id, place.agent).expect("the agent has an account");
        let mut taken = portion(&place.resources, free);
        place.got = taken.quantities().clone();
        if let Some(account) = self.ledger.account(place.agent)
            && !taken.is_empty()
            && free.gpus_suffice_for(&place.resources) == 0
        {
            taken = taken.with(Kind::Gpus, Amount::ZERO);
            taken += &account.gpus_to_hold(free, &place.resources);
        }
        place.gathered = self.ledger.set_aside(id, place.agent, &taken);
        self.reindex(place.agent);
    }

    /// Frees held capacity without telling anybody, for a caller that is about to take it again.
    pub(super) fn deactivate(&mut self, held: &mut HeldCapacity) {
        if std::mem::take(&mut held.is_active) {
            self.tree.update_reserved(self.frameworks[&held.framework].node, |sum| *sum -= &held.reserved);
            for place in &mut held.places {
                *self.ledger.promised_mut(place.agent) -= place.resources.quantities();
                self.scatter(held.framework, place);
            }
        }
    }

    /// Lets those who wait know that capacity which a framework held on these agents is free.
    pub(super) fn announce(&mut self, id: FrameworkId, agents: impl IntoIterator<Item = AgentId>) {
        self.grown.extend(agents);
        self.wake_limited(self.frameworks[&id].node, usize::MAX);
    }

    /// Frees held capacity, and lets those who wait know.
    pub(super) fn loosen(&mut self, held: &mut HeldCapacity) {
        if held.is_active {
            self.deactivate(held);
            self.announce(held.framework, held.agents());
        }
    }

    /// Ends the holds and claims that are `dropped`.
    pub(super) fn drop_held(&mut self, dropped: impl Fn(&HeldCapacity) -> bool) {
        let mut ended = self.holds.extract(&dropped);
        ended.extend(self.preemptions.claims.extract_if(.., |claim| dropped(claim)));
        for mut held in ended {
            self.loosen(&mut held);
            self.wake(held.framework);
        }
    }

    /// Ends the holds and claims for demands that the framework no longer waits for.
    pub(super) fn drop_unwanted_held(&mut self, id: FrameworkId) {
        let has_claim = self.preemptions.claims.iter().any(|claim| claim.framework == id);
        if !has_claim && self.holds.of_framework(id).next().is_none() {
            return;
        }
        let framework = &self.frameworks[&id];
        let wanted: Vec<_> =
            framework.units().filter(|_| framework.takes_offers()).map(|(demand, _)| demand).collect();
        self.drop_held(|held| held.framework == id && !wanted.contains(&Some(held.demand)));
    }

    pub(super) fn held_capacity(&self) -> impl Iterator<Item = &HeldCapacity> {
        self.holds.held_capacity().chain(&self.preemptions.claims)
    }

    /// Offers places whose capacity is free, and says whether it has. It offers none if their parts of GPUs, of which
    /// there are then many of several sizes, cannot be arranged again.
    pub(super) fn offer_places(&mut self, id: FrameworkId, places: &[Place], pass: &mut Pass) -> bool {
        let task = |demand: &DemandId| {
            let shape = self.frameworks[&id].demands[&Some(*demand)].shape;
            self.shapes.requirements(shape).task.as_ref().expect("a declared demand has a shape")
        };
        let mut grants = Vec::new();
        for place in places {
            let mut members = place.members.clone();
            // One that takes any port must not take one that another names.
            members.sort_by_key(|demand| task(demand).ports().count() == 0);
            let mut free = self.ledger.available(id, place.agent).cloned().unwrap_or_default();
            let taken = ledger::take_each(&mut free, &Vec::from_iter(members.iter().map(task)));
            for (demand, resources) in members.into_iter().zip(taken) {
                let Ok(resources) = resources else { return false };
                grants.push(((id, Some(demand), place.agent), resources));
            }
        }
        for (pairing, resources) in grants {
            self.grant(pairing, &resources, pass);
        }
        true
    }
}
