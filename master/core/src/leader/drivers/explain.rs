//! Why a detached framework waits.

use tender_protocol::{FrameworkId, Waiting};

use super::Stage;
use crate::leader::Core;

impl Core {
    /// What the allocator says, put in the light of the framework's driver.
    pub(in crate::leader) fn why_with_driver(
        &self,
        id: FrameworkId,
        waiting: Option<Waiting>,
    ) -> Option<Waiting> {
        match (self.drivers.stages.get(&id), &waiting) {
            (Some(Stage::Queued), _) => self.why_queued(id),
            (Some(Stage::Resting(until)), _) => Some(Waiting::DriverCrashed(until.since(self.now))),
            (Some(Stage::Running), Some(Waiting::Busy { .. } | Waiting::Gathering { .. })) => {
                self.driver_in_the_way(id).or(waiting)
            }
            _ => waiting,
        }
    }

    fn driver_in_the_way(&self, id: FrameworkId) -> Option<Waiting> {
        let (detached, driver) = self.driver_of(id)?;
        let host = detached.running()?.tenure.agent;
        let name = &self.registry.agents.get(&host)?.info.name;
        self.allocator
            .is_kept_out_by(id, host, &driver.resources)
            .then(|| Waiting::DriverInTheWay(name.clone()))
    }
}
