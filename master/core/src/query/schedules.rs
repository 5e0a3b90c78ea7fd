//! Listing schedules, and which one a name means.

use std::ops::Bound::{Excluded, Unbounded};

use tender_protocol::messages::request::{Lookup, Rights};
use tender_protocol::messages::schedules::ScheduleView;
use tender_protocol::messages::views::Page;
use tender_protocol::{Name, Refusal, ScheduleId};

use super::page;
use crate::cluster::View;
use crate::controllers::Controllers;
use crate::state::Registry;

pub(crate) fn list_schedules(
    view: &View<'_>,
    controllers: &Controllers,
    after: Option<ScheduleId>,
) -> Page<ScheduleView, ScheduleId> {
    let rest = view.registry.schedules.range((after.map_or(Unbounded, Excluded), Unbounded));
    page(rest.map(|(&id, _)| (id, ())), |id, ()| schedule_view(view, controllers, id))
}

pub(crate) fn schedule_view(
    view: &View<'_>,
    controllers: &Controllers,
    id: ScheduleId,
) -> Option<ScheduleView> {
    let schedule = view.registry.schedules.get(&id)?;
    let framework = &schedule.template.framework;
    Some(ScheduleView {
        id,
        name: framework.name.clone(),
        user: framework.user.clone(),
        pool: framework.pool.clone(),
        timetable: schedule.timetable.clone(),
        submitted: framework.submitted,
        next: controllers.schedules.next_due(id),
        runs: schedule.runs,
        last_run: schedule.last_run,
        fault: schedule.fault.clone(),
    })
}

/// The schedule that an id or a name means, if it does not mean a framework. As with frameworks, the caller's own
/// come first, and a user's name never means another user's.
pub(crate) fn find_schedule(
    registry: &Registry,
    name: &Name,
    rights: &Rights,
    lookup: &Lookup,
) -> Result<Option<ScheduleId>, Refusal> {
    if let Ok(id) = name.as_str().parse() {
        return registry.schedule(id).map(|_| Some(id));
    }
    let caller = if *rights == Rights::Operator { lookup.login.as_ref() } else { rights.user() };
    let schedules = registry.schedules.iter().map(|(&id, schedule)| (id, &schedule.template.framework));
    let mut schedules = Vec::from_iter(schedules.filter(|(_, run)| run.name == *name));
    // A schedule's own runs have its name, and go with it.
    let jobs = registry
        .frameworks
        .iter()
        .filter(|(_, job)| job.name == *name && job.ending.is_none() && job.schedule.is_none());
    let mut jobs = Vec::from_iter(jobs.map(|(&id, job)| (id, job)));
    let has_own = schedules
        .iter()
        .map(|(_, run)| run)
        .chain(jobs.iter().map(|(_, job)| job))
        .any(|it| Some(&it.user) == caller);
    if has_own || rights.user().is_some() {
        schedules.retain(|(_, run)| Some(&run.user) == caller);
        jobs.retain(|(_, job)| Some(&job.user) == caller);
    }
    match (&schedules[..], jobs.first()) {
        ([], _) => Ok(None),
        ([(id, _)], None) => Ok(Some(*id)),
        ([(id, _)], Some((job, _))) => Err(Refusal::Invalid(format!(
            "both the schedule {id} and the framework {job} are named {name}; give an id"
        ))),
        (several, _) => {
            let count = several.len();
            Err(Refusal::Invalid(format!(
                "{count} schedules are named {name}; give an id from `tender schedules`"
            )))
        }
    }
}
