//! What one framework wants.

use std::collections::BTreeMap;

use tender_protocol::{DemandId, Name, Time, User, Waiting};

use crate::shapes::ShapeId;
use crate::tree::NodeId;

pub(crate) struct Framework {
    pub(crate) node: NodeId,
    pub(crate) user: User,
    /// An open framework has one, without an id.
    pub(crate) wants: BTreeMap<Option<DemandId>, Want>,
    pub(crate) suppressed: bool,
    /// It has been removed, and is kept only until its tasks have ended.
    pub(crate) removed: bool,
    /// Until when it gets no offers, for having let some expire.
    pub(crate) backed_off: Option<Time>,
    /// How many times in a row it has been backed off.
    pub(crate) strikes: u32,
    /// The shapes that list it as a contender or as parked.
    pub(crate) enrolled: Vec<ShapeId>,
}

pub(crate) struct Want {
    pub(crate) shape: ShapeId,
    /// The level that the framework stated.
    pub(crate) tasks: u64,
    /// How many of those its outstanding offers hold.
    pub(crate) offered: u64,
    pub(crate) preferred: Vec<Name>,
    /// Why no agent could ever hold it, as of one version of the set of agents.
    pub(crate) misfit: Option<(u64, Option<Waiting>)>,
}

impl Framework {
    pub(crate) fn new(node: NodeId, user: User) -> Self {
        let (wants, enrolled) = Default::default();
        Framework {
            node,
            user,
            wants,
            suppressed: false,
            removed: false,
            backed_off: None,
            strikes: 0,
            enrolled,
        }
    }

    pub(crate) fn unmet(&self) -> impl Iterator<Item = (Option<DemandId>, &Want)> {
        self.wants.iter().filter(|(_, want)| want.tasks > want.offered).map(|(&demand, want)| (demand, want))
    }

    pub(crate) fn takes_offers(&self) -> bool {
        !self.suppressed && !self.removed && self.backed_off.is_none()
    }
}
