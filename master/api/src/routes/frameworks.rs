//! Frameworks and services: what runs, what waits and why, and operators' changes.

use std::cmp::Reverse;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tender_api::{Address, ENDED_STATES, Framework, LIVE_STATES, Service, Why, framework_state};
use tender_protocol::messages::request::{Override, Request};
use tender_protocol::messages::views::{FrameworkState, FrameworkView};
use tender_protocol::text::Text;
use tender_protocol::{Name, PoolPath, Priority, User};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Body, Routes, Search, one_of};
use crate::caller::{Caller, all_pages, lookup, query};
use crate::paging::{Listing, Paging};
use crate::problem::Problem;
use crate::stats::{dominant_share, is_waiting};

/// How many frameworks are explained at a time. Each is a request of its own, as its answer may look at every agent.
const CONCURRENT_WHYS: usize = 25;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_frameworks))
        .routes(routes!(get_framework, kill_framework))
        .routes(routes!(move_framework, move_framework_back))
        .routes(routes!(set_priority, clear_priority))
        .routes(routes!(list_services))
        .routes(routes!(list_addresses))
}

#[derive(Deserialize, IntoParams)]
#[into_params(names("framework"))]
struct NameOrId(
    /// The framework's name or id.
    #[param(value_type = String)]
    Name,
);

#[derive(Deserialize, IntoParams)]
struct Filter {
    /// Add the frameworks that have ended lately.
    #[serde(default)]
    all: bool,
    /// Only frameworks in this state, which may be one that they have ended in.
    state: Option<String>,
    /// Only frameworks in this pool, or in one below it.
    #[param(value_type = Option<String>)]
    pool: Option<PoolPath>,
    /// Only this user's frameworks.
    #[param(value_type = Option<String>)]
    user: Option<User>,
    /// If true, only frameworks that have pending tasks or no scheduler. If false, only the others.
    waiting: Option<bool>,
    /// A part of the id, name, user or pool, in any case.
    search: Option<String>,
    /// The order of the rows; by default, by id. Numbers have the largest first. `share` is a framework's largest
    /// fraction of any resource.
    #[param(inline)]
    sort: Option<SortKey>,
    /// Add to each framework what it waits for.
    #[serde(default)]
    why: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum SortKey {
    Newest,
    Name,
    User,
    Pool,
    Priority,
    Finished,
    Running,
    Pending,
    Share,
}

/// List the frameworks
#[utoipa::path(get, path = "/api/v1/frameworks", tag = "frameworks", params(Filter, Paging), responses((status = OK, body = [Framework])))]
async fn list_frameworks(
    caller: Caller,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Listing<Framework>, Problem> {
    let states = [LIVE_STATES, ENDED_STATES];
    let state = filter.state.as_deref().map(|state| one_of(states.as_flattened(), state)).transpose()?;
    let all = caller.frameworks(state.map_or(filter.all, |state| ENDED_STATES.contains(&state))).await?;
    let search = Search::new(filter.search.as_deref());
    let is_match = |view: &&FrameworkView| {
        let FrameworkView { id, name, user, pool, .. } = view;
        state.is_none_or(|state| state == framework_state(view.state))
            && filter.pool.as_ref().is_none_or(|above| pool.is_within(above))
            && filter.user.as_ref().is_none_or(|wanted| user == wanted)
            && filter.waiting.is_none_or(|waiting| waiting == is_waiting(view))
            && search.is_in(|| [id.to_string(), name.to_string(), user.to_string(), pool.to_string()])
    };
    let mut frameworks: Vec<_> = all.iter().filter(is_match).collect();
    let page = match filter.sort {
        None => paging.by_id(frameworks, |framework| framework.id)?,
        Some(order) => {
            sort(&caller, &mut frameworks, order).await?;
            paging.by_position(frameworks)?
        }
    };
    let queries: Vec<_> = page.rows.iter().filter(|_| filter.why).map(|view| why(&caller, view)).collect();
    let mut reasons =
        stream::iter(queries).buffered(CONCURRENT_WHYS).try_collect::<Vec<_>>().await?.into_iter();
    Ok(page.map(|framework| Framework::from(framework).with_why(reasons.next())))
}

async fn sort(caller: &Caller, frameworks: &mut [&FrameworkView], order: SortKey) -> Result<(), Problem> {
    match order {
        SortKey::Newest => frameworks.reverse(),
        SortKey::Name => frameworks.sort_by_key(|view| &view.name),
        SortKey::User => frameworks.sort_by_key(|view| &view.user),
        SortKey::Pool => frameworks.sort_by_key(|view| &view.pool),
        SortKey::Priority => frameworks.sort_by_key(|view| Reverse(view.priority)),
        SortKey::Finished => frameworks.sort_by_key(|view| Reverse(view.finished)),
        SortKey::Running => frameworks.sort_by_key(|view| Reverse(view.running)),
        SortKey::Pending => frameworks.sort_by_key(|view| Reverse(view.pending)),
        SortKey::Share => {
            let total = query!(caller, Request::Totals => Totals)?.total;
            frameworks.sort_by_cached_key(|view| Reverse(dominant_share(&view.used, &total).to_bits()));
        }
    }
    Ok(())
}

/// Asks the leader what a framework waits for, unless it has ended.
async fn why(caller: &Caller, framework: &FrameworkView) -> Result<Why, Problem> {
    let waiting = match framework.state {
        FrameworkState::Ended(_) => None,
        _ => query!(caller, Request::Why(framework.id) => Why)?,
    };
    Ok(Why::new(framework, waiting))
}

/// A framework, with the runs of its driver.
#[derive(Serialize, ToSchema)]
struct FrameworkDetail {
    #[serde(flatten)]
    framework: Framework,
    /// The latest runs of the driver, the oldest first.
    driver_runs: Vec<DriverRun>,
}

/// One run of a detached framework's driver.
#[derive(Serialize, ToSchema)]
struct DriverRun {
    /// The id of the driver's task.
    task: String,
    /// What ended the run, if it was not told to end.
    reason: Option<String>,
}

/// Show a framework, and why it waits
#[utoipa::path(get, path = "/api/v1/frameworks/{framework}", tag = "frameworks", params(NameOrId), responses((status = OK, body = FrameworkDetail)))]
async fn get_framework(
    caller: Caller,
    Path(NameOrId(name)): Path<NameOrId>,
) -> Result<Json<FrameworkDetail>, Problem> {
    let detail = caller.inspect_framework(name).await?;
    let framework = Framework::from(&detail.framework).with_why(Some(why(&caller, &detail.framework).await?));
    let driver_runs = detail.driver_runs.iter().map(|run| DriverRun {
        task: run.task.to_string(),
        reason: run.end.as_ref().map(ToString::to_string),
    });
    Ok(Json(FrameworkDetail { framework, driver_runs: driver_runs.collect() }))
}

/// End a framework, with all its tasks
#[utoipa::path(delete, path = "/api/v1/frameworks/{framework}", tag = "frameworks", params(NameOrId), responses((status = NO_CONTENT)))]
async fn kill_framework(caller: Caller, Path(NameOrId(name)): Path<NameOrId>) -> Result<StatusCode, Problem> {
    caller.execute(Request::KillFramework(caller.find_framework(name).await?)).await
}

/// The pool to move a framework to.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewPool {
    #[schema(value_type = String, examples("prod/etl"))]
    pool: Text<PoolPath>,
}

/// Move a framework to another pool
#[utoipa::path(put, path = "/api/v1/frameworks/{framework}/pool", tag = "frameworks", params(NameOrId), request_body = NewPool, responses((status = NO_CONTENT)))]
async fn move_framework(
    caller: Caller,
    Path(NameOrId(name)): Path<NameOrId>,
    Body(new): Body<NewPool>,
) -> Result<StatusCode, Problem> {
    let id = caller.find_framework(name).await?;
    caller.execute(Request::Override(Override::Pool(id, Some(new.pool.0)))).await
}

/// Move a framework back to the pool that it joined
#[utoipa::path(delete, path = "/api/v1/frameworks/{framework}/pool", tag = "frameworks", params(NameOrId), responses((status = NO_CONTENT)))]
async fn move_framework_back(
    caller: Caller,
    Path(NameOrId(name)): Path<NameOrId>,
) -> Result<StatusCode, Problem> {
    caller.execute(Request::Override(Override::Pool(caller.find_framework(name).await?, None))).await
}

/// The priority to give a framework.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewPriority {
    /// `very-low`, `low`, `normal`, `high` or `very-high`.
    #[schema(value_type = String, examples("high"))]
    priority: Text<Priority>,
}

