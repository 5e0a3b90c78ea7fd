//! Single frameworks, and services: what waits and why, and operators' changes.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::Deserialize;
use tender_api::{Address, FrameworkDetail, Service, Why};
use tender_protocol::messages::request::{Override, Request};
use tender_protocol::messages::views::{FrameworkState, FrameworkView};
use tender_protocol::text::Text;
use tender_protocol::{Name, PoolPath, Priority};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Body, Routes};
use crate::caller::{Caller, all_pages, lookup, query};
use crate::paging::{Listing, Paging};
use crate::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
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

/// Asks the leader what a framework waits for. An ended one costs no request, since a listing can have thousands.
pub(super) async fn why(caller: &Caller, framework: &FrameworkView) -> Result<Why, Problem> {
    let waiting = match framework.state {
        FrameworkState::Ended(_) => None,
        _ => query!(caller, Request::Why(framework.id) => Why)?,
    };
    Ok(Why::new(framework, waiting))
}

/// Show a framework, and why it waits
#[utoipa::path(get, path = "/api/v1/frameworks/{framework}", tag = "frameworks", params(NameOrId), responses((status = OK, body = FrameworkDetail)))]
async fn get_framework(
    caller: Caller,
    Path(NameOrId(name)): Path<NameOrId>,
) -> Result<Json<FrameworkDetail>, Problem> {
    let detail = caller.inspect_framework(name).await?;
    Ok(Json(FrameworkDetail::new(&detail, why(&caller, &detail.framework).await?)))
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
