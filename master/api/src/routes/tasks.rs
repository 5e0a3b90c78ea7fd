//! Tasks. There can be too many for a snapshot, so the leader filters them.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::Deserialize;
use tender_api::when::{TimeZone, When};
use tender_api::{Task, TaskDetail};
use tender_protocol::messages::request::{Request, TaskFilter};
use tender_protocol::messages::views::{Page, TaskView};
use tender_protocol::text::Text;
use tender_protocol::{Name, TaskId, TaskState, User};
use tender_sys::Clock;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, Search};
use crate::caller::{Caller, lookup, query};
use crate::paging::{Listing, Paging, merge};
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
    /// Only tasks in one of these states, with commas between. They may be states that tasks have ended in.
    state: Option<String>,
    /// Only tasks of the framework with this name or id.
    #[param(value_type = Option<String>)]
    framework: Option<Name>,
    /// A part of the name of the tasks' framework, in any case.
    search: Option<String>,
    /// If false, leave drivers out, as a framework's counts of tasks do.
    drivers: Option<bool>,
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

/// Which tasks a request asks for.
struct Selection {
    /// What the leader filters by, but for the state.
    filter: TaskFilter,
    /// The leader takes one state at a time, or `None` for any.
    states: Vec<Option<TaskState>>,
    search: Search,
    drivers_too: bool,
}

impl Selection {
    /// Reads one of the leader's pages for each state, and keeps the tasks that are selected.
    async fn page_after(
        &self,
        caller: &Caller,
        after: Option<TaskId>,
    ) -> Result<Page<TaskView, TaskId>, Problem> {
        let mut pages = Vec::new();
        for &state in &self.states {
            let filter = TaskFilter { state, ..self.filter.clone() };
            pages.push(query!(caller, Request::Tasks { after, filter } => Tasks)?);
        }
        let mut page = merge(pages, |task| task.id, self.filter.is_reversed);
        // A framework that is not sought can have millions of tasks, so the rest of them are skipped.
        if let (Some(next), Some(last)) = (&mut page.next, page.rows.last())
            && next.framework == last.id.framework
            && !self.is_sought(last)
        {
            let (first_id, last_id) = TaskId::all_of(next.framework).into_inner();
            *next = if self.filter.is_reversed { first_id } else { last_id };
        }
        page.rows.retain(|task| self.is_sought(task) && (self.drivers_too || !task.id.is_driver()));
        Ok(page)
    }

    fn is_sought(&self, task: &TaskView) -> bool {
        self.search.is_in(|| [task.framework_name.as_ref().map(Name::to_string).unwrap_or_default()])
    }
}

fn parse_states(list: Option<&str>) -> Result<Vec<Option<TaskState>>, Problem> {
    let Some(list) = list else { return Ok(vec![None]) };
    let mut states = Vec::new();
    for word in list.split(',') {
        let state = Some(word.trim().parse()?);
        if !states.contains(&state) {
            states.push(state);
        }
    }
    // The live states are asked for first, so that a task that ends meanwhile is still found.
    states.sort_by_key(|state| state.is_some_and(TaskState::is_terminal));
    Ok(states)
}

/// List the tasks
#[utoipa::path(get, path = "/api/v1/tasks", tag = "tasks", params(Filter, Paging), responses((status = OK, body = [Task])))]
async fn list_tasks(
    caller: Caller,
    Query(given): Query<Filter>,
    paging: Paging,
) -> Result<Listing<Task>, Problem> {
    let states = parse_states(given.state.as_deref())?;
    let mut filter = TaskFilter {
        ended_too: given.all || given.since.is_some(),
        user: given.user,
        since: given.since.map(|Text(since)| since.start(Clock::start().now(), &TimeZone::UTC)),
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
            (Err(_), Ok(id))
                if states.iter().any(|&state| TaskFilter { state, ..filter.clone() }.admits_ended()) =>
            {
                id
            }
            (found, _) => found?.id,
        });
    }
    let selection = Selection {
        filter,
        states,
        search: Search::new(given.search.as_deref()),
        drivers_too: given.drivers != Some(false),
    };
    let page_after = |after| selection.page_after(&caller, after);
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
