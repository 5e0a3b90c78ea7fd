//! The distinct shapes in demand, and what is known about where each could go.
//!
//! A thousand frameworks that wait for the same shape cost one check when an agent gains room.

use std::collections::{BTreeMap, BTreeSet};

use slab::Slab;
use tender_protocol::{
    AgentId, Amount, Constraint, Demand, FrameworkId, Kind, PoolPath, Quantities, Resources, Version,
    VolumeId,
};

use crate::account::{Account, AgentSpec};

/// How many agents a shape remembers as its only candidates before it goes back to searching the index.
const REMEMBERED_AGENTS: usize = 16;
const LEAST_CPUS: Amount = Amount::from_milli(10);
const LEAST_MEM: Amount = Amount::whole(32);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Requirements {
    /// Nothing for an open framework, which takes all the room on an agent.
    pub(crate) task: Option<Resources>,
    pub(crate) constraints: Vec<Constraint>,
    /// The version that an agent must have.
    pub(crate) version: Version,
    /// The lowest pool whose reservations it may use.
    pub(crate) audience: Option<PoolPath>,
}

impl Requirements {
    pub(crate) fn of(demand: &Demand, audience: Option<PoolPath>) -> Self {
        let task = Some(demand.shape.clone());
        Requirements { task, constraints: demand.constraints.clone(), version: demand.version, audience }
    }

    pub(crate) fn is_within(&self, free: &Quantities) -> bool {
        match &self.task {
            Some(resources) => free.contains(resources.quantities()),
            None => free.iter().any(|(kind, amount)| match kind {
                Kind::Cpus => amount >= LEAST_CPUS,
                Kind::Mem => amount >= LEAST_MEM,
                Kind::Disk | Kind::Ports => false,
                _ => true,
            }),
        }
    }

