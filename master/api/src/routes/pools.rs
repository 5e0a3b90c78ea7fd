//! Pools, their orders, and the policy.

use axum::Json;
use axum::extract::{DefaultBodyLimit, FromRequest, Path, Query, Request as HttpRequest};
use axum::http::StatusCode;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_api::{Policy, Pool};
use tender_policy::{Contents, Document};
use tender_protocol::messages::request::{Override, Request, Rights};
use tender_protocol::text::Text;
use tender_protocol::{Name, PoolPath, Refusal, Resources, limits};
use tender_sys::blocking;
use tokio::sync::Semaphore;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Body, Routes, Search};
use crate::caller::{Caller, query};
use crate::paging::{Listing, Paging};
use crate::problem::Problem;

/// Limits concurrent checks for all but operators. Any token can have a policy checked, and a large one takes time
/// and memory.
static CHECKS: Semaphore = Semaphore::const_new(4);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_policy, apply_policy))
        .routes(routes!(check_policy))
        .layer(DefaultBodyLimit::max(limits::POLICY_BYTES))
        .routes(routes!(list_pools))
        .routes(routes!(set_order, clear_order))
}

#[derive(Deserialize, IntoParams)]
struct Filter {
    /// Only this pool, and those below it.
    #[param(value_type = Option<String>)]
    pool: Option<PoolPath>,
    /// A part of the pool's path, in any case.
    search: Option<String>,
}

/// List the pools, each before those below it
#[utoipa::path(get, path = "/api/v1/pools", tag = "pools", params(Filter, Paging), responses((status = OK, body = [Pool])))]
async fn list_pools(
    caller: Caller,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Listing<Pool>, Problem> {
    let all = caller.pools().await?;
    let search = Search::new(filter.search.as_deref());
    let within = all.iter().filter(|pool| filter.pool.as_ref().is_none_or(|top| pool.path.is_within(top)));
    let pools = within.filter(|pool| search.is_in(|| [pool.path.to_string()]));
    Ok(paging.by_position(pools.collect())?.map(Pool::from))
}

#[derive(Deserialize, IntoParams)]
#[into_params(names("pool"))]
struct PoolOrTop(
    /// The pool's path, with each slash as `%2F`. A slash alone stands for the order among the top pools.
    String,
);

impl PoolOrTop {
    fn pool(&self) -> Result<Option<PoolPath>, Problem> {
        Ok((self.0 != "/").then(|| self.0.parse()).transpose()?)
    }
}

/// The order to give a pool.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewOrder {
    /// `drf`, `fair`, `capacity`, `priority` or `fifo`.
    #[schema(value_type = String, examples("fifo"))]
    order: Name,
}

/// Give a pool another order than the policy does
#[utoipa::path(put, path = "/api/v1/pools/{pool}/order", tag = "pools", params(PoolOrTop), request_body = NewOrder, responses((status = NO_CONTENT)))]
async fn set_order(
    caller: Caller,
    Path(path): Path<PoolOrTop>,
    Body(new): Body<NewOrder>,
) -> Result<StatusCode, Problem> {
    caller.execute(Request::Override(Override::Order(path.pool()?, Some(new.order)))).await
}

/// Give a pool back the policy's order
#[utoipa::path(delete, path = "/api/v1/pools/{pool}/order", tag = "pools", params(PoolOrTop), responses((status = NO_CONTENT)))]
async fn clear_order(caller: Caller, Path(path): Path<PoolOrTop>) -> Result<StatusCode, Problem> {
    caller.execute(Request::Override(Override::Order(path.pool()?, None))).await
}

/// Show the policy in force
#[utoipa::path(get, path = "/api/v1/policy", tag = "pools", responses((status = OK, body = Policy)))]
async fn get_policy(caller: Caller) -> Result<Json<Policy>, Problem> {
    Ok(Json(query!(caller, Request::Policy => Policy)?.into()))
}

#[derive(Deserialize, IntoParams)]
struct Hadoop {
    /// With a Hadoop policy: what one map or reduce slot stands for.
    #[param(value_type = Option<String>, default = "cpus:1")]
    slot: Option<Text<Resources>>,
}

/// Reads and checks the policy in a request's body. It gives the policy as TOML, and its tree for people.
async fn read_policy(
    caller: &Caller,
    request: HttpRequest,
    hadoop: Hadoop,
) -> Result<(Document, String), Problem> {
    let busy = |_| Refusal::Unavailable("other policies are being checked; try again".into());
    let is_limited = caller.stored.rights != Rights::Operator;
    let permit = is_limited.then(|| CHECKS.try_acquire()).transpose().map_err(busy)?;
    let file = Bytes::from_request(request, &()).await;
    let file = file.map_err(|error| Problem::new(error.status(), error.body_text()))?;
    let modules = caller.gateway.modules.clone();
    let explain = move || {
        let _permit = permit;
        let contents = Contents::new(&file, None, hadoop.slot.map(|slot| slot.0));
        contents.check_not_empty().and_then(|()| contents.explain(&modules))
    };
    blocking(explain).await.map_err(Problem::bad_request)
}

/// Put a policy in force
#[utoipa::path(
    put, path = "/api/v1/policy", tag = "pools", params(Hadoop),
    request_body(content = String, content_type = "text/plain", description = "TOML, or a Hadoop or Spark scheduler's XML"),
    responses((status = OK, body = Policy)),
)]
async fn apply_policy(
    caller: Caller,
    Query(hadoop): Query<Hadoop>,
    request: HttpRequest,
) -> Result<Json<Policy>, Problem> {
    if caller.stored.rights != Rights::Operator {
        // The leader is to refuse it, and audit that, whatever the file holds.
        caller.change(Request::ApplyPolicy).await?;
    }
    let (Document { text, notes, .. }, _) = read_policy(&caller, request, hadoop).await?;
    caller.change_by(&Request::ApplyPolicy, |link| async move { link.apply_policy(&text).await }).await?;
    let mut policy = Policy::from(query!(caller, Request::Policy => Policy)?);
    let further: Vec<_> = notes.into_iter().filter(|note| !policy.warnings.contains(note)).collect();
    policy.warnings.extend(further);
    Ok(Json(policy))
}

/// A policy that has been found valid.
#[derive(Serialize, ToSchema)]
struct CheckedPolicy {
    /// The format that the file was read as.
    format: &'static str,
    /// The policy, as TOML.
    text: String,
    /// How the policy is understood, for people.
    tree: String,
    warnings: Vec<String>,
}

/// Check a policy, and convert it to TOML
#[utoipa::path(
    post, path = "/api/v1/policy/check", tag = "pools", params(Hadoop),
    request_body(content = String, content_type = "text/plain", description = "TOML, or a Hadoop or Spark scheduler's XML"),
    responses((status = OK, body = CheckedPolicy)),
)]
async fn check_policy(
    caller: Caller,
    Query(hadoop): Query<Hadoop>,
    request: HttpRequest,
) -> Result<Json<CheckedPolicy>, Problem> {
    let (Document { text, format, notes }, tree) = read_policy(&caller, request, hadoop).await?;
    Ok(Json(CheckedPolicy { format, text, tree, warnings: notes }))
}
