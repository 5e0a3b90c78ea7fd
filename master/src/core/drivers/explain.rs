//! Why a detached framework waits.

use tender_protocol::{FrameworkId, Resources, Waiting};

use super::Stage;
use crate::core::Core;

impl Core {
    /// What the allocator says, put in the light of the framework's driver.
    pub(in crate::core) fn why_with_driver(
        &self,
        id: FrameworkId,
        waiting: Option<Waiting>,
    ) -> Option<Waiting> {
        match (self.drivers.stages.get(&id), &waiting) {
            (Some(Stage::Queued), _) => self.why_queued(id),
            (Some(Stage::Resting(until)), _) => Some(Waiting::DriverCrashed(until.since(self.now))),
            (Some(Stage::Running), Some(Waiting::Busy { shape, .. } | Waiting::Gathering { shape, .. })) => {
                self.driver_in_the_way(id, shape).or(waiting)
            }
            _ => waiting,
        }
    }

    fn driver_in_the_way(&self, id: FrameworkId, shape: &Resources) -> Option<Waiting> {
        let (detached, driver) = self.driver_of(id)?;
        let host = detached.running()?.tenure.agent;
        let info = &self.registry.agents.get(&host)?.info;
        let mut left = info.total.clone();
        left.take(&driver.resources)?;
        let mut others =
            self.registry.agents.iter().filter(|&(&agent, it)| agent != host && it.lost.is_none());
        let is_blocked = info.total.contains(shape) && !left.contains(shape);
        (is_blocked && !others.any(|(_, it)| it.info.total.contains(shape)))
            .then(|| Waiting::DriverInTheWay(info.name.clone()))
    }
}
