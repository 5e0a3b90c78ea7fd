//! Services, and where their replicas are.

use serde::Serialize;
use tender_protocol::messages::views::{AddressView, FrameworkView};
use utoipa::ToSchema;

use super::{framework_state, text};

/// A service. Its numbers are null while its scheduler has reported nothing.
#[derive(Serialize, ToSchema)]
pub struct Service {
    pub id: String,
    pub name: String,
    pub user: String,
    pub pool: String,
    detached: bool,
    /// The service's state: `starting`, `running`, `updating`, `degraded`, `rolled-back` or `failing`. Until its
    /// scheduler has reported one, this is its framework's state.
    pub state: String,
    pub version: Option<u32>,
    pub count: Option<u32>,
    /// The number of healthy replicas.
    pub healthy: Option<u32>,
    /// The number of healthy replicas that are up to date.
    pub current: Option<u32>,
    pub note: Option<String>,
}

impl From<&FrameworkView> for Service {
    fn from(framework: &FrameworkView) -> Self {
        let number = |name| framework.report.get(name)?.parse().ok();
        Service {
            id: framework.id.to_string(),
            name: framework.name.to_string(),
            user: framework.user.to_string(),
            pool: framework.pool.to_string(),
            detached: framework.is_detached,
            state: framework.report.get("state").unwrap_or(framework_state(framework.state)).into(),
            version: number("version"),
            count: number("count"),
            healthy: number("healthy"),
            current: number("current"),
            note: text(framework.report.get("note")),
        }
    }
}

/// Where a healthy task can be reached.
#[derive(Serialize, ToSchema)]
pub struct Address {
    /// The host, with the task's first port if it has one.
    pub address: String,
    host: String,
    pub ports: Vec<u16>,
    /// The task's id.
    pub task: String,
    /// The task's name.
    pub name: Option<String>,
    /// The agent's name.
    pub agent: String,
}

impl From<&AddressView> for Address {
    fn from(replica: &AddressView) -> Self {
        Address {
            address: match (replica.host.as_str(), replica.ports.iter().next()) {
                (host, None) => host.into(),
                (host, Some(port)) if host.contains(':') && !host.starts_with('[') => {
                    format!("[{host}]:{port}")
                }
                (host, Some(port)) => format!("{host}:{port}"),
            },
            host: replica.host.to_string(),
            ports: replica.ports.iter().collect(),
            task: replica.task.to_string(),
            name: text(replica.name.as_ref()),
            agent: replica.agent_name.to_string(),
        }
    }
}
