//! `agents`, `frameworks`, `tasks` and `inspect`. Their JSON keys are a promise: add some, but remove none.

use anyhow::Result;
use clap::Args;
use serde_json::{Map, Value, json};
use tender_protocol::messages::request::Request;
use tender_protocol::messages::views::{
    AgentState, AgentView, Ending, FrameworkState, FrameworkView, Step, TaskView,
};
use tender_protocol::{Amount, Health, Kind, Name, Reason, TaskId, TaskState};

use crate::client::{Client, all_pages, ask};
use crate::print::{self, age, amount, amount_json, or_blank, quantities_json, timestamp};

#[derive(Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Add those that have ended lately
    #[arg(long)]
    all: bool,
}

pub(crate) async fn agents(client: &Client, format: Format) -> Result<()> {
    let agents = all_pages(async |after| ask!(client, Request::Agents { after } => Agents)).await?;
    if format.json {
        return Ok(print::json(agents.iter().map(agent_json).collect::<Value>())?);
    }
    let row = |agent: &AgentView| {
        let of_total =
            |kind: &Kind| format!("{} / {}", amount(&agent.used, kind), amount(&agent.total, kind));
        let others = agent
            .total
            .iter()
            .map(|(kind, _)| kind)
            .filter(|kind| matches!(kind, Kind::Gpus | Kind::Custom(_)));
        let state = match (agent.state, agent.drain) {
            (AgentState::Reconnecting, None) => "reconnecting",
            _ => agent_state(agent),
        };
        [
            agent.id.to_string(),
            agent.name.to_string(),
            state.into(),
            agent.host.to_string(),
            of_total(&Kind::Cpus),
            of_total(&Kind::Mem),
            others.map(|kind| format!("{kind} {}", of_total(&kind))).collect::<Vec<_>>().join(", "),
            agent.attributes.to_string(),
        ]
    };
    Ok(print::table(
        ["ID", "NAME", "STATE", "HOST", "CPUS", "MEM", "OTHER", "ATTRIBUTES"],
        agents.iter().map(row),
    )?)
}

fn agent_state(agent: &AgentView) -> &'static str {
    match (agent.state, agent.drain) {
        (AgentState::Unreachable, _) => "unreachable",
        (_, Some(drain)) if drain.is_done => "drained",
        (_, Some(_)) => "draining",
        (_, None) => "active",
    }
}

fn agent_json(agent: &AgentView) -> Value {
    json!({
        "id": agent.id.to_string(),
        "name": agent.name,
        "host": agent.host,
        "state": agent_state(agent),
        "deadline": agent.drain.map(|drain| timestamp(drain.deadline)),
        "connected": agent.state == AgentState::Active,
        "total": quantities_json(&agent.total),
        "used": quantities_json(&agent.used),
        "attributes": agent.attributes.iter().map(|(key, value)| (key.into(), value.into())).collect::<Map<_, _>>(),
    })
}

pub(crate) async fn frameworks(client: &Client, format: Format) -> Result<()> {
    let ended_too = format.all;
    let frameworks =
        all_pages(async |after| ask!(client, Request::Frameworks { after, ended_too } => Frameworks)).await?;
    if format.json {
        return Ok(print::json(frameworks.iter().map(framework_json).collect::<Value>())?);
    }
    let row = |framework: &FrameworkView| {
        [
            framework.id.to_string(),
            framework.name.to_string(),
            framework.user.to_string(),
            framework.pool.to_string(),
            framework.priority.to_string(),
            framework_state(framework.state).into(),
            framework.running.to_string(),
            framework.pending.to_string(),
            amount(&framework.used, &Kind::Cpus),
            amount(&framework.used, &Kind::Mem),
            age(framework.submitted),
        ]
    };
    let header =
        ["ID", "NAME", "USER", "POOL", "PRIORITY", "STATE", "RUNNING", "PENDING", "CPUS", "MEM", "AGE"];
    Ok(print::table(header, frameworks.iter().map(row))?)
}

pub(crate) fn framework_state(state: FrameworkState) -> &'static str {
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

fn framework_json(framework: &FrameworkView) -> Value {
    json!({
        "id": framework.id.to_string(),
        "name": framework.name,
        "user": framework.user,
        "pool": framework.pool,
        "priority": framework.priority.to_string(),
        "state": framework_state(framework.state),
        "running": framework.running,
        "pending": framework.pending,
        "used": quantities_json(&framework.used),
        "submitted": timestamp(framework.submitted),
        "detached": framework.is_detached,
        "exit_status": match framework.state {
            FrameworkState::Ended(Ending::Finished) if framework.is_detached => Some(0),
            FrameworkState::Ended(Ending::Failed(status)) => Some(status),
            _ => None,
        },
        "report": framework.report,
    })
}