/// Change a framework's priority
#[utoipa::path(put, path = "/api/v1/frameworks/{framework}/priority", tag = "frameworks", params(NameOrId), request_body = NewPriority, responses((status = NO_CONTENT)))]
async fn set_priority(
    caller: Caller,
    Path(NameOrId(name)): Path<NameOrId>,
    Body(new): Body<NewPriority>,
) -> Result<StatusCode, Problem> {
    let id = caller.find_framework(name).await?;
    caller.execute(Request::Override(Override::Priority(id, Some(new.priority.0)))).await
}

/// Give a framework back the priority that it asked for
#[utoipa::path(delete, path = "/api/v1/frameworks/{framework}/priority", tag = "frameworks", params(NameOrId), responses((status = NO_CONTENT)))]
async fn clear_priority(caller: Caller, Path(NameOrId(name)): Path<NameOrId>) -> Result<StatusCode, Problem> {
    caller.execute(Request::Override(Override::Priority(caller.find_framework(name).await?, None))).await
}

/// List the services
#[utoipa::path(get, path = "/api/v1/services", tag = "services", params(Paging), responses((status = OK, body = [Service])))]
async fn list_services(caller: Caller, paging: Paging) -> Result<Listing<Service>, Problem> {
    let all = caller.frameworks(false).await?;
    Ok(paging.by_id(all.iter().filter(|view| view.is_service).collect(), |view| view.id)?.map(Service::from))
}

/// List where a service's healthy replicas are, or any framework's healthy tasks
#[utoipa::path(get, path = "/api/v1/services/{framework}/addresses", tag = "services", params(NameOrId, Paging), responses((status = OK, body = [Address])))]
async fn list_addresses(
    caller: Caller,
    Path(NameOrId(name)): Path<NameOrId>,
    paging: Paging,
) -> Result<Listing<Address>, Problem> {
    let framework = query!(caller, Request::FindService(name, lookup(true)) => Framework)?;
    let replicas = all_pages!(caller, |after| Request::Addresses { framework, after } => Addresses)?;
    Ok(paging.by_id(replicas, |replica| replica.task)?.map(|replica| Address::from(&replica)))
}
