//! What a scheduler and a master say to each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::resources::{Allocation, Attribute, Resource, Scalar};
use crate::status::TaskStatus;
use crate::task::{ExecutorInfo, TaskGroup, TaskInfo};
use crate::values::{Data, Id, KillPolicy, Labels, Nanos};

/// The fields that every call has beside its payload.
#[derive(Debug, Deserialize)]
pub struct Head {
    pub framework_id: Option<Id>,
}

/// What a scheduler sends to the master.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Subscribe(Box<Subscription>),
    UpdateFramework(Box<Subscription>),
    Accept(Accept),
    Decline(Accept),
    Revive(Option<Roles>),
    Suppress(Option<Roles>),
    Kill {
        task_id: Id,
        agent_id: Option<Id>,
        kill_policy: Option<KillPolicy>,
    },
    Acknowledge {
        agent_id: Id,
        task_id: Id,
        uuid: Data,
    },
    Reconcile {
        #[serde(default)]
        tasks: Vec<ReconcileTask>,
    },
    Message {
        agent_id: Id,
        executor_id: Id,
        data: Data,
    },
    Shutdown {
        agent_id: Id,
        executor_id: Id,
    },
    Teardown,
    Request {},
    AcceptInverseOffers {},
    DeclineInverseOffers {},
    AcknowledgeOperationStatus {
        operation_id: Id,
        uuid: Data,
    },
    ReconcileOperations {
        #[serde(default)]
        operations: Vec<ReconcileOperation>,
    },
}

/// The payload of `SUBSCRIBE` and `UPDATE_FRAMEWORK`.
#[derive(Clone, Debug, Deserialize)]
pub struct Subscription {
    pub framework_info: FrameworkInfo,
    #[serde(default)]
    pub suppressed_roles: Vec<String>,
    pub offer_constraints: Option<Value>,
}

/// What a framework says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FrameworkInfo {
    pub user: String,
    pub name: String,
    pub id: Option<Id>,
    #[serde(default)]
    pub failover_timeout: f64,
    #[serde(default)]
    pub checkpoint: bool,
    pub role: Option<String>,
    #[serde(default)]
    pub roles: Vec<String>,
    pub hostname: Option<String>,
    pub principal: Option<String>,
    pub webui_url: Option<String>,
    pub labels: Option<Labels>,
    #[serde(default, skip_serializing)]
    pub offer_filters: BTreeMap<String, OfferFilter>,
    #[serde(default)]
    pub capabilities: Vec<DeclaredCapability>,
}

impl FrameworkInfo {
    /// Whether the framework has declared a capability.
    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.iter().any(|declared| declared.kind == Some(capability))
    }
}

/// An entry in a framework's list of capabilities.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeclaredCapability {
    #[serde(rename = "type")]
    pub kind: Option<Capability>,
}

/// A feature that a framework opts in to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Capability {
    MultiRole,
    PartitionAware,
    GpuResources,
    TaskKillingState,
    RevocableResources,
    SharedResources,
    ReservationRefinement,
    RegionAware,
    #[serde(other)]
    Unknown,
}

/// Which offers a framework wants for one role.
#[derive(Clone, Debug, Deserialize)]
pub struct OfferFilter {
    pub min_allocatable_resources: Option<Minimums>,
}

/// The smallest offers that are wanted. An offer must reach one of them, if there are any.
#[derive(Clone, Debug, Deserialize)]
pub struct Minimums {
    #[serde(default)]
    pub quantities: Vec<Minimum>,
}

/// One of [`Minimums`]: an amount for each kind of resource.
#[derive(Clone, Debug, Deserialize)]
pub struct Minimum {
    #[serde(default)]
    pub quantities: BTreeMap<String, Scalar>,
}

/// The roles to revive or suppress. An empty list means all.
#[derive(Debug, Deserialize)]
pub struct Roles {
    #[serde(default)]
    pub roles: Vec<String>,
}

/// The payload of `ACCEPT`, and without operations that of `DECLINE`.
#[derive(Debug, Deserialize)]
pub struct Accept {
    #[serde(default)]
    pub offer_ids: Vec<Id>,
    #[serde(default)]
    pub operations: Vec<Operation>,
    pub filters: Option<Filters>,
}

/// How long declined resources are not to be offered again.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Filters {
    pub refuse_seconds: Option<f64>,
}

/// A step of an `ACCEPT`. Its `type` says which of the other fields is set.
#[derive(Debug, Deserialize)]
pub struct Operation {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub id: Option<Id>,
    pub launch: Option<Launch>,
    pub launch_group: Option<Box<LaunchGroup>>,
    pub reserve: Option<ResourceList>,
    pub unreserve: Option<ResourceList>,
    pub create: Option<VolumeList>,
    pub destroy: Option<VolumeList>,
}

