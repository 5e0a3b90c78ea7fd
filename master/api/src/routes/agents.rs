//! Agents: listing them, and taking them out of service.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use tender_api::{AGENT_STATES, AGENT_STATUSES, Agent, agent_state, agent_status};
use tender_protocol::messages::request::Request;
use tender_protocol::messages::views::AgentView;
use tender_protocol::text::{HumanDuration, Text};
use tender_protocol::{Amount, Constraint, Kind, Name};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Body, Routes, Search, one_of, reservations};
use crate::caller::Caller;
use crate::paging::{Listing, Paging};
use crate::problem::Problem;
use crate::stats::{dominant_resource, dominant_share};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(3600);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_agents))
        .routes(routes!(heat_map))
        .routes(routes!(get_agent, mark_agent_gone))
        .routes(routes!(drain_agent, undo_drain))
}

#[derive(Deserialize, IntoParams)]
#[into_params(names("agent"))]
pub(super) struct NameOrId(
    /// The agent's name or id.
    #[param(value_type = String)]
    pub(super) Name,
);

#[derive(Deserialize, IntoParams)]
struct Filter {
    /// Only agents in this state: `active`, `faulty`, `draining`, `drained` or `unreachable`.
    state: Option<String>,
    /// Only agents with this status, which is a state or `reconnecting`.
    status: Option<String>,
    /// A part of the id, name, host or attributes, in any case.
    search: Option<String>,
    /// Only agents whose attributes meet this constraint, such as `rack=r1,r2`.
    #[param(value_type = Option<String>)]
    constraint: Option<Text<Constraint>>,
}

impl Filter {
    fn apply<'a>(&self, agents: &'a [AgentView]) -> Result<Vec<&'a AgentView>, Problem> {
        let state = self.state.as_deref().map(|state| one_of(&AGENT_STATES, state)).transpose()?;
        let status = self.status.as_deref().map(|status| one_of(&AGENT_STATUSES, status)).transpose()?;
        let search = Search::new(self.search.as_deref());
        let is_match = |agent: &&AgentView| {
            let AgentView { id, name, host, attributes, .. } = agent;
            state.is_none_or(|state| state == agent_state(agent))
                && status.is_none_or(|status| status == agent_status(agent))
                && self.constraint.as_ref().is_none_or(|Text(constraint)| constraint.admits(name, attributes))
                && search
                    .is_in(|| [id.to_string(), name.to_string(), host.to_string(), attributes.to_string()])
        };
        Ok(agents.iter().filter(is_match).collect())
    }
}

