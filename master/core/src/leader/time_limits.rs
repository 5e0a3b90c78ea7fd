//! The time limits that a task is given beyond its own, and telling the allocator when it will have ended.

use std::time::Duration;

use tender_protocol::{TaskId, TaskSpec, Waiting, Work};

use super::Core;

/// The longest that a borrower may take to stop once its time is up, since the holder waits for that too.
const BORROWERS_GRACE: Duration = Duration::from_secs(30);

impl Core {
    /// Gives a task its pool's time limit if it has none, and keeps it to the time for which its offers are lent. One
    /// that asks for more than its pool allows is refused, since to cut it short would waste all that it had done.
    pub(super) fn limit_time(
        &mut self,
        task: &mut TaskSpec,
        lent_for: Option<Duration>,
    ) -> Result<(), String> {
        let (Work::Command(process) | Work::Executor(process)) = &mut task.work else {
            if lent_for.is_some() && !task.resources.is_empty() {
                return Err(
                    "its offer has a time limit, which cannot be enforced on a task in an executor".into()
                );
            }
            return Ok(());
        };
        let own = &mut process.supervision.max_time;
        let of_pool = self.allocator.query().max_time_in_pool(task.id.framework);
        if let Some((asked, most)) = own.zip(of_pool).filter(|(asked, most)| asked > most) {
            return Err(Waiting::BeyondMaxTime { asked, most }.explain().cause);
        }
        *own = [*own, of_pool, lent_for].into_iter().flatten().min();
        if lent_for.is_some() {
            process.grace = process.grace.min(BORROWERS_GRACE);
            process.supervision.stop_delay =
                process.supervision.stop_delay.min(BORROWERS_GRACE - process.grace);
        }
        Ok(())
    }

    /// Tells the allocator of the time limit of a live task, if it has one.
    pub(super) fn expect_end(&mut self, id: TaskId, max_time: Option<Duration>) {
        if let Some(max_time) = max_time
            && let Some(task) = self.tasks.get(id).filter(|task| task.is_live())
        {
            self.allocator.expect_end(id, task.epoch.agent, &task.resources, task.launched + max_time);
        }
    }
}
