//! Starting the runs of schedules.
//!
//! There is one rule: a run starts once any time has come that no earlier turn covers, and there is room for it. So
//! whatever was due during an election, an outage or an earlier run comes to one run, as soon as that is over.

mod calendar;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::{ScheduleId, Time};
use tracing::warn;

use super::Action;
use crate::cluster::View;
use crate::state::Command;

pub(crate) use calendar::Calendar;

/// How far ahead of the present a turn can be, and still be believed. Beyond that its leader's clock was wrong.
const MOST_AHEAD: Duration = Duration::from_secs(24 * 3600);

/// The controller of schedules.
#[derive(Default)]
pub(crate) struct Schedules {
    plans: BTreeMap<ScheduleId, Plan>,
    /// When each schedule is due that has room for a run, and has not yet proposed it.
    alarms: BTreeSet<(Time, ScheduleId)>,
    pub(super) actions: Vec<Action>,
}

/// A schedule's next turn.
#[derive(Clone, Copy)]
struct Plan {
    turn: u64,
    due: Time,
}

impl Schedules {
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.alarms.first().map(|&(due, _)| due)
    }

    pub(crate) fn next_due(&self, id: ScheduleId) -> Option<Time> {
        self.plans.get(&id).map(|plan| plan.due)
    }

    /// Plans the next turn of a schedule that is new to this leader, has changed or has ended.
    pub(crate) fn review(&mut self, view: &View<'_>, id: ScheduleId) {
        if let Some(plan) = self.plans.remove(&id) {
            self.alarms.remove(&(plan.due, id));
        }
        let Ok(schedule) = view.registry.schedule(id) else { return };
        let calendar = Calendar::of(&schedule.timetable).inspect_err(|why| warn!("{id} cannot run: {why}"));
        let covered = if schedule.covered > view.now + MOST_AHEAD { view.now } else { schedule.covered };
        let Some(due) = calendar.ok().and_then(|calendar| calendar.next_after(covered)) else { return };
        self.plans.insert(id, Plan { turn: schedule.turns, due });
        if schedule.has_room() {
            self.alarms.insert((due, id));
        }
    }

    /// Proposes the runs that are due.
    pub(crate) fn advance(&mut self, now: Time) {
        while let Some(&(_, schedule)) = self.alarms.first().filter(|&&(due, _)| due <= now) {
            self.alarms.pop_first();
            self.actions.push(Action::Store(Command::StartRun {
                schedule,
                turn: self.plans[&schedule].turn,
                at: now,
            }));
        }
    }
}
