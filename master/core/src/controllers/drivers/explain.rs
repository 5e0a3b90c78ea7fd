//! Why a detached framework waits.

use tender_protocol::{FrameworkId, Waiting};

use super::{Drivers, Stage, driver_of};
use crate::cluster::View;

impl Drivers {
    /// What the allocator says, put in the light of the framework's driver.
    pub(crate) fn why_with_driver(
        &self,
        view: &View<'_>,
        id: FrameworkId,
        waiting: Option<Waiting>,
    ) -> Option<Waiting> {
        match (self.stages.get(&id), &waiting) {
            (Some(Stage::Queued), _) => self.why_queued(view, id),
            (Some(Stage::Resting(until)), _) => Some(Waiting::DriverCrashed(until.since(view.now))),
            (Some(Stage::Running), Some(Waiting::Busy { .. } | Waiting::Gathering { .. })) => {
                self.driver_in_the_way(view, id).or(waiting)
            }
            _ => waiting,
        }
    }

    fn driver_in_the_way(&self, view: &View<'_>, id: FrameworkId) -> Option<Waiting> {
        let (detached, driver) = driver_of(view.registry, id)?;
        let host = detached.running()?.epoch.agent;
        let name = &view.registry.agents.get(&host)?.info.name;
        view.allocator
            .is_kept_out_by(id, host, &driver.resources)
            .then(|| Waiting::DriverInTheWay(name.clone()))
    }
}
