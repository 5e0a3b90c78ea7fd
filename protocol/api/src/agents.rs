//! Agents, and the reservations and volumes on them.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Number;
use tender_protocol::TaskId;
use tender_protocol::messages::views::{AgentState, AgentView, GpuView, MadeBy, ReservationView};
use utoipa::ToSchema;

use super::{Amounts, agent_status, number, pairs, text, timestamp};

/// A machine that runs tasks.
#[derive(Serialize, ToSchema)]
pub struct Agent {
    id: String,
    name: String,
    host: String,
    /// The agent's state: `active`, `faulty`, `draining` or `drained`; or `unreachable` once it has been silent for
    /// the agent timeout.
    state: &'static str,
    /// How the agent is doing, for people: its state, or `reconnecting` from when it is no longer connected until it is
    /// `unreachable`. Later releases may add words.
    status: &'static str,
    /// Why the agent cannot start tasks, if it is faulty.
    fault: Option<String>,
    /// The deadline of the agent's drain, if it is draining or drained.
    #[schema(format = DateTime)]
    deadline: Option<String>,
    connected: bool,
    /// The agent's capacity.
    total: Amounts,
    /// What tasks and executors hold on the agent.
    used: Amounts,
    attributes: BTreeMap<String, String>,
    /// The version whose work the agent can run: 1 for release 0.1.0, and 2 from 0.2.0 on.
    version: Option<u32>,
    /// The agent's GPUs. An agent of release 0.1.0 lists none.
    gpus: Vec<Gpu>,
}

/// One GPU of an agent.
#[derive(Serialize, ToSchema)]
struct Gpu {
    number: u32,
    /// What the driver calls it; null if it is only declared.
    model: Option<String>,
    /// Why it is not offered, if it is not.
    fault: Option<String>,
    /// How much of it tasks hold, from 0 to 1.
    #[schema(value_type = f64)]
    used: Number,
    /// The frameworks that hold it. If they are very many, only the first are listed.
    holders: Vec<GpuHolder>,
}

/// A framework that holds all or a part of a GPU.
#[derive(Serialize, ToSchema)]
struct GpuHolder {
    /// The framework's name.
    framework: String,
    framework_id: String,
    user: String,
    #[schema(value_type = f64)]
    amount: Number,
}

impl From<&GpuView> for Gpu {
    fn from(GpuView { gpu, used, holders }: &GpuView) -> Self {
        let holders = holders.iter().map(|holder| GpuHolder {
            framework: holder.name.to_string(),
            framework_id: holder.framework.to_string(),
            user: holder.user.to_string(),
            amount: number(holder.amount),
        });
        Gpu {
            number: gpu.number,
            model: text(gpu.model.as_ref()),
            fault: text(gpu.fault.as_ref()),
            used: number(*used),
            holders: holders.collect(),
        }
    }
}

/// Every state that [`agent_state`] gives.
pub const AGENT_STATES: [&str; 5] = ["active", "faulty", "draining", "drained", "unreachable"];

/// The word for an agent's state, which is one of [`AGENT_STATES`].
pub fn agent_state(agent: &AgentView) -> &'static str {
    match (agent.state, agent.drain) {
        (AgentState::Unreachable, _) => "unreachable",
        (_, Some(drain)) if drain.is_done => "drained",
        (_, Some(_)) => "draining",
        (_, None) if agent.fault.is_some() => "faulty",
        (_, None) => "active",
    }
}

impl From<&AgentView> for Agent {
    fn from(agent: &AgentView) -> Self {
        Agent {
            id: agent.id.to_string(),
            name: agent.name.to_string(),
            host: agent.host.to_string(),
            state: agent_state(agent),
            status: agent_status(agent),
            fault: agent.fault.clone(),
            deadline: agent.drain.map(|drain| timestamp(drain.deadline)),
            connected: agent.state == AgentState::Active,
            total: (&agent.total).into(),
            used: (&agent.used).into(),
            attributes: pairs(&agent.attributes),
            version: agent.version.map(|version| version.0),
            gpus: agent.gpus.iter().map(Gpu::from).collect(),
        }
    }
}

/// Resources of one agent that are kept for a pool.
#[derive(Serialize, ToSchema)]
pub struct Reservation {
    /// The agent's name.
    agent: String,
    agent_id: String,
    pool: String,
    /// `static` if the reservation is in the agent's `--resources`, and otherwise `dynamic`.
    pub kind: &'static str,
    /// The user who made the reservation; null if an operator or the agent did.
    pub user: Option<String>,
    resources: Amounts,
    ports: Vec<u16>,
}

impl From<&ReservationView> for Reservation {
    fn from(reservation: &ReservationView) -> Self {
        Reservation {
            agent: reservation.agent_name.to_string(),
            agent_id: reservation.agent.to_string(),
            pool: reservation.pool.to_string(),
            kind: if reservation.made_by == MadeBy::Agent { "static" } else { "dynamic" },
            user: if let MadeBy::User(user) = &reservation.made_by { Some(user.to_string()) } else { None },
            resources: reservation.resources.quantities().into(),
            ports: reservation.resources.ports().iter().collect(),
        }
    }
}

/// A persistent volume: a directory on an agent that outlives tasks.
#[derive(Serialize, ToSchema)]
pub struct Volume {
    id: String,
    name: String,
    pool: String,
    user: Option<String>,
    /// The agent's name.
    agent: String,
    agent_id: String,
    /// The volume's size, in MiB.
    #[schema(value_type = f64)]
    size: Number,
    /// The id of the task that is using the volume, if any is.
    task: Option<String>,
}

impl From<&(tender_protocol::Volume, Option<TaskId>)> for Volume {
    fn from((volume, task): &(tender_protocol::Volume, Option<TaskId>)) -> Self {
        Volume {
            id: volume.id.to_string(),
            name: volume.name.to_string(),
            pool: volume.pool.to_string(),
            user: text(volume.user.as_ref()),
            agent: volume.agent_name.to_string(),
            agent_id: volume.agent.to_string(),
            size: number(volume.size),
            task: text(*task),
        }
    }
}