/// The payload of the operation `LAUNCH`.
#[derive(Debug, Deserialize)]
pub struct Launch {
    #[serde(default)]
    pub task_infos: Vec<TaskInfo>,
}

/// The payload of the operation `LAUNCH_GROUP`.
#[derive(Debug, Deserialize)]
pub struct LaunchGroup {
    pub executor: ExecutorInfo,
    pub task_group: TaskGroup,
}

/// The payload of the operations `RESERVE` and `UNRESERVE`.
#[derive(Debug, Deserialize)]
pub struct ResourceList {
    #[serde(default)]
    pub resources: Vec<Resource>,
}

/// The payload of the operations `CREATE` and `DESTROY`.
#[derive(Debug, Deserialize)]
pub struct VolumeList {
    #[serde(default)]
    pub volumes: Vec<Resource>,
}

/// A task whose state the scheduler asks for.
#[derive(Debug, Deserialize)]
pub struct ReconcileTask {
    pub task_id: Id,
    pub agent_id: Option<Id>,
}

/// An operation whose state the scheduler asks for.
#[derive(Debug, Deserialize)]
pub struct ReconcileOperation {
    pub operation_id: Id,
    pub agent_id: Option<Id>,
}

/// What the master sends to a scheduler.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Subscribed {
        framework_id: Id,
        heartbeat_interval_seconds: f64,
        master_info: MasterInfo,
    },
    Offers {
        offers: Vec<Offer>,
    },
    Rescind {
        offer_id: Id,
    },
    Update {
        status: Box<TaskStatus>,
    },
    Message {
        agent_id: Id,
        executor_id: Id,
        data: Data,
    },
    /// An agent is lost, or an executor has ended. `status` is as `waitpid` gives it.
    Failure {
        agent_id: Id,
        executor_id: Option<Id>,
        status: Option<i32>,
    },
    Error {
        message: String,
    },
    Heartbeat,
    InverseOffers {
        inverse_offers: Vec<InverseOffer>,
    },
    RescindInverseOffer {
        inverse_offer_id: Id,
    },
    UpdateOperationStatus {
        status: OperationStatus,
    },
}

/// The leading master, as a scheduler is told of it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MasterInfo {
    pub id: String,
    /// An IPv4 address, with its first part in the lowest byte.
    pub ip: u32,
    pub port: u16,
    pub pid: String,
    pub hostname: String,
    pub version: &'static str,
    pub address: Address,
}

/// A host and a port. `ip` is set only if the host is an IP address.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Address {
    pub hostname: String,
    pub ip: Option<String>,
    pub port: u16,
}

impl Address {
    pub fn new(host: &str, port: u16) -> Self {
        let ip = host.parse::<std::net::IpAddr>().is_ok().then(|| host.into());
        Address { hostname: host.into(), ip, port }
    }
}

/// Resources of one agent, offered to one role.
#[derive(Debug, PartialEq, Serialize)]
pub struct Offer {
    pub id: Id,
    pub framework_id: Id,
    pub agent_id: Id,
    pub hostname: String,
    pub url: Url,
    pub resources: Vec<Resource>,
    pub attributes: Vec<Attribute>,
    pub executor_ids: Vec<Id>,
    pub allocation_info: Allocation,
}

/// Where an offer's agent would serve HTTP.
#[derive(Debug, PartialEq, Serialize)]
pub struct Url {
    pub scheme: &'static str,
    pub address: Address,
    pub path: &'static str,
}

/// A request to vacate an agent.
#[derive(Debug, PartialEq, Serialize)]
pub struct InverseOffer {
    pub id: Id,
    pub framework_id: Id,
    pub agent_id: Id,
    pub unavailability: Unavailability,
}

/// When an agent goes out of service.
#[derive(Debug, PartialEq, Serialize)]
pub struct Unavailability {
    pub start: Nanos,
}

/// The outcome of an operation that has an id.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct OperationStatus {
    pub operation_id: Id,
    pub state: OperationState,
    pub message: Option<String>,
    pub converted_resources: Vec<Resource>,
    pub uuid: Option<Data>,
    pub agent_id: Option<Id>,
}

/// The states of an operation that Tender reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum OperationState {
    #[serde(rename = "OPERATION_FINISHED")]
    Finished,
    #[serde(rename = "OPERATION_ERROR")]
    Error,
    #[default]
    #[serde(rename = "OPERATION_UNKNOWN")]
    Unknown,
}