    pub(crate) fn room<'a>(&self, account: &'a Account) -> &'a Resources {
        account.room(self.audience.as_ref())
    }

    pub(crate) fn capacity<'a>(&self, account: &'a Account) -> &'a Resources {
        account.capacity(self.audience.as_ref())
    }

    pub(crate) fn fits(&self, account: &Account) -> bool {
        self.fits_in(self.room(account), &account.spec)
    }

    pub(crate) fn fits_when_idle(&self, account: &Account) -> bool {
        self.fits_in(self.capacity(account), &account.spec)
    }

    pub(crate) fn fits_in(&self, room: &Resources, agent: &AgentSpec) -> bool {
        self.task.as_ref().map_or_else(|| self.is_within(room.quantities()), |task| room.contains(task))
            && self.admits(agent)
    }

    pub(crate) fn admits(&self, agent: &AgentSpec) -> bool {
        self.version <= agent.version && agent.meets(&self.constraints)
    }

    /// Nothing for an open framework's.
    pub(crate) fn quantities(&self) -> Option<&Quantities> {
        self.task.as_ref().map(Resources::quantities)
    }

    fn cpus(&self) -> Amount {
        self.quantities().map_or(Amount::ZERO, |task| task.get(&Kind::Cpus))
    }

    pub(crate) fn volumes(&self) -> impl Iterator<Item = VolumeId> {
        self.task.iter().flat_map(Resources::volumes).copied()
    }

    /// Whether it cares for more than amounts.
    pub(crate) fn is_constrained(&self) -> bool {
        let is_named = self.task.as_ref().is_some_and(names_something);
        is_named || !self.constraints.is_empty() || self.version > Version::FIRST
    }

    /// Leftovers below these are not worth a round trip to an open framework.
    pub(crate) fn least_useful() -> Quantities {
        [(Kind::Cpus, LEAST_CPUS), (Kind::Mem, LEAST_MEM)].into_iter().collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ShapeId(usize);

#[derive(Default)]
pub(crate) struct Shape {
    pub(crate) need: Requirements,
    /// If known, the only agents on which it might fit.
    pub(crate) candidates: Option<Vec<AgentId>>,
    /// Frameworks that want more of it, and take part in the order.
    contenders: BTreeSet<FrameworkId>,
    /// Those that were passed over, and are out of the order until there is new room for it.
    parked: BTreeSet<FrameworkId>,
    /// Whether it is known which of the two it is: possible or impossible.
    is_judged: bool,
    references: usize,
}

#[derive(Default)]
pub(crate) struct Shapes {
    shapes: Slab<Shape>,
    by_need: BTreeMap<Requirements, ShapeId>,
    /// Shapes that have contenders and might fit somewhere.
    hopeful: BTreeSet<ShapeId>,
    /// Those that some agent has room for when it is idle, or may have. The end of a task is nothing to the others.
    /// Both are by their CPUs, so that those that need more than are free are not looked at.
    possible: BTreeSet<(Amount, ShapeId)>,
    impossible: BTreeSet<(Amount, ShapeId)>,
    /// Every amount that some shape needs, ordered by kind and size.
    amounts: BTreeSet<(Kind, Amount, ShapeId)>,
}

impl Shapes {
    pub(crate) fn get(&self, id: ShapeId) -> &Shape {
        &self.shapes[id.0]
    }

    pub(crate) fn need(&self, id: ShapeId) -> &Requirements {
        &self.get(id).need
    }

    pub(crate) fn len(&self) -> usize {
        self.shapes.len()
    }

    /// Each call must be matched by one to [`Shapes::release`].
    pub(crate) fn intern(&mut self, need: Requirements) -> ShapeId {
        let id = *self.by_need.entry(need).or_insert_with_key(|need| {
            let id = ShapeId(self.shapes.insert(Shape { need: need.clone(), ..Shape::default() }));
            self.amounts.extend(amounts(need, id));
            self.possible.insert((need.cpus(), id));
            id
        });
        self.shapes[id.0].references += 1;
        id
    }

    pub(crate) fn release(&mut self, id: ShapeId) {
        self.shapes[id.0].references -= 1;
        if self.shapes[id.0].references == 0 {
            let need = self.shapes.remove(id.0).need;
            self.by_need.remove(&need);
            self.possible.remove(&(need.cpus(), id));
            self.impossible.remove(&(need.cpus(), id));
            for amount in amounts(&need, id) {
                self.amounts.remove(&amount);
            }
        }
    }

    pub(crate) fn enrol(&mut self, id: ShapeId, framework: FrameworkId, parked: bool) {
        let shape = &mut self.shapes[id.0];
        if parked { &mut shape.parked } else { &mut shape.contenders }.insert(framework);
        self.review(id);
    }

    pub(crate) fn leave(&mut self, id: ShapeId, framework: FrameworkId) {
        let shape = &mut self.shapes[id.0];
        shape.contenders.remove(&framework);
        shape.parked.remove(&framework);
        self.review(id);
    }

    pub(crate) fn first_hopeful(&self) -> Option<ShapeId> {
        self.hopeful.first().copied()
    }

    /// Records that the shape fits on none of the agents now.
    pub(crate) fn give_up<'a>(&mut self, id: ShapeId, mut agents: impl Iterator<Item = &'a Account>) {
        let shape = &mut self.shapes[id.0];
        shape.candidates = Some(Vec::new());
        if !std::mem::replace(&mut shape.is_judged, true) && !agents.any(|it| shape.need.fits_when_idle(it)) {
            self.possible.remove(&(shape.need.cpus(), id));
            self.impossible.insert((shape.need.cpus(), id));
        }
        self.review(id);
    }

    /// Notes an agent that is new, or whose reservations have changed.
    pub(crate) fn note_capacity(&mut self, account: &Account) {
        let fits = |(_, id): &(Amount, ShapeId)| self.shapes[id.0].need.fits_when_idle(account);
        self.possible.extend(self.impossible.extract_if(.., fits));
    }

    /// Notes an agent's new room, and adds to `woken` the parked frameworks that might use it.
    pub(crate) fn note_room(&mut self, agent: AgentId, account: &Account, woken: &mut BTreeSet<FrameworkId>) {
        let free = account.free.quantities().get(&Kind::Cpus);
        for &(_, id) in self.possible.range(..=(free, ShapeId(usize::MAX))) {
            let shape = &mut self.shapes[id.0];
            if (shape.candidates.is_none() && shape.parked.is_empty()) || !shape.need.fits(account) {
                continue;
            }
            match &mut shape.candidates {
                Some(candidates) if candidates.contains(&agent) => {}
                Some(candidates) if candidates.len() < REMEMBERED_AGENTS => candidates.push(agent),
                _ => shape.candidates = None,
            }
            woken.append(&mut shape.parked);
            if !shape.contenders.is_empty() {
                self.hopeful.insert(id);
            }
        }
    }

    /// The least of a resource that is of use to anybody.
    pub(crate) fn smallest_need(&self, kind: &Kind) -> Amount {
        let smallest = self.amounts.range((kind.clone(), Amount::ZERO, ShapeId(0))..).next();
        // Open frameworks' needs come first.
        let is_any_open = self.by_need.keys().next().is_some_and(|need| need.task.is_none());
        match smallest {
            Some((needed, amount, _)) if needed == kind && !is_any_open => *amount,
            _ => Amount::from_milli(1),
        }
    }

    fn review(&mut self, id: ShapeId) {
        let shape = &self.shapes[id.0];
        if shape.contenders.is_empty() || shape.candidates.as_ref().is_some_and(Vec::is_empty) {
            self.hopeful.remove(&id);
        } else {
            self.hopeful.insert(id);
        }
    }
}

/// The entries of a shape in [`Shapes::amounts`].
fn amounts(need: &Requirements, id: ShapeId) -> impl Iterator<Item = (Kind, Amount, ShapeId)> {
    need.quantities().into_iter().flat_map(Quantities::iter).map(move |(kind, amount)| (kind, amount, id))
}

pub(crate) fn names_something(resources: &Resources) -> bool {
    resources.ports().count() > 0 || !resources.volumes().is_empty()
}
