//! Frameworks: why they wait, and for services where their replicas are.

use std::collections::BTreeMap;

use serde::Serialize;
use tender_protocol::Waiting;
use tender_protocol::messages::views::{AddressView, Ending, FrameworkState, FrameworkView};
use utoipa::ToSchema;

use super::{Amounts, pairs, text, timestamp};

/// A job, a service or any other scheduler, with its tasks counted.
#[derive(Serialize, ToSchema)]
pub struct Framework {
    id: String,
    name: String,
    user: String,
    pool: String,
    /// The framework's priority: `very-low`, `low`, `normal`, `high` or `very-high`.
    priority: String,
    /// The framework's state: `active`, `disconnected`, `queued` or `starting`; and at the end `finished`, `failed`,
    /// `killed` or `timed-out`.
    state: &'static str,
    /// The number of tasks that are launched and have not ended, without the driver.
    running: u64,
    /// The number of tasks in the framework's demand.
    pending: u64,
    /// The number of tasks that the present leader has seen succeed.
    finished: u64,
    /// The number of tasks that the present leader has seen fail or be lost.
    failed: u64,
    /// What the framework holds, with its driver.
    used: Amounts,
    /// What the framework is entitled to, given everyone's demand.
    fair_share: Amounts,
    #[schema(format = DateTime)]
    submitted: String,
    /// Whether the cluster runs the framework's scheduler, as a driver.
    detached: bool,
    /// The exit status of a detached framework that has finished, or of any that has failed.
    exit_status: Option<u8>,
    /// The keys and values that the framework's scheduler has published.
    report: BTreeMap<String, String>,
    /// Why the framework waits. A listing has this only with `why=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    why: Option<Why>,
}

/// The states of a framework that has not ended.
pub const LIVE_STATES: [&str; 4] = ["active", "disconnected", "queued", "starting"];
/// The states that a framework can end in.
pub const ENDED_STATES: [&str; 4] = ["finished", "failed", "killed", "timed-out"];

/// The word for a framework's state, which is in [`LIVE_STATES`] or [`ENDED_STATES`].
pub fn framework_state(state: FrameworkState) -> &'static str {
    match state {
        FrameworkState::Active => "active",
        FrameworkState::Disconnected => "disconnected",
        FrameworkState::Queued => "queued",
        FrameworkState::Starting => "starting",
        FrameworkState::Ended(Ending::Failed(_)) => "failed",
        FrameworkState::Ended(Ending::Finished) => "finished",
        FrameworkState::Ended(Ending::Killed) => "killed",
        FrameworkState::Ended(Ending::TimedOut) => "timed-out",
    }
}

impl From<&FrameworkView> for Framework {
    fn from(framework: &FrameworkView) -> Self {
        Framework {
            id: framework.id.to_string(),
            name: framework.name.to_string(),
            user: framework.user.to_string(),
            pool: framework.pool.to_string(),
            priority: framework.priority.to_string(),
            state: framework_state(framework.state),
            running: framework.running,
            pending: framework.pending,
            finished: framework.finished,
            failed: framework.failed,
            used: (&framework.used).into(),
            fair_share: (&framework.fair_share).into(),
            submitted: timestamp(framework.submitted),
            detached: framework.is_detached,
            exit_status: match framework.state {
                FrameworkState::Ended(Ending::Finished) if framework.is_detached => Some(0),
                FrameworkState::Ended(Ending::Failed(status)) => Some(status),
                _ => None,
            },
            report: pairs(&framework.report),
            why: None,
        }
    }
}

impl Framework {
    pub fn with_why(self, why: Option<Why>) -> Self {
        Framework { why, ..self }
    }
}

/// Whether a framework waits, and why.
#[derive(Serialize, ToSchema)]
pub struct Why {
    waiting: bool,
    /// The explanation, as a sentence for people. Its wording may change.
    pub reason: String,
}

impl Why {
    /// Explains a framework's state, given the leader's answer to what it waits for.
    pub fn new(framework: &FrameworkView, waiting: Option<Waiting>) -> Self {
        use FrameworkState::{Disconnected, Ended, Queued, Starting};
        let reason = match (framework.state, waiting) {
            (Ended(_), _) => return Why { waiting: false, reason: "It has ended.".into() },
            (Disconnected, _) => "Its scheduler is not connected, so it gets no offers.".into(),
            (Starting, _) => {
                let id = framework.id;
                format!("Its driver has been launched, and is not connected; see `tender logs {id}`.")
            }
            (Queued, None) => "Its driver is being launched.".into(),
            (Queued, Some(cause)) if !names_driver(&cause) => format!("Its driver waits because {cause}."),
            (_, Some(cause)) => format!("It waits because {cause}."),
            (_, None) if framework.pending > 0 => {
                "It has been offered room for all its pending tasks, and has yet to answer.".into()
            }
            (_, None) => {
                return Why { waiting: false, reason: "It is not waiting: it asks for nothing more.".into() };
            }
        };
        Why { waiting: true, reason }
    }
}

/// Whether the wording of a cause speaks of the driver already.
fn names_driver(cause: &Waiting) -> bool {
    matches!(cause, Waiting::DriverLimit { .. } | Waiting::DriverBehind(_) | Waiting::DriverCrashed(_))
}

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
