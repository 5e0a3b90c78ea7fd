//! `agents`, `frameworks`, `tasks` and `inspect`.

use anyhow::Result;
use clap::Args;
use tender_api as json;
use tender_api::{agent_state, framework_state, timestamp, usage};
use tender_sdk::client::views::{AgentState, AgentView, FrameworkView, Step, TaskView};
use tender_sdk::client::{Client, TaskFilter};
use tender_sdk::{Health, Kind, Name, TaskId, TaskState};

use crate::print::{self, Column, Format, age, amount, or_blank, plain};

/// The flags that the listings of agents, frameworks and tasks share.
#[derive(Args, Clone, Copy)]
pub(crate) struct Options {
    #[command(flatten)]
    format: Format,

    /// Add those that have ended lately
    #[arg(long)]
    all: bool,
}

pub(crate) async fn agents(client: &Client, options: Options) -> Result<()> {
    let columns: &[Column<AgentView>] = &[
        ("ID", |agent| agent.id.to_string()),
        ("NAME", |agent| agent.name.to_string()),
        ("STATE", agent_state_text),
        ("HOST", |agent| agent.host.to_string()),
        ("CPUS", |agent| used_of_total(agent, &Kind::Cpus)),
        ("MEM", |agent| used_of_total(agent, &Kind::Mem)),
        ("OTHER", other_resources),
        ("ATTRIBUTES", |agent| agent.attributes.to_string()),
    ];
    options.format.list(&client.agents().await?, columns, json::Agent::from)
}

fn agent_state_text(agent: &AgentView) -> String {
    let state = match (agent.state, agent.drain) {
        (AgentState::Reconnecting, None) => "reconnecting",
        _ => agent_state(agent),
    };
    agent.fault.as_ref().map_or(state.into(), |fault| format!("{state} ({})", plain(fault)))
}

fn used_of_total(agent: &AgentView, kind: &Kind) -> String {
    format!("{} / {}", amount(kind, agent.used.get(kind)), amount(kind, agent.total.get(kind)))
}

/// The use of an agent's GPUs and custom resources, which have no column of their own.
fn other_resources(agent: &AgentView) -> String {
    let others = agent.total.iter().filter(|(kind, _)| matches!(kind, Kind::Gpus | Kind::Custom(_)));
    others.map(|(kind, _)| format!("{kind} {}", used_of_total(agent, &kind))).collect::<Vec<_>>().join(", ")
}

pub(crate) async fn frameworks(client: &Client, options: Options) -> Result<()> {
    let columns: &[Column<FrameworkView>] = &[
        ("ID", |framework| framework.id.to_string()),
        ("NAME", |framework| framework.name.to_string()),
        ("USER", |framework| framework.user.to_string()),
        ("POOL", |framework| framework.pool.to_string()),
        ("PRIORITY", |framework| framework.priority.to_string()),
        ("STATE", |framework| framework_state(framework.state).into()),
        ("FINISHED", |framework| framework.finished.to_string()),
        ("RUNNING", |framework| framework.running.to_string()),
        ("PENDING", |framework| framework.pending.to_string()),
        ("CPUS", |framework| amount(&Kind::Cpus, framework.used.get(&Kind::Cpus))),
        ("MEM", |framework| amount(&Kind::Mem, framework.used.get(&Kind::Mem))),
        ("AGE", |framework| age(framework.submitted)),
    ];
    options.format.list(&client.frameworks(options.all).await?, columns, json::Framework::from)
}

pub(crate) async fn tasks(client: &Client, framework: Option<Name>, options: Options) -> Result<()> {
    let mut filter = TaskFilter { ended_too: options.all, ..TaskFilter::default() };
    if let Some(name) = framework {
        filter.framework = Some(client.find_any_framework(name).await?);
    }
    let columns: &[Column<TaskView>] = &[
        ("ID", |task| task.id.to_string()),
        ("NAME", |task| or_blank(task.name.as_ref())),
        ("FRAMEWORK", |task| name_or_id(task.framework_name.as_ref(), task.id.framework)),
        ("AGENT", |task| name_or_id(task.agent_name.as_ref(), task.agent)),
        ("STATE", task_state_text),
        ("RESOURCES", |task| task.resources.to_string()),
        ("USAGE", usage_text),
        ("AGE", |task| age(task.launched)),
        ("REASON", |task| or_blank(task.reason.as_ref())),
    ];
    options.format.list(&client.tasks(&filter).await?, columns, json::Task::from)
}

/// The name of a task's framework or agent, or its id once the master has forgotten the name.
fn name_or_id(name: Option<&Name>, id: impl ToString) -> String {
    name.map_or_else(|| id.to_string(), Name::to_string)
}

fn task_state_text(task: &TaskView) -> String {
    match task.health.filter(|&health| health != Health::Unchecked && task.state == TaskState::Running) {
        Some(health) => format!("{}, {health}", task.state),
        None => task.state.to_string(),
    }
}

fn usage_text(task: &TaskView) -> String {
    or_blank(usage(task).next().map(|_| print::resources(usage(task))))
}

pub(crate) async fn inspect(client: &Client, id: TaskId, format: Format) -> Result<()> {
    let detail = client.inspect(id).await?;
    let task = &detail.task;
    if format.json {
        return print::json(&json::TaskDetail::from(&*detail));
    }
    let json::Task { kind, framework, agent, .. } = task.into();
    let facts = [
        ("Task", task.id.to_string()),
        ("Name", or_blank(task.name.as_ref())),
        ("Kind", kind),
        ("Framework", format!("{framework} ({})", id.framework)),
        ("Agent", format!("{agent} ({})", task.agent)),
        ("State", task_state_text(task)),
        ("Resources", detail.resources.to_string()),
        ("Using", usage_text(task)),
        ("Sandbox", or_blank(detail.sandbox.as_ref())),
        ("", String::new()),
    ];
    print::aligned(facts.map(|(label, value)| vec![label.into(), value]))?;
    let columns: &[Column<Step>] = &[
        ("TIME", |step| timestamp(step.at)),
        ("STATE", |step| step.state.to_string()),
        ("REASON", |step| or_blank(step.reason.as_ref())),
    ];
    print::table(&detail.history, columns)
}
