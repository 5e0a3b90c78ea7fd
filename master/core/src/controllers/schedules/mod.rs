//! Starting the runs of schedules.
//!
//! There is one rule: a run starts once any time has come that no earlier turn covers, and there is room for it. So
//! whatever was due during an election, an outage or an earlier run comes to one run, as soon as that is over.

mod calendar;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_policy::Applicant;
use tender_protocol::messages::request::Rights;
use tender_protocol::{Refusal, ScheduleId, Time};
use tracing::warn;

use super::Action;
use crate::cluster::View;
use crate::state::{Command, SubmittedFramework};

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
    pub(crate) fn advance(&mut self, view: &View<'_>) {
        while let Some(&(_, schedule)) = self.alarms.first().filter(|&&(due, _)| due <= view.now) {
            self.alarms.pop_first();
            let (turn, refusal) = (self.plans[&schedule].turn, check_run(view, schedule).err());
            self.actions.push(Action::Store(Command::StartRun { schedule, turn, at: view.now, refusal }));
        }
    }
}

/// Checks that a schedule's owner could submit its run now. The policy may have changed since it was made.
fn check_run(view: &View<'_>, id: ScheduleId) -> Result<(), Refusal> {
    let SubmittedFramework { framework, submitter, .. } = &view.registry.schedule(id)?.template;
    view.frameworks.check_room_for(&framework.user)?;
    view.policy.check_exists(&framework.pool)?;
    // An operator may submit anywhere, and one who revokes a token can spare its schedules.
    let Some(Rights::User { groups, .. }) = view.registry.tokens.get(submitter).map(|token| &token.rights)
    else {
        return Ok(());
    };
    let labels = &Default::default();
    let applicant = Applicant { user: &framework.user, groups, is_operator: false, requested: None, labels };
    view.policy.check_submitter(&applicant, &framework.pool)
}
