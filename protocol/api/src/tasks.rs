//! Tasks, and their histories.

use serde::Serialize;
use serde_json::Number;
use tender_protocol::messages::views::{self, TaskView};
use tender_protocol::{Amount, Kind, Reason};
use utoipa::ToSchema;

use super::{Amounts, number, task_status, text, timestamp, words};

/// A task, an executor or a driver.
#[derive(Serialize, ToSchema)]
pub struct Task {
    id: String,
    name: Option<String>,
    /// The kind of task: `command`, `executor`, `assigned` or `driver`.
    pub kind: String,
    /// The framework's name, or its id once the name is forgotten.
    pub framework: String,
    framework_id: String,
    /// The user of the task's framework, if that is known.
    user: Option<String>,
    /// The agent's name, or its id once the name is forgotten.
    pub agent: String,
    agent_id: String,
    /// The task's state: `staging`, `running` or `unreachable`; and at the end `finished`, `failed`, `killed`,
    /// `invalid`, `never-started`, `lost` or `preempted`.
    state: String,
    /// How the task is doing, for people. It is the state, but `unconfirmed` while the task's agent is reconnecting, and
    /// otherwise the health of a running task that is checked. Later releases may add words.
    status: String,
    /// The health of a live task: `unchecked`, `starting`, `healthy`, `unhealthy` or `stopping`.
    health: Option<String>,
    /// Why the task ended.
    reason: Option<String>,
    exit_code: Option<i32>,
    /// The resources that the task was launched with.
    resources: Amounts,
    /// What a live task was using when it was last measured.
    usage: Amounts,
    #[schema(format = DateTime)]
    launched: String,
    /// When the task ended, if it has and that is known.
    #[schema(format = DateTime)]
    ended: Option<String>,
    /// The CPU time that an ended task has used, if it was measured.
    #[schema(value_type = Option<f64>)]
    cpu_seconds: Option<Number>,
    /// The most memory that an ended task used at once, in MiB, if it was measured.
    #[schema(value_type = Option<f64>)]
    peak_mem: Option<Number>,
    /// The program and its arguments. Only the task's owner and operators are told. A command of over 4 KiB is cut, and
    /// ends in an ellipsis.
    command: Option<Vec<String>>,
}

/// A task's use of each resource that has been measured.
pub fn usage(task: &TaskView) -> impl Iterator<Item = (Kind, Amount)> {
    let amounts = [(Kind::Cpus, task.usage.cpus), (Kind::Mem, task.usage.mem)];
    amounts.into_iter().filter_map(|(kind, amount)| Some((kind, amount?)))
}

impl From<&TaskView> for Task {
    fn from(task: &TaskView) -> Self {
        Task {
            id: task.id.to_string(),
            name: text(task.name.as_ref()),
            kind: if task.id.is_driver() { "driver".into() } else { task.kind.to_string() },
            framework: text(task.framework_name.as_ref()).unwrap_or_else(|| task.id.framework.to_string()),
            framework_id: task.id.framework.to_string(),
            user: text(task.user.as_ref()),
            agent: text(task.agent_name.as_ref()).unwrap_or_else(|| task.agent.to_string()),
            agent_id: task.agent.to_string(),
            state: task.state.to_string(),
            status: task_status(task),
            health: text(task.health),
            reason: text(task.reason.as_ref()),
            exit_code: if let Some(Reason::Exited(code)) = task.reason { Some(code) } else { None },
            resources: (&task.resources).into(),
            usage: usage(task).collect(),
            launched: timestamp(task.launched),
            ended: task.ended.map(timestamp),
            cpu_seconds: task.cost.cpu_seconds.map(number),
            peak_mem: task.cost.peak_mem.map(number),
            command: words(task.command.as_ref()),
        }
    }
}

/// A task, with its sandbox and its history.
#[derive(Serialize, ToSchema)]
pub struct TaskDetail {
    #[serde(flatten)]
    task: Task,
    /// When the task's framework asked for room for it, if that is known.
    #[schema(format = DateTime)]
    wanted: Option<String>,
    /// The id of the first member of the task's gang.
    gang: Option<String>,
    ports: Vec<u16>,
    /// The sandbox's path on the agent's machine.
    sandbox: Option<String>,
    history: Vec<Step>,
}

/// One change of a task's state.
#[derive(Serialize, ToSchema)]
struct Step {
    #[schema(format = DateTime)]
    at: String,
    state: String,
    reason: Option<String>,
}

impl From<&views::TaskDetail> for TaskDetail {
    fn from(detail: &views::TaskDetail) -> Self {
        let step = |step: &views::Step| Step {
            at: timestamp(step.at),
            state: step.state.to_string(),
            reason: text(step.reason.as_ref()),
        };
        TaskDetail {
            task: (&detail.task).into(),
            wanted: detail.task.wanted.map(timestamp),
            gang: text(detail.task.gang),
            ports: detail.resources.ports().iter().collect(),
            sandbox: detail.sandbox.clone(),
            history: detail.history.iter().map(step).collect(),
        }
    }
}
