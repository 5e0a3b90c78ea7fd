//! What the master tells readers about the cluster.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::agent::{Gpu, Usage};
use super::records::CommandLine;
use super::request::Rights;
use crate::codec::Versioned;
use crate::{
    AgentEpoch, AgentId, Amount, Attributes, Cost, FrameworkId, Health, Kind, Name, PoolPath, Ports,
    Priority, Quantities, Reason, Resources, TaskId, TaskKind, TaskState, Time, TokenId, User, Version,
};

/// Part of a listing. A page can be empty and still not be the last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<Row, Id> {
    /// The rows of this page, in the listing's order.
    pub rows: Vec<Row>,
    /// Where this page ends, if there are more. Ask for what comes after it.
    pub next: Option<Id>,
}

impl<Row, Id> Page<Row, Id> {
    /// The rows of every page of a listing.
    pub async fn all<E, Asking>(page_after: impl Fn(Option<Id>) -> Asking) -> Result<Vec<Row>, E>
    where
        Asking: Future<Output = Result<Self, E>>,
    {
        Ok(Self::join(page_after, None, |_| false).await?.rows)
    }

    /// Joins the pages that follow `after`, until the listing ends or `is_enough` says so of their number of rows.
    pub async fn join<E, Asking>(
        page_after: impl Fn(Option<Id>) -> Asking,
        after: Option<Id>,
        is_enough: impl Fn(usize) -> bool,
    ) -> Result<Self, E>
    where
        Asking: Future<Output = Result<Self, E>>,
    {
        let mut joined = page_after(after).await?;
        while joined.next.is_some() && !is_enough(joined.rows.len()) {
            let mut page = page_after(joined.next.take()).await?;
            joined.rows.append(&mut page.rows);
            joined.next = page.next;
        }
        Ok(joined)
    }
}

/// An agent, as listings show it.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct AgentView {
    /// The id that the cluster has given the agent.
    pub id: AgentId,
    /// The name that the agent has given itself.
    pub name: Name,
    /// How other machines reach the agent's.
    pub host: Name,
    /// Whether the agent is connected.
    pub state: AgentState,
    /// All that the agent has.
    pub total: Quantities,
    /// What tasks and executors hold. What is only offered does not count.
    pub used: Quantities,
    /// The facts that constraints look at.
    pub attributes: Attributes,
    /// The agent's drain, if it is draining or drained.
    pub drain: Option<DrainView>,
    /// The version whose work it can run, if this leader has heard from it.
    #[since(2, optional)]
    pub version: Option<Version>,
    /// Why the agent cannot start tasks, if it cannot.
    #[since(2, optional)]
    pub fault: Option<String>,
    /// The first [`GPUS_LISTED`](crate::limits::GPUS_LISTED) of its GPUs, if it has named them to this leader.
    #[since(2, optional)]
    pub gpus: Vec<GpuView>,
}

/// One GPU of an agent, and who has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuView {
    /// The device, as its agent describes it.
    pub gpu: Gpu,
    /// How much of it tasks hold, from 0 to 1.
    pub used: Amount,
    /// The frameworks whose tasks those are, [as far as there is room](crate::limits::GPU_HOLDERS_LISTED).
    pub holders: Vec<GpuHolder>,
}

/// A framework that has all or a part of a GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuHolder {
    /// The framework's id.
    pub framework: FrameworkId,
    /// The framework's name.
    pub name: Name,
    /// The framework's user.
    pub user: User,
    /// How much of the GPU its tasks hold.
    pub amount: Amount,
}

/// How far the drain of an agent has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainView {
    /// When the tasks that still run are evicted.
    pub deadline: Time,
    /// Whether the agent is known to run nothing.
    pub is_done: bool,
}

/// Resources on one agent that are kept for one pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservationView {
    /// The agent that has the resources.
    pub agent: AgentId,
    /// The agent's name.
    pub agent_name: Name,
    /// The pool that they are kept for.
    pub pool: PoolPath,
    /// What is reserved.
    pub resources: Resources,
    /// Who has reserved it.
    pub made_by: MadeBy,
}

/// Who has made a reservation.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=User)]
pub enum MadeBy {
    /// The agent's own settings, so the reservation is static.
    Agent,
    /// Somebody with an operator's token.
    Operator,
    /// This user, or one of their frameworks.
    User(User),
}

/// Whether an agent is connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Unreachable)]
pub enum AgentState {
    /// The agent is connected.
    Active,
    /// Not connected, and not yet given up: its tasks are presumed to run.
    Reconnecting,
    /// Away for longer than the agent timeout: its tasks were reported lost.
    Unreachable,
}

