//! `agents`, `frameworks`, `tasks` and `inspect`.

use anyhow::Result;
use clap::Args;
use tender_api as json;
use tender_api::{agent_state, framework_state, timestamp, usage};
use tender_sdk::client::views::{AgentState, AgentView, FrameworkView, Step, TaskView};
use tender_sdk::client::{Client, TaskFilter};
use tender_sdk::{Health, Kind, Name, TaskId, TaskState};

use crate::print::{self, age, amount, or_blank};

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
    let agents = client.agents().await?;
    if format.json {
        return Ok(print::json_rows(agents.iter().map(json::Agent::from))?);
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
            agent
                .fault
                .iter()
                .fold(state.into(), |state, fault| format!("{state} ({})", print::plain(fault))),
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

pub(crate) async fn frameworks(client: &Client, format: Format) -> Result<()> {
    let frameworks = client.frameworks(format.all).await?;
    if format.json {
        return Ok(print::json_rows(frameworks.iter().map(json::Framework::from))?);
    }
    let row = |framework: &FrameworkView| {
        [
            framework.id.to_string(),
            framework.name.to_string(),
            framework.user.to_string(),
            framework.pool.to_string(),
            framework.priority.to_string(),
            framework_state(framework.state).into(),
            framework.finished.to_string(),
            framework.running.to_string(),
            framework.pending.to_string(),
            amount(&framework.used, &Kind::Cpus),
            amount(&framework.used, &Kind::Mem),
            age(framework.submitted),
        ]
    };
    let header = [
        "ID", "NAME", "USER", "POOL", "PRIORITY", "STATE", "FINISHED", "RUNNING", "PENDING", "CPUS", "MEM",
        "AGE",
    ];
    Ok(print::table(header, frameworks.iter().map(row))?)
}

pub(crate) async fn tasks(client: &Client, framework: Option<Name>, format: Format) -> Result<()> {
    let framework = match framework {
        Some(name) => Some(client.find_any_framework(name).await?),
        None => None,
    };
    let filter = TaskFilter { ended_too: format.all, framework, ..TaskFilter::default() };
    let tasks = client.tasks(&filter).await?;
    if format.json {
        return Ok(print::json_rows(tasks.iter().map(json::Task::from))?);
    }
    let row = |task: &TaskView| {
        let json::Task { framework, agent, .. } = task.into();
        [
            task.id.to_string(),
            or_blank(task.name.as_ref()),
            framework,
            agent,
            state_of(task),
            task.resources.to_string(),
            usage_text(task),
            age(task.launched),
            or_blank(task.reason.as_ref()),
        ]
    };
    Ok(print::table(
        ["ID", "NAME", "FRAMEWORK", "AGENT", "STATE", "RESOURCES", "USAGE", "AGE", "REASON"],
        tasks.iter().map(row),
    )?)
}

fn state_of(task: &TaskView) -> String {
    match task.health.filter(|&health| health != Health::Unchecked && task.state == TaskState::Running) {
        Some(health) => format!("{}, {health}", task.state),
        None => task.state.to_string(),
    }
}

fn usage_text(task: &TaskView) -> String {
    or_blank(usage(task).next().map(|_| print::resources(usage(task))))
}

pub(crate) async fn inspect(client: &Client, id: TaskId, as_json: bool) -> Result<()> {
    let detail = client.inspect(id).await?;
    let task = &detail.task;
    if as_json {
        return Ok(print::json(&json::TaskDetail::from(&*detail))?);
    }
    let json::Task { kind, framework, agent, .. } = task.into();
    let facts = [
        ("Task", task.id.to_string()),
        ("Name", or_blank(task.name.as_ref())),
        ("Kind", kind),
        ("Framework", format!("{framework} ({})", id.framework)),
        ("Agent", format!("{agent} ({})", task.agent)),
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