#[derive(Deserialize, IntoParams)]
struct Sorting {
    /// The order of the rows; by default, by id.
    #[param(inline)]
    sort: Option<SortKey>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum SortKey {
    Name,
    Fullest,
    Emptiest,
}

/// List the agents
#[utoipa::path(get, path = "/api/v1/agents", tag = "agents", params(Filter, Sorting, Paging), responses((status = OK, body = [Agent])))]
async fn list_agents(
    caller: Caller,
    Query(filter): Query<Filter>,
    Query(sorting): Query<Sorting>,
    paging: Paging,
) -> Result<Listing<Agent>, Problem> {
    let all = caller.agents().await?;
    let mut agents = filter.apply(&all)?;
    // Floats that are not negative are in the order of their bits.
    let bits = |agent: &&AgentView| dominant_share(&agent.used, &agent.total).to_bits();
    match sorting.sort {
        None => return Ok(paging.by_id(agents, |agent| agent.id)?.map(Agent::from)),
        Some(SortKey::Name) => agents.sort_by_key(|agent| &agent.name),
        Some(SortKey::Fullest) => agents.sort_by_cached_key(|agent| !bits(agent)),
        Some(SortKey::Emptiest) => agents.sort_by_cached_key(bits),
    }
    Ok(paging.by_position(agents)?.map(Agent::from))
}

#[derive(Deserialize, IntoParams)]
struct Measure {
    /// The resource to measure. The default is, for each agent, the one of which it has least left.
    #[param(value_type = Option<String>)]
    resource: Option<Text<Kind>>,
}

/// How full the agents are. Each array has one item for each agent, in the order of their ids.
#[derive(Serialize, ToSchema)]
struct HeatMap {
    names: Vec<String>,
    ids: Vec<String>,
    states: Vec<&'static str>,
    statuses: Vec<&'static str>,
    /// The resource that is measured; null if the agent has none of it.
    resources: Vec<Option<String>>,
    /// The percentage of the resource that tasks hold; null if the agent has none of it.
    percents: Vec<Option<u8>>,
}

/// How full every agent is, in few bytes
#[utoipa::path(get, path = "/api/v1/heat-map", tag = "agents", params(Filter, Measure), responses((status = OK, body = HeatMap)))]
async fn heat_map(
    caller: Caller,
    Query(filter): Query<Filter>,
    Query(measure): Query<Measure>,
) -> Result<Json<HeatMap>, Problem> {
    let all = caller.agents().await?;
    let agents = filter.apply(&all)?;
    let measured =
        Vec::from_iter(agents.iter().map(|AgentView { used, total, .. }| match &measure.resource {
            None => dominant_resource(used, total),
            Some(Text(kind)) if total.get(kind) == Amount::ZERO => None,
            Some(Text(kind)) => Some((kind.clone(), used.get(kind).as_f64() / total.get(kind).as_f64())),
        }));
    // Only an idle agent shows as 0.
    let percent = |part: f64| ((100.0 * part).round() as u8).max((part > 0.0).into());
    Ok(Json(HeatMap {
        names: agents.iter().map(|agent| agent.name.to_string()).collect(),
        ids: agents.iter().map(|agent| agent.id.to_string()).collect(),
        states: agents.iter().map(|agent| agent_state(agent)).collect(),
        statuses: agents.iter().map(|agent| agent_status(agent)).collect(),
        resources: measured.iter().map(|part| Some(part.as_ref()?.0.to_string())).collect(),
        percents: measured.iter().map(|part| Some(percent(part.as_ref()?.1))).collect(),
    }))
}

/// Show an agent
#[utoipa::path(get, path = "/api/v1/agents/{agent}", tag = "agents", params(NameOrId), responses((status = OK, body = Agent)))]
async fn get_agent(caller: Caller, Path(NameOrId(name)): Path<NameOrId>) -> Result<Json<Agent>, Problem> {
    Ok(Json(Agent::from(&*caller.find_agent(name).await?)))
}

/// How to take an agent out of service.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Drain {
    /// How long the agent's tasks have to end. The rest are then killed, and run again elsewhere.
    #[schema(value_type = Option<String>, default = "1h")]
    deadline: Option<Text<HumanDuration>>,
}

/// Take an agent out of service
#[utoipa::path(put, path = "/api/v1/agents/{agent}/drain", tag = "agents", params(NameOrId), request_body = Option<Drain>, responses((status = NO_CONTENT)))]
async fn drain_agent(
    caller: Caller,
    Path(NameOrId(name)): Path<NameOrId>,
    Body(drain): Body<Drain>,
) -> Result<StatusCode, Problem> {
    let left = drain.deadline.map_or(DEFAULT_DEADLINE, |Text(HumanDuration(left))| left);
    caller.execute(Request::Drain(caller.find_agent(name).await?.id, Some(left))).await
}

/// Put an agent back in service
#[utoipa::path(delete, path = "/api/v1/agents/{agent}/drain", tag = "agents", params(NameOrId), responses((status = NO_CONTENT)))]
async fn undo_drain(caller: Caller, Path(NameOrId(name)): Path<NameOrId>) -> Result<StatusCode, Problem> {
    caller.execute(Request::Drain(caller.find_agent(name).await?.id, None)).await
}

#[derive(Deserialize, IntoParams)]
struct GoneOptions {
    /// Give the agent up even if it has volumes.
    #[serde(default)]
    forget_volumes: bool,
}

/// Remove an agent permanently: its tasks are lost, and it cannot come back
#[utoipa::path(delete, path = "/api/v1/agents/{agent}", tag = "agents", params(NameOrId, GoneOptions), responses((status = NO_CONTENT)))]
async fn mark_agent_gone(
    caller: Caller,
    Path(NameOrId(name)): Path<NameOrId>,
    Query(options): Query<GoneOptions>,
) -> Result<StatusCode, Problem> {
    let agent = caller.find_agent(name).await?;
    if !options.forget_volumes
        && reservations::all_volumes(&caller).await?.iter().any(|(volume, _)| volume.agent == agent.id)
    {
        let advice = "to remove the agent and lose them, add forget_volumes=true";
        return Err(Problem::new(StatusCode::CONFLICT, format!("{} has volumes; {advice}", agent.name)));
    }
    caller.execute(Request::MarkGone(agent.id)).await
}
