//! What the master tells readers about the cluster.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::agent::Usage;
use super::request::Rights;
use crate::codec::Versioned;
use crate::{
    AgentEpoch, AgentId, Amount, Attributes, FrameworkId, Health, Kind, Name, PoolPath, Ports, Priority,
    Quantities, Reason, Resources, TaskId, TaskKind, TaskState, Time, TokenId, User, Version,
};

/// Part of a listing. A page can be empty and still not be the last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<Row, Id> {
    pub rows: Vec<Row>,
    /// If there is more, ask for what comes after this.
    pub next: Option<Id>,
}

impl<Row, Id> Page<Row, Id> {
    /// The rows of every page of a listing.
    pub async fn all<E, Asking>(page_after: impl Fn(Option<Id>) -> Asking) -> Result<Vec<Row>, E>
    where
        Asking: Future<Output = Result<Self, E>>,
    {
        let mut all = page_after(None).await?;
        while let Some(after) = all.next.take() {
            let mut page = page_after(Some(after)).await?;
            all.rows.append(&mut page.rows);
            all.next = page.next;
        }
        Ok(all.rows)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct AgentView {
    pub id: AgentId,
    pub name: Name,
    pub host: Name,
    pub state: AgentState,
    pub total: Quantities,
    /// By tasks and executors; what is only offered does not count.
    pub used: Quantities,
    pub attributes: Attributes,
    pub drain: Option<DrainView>,
    /// The version whose work it can run, if this leader has heard from it.
    #[since(2, optional)]
    pub version: Option<Version>,
    /// Why it cannot start tasks.
    #[since(2, optional)]
    pub fault: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainView {
    pub deadline: Time,
    /// The agent is known to run nothing.
    pub is_done: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservationView {
    pub agent: AgentId,
    pub agent_name: Name,
    pub pool: PoolPath,
    pub resources: Resources,
    pub made_by: MadeBy,
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=User)]
pub enum MadeBy {
    /// It is a static one.
    Agent,
    Operator,
    User(User),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Unreachable)]
pub enum AgentState {
    Active,
    /// Not connected, and not yet given up: its tasks are presumed to run.
    Reconnecting,
    /// Away for longer than the agent timeout: its tasks were reported lost.
    Unreachable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameworkView {
    pub id: FrameworkId,
    pub name: Name,
    pub user: User,
    pub pool: PoolPath,
    pub state: FrameworkState,
    pub submitted: Time,
    /// Tasks that are launched and have not ended.
    pub running: u64,
    /// Tasks in its declared demand.
    pub pending: u64,
    /// Tasks that this leader has seen succeed.
    pub finished: u64,
    /// Those that it has seen fail, or lost.
    pub failed: u64,
    /// What it is entitled to, given everyone's demand.
    pub fair_share: Quantities,
    /// Also by its driver.
    pub used: Quantities,
    pub priority: Priority,
    pub is_detached: bool,
    pub is_service: bool,
    /// What its scheduler last published to this leader.
    pub report: Attributes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameworkDetail {
    pub framework: FrameworkView,
    /// The latest, with the oldest first.
    pub driver_runs: Vec<DriverRun>,
    /// That of the last submission; 0 if it is not detached.
    pub revision: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct DriverRun {
    pub task: TaskId,
    pub epoch: AgentEpoch,
    /// What ended it, if it was not told to end.
    pub end: Option<Reason>,
    /// Where its standard output begins in its framework's, if not after all that earlier runs have printed.
    #[since(2, optional)]
    pub output_from: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressView {
    pub task: TaskId,
    pub name: Option<Name>,
    pub agent_name: Name,
    pub host: Name,
    pub ports: Ports,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolView {
    pub path: PoolPath,
    pub order: Name,
    /// Whether an operator has set that in place of the policy's.
    pub is_order_overridden: bool,
    pub weight: Amount,
    /// Its frameworks, with those of the pools below it, that a `max_running` does not hold back.
    pub running: u64,
    /// Those that one does.
    pub queued: u64,
    /// In tasks and offers.
    pub used: Quantities,
    /// That, and what it waits for.
    pub demand: Quantities,
    pub min: Quantities,
    pub max: Vec<(Kind, Amount)>,
    pub fair_share: Quantities,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyView {
    /// The policy in force, as TOML.
    pub text: String,
    /// The order among the top pools.
    pub order: String,
    /// The orders that operators have set in place of the policy's.
    pub orders: Vec<(Option<PoolPath>, Name)>,
    pub warnings: Vec<String>,
    /// Why the file that the master watches is not in force.
    pub file_error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Starting)]
pub enum FrameworkState {
    Active,
    /// Its scheduler is away, and its failover timeout is running.
    Disconnected,
    Ended(Ending),
    /// Its driver waits for its turn, for room, or after a crash.
    Queued,
    /// Its driver has been launched, and is not connected.
    Starting,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Versioned)]
#[original(..=Failed)]
pub enum Ending {
    #[default]
    Finished,
    Killed,
    TimedOut,
    /// Its scheduler gave this exit status, or its driver crashed too often.
    Failed(u8),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskView {
    pub id: TaskId,
    pub name: Option<Name>,
    pub kind: TaskKind,
    /// Absent once the master has forgotten the framework.
    pub framework_name: Option<Name>,
    pub agent: AgentId,
    /// Absent if another agent has taken over the name.
    pub agent_name: Option<Name>,
    pub state: TaskState,
    /// While it is live.
    pub health: Option<Health>,
    pub reason: Option<Reason>,
    pub resources: Quantities,
    pub launched: Time,
    /// While it is live.
    pub usage: Usage,
    pub note: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskDetail {
    pub task: TaskView,
    pub resources: Resources,
    /// The sandbox's path on the agent's machine.
    pub sandbox: Option<String>,
    pub history: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub at: Time,
    pub state: TaskState,
    pub reason: Option<Reason>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenView {
    pub id: TokenId,
    pub rights: Rights,
    pub created: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MasterView {
    pub address: String,
    pub state: MasterState,
    /// Its release of Tender, if the leader has heard from it.
    pub release: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Unreachable)]
pub enum MasterState {
    Leader,
    Follower,
    /// It has no vote yet, or lacks some of the log.
    CatchingUp,
    /// The leader has not heard from it lately.
    Unreachable,
}
