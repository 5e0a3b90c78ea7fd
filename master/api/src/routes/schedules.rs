//! Schedules. One is made as a job is, with the key `schedule`.

use axum::extract::Path;
use axum::http::StatusCode;
use serde::Deserialize;
use tender_api::Schedule;
use tender_protocol::Name;
use tender_protocol::messages::request::Request;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use crate::caller::{Caller, all_pages, lookup, query};
use crate::paging::{Listing, Paging};
use crate::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_schedules)).routes(routes!(kill_schedule))
}

#[derive(Deserialize, IntoParams)]
#[into_params(names("schedule"))]
struct NameOrId(
    /// The schedule's name or id.
    #[param(value_type = String)]
    Name,
);

/// List the schedules
#[utoipa::path(get, path = "/api/v1/schedules", tag = "frameworks", params(Paging), responses((status = OK, body = [Schedule])))]
async fn list_schedules(caller: Caller, paging: Paging) -> Result<Listing<Schedule>, Problem> {
    let schedules = all_pages!(caller, |after| Request::Schedules(after) => Schedules)?;
    let live = caller.frameworks(false).await?;
    Ok(paging.by_id(schedules, |schedule| schedule.id)?.map(|schedule| Schedule::new(&schedule, &live)))
}

/// End a schedule, and kill its live runs
#[utoipa::path(delete, path = "/api/v1/schedules/{schedule}", tag = "frameworks", params(NameOrId), responses((status = NO_CONTENT)))]
async fn kill_schedule(caller: Caller, Path(NameOrId(name)): Path<NameOrId>) -> Result<StatusCode, Problem> {
    let found = query!(caller, Request::FindSchedule(name.clone(), lookup(false)) => Schedule)?;
    let schedule = found.ok_or_else(|| Problem::not_found(format!("you have no schedule {name}")))?;
    caller.execute(Request::KillSchedule(schedule.id)).await
}
