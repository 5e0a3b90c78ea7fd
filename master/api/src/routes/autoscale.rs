//! The autoscaler, and its policy.

use axum::Json;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use serde::Serialize;
use tender_api::Autoscale;
use tender_policy::autoscale::Policy;
use tender_protocol::limits;
use tender_protocol::messages::request::Request;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::caller::{Caller, query};
use crate::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_autoscale, apply_autoscale, stop_autoscaling))
        .routes(routes!(check_autoscale))
        .layer(DefaultBodyLimit::max(limits::AUTOSCALE_BYTES))
}

/// Show the workers, and the autoscaler's decisions
#[utoipa::path(get, path = "/api/v1/autoscale", tag = "agents", responses((status = OK, body = Autoscale)))]
async fn get_autoscale(caller: Caller) -> Result<Json<Autoscale>, Problem> {
    Ok(Json((*query!(caller, Request::Autoscale => Autoscale)?).into()))
}

/// Put an autoscaling policy in force
#[utoipa::path(
    put, path = "/api/v1/autoscale", tag = "agents",
    request_body(content = String, content_type = "text/plain", description = "Dataproc's YAML"),
    responses((status = OK, body = Autoscale)),
)]
async fn apply_autoscale(caller: Caller, text: String) -> Result<Json<Autoscale>, Problem> {
    caller.change(Request::SetAutoscale(Some(text))).await?;
    get_autoscale(caller).await
}

/// Remove the autoscaling policy; the workers stay
#[utoipa::path(delete, path = "/api/v1/autoscale", tag = "agents", responses((status = NO_CONTENT)))]
async fn stop_autoscaling(caller: Caller) -> Result<StatusCode, Problem> {
    caller.execute(Request::SetAutoscale(None)).await
}

/// An autoscaling policy that has been found valid.
#[derive(Serialize, ToSchema)]
struct CheckedAutoscale {
    /// How the policy is understood, for people.
    summary: String,
}

/// Check an autoscaling policy
#[utoipa::path(
    post, path = "/api/v1/autoscale/check", tag = "agents",
    request_body(content = String, content_type = "text/plain", description = "Dataproc's YAML"),
    responses((status = OK, body = CheckedAutoscale)),
)]
async fn check_autoscale(_: Caller, text: String) -> Result<Json<CheckedAutoscale>, Problem> {
    Ok(Json(CheckedAutoscale { summary: Policy::parse(&text).map_err(Problem::bad_request)?.to_string() }))
}
