//! The queue of the drivers that have no place, and why a driver waits.
//!
//! A driver gets its place with its first offer, and keeps it while its framework has tasks. So one that no agent
//! suits takes nobody's place, and one that has crashed never waits behind others while its tasks run.

use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::{
    Constraint, FrameworkId, PoolPath, Priority, Quantities, Reason, Refusal, Resources, User, Waiting,
};

use super::places::{Limit, Places};
use super::{Drivers, Stage, driver_of};
use crate::cluster::View;
use crate::state::Detached;

/// What makes queued drivers alike. Only the first of a lane declares demand, and the policy ranks those that do.
type Lane = (PoolPath, User, Priority, Resources, Vec<Constraint>);

/// The drivers that have a place under the limit, and those that wait for one.
#[derive(Default)]
pub(super) struct DriverQueue {
    lanes: BTreeMap<Lane, BTreeSet<FrameworkId>>,
    queued: BTreeMap<FrameworkId, Lane>,
    places: Places,
    /// Whether anything has changed that bears on which drivers are to declare demand.
    pub(super) is_stale: bool,
    /// The size of the cluster at the last review.
    total: Quantities,
}

impl DriverQueue {
    pub(super) fn place_of(&self, id: FrameworkId) -> Option<&Quantities> {
        self.places.of(id)
    }

    pub(super) fn remove(&mut self, id: FrameworkId) {
        self.is_stale = true;
        if let Some(lane) = self.queued.remove(&id)
            && self.lanes.get_mut(&lane).is_some_and(|ids| ids.remove(&id) && ids.is_empty())
        {
            self.lanes.remove(&lane);
        }
        self.places.remove(id);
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
        let Some(driver) = stored.driver().filter(|driver| driver.after.is_empty()) else { return };
        let spec = stored.spec();
        queue.remove(id);
        if has_place {
            queue.places.add(id, spec.pool, spec.user, driver.resources.quantities().clone());
        } else {
            let lane =
                (spec.pool, spec.user, spec.priority, driver.resources.clone(), driver.constraints.clone());
            queue.lanes.entry(lane.clone()).or_default().insert(id);
            queue.queued.insert(id, lane);
        }
    }

    /// Sends drivers back to the queue that have no tasks and are beyond their users' shares of these limits, the
    /// newest first.
    pub(super) fn reclaim_places(&mut self, view: &View<'_>, limits: &BTreeSet<Limit>) {
        for id in Vec::from_iter(self.queue.places.holders()) {
            let is_idle = self.stages.get(&id) == Some(&Stage::Running) && view.tasks.counts_of(id).live == 0;
            let run = view.registry.detached(id).and_then(Detached::running);
            // Until its agents have reported, a new leader does not know which frameworks have tasks.
            if let Some(run) = run.filter(|_| is_idle && !view.agents.is_recovering())
                && self.queue.places.is_in_excess(view, id, limits)
            {
                self.set_place(view, id, false);
                self.end_run(
                    run.task,
                    Some(Reason::Reported(
                        "it had no tasks, and another user's driver needed its place".into(),
                    )),
                );
            }
        }
    }

    /// The limit that keeps a queued driver from having a place, if any does.
    pub(super) fn blocking_limit(&self, view: &View<'_>, id: FrameworkId) -> Option<Waiting> {
        let (.., resources, _) = self.queue.queued.get(&id)?;
        self.queue.places.limit_on(view, id, resources.quantities())
    }

    /// The limits under which a queued driver is kept out by other users' having more than their shares.
    pub(super) fn owed_under(&self, view: &View<'_>, id: FrameworkId) -> Vec<Limit> {
        let Some((.., resources, _)) = self.queue.queued.get(&id) else { return Vec::new() };
        self.queue.places.owed_under(view, id, resources.quantities())
    }

    /// Checks that a driver which replaces another fits in its place.
    pub(crate) fn check_new_driver(
        &self,
        view: &View<'_>,
        id: FrameworkId,
        resources: &Resources,
    ) -> Result<(), Refusal> {
        let grows = self.queue.place_of(id).is_some_and(|place| !place.contains(resources.quantities()));
        match self.queue.places.limit_on(view, id, resources.quantities()).filter(|_| grows) {
            Some(Waiting::DriverLimit { kind, held, limit, .. }) => Err(Refusal::Invalid(format!(
                "its driver cannot grow: other drivers have {kind}:{held}, and the policy's max_drivers allows {kind}:{limit}"
            ))),
            _ => Ok(()),
        }
    }

    /// Why a framework waits: what the allocator says, in the light of the framework's driver.
    pub(crate) fn explain(
        &self,
        view: &View<'_>,
        id: FrameworkId,
        waiting: Option<Waiting>,
    ) -> Option<Waiting> {
        match (self.stages.get(&id), &waiting) {
            (Some(Stage::AwaitingOthers), _) => Some(awaited(view, id)),
            (Some(Stage::Queued), _) => {
                let first =
                    self.queue.lanes[self.queue.queued.get(&id)?].first().filter(|&&first| first != id);
                self.blocking_limit(view, id).or(first.copied().map(Waiting::DriverBehind))
            }
            (Some(Stage::BackingOff(until)), _) => Some(Waiting::DriverCrashed(until.since(view.now))),
            (Some(Stage::Running), Some(cause)) if cause.standing().is_some() => {
                driver_in_the_way(view, id).or(waiting)
            }
            _ => waiting,
        }
    }
}

/// Names the frameworks that this one waits for.
fn awaited(view: &View<'_>, id: FrameworkId) -> Waiting {
    const MOST_NAMED: usize = 8;
    let named = |other| (other, view.registry.frameworks[&other].name.clone());
    let frameworks = view.registry.awaited_by(id).take(MOST_NAMED).map(named).collect();
    Waiting::After { frameworks, count: view.registry.awaited_by(id).count() as u64 }
}

/// Blames the framework's own driver, if the framework's tasks would fit on that agent without it.
fn driver_in_the_way(view: &View<'_>, id: FrameworkId) -> Option<Waiting> {
    let (detached, driver) = driver_of(view.registry, id)?;
    let host = detached.running()?.epoch.agent;
    let name = &view.registry.agents.get(&host)?.info.name;
    let is_in_the_way = view.allocator.is_kept_out_by(id, host, &driver.resources);
    is_in_the_way.then(|| Waiting::DriverInTheWay(name.clone()))
}