pub(crate) async fn tasks(client: &Client, framework: Option<Name>, format: Format) -> Result<()> {
    let framework = match framework {
        Some(name) => Some(client.find_framework(name).await?),
        None => None,
    };
    let ended_too = format.all;
    let tasks =
        all_pages(async |after| ask!(client, Request::Tasks { after, ended_too, framework } => Tasks))
            .await?;
    if format.json {
        return Ok(print::json(tasks.iter().map(task_json).collect::<Value>())?);
    }
    let row = |task: &TaskView| {
        [
            task.id.to_string(),
            or_blank(task.name.as_ref()),
            framework_of(task),
            agent_of(task),
            state_of(task),
            task.resources.to_string(),
            usage_text(task),
            age(task.launched),
            or_blank(task.reason.as_ref()),
        ]
    };
    Ok(print::table(
        ["ID", "NAME", "FRAMEWORK", "AGENT", "STATE", "RESOURCES", "USING", "AGE", "REASON"],
        tasks.iter().map(row),
    )?)
}

fn kind_of(task: &TaskView) -> String {
    if task.id.is_driver() { "driver".into() } else { task.kind.to_string() }
}

fn state_of(task: &TaskView) -> String {
    match task.health.filter(|&health| health != Health::Unchecked && task.state == TaskState::Running) {
        Some(health) => format!("{}, {health}", task.state),
        None => task.state.to_string(),
    }
}

fn usage(task: &TaskView) -> impl Iterator<Item = (Kind, Amount)> {
    [(Kind::Cpus, task.usage.cpus), (Kind::Mem, task.usage.mem)]
        .into_iter()
        .filter_map(|(kind, amount)| Some((kind, amount?)))
}

fn usage_text(task: &TaskView) -> String {
    or_blank(usage(task).next().map(|_| print::resources(usage(task))))
}

fn framework_of(task: &TaskView) -> String {
    task.framework_name.as_ref().map_or_else(|| task.id.framework.to_string(), Name::to_string)
}

fn agent_of(task: &TaskView) -> String {
    task.agent_name.as_ref().map_or_else(|| task.agent.to_string(), Name::to_string)
}

fn task_json(task: &TaskView) -> Value {
    json!({
        "id": task.id.to_string(),
        "name": task.name,
        "kind": kind_of(task),
        "framework": framework_of(task),
        "framework_id": task.id.framework.to_string(),
        "agent": agent_of(task),
        "agent_id": task.agent.to_string(),
        "state": task.state.to_string(),
        "health": task.health.map(|health| health.to_string()),
        "reason": task.reason.as_ref().map(Reason::to_string),
        "exit_code": if let Some(Reason::Exited(code)) = task.reason { Some(code) } else { None },
        "resources": quantities_json(&task.resources),
        "usage": usage(task).map(|(kind, amount)| (kind.to_string(), amount_json(amount))).collect::<Map<_, _>>(),
        "launched": timestamp(task.launched),
    })
}

pub(crate) async fn inspect(client: &Client, id: TaskId, as_json: bool) -> Result<()> {
    let detail = client.inspect(id).await?;
    let task = &detail.task;
    if as_json {
        let step = |step: &Step| json!({"at": timestamp(step.at), "state": step.state.to_string(), "reason": step.reason.as_ref().map(Reason::to_string)});
        let mut object = task_json(task);
        object["ports"] = detail.resources.ports().iter().collect();
        object["sandbox"] = detail.sandbox.clone().into();
        object["history"] = detail.history.iter().map(step).collect();
        return Ok(print::json(object)?);
    }
    let facts = [
        ("Task", task.id.to_string()),
        ("Name", or_blank(task.name.as_ref())),
        ("Kind", kind_of(task)),
        ("Framework", format!("{} ({})", framework_of(task), id.framework)),
        ("Agent", format!("{} ({})", agent_of(task), task.agent)),
        ("State", state_of(task)),
        ("Resources", detail.resources.to_string()),
        ("Using", usage_text(task)),
        ("Sandbox", or_blank(detail.sandbox.as_ref())),
        ("", String::new()),
    ];
    print::columns(facts.map(|(label, value)| [label.into(), value]))?;
    let step = |step: &Step| [timestamp(step.at), step.state.to_string(), or_blank(step.reason.as_ref())];
    Ok(print::table(["TIME", "STATE", "REASON"], detail.history.iter().map(step))?)
}
