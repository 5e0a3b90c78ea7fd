//! When a driver's run is over, and what that means for its framework.

use std::time::Duration;

use tender_protocol::messages::views::Ending;
use tender_protocol::{FrameworkId, Reason, Status, TaskId, TaskState, Time};
use tracing::info;

use super::{Drivers, Stage, driver_of};
use crate::cluster::View;
use crate::controllers::action::Action;
use crate::controllers::autoscale::Autoscaler;
use crate::state::{Command, DriverEnd};

/// A crash after a run of this length is the first in a row.
const GOOD_RUN: Duration = Duration::from_secs(600);
/// For a driver that cannot be started and has never connected, whose command is most likely wrong.
const RETRIES_OF_UNPROVEN: u32 = 2;
/// How often other room is looked for, for a driver on a draining agent.
const MOVE_INTERVAL: Duration = Duration::from_secs(1);

impl Drivers {
    /// A driver that exits has spoken for its framework. One that is killed has not.
    pub(super) fn verdict_on(
        &self,
        view: &View<'_>,
        Status { task, state, reason, .. }: Status,
    ) -> DriverEnd {
        let (detached, driver) = driver_of(view.registry, task.framework).expect("it is driving");
        let was_long = view.tasks.get(task).is_some_and(|run| run.launched + GOOD_RUN <= view.now);
        let crashes = if was_long { 0 } else { detached.crashes } + u32::from(state == TaskState::Failed);
        let is_unproven = view.registry.frameworks[&task.framework].incarnation == 0;
        let failed = || Ending::Failed(reason.as_ref().map_or(1, Reason::exit_status).max(1));
        let ending = match (state, &reason) {
            (TaskState::Finished, _) => Some(Ending::Finished),
            (TaskState::Failed, Some(Reason::Exited(_))) if !driver.is_supervised => Some(failed()),
            (TaskState::Failed, Some(Reason::CannotStart(_)))
                if is_unproven && crashes > RETRIES_OF_UNPROVEN =>
            {
                Some(failed())
            }
            _ => (crashes > driver.retries).then(failed),
        };
        DriverEnd { task, reason, crashes, ending }
    }

    /// Has another run take this one's place. It is killed once that is stored, and its token useless.
    pub(crate) fn end_run(&mut self, task: TaskId, reason: Option<Reason>) {
        self.store_end(DriverEnd { task, reason, crashes: 0, ending: None });
    }

    pub(super) fn store_end(&mut self, end: DriverEnd) {
        if self.stages.insert(end.task.framework, Stage::Ending) != Some(Stage::Ending) {
            if let Some(reason) = &end.reason {
                info!("the driver {} has ended: {reason}", end.task);
            }
            self.actions.push(Action::Store(Command::EndDriver(end)));
        }
    }

    /// It goes on where it is for as long as it has nowhere else to go.
    pub(crate) fn move_driver_if_drained(
        &mut self,
        view: &mut View<'_>,
        autoscaler: &Autoscaler,
        id: FrameworkId,
    ) {
        let Some((detached, driver)) =
            driver_of(view.registry, id).filter(|(_, driver)| !driver.outstays_drains)
        else {
            return;
        };
        let Some(run) =
            detached.running().filter(|run| view.registry.drain_deadline(run.epoch.agent).is_some())
        else {
            return;
        };
        let (task, demand) = (run.task, autoscaler.off_secondaries(view, driver.demand()));
        // One at a time, or all would count on the same room.
        let stage = self.moved.and_then(|other| self.stages.get(&other));
        if stage.is_none_or(|&stage| stage == Stage::Running) && view.allocator.has_room_for(id, demand) {
            self.moved = Some(id);
            self.end_run(task, Some(Reason::Drained));
        } else {
            // On the second, so that alarms which were set at different times become one.
            let second = Duration::from_secs((view.now + MOVE_INTERVAL).since(Time(0)).as_secs());
            self.alarms.insert((Time(0) + second, id));
        }
    }
}