/// A framework, as listings show it.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct FrameworkView {
    /// The id that the cluster has given the framework.
    pub id: FrameworkId,
    /// The framework's name, which need not be unique.
    pub name: Name,
    /// The user that its tasks run as.
    pub user: User,
    /// The pool whose share it uses.
    pub pool: PoolPath,
    /// Where the framework is in its life.
    pub state: FrameworkState,
    /// When the framework was added to the cluster.
    pub submitted: Time,
    /// Tasks that are launched and have not ended.
    pub running: u64,
    /// Tasks in its declared demand.
    pub pending: u64,
    /// Tasks that have succeeded.
    pub finished: u64,
    /// Tasks that have failed, or were lost.
    pub failed: u64,
    /// What the framework is entitled to, given everyone's demand.
    pub fair_share: Quantities,
    /// What its tasks and its driver hold.
    pub used: Quantities,
    /// How urgent it is beside the others in its pool.
    pub priority: Priority,
    /// Whether the cluster runs its scheduler, as a driver.
    pub is_detached: bool,
    /// Whether its name stands for it, as a service's does.
    pub is_service: bool,
    /// What its scheduler last published to this leader.
    pub report: Attributes,
    /// When the framework ended, if it has and that is known.
    #[since(2, optional)]
    pub ended: Option<Time>,
    /// Whether `finished` and `failed` may be too low, as some of its tasks ended before there was a history.
    #[since(2, optional)]
    pub are_counts_partial: bool,
    /// How many of its ended tasks are counted but cannot be listed, as their records were dropped or found no room.
    #[since(2, optional)]
    pub unlisted: u64,
    /// The pool that the framework joined, if an operator has moved it since.
    #[since(2, optional)]
    pub original_pool: Option<PoolPath>,
    /// The priority that the framework asked for, if an operator has set another.
    #[since(2, optional)]
    pub original_priority: Option<Priority>,
    /// For a service, how many of its live tasks are [unconfirmed](TaskView::is_unconfirmed).
    #[since(2, optional)]
    pub unconfirmed_replicas: u64,
}

/// A framework, with the runs of its driver.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct FrameworkDetail {
    /// What listings show of the framework.
    pub framework: FrameworkView,
    /// The latest runs of its driver, the oldest first.
    pub driver_runs: Vec<DriverRun>,
    /// The revision of the last submission; 0 if the framework is not detached.
    pub revision: u64,
    /// The command of its first recorded task. Only its owner and operators are told.
    #[since(2, optional)]
    pub command: Option<CommandLine>,
    /// The CPU time of its ended tasks together, and the highest peak of memory among them. Neither is given if
    /// any of them was not measured.
    #[since(2, optional)]
    pub cost: Cost,
}

/// One run of a detached framework's scheduler.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct DriverRun {
    /// The task that is this run.
    pub task: TaskId,
    /// The agent on which it was launched, and that agent's epoch then.
    pub epoch: AgentEpoch,
    /// What ended the run, if it was not told to end.
    pub end: Option<Reason>,
    /// Where its standard output begins in its framework's, if not after all that earlier runs have printed.
    #[since(2, optional)]
    pub output_from: Option<u64>,
}

/// Where a task can be reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressView {
    /// The task that listens there.
    pub task: TaskId,
    /// The name that its scheduler gave the task.
    pub name: Option<Name>,
    /// The name of the task's agent.
    pub agent_name: Name,
    /// How other machines reach that agent's.
    pub host: Name,
    /// The ports that the task holds.
    pub ports: Ports,
}

/// A pool, as listings show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolView {
    /// The pool's place in the tree.
    pub path: PoolPath,
    /// The name of the order by which the pool's members take turns.
    pub order: Name,
    /// Whether an operator has set the order in place of the policy's.
    pub is_order_overridden: bool,
    /// The pool's part of its parent's share, relative to its siblings' weights.
    pub weight: Amount,
    /// The frameworks, with those of the pools below it, that no `max_running` holds back.
    pub running: u64,
    /// The frameworks that a `max_running` holds back.
    pub queued: u64,
    /// What the pool holds in tasks and offers.
    pub used: Quantities,
    /// What the pool holds, together with what it waits for.
    pub demand: Quantities,
    /// What the pool is guaranteed, if it asks for that much.
    pub min: Quantities,
    /// The most that the pool may hold, of each kind that is limited.
    pub max: Vec<(Kind, Amount)>,
    /// What the pool is entitled to, given everyone's demand.
    pub fair_share: Quantities,
}

/// The sharing policy in force, and what operators have changed beside it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyView {
    /// The policy in force, as TOML.
    pub text: String,
    /// The order among the top pools.
    pub order: String,
    /// The orders that operators have set in place of the policy's.
    pub orders: Vec<(Option<PoolPath>, Name)>,
    /// What is doubtful in the policy, though it is valid.
    pub warnings: Vec<String>,
    /// Why the file that the master watches is not in force.
    pub file_error: Option<String>,
}

