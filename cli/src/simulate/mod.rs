//! `simulate`: how a scenario ends, or how the cluster's own past would have under another policy.

mod comparison;
mod outcome;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args};
use tender_policy::{Modules, Source, autoscale};
use tender_sdk::client::usage::UsageQuery;
use tender_sdk::client::views::Page;
use tender_sdk::client::{Client, FrameworkFilter, TaskFilter, Time};
use tender_sdk::text::parse_duration;
use tender_sim::{Changes, Cluster, Replay};
use tender_sys::Clock;

use crate::print::{self, Format, plain};
use crate::{access, with_client};

/// The flags of `tender simulate`.
#[derive(Args)]
#[command(group = ArgGroup::new("work").required(true))]
pub(crate) struct Options {
    /// The scenario: a TOML file that describes agents, frameworks and a policy
    #[arg(group = "work")]
    scenario: Option<PathBuf>,

    /// Replay this much of the cluster's history, such as 7d, and compare the result with what really happened
    #[arg(long, group = "work", value_name = "DURATION", value_parser = parse_duration)]
    history: Option<Duration>,

    /// A policy file to use instead of the scenario's or the cluster's
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,

    /// An autoscaling policy to use instead of the scenario's or the cluster's
    #[arg(long, value_name = "FILE")]
    autoscale: Option<PathBuf>,

    /// With --history: how long a new worker machine takes to join [default: 0s]
    #[arg(long, conflicts_with = "scenario", value_name = "DURATION", value_parser = parse_duration)]
    boot: Option<Duration>,

    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(options: &Options, access_file: Option<&Path>) -> Result<()> {
    let Some(scenario) = &options.scenario else { return replay(options, access_file).await };
    let outcome = tender_sim::simulate(scenario, options.policy.as_deref(), options.autoscale.as_deref())?;
    print::warnings(io::stderr(), &outcome.warnings)?;
    if options.format.json { print::json(&outcome::to_json(&outcome)) } else { outcome::describe(&outcome) }
}

async fn replay(options: &Options, access_file: Option<&Path>) -> Result<()> {
    let mut changes = Changes { boot: options.boot.unwrap_or_default(), ..Changes::default() };
    if let Some(file) = &options.policy {
        let (document, policy) = Source::default().read(file)?.compile(&Modules::default())?;
        print::warnings(io::stderr(), &document.notes)?;
        changes.policy = Some(policy);
    }
    if let Some(file) = &options.autoscale {
        changes.autoscale = Some(autoscale::load(file)?.0);
    }
    let (replay, usage) = with_client(access(access_file)?, async |client| {
        let replay = read_past(client, options.history.unwrap_or_default(), changes).await?;
        let period = replay.period();
        let query =
            UsageQuery { since: Some(period.start), until: Some(period.end), ..UsageQuery::default() };
        Ok((replay, client.usage(query).await?))
    })
    .await?;

    let comparison = replay.run()?;
    let warnings = usage.warnings.iter().chain(&comparison.outcome.warnings);
    print::warnings(io::stderr(), warnings.map(|warning| plain(warning)))?;
    if options.format.json {
        print::json(&comparison::to_json(&comparison, usage.worker_time))
    } else {
        comparison::describe(&comparison, usage.worker_time)
    }
}

/// Reads the cluster, and so much of its past. Only one page of tasks is in memory at a time.
async fn read_past(client: &Client, length: Duration, changes: Changes) -> Result<Replay> {
    let now = Clock::start().now();
    let since = Time(0) + now.since(Time(0)).saturating_sub(length);
    let cluster = Cluster {
        agents: client.agents().await?,
        reservations: client.reservations().await?,
        policy: client.policy().await?,
        autoscale: *client.autoscale().await?,
    };
    let filter = FrameworkFilter { since: Some(since), ..FrameworkFilter::default() };
    let frameworks = Page::all(async |after| client.page_of_frameworks(true, &filter, after).await).await?;
    let mut replay = Replay::new(cluster, changes, frameworks, since..now)?;

    let filter = TaskFilter { ended_too: true, since: Some(since), ..TaskFilter::default() };
    let mut after = None;
    loop {
        let page = client.page_of_tasks(&filter, after).await?;
        for task in &page.rows {
            replay.add(task);
        }
        after = page.next;
        if after.is_none() {
            return Ok(replay);
        }
    }
}
