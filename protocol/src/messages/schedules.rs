//! Schedules, which submit a detached framework again and again.

use serde::{Deserialize, Serialize};

use super::views::Ending;
use crate::{FrameworkId, Name, PoolPath, ScheduleId, Time, User};

/// When a schedule's runs are due.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timetable {
    /// A cron expression of five fields, or six with the seconds first.
    pub cron: String,
    /// The time zone in which it is read, such as `Europe/Berlin`.
    pub zone: String,
    /// Whether a run starts while earlier ones are live. Otherwise it waits for them to end.
    pub may_overlap: bool,
}

impl Timetable {
    /// A timetable in UTC, whose runs do not overlap. The leader checks it when it is submitted.
    pub fn new(cron: impl Into<String>) -> Self {
        Timetable { cron: cron.into(), zone: "UTC".into(), may_overlap: false }
    }

    /// Reads the expression in this time zone of the IANA database.
    #[must_use]
    pub fn zone(self, zone: impl Into<String>) -> Self {
        Timetable { zone: zone.into(), ..self }
    }

    /// Says whether a run may start while earlier ones are live.
    #[must_use]
    pub fn overlap(self, may_overlap: bool) -> Self {
        Timetable { may_overlap, ..self }
    }
}

/// A schedule, as listings show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduleView {
    /// The id that the cluster has given the schedule.
    pub id: ScheduleId,
    /// The name of the schedule, and of each of its runs.
    pub name: Name,
    /// The user that its runs belong to.
    pub user: User,
    /// The pool of its runs.
    pub pool: PoolPath,
    /// When its runs are due.
    pub timetable: Timetable,
    /// When it was submitted.
    pub submitted: Time,
    /// When the next run is due. That is in the past while an earlier run holds it up.
    pub next: Option<Time>,
    /// How many runs it has started.
    pub runs: u64,
    /// The latest of those.
    pub last_run: Option<ScheduledRun>,
    /// Why the run that was due last could not be submitted, if it could not.
    pub fault: Option<String>,
}

/// A framework that a schedule has submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduledRun {
    /// The framework.
    pub id: FrameworkId,
    /// When it was submitted.
    pub at: Time,
    /// How it has ended, if it has.
    pub ending: Option<Ending>,
}
