//! What one framework wants.

use std::cell::Cell;
use std::collections::BTreeMap;

use tender_protocol::{
    AgentId, DemandId, GangTimeout, Name, PoolPath, Priority, Time, User, Version, Waiting,
};

use crate::shapes::ShapeId;
use crate::tree::NodeId;

/// What the allocator needs to know of a framework.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameworkSpec {
    /// Breaks the last ties.
    pub name: Name,
    /// Whom it acts for.
    pub user: User,
    /// Whose share it uses.
    pub pool: PoolPath,
    /// For the orders that go by it, and for `max_running`.
    pub priority: Priority,
}

pub(crate) type Enrolled = smallvec::SmallVec<[ShapeId; 2]>;

pub(crate) struct Framework {
    pub(crate) node: NodeId,
    pub(crate) spec: FrameworkSpec,
    /// An open framework has one, without an id.
    pub(crate) wants: BTreeMap<Option<DemandId>, DeclaredDemand>,
    /// By the id of the first demand of each.
    pub(crate) gangs: BTreeMap<DemandId, GangState>,
    /// The least that its gangs ask of agents, once one has been launched on too old an agent.
    pub(crate) version_for_gangs: Version,
    /// No `max_running` holds it back.
    pub(crate) is_admitted: bool,
    pub(crate) suppressed: bool,
    /// It has been removed, and is kept only until its tasks have ended.
    pub(crate) removed: bool,
    /// Until when it gets no offers, for having let some expire.
    pub(crate) backed_off: Option<Time>,
    /// How many times in a row it has been backed off.
    pub(crate) strikes: u32,
    /// The shapes that list it as a contender or as parked.
    pub(crate) enrolled: Enrolled,
    pub(crate) is_parked: bool,
    pub(crate) declines: Declines,
}

/// A framework that turns room down is not waiting: nothing is held or preempted for it.
#[derive(Default)]
pub(crate) struct Declines {
    pub(crate) not_waiting_until: Time,
    /// It was offered room that was held or cleared for it, and has launched nothing since.
    pub(crate) was_favoured: bool,
    /// How often in a row it has wasted such room.
    pub(crate) wasted: u32,
}

#[derive(Default)]
pub(crate) struct DeclaredDemand {
    pub(crate) shape: ShapeId,
    /// The level that the framework stated.
    pub(crate) tasks: u64,
    /// How many of those its outstanding offers hold.
    pub(crate) offered: u64,
    pub(crate) preferred: Vec<Name>,
    pub(crate) gang: Option<DemandId>,
    /// When it was last granted something, or began to wait.
    pub(crate) since: Time,
    /// How its holds have fared since then.
    pub(crate) stalls: Stalls,

    /// An agent that could hold it when idle, as of one version of the set of agents.
    pub(crate) home: Cell<(u64, Option<AgentId>)>,
    /// Why no agent could, as of one version.
    pub(crate) misfit: Option<(u64, Waiting)>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Stalls {
    pub(crate) count: u32,
    /// Nothing is held for it before then.
    pub(crate) rests_until: Time,
}

#[derive(Default)]
pub(crate) struct GangState {
    pub(crate) demands: Vec<DemandId>,
    pub(crate) timeout: Option<GangTimeout>,
    pub(crate) deadline: Option<Time>,
    /// How many members there was room for at its last turn.
    pub(crate) placed: u64,
    /// How many the agents could hold when idle, as of one version of the set of agents.
    pub(crate) capacity: Cell<Option<(u64, u64)>>,
}

impl DeclaredDemand {
    pub(crate) fn new(shape: ShapeId, tasks: u64, preferred: Vec<Name>, since: Time) -> Self {
        DeclaredDemand { shape, tasks, preferred, since, ..DeclaredDemand::default() }
    }

    pub(crate) fn unmet(&self) -> u64 {
        self.tasks.saturating_sub(self.offered)
    }
}

impl Framework {
    pub(crate) fn new(node: NodeId, spec: FrameworkSpec) -> Self {
        Framework {
            node,
            spec,
            version_for_gangs: Version::FIRST,
            wants: BTreeMap::new(),
            gangs: BTreeMap::new(),
            is_admitted: false,
            suppressed: false,
            removed: false,
            backed_off: None,
            strikes: 0,
            enrolled: Enrolled::new(),
            is_parked: false,
            declines: Declines::default(),
        }
    }

    pub(crate) fn unmet(&self) -> impl Iterator<Item = (Option<DemandId>, &DeclaredDemand)> {
        self.wants.iter().filter(|(_, want)| want.unmet() > 0).map(|(&demand, want)| (demand, want))
    }

    /// Like [`Framework::unmet`], with each gang once, under its first demand.
    pub(crate) fn asks(&self) -> impl Iterator<Item = (Option<DemandId>, &DeclaredDemand)> {
        self.unmet().filter(|(demand, want)| want.gang.is_none_or(|gang| Some(gang) == *demand))
    }

    pub(crate) fn want_mut(&mut self, demand: DemandId) -> Option<&mut DeclaredDemand> {
        self.wants.get_mut(&Some(demand))
    }

    /// Whether it would take room for its demand.
    pub(crate) fn is_waiting(&self, now: Time) -> bool {
        self.takes_offers() && self.declines.not_waiting_until <= now
    }

    pub(crate) fn takes_offers(&self) -> bool {
        self.is_admitted && !self.suppressed && !self.removed && self.backed_off.is_none()
    }
}