/// Where a framework is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Starting)]
pub enum FrameworkState {
    /// The framework's scheduler is connected.
    Active,
    /// The framework's scheduler is away, and its failover timeout is running.
    Disconnected,
    /// The framework has ended in this way.
    Ended(Ending),
    /// The framework's driver waits for its turn, for resources, or after a crash.
    Queued,
    /// The framework's driver has been launched, and is not connected.
    Starting,
}

/// How a framework has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Versioned)]
#[original(..=Failed)]
pub enum Ending {
    /// The framework's work has succeeded.
    #[default]
    Finished,
    /// The framework was killed, or its scheduler cancelled it.
    Killed,
    /// The framework's scheduler stayed away past its failover timeout.
    TimedOut,
    /// The framework's scheduler gave this exit status, or its driver crashed too often.
    Failed(u8),
    /// The framework never ran, since it waited for this one to succeed, and that did not.
    #[since(2, instead = Ending::Killed)]
    Cancelled(FrameworkId),
}

/// A task, as listings show it.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct TaskView {
    /// The task's id, which also names its framework.
    pub id: TaskId,
    /// The name that its scheduler gave the task.
    pub name: Option<Name>,
    /// Whether it is a command, an executor, or work for an executor.
    pub kind: TaskKind,
    /// The framework's name. It is absent once the master has forgotten the framework.
    pub framework_name: Option<Name>,
    /// The agent on which the task was launched.
    pub agent: AgentId,
    /// The name of the task's agent. It is absent if another agent has taken the name over.
    pub agent_name: Option<Name>,
    /// Where the task is in its life.
    pub state: TaskState,
    /// The task's health, while it is live.
    pub health: Option<Health>,
    /// What caused the task's state, such as an exit code.
    pub reason: Option<Reason>,
    /// What the task holds, or held.
    pub resources: Quantities,
    /// When the task was launched.
    pub launched: Time,
    /// What the task really uses, while it is live.
    pub usage: Usage,
    /// Opaque data that its scheduler attached. Only the Mesos gateway sets it.
    pub note: Bytes,
    /// The user of the task's framework, if that is known.
    #[since(2, optional)]
    pub user: Option<User>,
    /// The task's program and arguments. Only its owner and operators are told.
    #[since(2, optional)]
    pub command: Option<CommandLine>,
    /// The first member of its gang.
    #[since(2, optional)]
    pub gang: Option<TaskId>,
    /// When its framework asked for room for it, if that is known.
    #[since(2, optional)]
    pub wanted: Option<Time>,
    /// When the task ended, if it has and that is known.
    #[since(2, optional)]
    pub ended: Option<Time>,
    /// What the task has really used, once it has ended.
    #[since(2, optional)]
    pub cost: Cost,
    /// Whether the task is live on an agent that is reconnecting, so that all this is only the last that was heard.
    #[since(2, optional)]
    pub is_unconfirmed: bool,
}

impl TaskView {
    /// The task whose sandbox and logs are this one's. Work in an executor has none of its own.
    pub fn sandbox_owner(&self) -> TaskId {
        if let TaskKind::Assigned(executor) = self.kind { executor } else { self.id }
    }
}

/// A task, with its history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskDetail {
    /// What listings show of the task.
    pub task: TaskView,
    /// The task's resources, with its ports and volumes named.
    pub resources: Resources,
    /// The sandbox's path on the agent's machine.
    pub sandbox: Option<String>,
    /// The steps of the task's life, the oldest first.
    pub history: Vec<Step>,
}

/// One entry in a task's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// When the step was taken.
    pub at: Time,
    /// The state that the task was in after it.
    pub state: TaskState,
    /// What caused it.
    pub reason: Option<Reason>,
}

/// A token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenView {
    /// The id by which the token is revoked.
    pub id: TokenId,
    /// What the token allows.
    pub rights: Rights,
    /// When the token was made.
    pub created: Time,
}

/// A master, as the leader sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MasterView {
    /// The master's host and port.
    pub address: String,
    /// The master's part in the cluster.
    pub state: MasterState,
    /// The master's release of Tender, if the leader has heard from it.
    pub release: Option<String>,
}

/// A master's part in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Unreachable)]
pub enum MasterState {
    /// The master makes the decisions, and answers requests.
    Leader,
    /// The master has the log and a vote.
    Follower,
    /// The master has no vote yet, or lacks some of the log.
    CatchingUp,
    /// The leader has not heard from the master lately.
    Unreachable,
}
