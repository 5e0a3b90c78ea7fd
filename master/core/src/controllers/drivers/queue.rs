//! The limit on what drivers hold together, the queue of those beyond it, and why a driver waits.
//!
//! A driver gets its place with its first offer, and keeps it until its framework ends. So one that no agent suits
//! takes nobody's place, and one that has crashed never waits behind others while its tasks run.

use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::{
    Constraint, FrameworkId, PoolPath, Priority, Quantities, Refusal, Resources, User, Waiting,
};

use super::{Drivers, Stage, driver_of};
use crate::cluster::View;

/// What makes queued drivers alike. Only the first of a lane declares demand, and the policy ranks those that do.
type Lane = (PoolPath, User, Priority, Resources, Vec<Constraint>);

/// The drivers that have a place under the limit, and those that wait for one.
#[derive(Default)]
pub(super) struct DriverQueue {
    lanes: BTreeMap<Lane, BTreeSet<FrameworkId>>,
    queued: BTreeMap<FrameworkId, Lane>,
    places: BTreeMap<FrameworkId, (PoolPath, Quantities)>,
    /// What the drivers with places hold in each pool with those below it, and in the cluster.
    held: BTreeMap<Option<PoolPath>, Quantities>,
    /// Whether anything has changed that bears on which drivers are to declare demand.
    pub(super) is_stale: bool,
    /// The size of the cluster at the last review.
    total: Quantities,
}

impl DriverQueue {
    pub(super) fn place_of(&self, id: FrameworkId) -> Option<&Quantities> {
        self.places.get(&id).map(|(_, amounts)| amounts)
    }

    pub(super) fn remove(&mut self, id: FrameworkId) {
        self.is_stale = true;
        if let Some(lane) = self.queued.remove(&id)
            && self.lanes.get_mut(&lane).is_some_and(|ids| ids.remove(&id) && ids.is_empty())
        {
            self.lanes.remove(&lane);
        }
        if let Some((pool, amounts)) = self.places.remove(&id) {
            self.change_held(&pool, |held| *held -= &amounts);
        }
    }

    fn change_held(&mut self, pool: &PoolPath, change: impl Fn(&mut Quantities)) {
        for scope in pool.lineage().map(Some).chain([None]) {
            let mut held = self.held.remove(&scope).unwrap_or_default();
            change(&mut held);
            if !held.is_empty() {
                self.held.insert(scope, held);
            }
        }
    }

    /// The first driver of each lane, if anything has changed since the last call.
    pub(super) fn take_review(&mut self, total: &Quantities) -> Option<Vec<FrameworkId>> {
        if self.lanes.is_empty() || !(std::mem::take(&mut self.is_stale) || self.total != *total) {
            return None;
        }
        self.total = total.clone();
        Some(self.lanes.values().filter_map(|ids| ids.first().copied()).collect())
    }
}

impl Drivers {
    /// Gives the framework's driver a place, or else has it queue for one.
    pub(super) fn set_place(&mut self, view: &View<'_>, id: FrameworkId, has_place: bool) {
        let (stored, queue) = (&view.registry.frameworks[&id], &mut self.queue);
        let (spec, Some(driver)) = (stored.spec(), stored.driver()) else { return };
        queue.remove(id);
        if has_place {
            let amounts = driver.resources.quantities();
            queue.change_held(&spec.pool, |held| *held += amounts);
            queue.places.insert(id, (spec.pool, amounts.clone()));
        } else {
            let lane =
                (spec.pool, spec.user, spec.priority, driver.resources.clone(), driver.constraints.clone());
            queue.lanes.entry(lane.clone()).or_default().insert(id);
            queue.queued.insert(id, lane);
        }
    }

    /// The limit that keeps a queued driver from having a place, if any does.
    pub(super) fn blocking_limit(&self, view: &View<'_>, id: FrameworkId) -> Option<Waiting> {
        let (.., resources, _) = self.queue.queued.get(&id)?;
        self.limit_on(view, id, resources)
    }

    /// Checks that a driver which replaces another fits in its place.
    pub(crate) fn check_new_driver(
        &self,
        view: &View<'_>,
        id: FrameworkId,
        resources: &Resources,
    ) -> Result<(), Refusal> {
        let grows = self.queue.place_of(id).is_some_and(|place| !place.contains(resources.quantities()));
        match self.limit_on(view, id, resources).filter(|_| grows) {
            Some(Waiting::DriverLimit { kind, held, limit, .. }) => Err(Refusal::Invalid(format!(
                "its driver cannot grow: others hold {kind}:{held}, and the policy's max_drivers allows {kind}:{limit}"
            ))),
            _ => Ok(()),
        }
    }

    /// The limit of a pool or of the cluster that a driver of this size would exceed.
    fn limit_on(&self, view: &View<'_>, id: FrameworkId, resources: &Resources) -> Option<Waiting> {
        let (queue, total) = (&self.queue, &view.allocator.largest_total());
        let of_pools =
            view.allocator.maximums_above(id).map(|(pool, max)| (Some(pool.clone()), max.to_vec()));
        of_pools.chain([(None, total.iter().collect())]).find_map(|(pool, whole)| {
            let mut held = queue.held.get(&pool)?.clone();
            if let Some(own) = queue.place_of(id) {
                held -= own;
            }
            // Where there is no other, one is let in whatever its size.
            let held = Some(held).filter(|held| !held.is_empty())?;
            let limit = view.policy.max_drivers(&whole.iter().cloned().collect(), total);
            let is_exceeded = |kind: &_| {
                let needed = resources.get(kind);
                needed.milli() > 0 && held.get(kind) + needed > limit.get(kind)
            };
            let kind = whole.into_iter().map(|(kind, _)| kind).find(is_exceeded)?;
            Some(Waiting::DriverLimit { pool, held: held.get(&kind), limit: limit.get(&kind), kind })
        })
    }

    /// Why a framework waits: what the allocator says, in the light of the framework's driver.
    pub(crate) fn explain(
        &self,
        view: &View<'_>,
        id: FrameworkId,
        waiting: Option<Waiting>,
    ) -> Option<Waiting> {
        match (self.stages.get(&id), &waiting) {
            (Some(Stage::Queued), _) => {
                let first =
                    self.queue.lanes[self.queue.queued.get(&id)?].first().filter(|&&first| first != id);
                self.blocking_limit(view, id).or(first.copied().map(Waiting::DriverBehind))
            }
            (Some(Stage::BackingOff(until)), _) => Some(Waiting::DriverCrashed(until.since(view.now))),
            (Some(Stage::Running), Some(Waiting::Busy { .. } | Waiting::Gathering { .. })) => {
                driver_in_the_way(view, id).or(waiting)
            }
            _ => waiting,
        }
    }
}

/// Blames the framework's own driver, if the framework's tasks would fit on that agent without it.
fn driver_in_the_way(view: &View<'_>, id: FrameworkId) -> Option<Waiting> {
    let (detached, driver) = driver_of(view.registry, id)?;
    let host = detached.running()?.epoch.agent;
    let name = &view.registry.agents.get(&host)?.info.name;
    let is_in_the_way = view.allocator.is_kept_out_by(id, host, &driver.resources);
    is_in_the_way.then(|| Waiting::DriverInTheWay(name.clone()))
}
