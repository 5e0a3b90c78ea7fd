//! `tasks`, and `inspect` for a task.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use tender_api as json;
use tender_api::when::When;
use tender_api::{timestamp, usage};
use tender_framework_base::say;
use tender_sdk::client::views::{FrameworkState, FrameworkView, Step, TaskDetail, TaskView};
use tender_sdk::client::{Client, TaskFilter};
use tender_sdk::{AgentId, Error, Name, TaskId, TaskState, User};

use super::{cpu_time, peak_memory, start_of};
use crate::print::{self, Column, Format, age, or_blank, or_unknown};

/// How many characters of a command a table shows.
const COMMAND_WIDTH: usize = 40;

/// The flags of `tender tasks`.
#[derive(Args)]
pub(crate) struct Options {
    /// Also list the tasks that have ended
    #[arg(long)]
    all: bool,

    /// List only the tasks of this framework, by name or id
    #[arg(long)]
    framework: Option<Name>,

    /// List only this user's tasks
    #[arg(long)]
    user: Option<User>,

    /// List only the tasks in this state, such as running. A final state, such as failed, implies --all
    #[arg(long)]
    state: Option<TaskState>,

    /// List only the tasks that were live at this time or later: 2027-01-05, "2027-01-05 14:30", 14:30, yesterday or
    /// 7d, in local time. Implies --all
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    since: Option<When>,

    /// List only the tasks on this agent, by name or id. An agent that has left the cluster needs its id
    #[arg(long)]
    agent: Option<Name>,

    /// List only the tasks whose name contains this text
    #[arg(long, value_name = "TEXT")]
    name: Option<Name>,

    #[command(flatten)]
    format: Format,
}

const FIRST_COLUMNS: &[Column<TaskView>] = &[
    ("ID", |task| task.id.to_string()),
    ("NAME", |task| or_blank(task.name.as_ref())),
    ("FRAMEWORK", |task| name_or_id(task.framework_name.as_ref(), task.id.framework)),
    ("AGENT", |task| name_or_id(task.agent_name.as_ref(), task.agent)),
    ("STATE", state_text),
    ("RESOURCES", |task| task.resources.to_string()),
];

/// The other columns of a table that has only live tasks.
const LIVE_COLUMNS: &[Column<TaskView>] = &[
    ("USAGE", |task| or_blank(usage_text(task))),
    ("AGE", |task| age(task.launched)),
    ("COMMAND", short_command),
];

/// The other columns of a table that can have ended tasks. A reason can be long, and so is last.
const ENDED_COLUMNS: &[Column<TaskView>] = &[
    ("AGE", |task| age(task.launched)),
    ("RAN", |task| or_blank(has_ended(task).then(|| run_time(task)))),
    ("CPU TIME", |task| or_blank(has_ended(task).then(|| cpu_time(task.cost)))),
    ("PEAK MEM", |task| or_blank(has_ended(task).then(|| peak_memory(task.cost)))),
    ("COMMAND", short_command),
    ("REASON", |task| or_blank(task.reason.as_ref())),
];

pub(crate) async fn list(client: &Client, options: Options) -> Result<()> {
    let Options { all, framework, user, state, since, agent, name, format } = options;
    let since = since.as_ref().map(start_of);
    let mut filter =
        TaskFilter { ended_too: all || since.is_some(), user, state, since, name, ..TaskFilter::default() };
    if let Some(name) = agent {
        filter.agent = Some(find_agent(client, name, filter.admits_ended()).await?);
    }
    if let Some(name) = framework {
        filter.framework = Some(client.find_any_framework(name).await?);
    }
    let columns = [FIRST_COLUMNS, if filter.admits_ended() { ENDED_COLUMNS } else { LIVE_COLUMNS }].concat();
    let page_after = async |after| client.page_of_tasks(&filter, after).await;
    format.list_pages(page_after, &columns, |task| json::Task::from(task)).await?;
    note_omissions(client, &filter).await;
    Ok(())
}

/// Finds an agent. For ended tasks the id of one that has left the cluster will do, since the history still has them.
async fn find_agent(client: &Client, name: Name, ended_too: bool) -> Result<AgentId, Error> {
    match (client.find_agent(name.clone()).await, name.as_str().parse()) {
        (Err(_), Ok(id)) if ended_too => Ok(id),
        (found, _) => Ok(found?.id),
    }
}

