//! Reservations and persistent volumes.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::Deserialize;
use tender_api::{Reservation, Volume};
use tender_protocol::messages::request::{Holder, Request, Reserve, Rights, wrong_reply};
use tender_protocol::text::Text;
use tender_protocol::{AgentId, FileName, Kind, Name, PoolPath, Resources, TaskId, VolumeId, content};
use tender_sys::login_name;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::agents::NameOrId;
use super::{Body, Routes};
use crate::caller::{Caller, all_pages};
use crate::paging::{Listing, Paging};
use crate::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_reservations))
        .routes(routes!(reserve, unreserve))
        .routes(routes!(list_volumes, create_volume))
        .routes(routes!(destroy_volume))
}

#[derive(Deserialize, IntoParams)]
struct Filter {
    /// Only those in this pool, or in one below it.
    #[param(value_type = Option<String>)]
    pool: Option<PoolPath>,
    /// Only those on the agent with this name or id.
    agent: Option<String>,
}

impl Filter {
    fn admits(&self, pool: &PoolPath, id: AgentId, name: &Name) -> bool {
        self.pool.as_ref().is_none_or(|above| pool.is_within(above))
            && self.agent.as_ref().is_none_or(|agent| agent == name.as_str() || agent.parse() == Ok(id))
    }
}

#[derive(Deserialize, IntoParams)]
struct ForPool {
    /// The pool that the reservation is for. An operator must name it. For a user, the default is the one that their
    /// frameworks go to.
    #[param(value_type = Option<String>)]
    pool: Option<PoolPath>,
}

/// Makes the request for a change to a pool's reservations or volumes.
fn request(caller: &Caller, pool: Option<PoolPath>, what: Reserve) -> Result<Request, Problem> {
    // The leader would go by the operator's login name, of which HTTP knows nothing.
    if pool.is_none() && caller.stored.rights == Rights::Operator {
        return Err(Problem::bad_request("an operator must give the `pool`"));
    }
    Ok(Request::Reserve(Holder { pool, login: login_name() }, what))
}

/// List the reservations
#[utoipa::path(get, path = "/api/v1/reservations", tag = "reservations", params(Filter, Paging), responses((status = OK, body = [Reservation])))]
async fn list_reservations(
    caller: Caller,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Listing<Reservation>, Problem> {
    let mut all = all_pages!(caller, |after| Request::Reservations { after } => Reservations)?;
    all.retain(|row| filter.admits(&row.pool, row.agent, &row.agent_name));
    Ok(paging.by_position(all)?.map(|row| Reservation::from(&row)))
}

/// The resources to reserve.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewReservation {
    #[schema(value_type = String, examples("cpus:4;mem:8GiB"))]
    resources: Text<Resources>,
}

/// Keep resources on an agent for a pool, in place of what you had reserved for it there
#[utoipa::path(put, path = "/api/v1/agents/{agent}/reservation", tag = "reservations", params(NameOrId, ForPool), request_body = NewReservation, responses((status = NO_CONTENT)))]
async fn reserve(
    caller: Caller,
    Path(NameOrId(agent)): Path<NameOrId>,
    Query(ForPool { pool }): Query<ForPool>,
    Body(new): Body<NewReservation>,
) -> Result<StatusCode, Problem> {
    let agent = caller.find_agent(agent).await?.id;
    caller.execute(request(&caller, pool, Reserve::Set(agent, new.resources.0))?).await
}

/// Release what is reserved on an agent for a pool: your own, or as an operator everybody's
#[utoipa::path(delete, path = "/api/v1/agents/{agent}/reservation", tag = "reservations", params(NameOrId, ForPool), responses((status = NO_CONTENT)))]
async fn unreserve(
    caller: Caller,
    Path(NameOrId(agent)): Path<NameOrId>,
    Query(ForPool { pool }): Query<ForPool>,
) -> Result<StatusCode, Problem> {
    let agent = caller.find_agent(agent).await?.id;
    caller.execute(request(&caller, pool, Reserve::Release(agent))?).await
}

pub(super) async fn all_volumes(
    caller: &Caller,
) -> Result<Vec<(tender_protocol::Volume, Option<TaskId>)>, Problem> {
    all_pages!(caller, |after| Request::Volumes { after } => Volumes)
}

/// List the volumes
#[utoipa::path(get, path = "/api/v1/volumes", tag = "reservations", params(Filter, Paging), responses((status = OK, body = [Volume])))]
async fn list_volumes(
    caller: Caller,
    Query(filter): Query<Filter>,
    paging: Paging,
) -> Result<Listing<Volume>, Problem> {
    let mut all = all_volumes(&caller).await?;
    all.retain(|(volume, _)| filter.admits(&volume.pool, volume.agent, &volume.agent_name));
    Ok(paging.by_id(all, |(volume, _)| volume.id)?.map(|row| Volume::from(&row)))
}

/// A persistent volume that is to be made.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewVolume {
    #[schema(value_type = String)]
    name: FileName,
    /// The agent's name or id.
    #[schema(value_type = String)]
    agent: Name,
    /// The volume's size, in MiB.
    size: f64,
    /// The pool that the volume is for. An operator must name it.
    #[schema(value_type = Option<String>)]
    pool: Option<PoolPath>,
}

/// Make a persistent volume: a directory on an agent that outlives tasks
#[utoipa::path(post, path = "/api/v1/volumes", tag = "reservations", request_body = NewVolume, responses((status = CREATED, body = Volume)))]
async fn create_volume(
    caller: Caller,
    Body(new): Body<NewVolume>,
) -> Result<(StatusCode, Json<Volume>), Problem> {
    let size = Kind::Disk.parse_amount(&new.size.to_string())?;
    let agent = caller.find_agent(new.agent).await?.id;
    let creation = Reserve::CreateVolume { agent, name: new.name, size, note: Default::default() };
    let reply = caller.change(request(&caller, new.pool, creation)?).await?;
    let volume = content!(reply => Volume, Problem)?.ok_or_else(wrong_reply::<Problem>)?;
    Ok((StatusCode::CREATED, Json(Volume::from(&(volume, None)))))
}

/// Erase a volume for good
#[utoipa::path(
    delete, path = "/api/v1/volumes/{volume}", tag = "reservations",
    params(("volume" = String, Path, description = "Its id, such as `vol-2`.")), responses((status = NO_CONTENT)),
)]
async fn destroy_volume(caller: Caller, Path(Text(id)): Path<Text<VolumeId>>) -> Result<StatusCode, Problem> {
    let found = all_volumes(&caller).await?.into_iter().find(|(volume, _)| volume.id == id);
    let (volume, _) = found.ok_or_else(|| Problem::not_found(format!("there is no volume {id}")))?;
    caller.execute(request(&caller, Some(volume.pool), Reserve::DestroyVolume(id))?).await
}
