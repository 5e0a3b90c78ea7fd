//! Schedules.

use serde::Serialize;
use tender_protocol::messages::schedules::{ScheduleView, ScheduledRun};
use tender_protocol::messages::views::{FrameworkState, FrameworkView};
use utoipa::ToSchema;

use super::{framework_state, framework_status, text, timestamp};

/// A job that the masters submit again and again.
#[derive(Serialize, ToSchema)]
pub struct Schedule {
    pub id: String,
    /// The name of the schedule, and of each of its runs.
    pub name: String,
    pub user: String,
    pool: String,
    /// The cron expression.
    pub schedule: String,
    pub timezone: String,
    /// Whether a run starts while earlier ones are live.
    overlap: bool,
    #[schema(format = DateTime)]
    submitted: String,
    /// When the next run is due. That is in the past while an earlier run holds it up.
    #[schema(format = DateTime)]
    pub next: Option<String>,
    /// The number of runs that it has started.
    pub runs: u64,
    /// The id of the latest run's framework.
    pub last_run: Option<String>,
    #[schema(format = DateTime)]
    last_started: Option<String>,
    /// The latest run's state: `live`, and at the end as a framework's.
    pub last_state: Option<&'static str>,
    /// The latest run's status, as a framework's.
    pub last_status: Option<&'static str>,
    /// Why the run that was due last could not be submitted, if it could not.
    pub fault: Option<String>,
}

impl Schedule {
    /// `live` has the live frameworks, in the order of their ids.
    pub fn new(schedule: &ScheduleView, live: &[FrameworkView]) -> Self {
        let state = |run: ScheduledRun| {
            run.ending.map_or("live", |ending| framework_state(FrameworkState::Ended(ending)))
        };
        let status = |run: ScheduledRun| match live.binary_search_by_key(&run.id, |framework| framework.id) {
            Ok(index) if run.ending.is_none() => framework_status(&live[index]),
            _ => state(run),
        };
        Schedule {
            id: schedule.id.to_string(),
            name: schedule.name.to_string(),
            user: schedule.user.to_string(),
            pool: schedule.pool.to_string(),
            schedule: schedule.timetable.cron.clone(),
            timezone: schedule.timetable.zone.clone(),
            overlap: schedule.timetable.may_overlap,
            submitted: timestamp(schedule.submitted),
            next: schedule.next.map(timestamp),
            runs: schedule.runs,
            last_run: text(schedule.last_run.map(|run| run.id)),
            last_started: schedule.last_run.map(|run| timestamp(run.at)),
            last_state: schedule.last_run.map(state),
            last_status: schedule.last_run.map(status),
            fault: schedule.fault.clone(),
        }
    }
}
