//! `frameworks`, and `inspect` for a framework.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use tender_api as json;
use tender_api::when::When;
use tender_api::{framework_status, timestamp};
use tender_sdk::client::views::{DriverRun, FrameworkDetail, FrameworkView};
use tender_sdk::client::{Client, FrameworkFilter};
use tender_sdk::{Kind, Name, User};

use super::{cpu_time, peak_memory, start_of};
use crate::detached::ending;
use crate::pools::explain;
use crate::print::{self, Column, Format, age, amount, or_blank, or_unknown};

/// The flags of `tender frameworks`.
#[derive(Args)]
pub(crate) struct Options {
    /// Also list the frameworks that have ended
    #[arg(long)]
    all: bool,

    /// List only this user's frameworks
    #[arg(long)]
    user: Option<User>,

    /// List only the frameworks that were live at this time or later: 2027-01-05, "2027-01-05 14:30", 14:30, yesterday or
    /// 7d, in local time. Implies --all
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    since: Option<When>,

    #[command(flatten)]
    format: Format,
}

const COLUMNS: &[Column<FrameworkView>] = &[
    ("ID", |framework| framework.id.to_string()),
    ("NAME", |framework| framework.name.to_string()),
    ("USER", |framework| framework.user.to_string()),
    ("POOL", |framework| framework.pool.to_string()),
    ("PRIORITY", |framework| framework.priority.to_string()),
    ("STATUS", |framework| framework_status(framework).into()),
    ("FINISHED", |framework| or_unknown(json::Framework::from(framework).finished)),
    ("FAILED", |framework| or_unknown(json::Framework::from(framework).failed)),
    ("RUNNING", |framework| framework.running.to_string()),
    ("PENDING", |framework| framework.pending.to_string()),
    ("CPUS", |framework| amount(&Kind::Cpus, framework.used.get(&Kind::Cpus))),
    ("MEM", |framework| amount(&Kind::Mem, framework.used.get(&Kind::Mem))),
    ("AGE", |framework| age(framework.submitted)),
];

pub(crate) async fn list(client: &Client, options: Options) -> Result<()> {
    let Options { all, user, since, format } = options;
    let ended_too = all || since.is_some();
    let filter = FrameworkFilter { user, since: since.as_ref().map(start_of), ..FrameworkFilter::default() };
    let page_after = async |after| client.page_of_frameworks(ended_too, &filter, after).await;
    format.list_pages(page_after, COLUMNS, |framework| json::Framework::from(framework)).await
}

pub(super) async fn inspect(client: &Client, name: Name, format: Format) -> Result<()> {
    let detail = client.inspect_framework(client.find_any_framework(name).await?).await?;
    if format.json {
        return print::json(&json::FrameworkDetail::new(&detail, explain(client, &detail.framework).await?));
    }
    print::facts(facts(&detail))?;
    if detail.driver_runs.is_empty() {
        return Ok(());
    }
    let columns: &[Column<DriverRun>] = &[
        ("DRIVER", |run| run.task.to_string()),
        ("AGENT", |run| run.epoch.agent.to_string()),
        ("REASON", |run| or_blank(run.end.as_ref())),
    ];
    writeln!(io::stdout())?;
    print::table(&detail.driver_runs, columns)
}

fn facts(detail: &FrameworkDetail) -> [(&'static str, Option<String>); 19] {
    let FrameworkDetail { framework, command, cost, .. } = detail;
    let json::Framework { finished, failed, exit_status, cancelled_by, .. } = framework.into();
    let is_live = ending(detail).is_none();
    let scope = if is_live || framework.running > 0 { " (of its ended tasks only)" } else { "" };
    let unlisted =
        format!("{} of its ended tasks, whose records were dropped or found no room", framework.unlisted);
    [
        ("Framework", Some(format!("{} ({})", framework.name, framework.id))),
        ("User", Some(framework.user.to_string())),
        ("Pool", Some(with_original(&framework.pool, framework.original_pool.as_ref()))),
        ("Priority", Some(with_original(framework.priority, framework.original_priority))),
        ("Status", Some(framework_status(framework).into())),
        ("Cancelled", cancelled_by.map(|cause| format!("since {cause} did not succeed"))),
        ("Exit status", exit_status.map(|status| status.to_string())),
        ("Command", command.as_ref().map(ToString::to_string)),
        ("Submitted", Some(timestamp(framework.submitted))),
        ("Ended", (!is_live).then(|| or_unknown(framework.ended.map(timestamp)))),
        ("Took", framework.ended.map(|ended| print::duration(ended.since(framework.submitted)))),
        ("Finished", Some(or_unknown(finished))),
        ("Failed", Some(or_unknown(failed))),
        ("Running", is_live.then(|| framework.running.to_string())),
        ("Pending", is_live.then(|| framework.pending.to_string())),
        ("Holding", is_live.then(|| print::resources(framework.used.iter()))),
        ("CPU time", Some(format!("{}{scope}", cpu_time(*cost)))),
        ("Peak memory", Some(format!("{}{scope}", peak_memory(*cost)))),
        ("Unlisted", (framework.unlisted > 0).then_some(unlisted)),
    ]
}

/// A setting, with the value that it had before an operator's override.
fn with_original<T: Display>(present: T, original: Option<T>) -> String {
    match original {
        Some(original) => format!("{present} (set by an operator in place of {original})"),
        None => present.to_string(),
    }
}