/// Says on standard error what a listing may lack. It has been printed by now, so it does not fail for want of this.
async fn note_omissions(client: &Client, filter: &TaskFilter) {
    if filter.admits_ended()
        && let Ok(Some(fault)) = client.history_fault().await
    {
        say(fault);
    }
    if let Some(id) = filter.framework
        && let Ok(detail) = client.inspect_framework(id).await
        && let Some(omission) = omission(&detail.framework, filter)
    {
        say(omission);
    }
}

/// Which of a framework's tasks a reader may miss in a listing with this filter.
fn omission(framework: &FrameworkView, filter: &TaskFilter) -> Option<String> {
    let FrameworkView { name, id, unlisted, .. } = framework;
    if !filter.admits_ended() {
        let is_puzzling = matches!(framework.state, FrameworkState::Ended(_)) && filter.state.is_none();
        is_puzzling.then(|| format!("{name} ({id}) has ended; add --all to list its ended tasks"))
    } else if *unlisted > 0 {
        Some(format!(
            "{name} ({id}) has {unlisted} more ended tasks, whose records were dropped or found no room"
        ))
    } else {
        framework
            .are_counts_partial
            .then(|| format!("the history may lack some ended tasks of {name} ({id})"))
    }
}

pub(super) async fn inspect(client: &Client, id: TaskId, format: Format) -> Result<()> {
    let detail = client.inspect(id).await?;
    if format.json {
        return print::json(&json::TaskDetail::from(&*detail));
    }
    let columns: &[Column<Step>] = &[
        ("TIME", |step| timestamp(step.at)),
        ("STATE", |step| step.state.to_string()),
        ("REASON", |step| or_blank(step.reason.as_ref())),
    ];
    print::facts(facts(&detail))?;
    writeln!(io::stdout())?;
    print::table(&detail.history, columns)
}

fn facts(detail: &TaskDetail) -> [(&'static str, Option<String>); 16] {
    let task = &detail.task;
    let json::Task { kind, framework, agent, .. } = task.into();
    [
        ("Task", Some(task.id.to_string())),
        ("Name", task.name.as_ref().map(Name::to_string)),
        ("Kind", Some(kind)),
        ("Framework", Some(format!("{framework} ({})", task.id.framework))),
        ("User", Some(or_unknown(task.user.as_ref()))),
        ("Agent", Some(format!("{agent} ({})", task.agent))),
        ("Command", task.command.as_ref().map(ToString::to_string)),
        ("Gang", task.gang.map(|first| format!("that of {first}"))),
        ("State", Some(state_text(task))),
        ("Resources", Some(detail.resources.to_string())),
        ("Using", usage_text(task)),
        ("Waited", Some(or_unknown(task.wanted.map(|wanted| print::duration(task.launched.since(wanted)))))),
        ("Ran", has_ended(task).then(|| run_time(task))),
        ("CPU time", has_ended(task).then(|| cpu_time(task.cost))),
        ("Peak memory", has_ended(task).then(|| peak_memory(task.cost))),
        ("Sandbox", detail.sandbox.clone()),
    ]
}

fn has_ended(task: &TaskView) -> bool {
    task.state.is_terminal()
}

/// The name of a task's framework or agent, or its id once the master has forgotten the name.
fn name_or_id(name: Option<&Name>, id: impl ToString) -> String {
    name.map_or_else(|| id.to_string(), Name::to_string)
}

/// The task's state, and its status if that says more.
fn state_text(task: &TaskView) -> String {
    let (state, status) = (task.state.to_string(), json::task_status(task));
    if status == state { state } else { format!("{state}, {status}") }
}

fn usage_text(task: &TaskView) -> Option<String> {
    usage(task).next().map(|_| print::resources(usage(task)))
}

/// How long an ended task held its resources.
fn run_time(task: &TaskView) -> String {
    or_unknown(task.ended.map(|ended| print::duration(ended.since(task.launched))))
}

fn short_command(task: &TaskView) -> String {
    print::shortened(&or_blank(task.command.as_ref()), COMMAND_WIDTH)
}
