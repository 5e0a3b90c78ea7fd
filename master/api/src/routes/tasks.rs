//! Tasks. There can be too many for a snapshot, so the leader filters them.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::Deserialize;
use tender_api::when::{TimeZone, When};
use tender_api::{Task, TaskDetail};
use tender_protocol::messages::request::{Request, TaskFilter};
use tender_protocol::messages::views::TaskView;
use tender_protocol::text::Text;
use tender_protocol::{Name, TaskId, TaskState, User};
use tender_sys::Clock;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::caller::{Caller, lookup, query};
use crate::paging::{Listing, Paging};
use crate::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_tasks)).routes(routes!(get_task, kill_task))
}

#[derive(Deserialize, IntoParams)]
#[into_params(names("task"))]
struct Id(
    /// The task's id, such as `fw-7.1.0`.
    #[param(value_type = String)]
    Text<TaskId>,
);

#[derive(Deserialize, IntoParams)]
struct Filter {
    /// Add the tasks that have ended.
    #[serde(default)]
    all: bool,
    /// Only tasks in this state, which may be one that they have ended in.
    #[param(value_type = Option<String>)]
    state: Option<Text<TaskState>>,
    /// Only tasks of the framework with this name or id.
    #[param(value_type = Option<String>)]
    framework: Option<Name>,
    /// Only this user's tasks.
    #[param(value_type = Option<String>)]
    user: Option<User>,
    /// Only tasks that were live then or later, which implies `all`. It is a date, a time or a duration ago, such as
    /// `2027-01-05`, `2027-01-05T14:30` or `7d`, and is in UTC unless it has an offset.
    #[param(value_type = Option<String>)]
    since: Option<Text<When>>,
    /// Only tasks on the agent with this name or id. One that has left the cluster is found only by its id.
    #[param(value_type = Option<String>)]
    agent: Option<Name>,
    /// A part of the task's name.
    #[param(value_type = Option<String>)]
    name: Option<Name>,
    /// The order of the rows; by default, by rising ids.
    #[param(inline)]
    sort: Option<SortKey>,
}

/// `newest` is by falling ids: the latest framework first, and its latest task.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum SortKey {
    Newest,
}

/// List the tasks
#[utoipa::path(get, path = "/api/v1/tasks", tag = "tasks", params(Filter, Paging), responses((status = OK, body = [Task])))]
async fn list_tasks(
    caller: Caller,
    Query(given): Query<Filter>,
    paging: Paging,
) -> Result<Listing<Task>, Problem> {
    let mut filter = TaskFilter {
        ended_too: given.all || given.since.is_some(),
        user: given.user,
        since: given.since.map(|Text(since)| since.start(Clock::start().now(), &TimeZone::UTC)),
        state: given.state.map(|state| state.0),
        name: given.name,
        is_reversed: given.sort.is_some(),
        ..TaskFilter::default()
    };
    if let Some(name) = given.framework {
        filter.framework = Some(query!(caller, Request::FindFramework(name, lookup(true)) => Framework)?);
    }
    if let Some(name) = given.agent {
        filter.agent = Some(match (caller.find_agent(name.clone()).await, name.as_str().parse()) {
            // The history still has the tasks of an agent that has left.
            (Err(_), Ok(id)) if filter.admits_ended() => id,
            (found, _) => found?.id,
        });
    }
    let (caller, filter) = (&caller, &filter);
    let page_after =
        |after| async move { query!(caller, Request::Tasks { after, filter: filter.clone() } => Tasks) };
    Ok(paging.search(page_after, |task: &TaskView| task.id).await?.map(|task| Task::from(&task)))
}

/// Show a task, with its history
#[utoipa::path(get, path = "/api/v1/tasks/{task}", tag = "tasks", params(Id), responses((status = OK, body = TaskDetail)))]
async fn get_task(caller: Caller, Path(Id(Text(task))): Path<Id>) -> Result<Json<TaskDetail>, Problem> {
    Ok(Json(TaskDetail::from(&*query!(caller, Request::Inspect(task) => Task)?)))
}

/// Kill a task
#[utoipa::path(delete, path = "/api/v1/tasks/{task}", tag = "tasks", params(Id), responses((status = NO_CONTENT)))]
async fn kill_task(caller: Caller, Path(Id(Text(task))): Path<Id>) -> Result<StatusCode, Problem> {
    caller.execute(Request::KillTask(task)).await
}
