//! `pools` and `why`: who has what, and who waits for what.

use std::io::{self, Write};

use anyhow::Result;
use tender_api as json;
use tender_sdk::Name;
use tender_sdk::client::Client;
use tender_sdk::client::views::{FrameworkView, PolicyView, PoolView};

use crate::print::{self, Column, Format, plain, resources};

pub(crate) async fn pools(client: &Client, format: Format) -> Result<()> {
    let mut pools = client.pools().await?;
    json::sort_as_tree(&mut pools);
    let policy = client.policy().await?;
    let columns: &[Column<PoolView>] = &[
        ("POOL", |pool| pool.path.to_string()),
        ("ORDER", |pool| pool.order.to_string()),
        ("WEIGHT", |pool| pool.weight.to_string()),
        ("RUNNING", |pool| pool.running.to_string()),
        ("QUEUED", |pool| pool.queued.to_string()),
        ("USED", |pool| resources(pool.used.iter())),
        ("DEMAND", |pool| resources(pool.demand.iter())),
        ("MIN", |pool| resources(pool.min.iter())),
        ("FAIR SHARE", |pool| resources(pool.fair_share.iter())),
        ("MAX", |pool| resources(pool.max.iter().cloned())),
    ];
    format.list(&pools, columns, json::Pool::from)?;
    if format.json { print_notes(&policy, io::stderr()) } else { print_notes(&policy, io::stdout()) }
}

/// Prints how the policy in force differs from its file, and what is wrong with that file.
fn print_notes(policy: &PolicyView, mut out: impl Write) -> Result<()> {
    for (pool, order) in &policy.orders {
        let pool = pool.as_ref().map_or("/", |pool| pool.as_str());
        writeln!(out, "note: the order of {pool} is set to {order}, until `tender order {pool} --clear`")?;
    }
    print::warnings(&mut out, &policy.warnings)?;
    if let Some(error) = &policy.file_error {
        let error = error.lines().map(plain).collect::<Vec<_>>().join("\n");
        writeln!(out, "error: the watched file is bad, so the last good policy stays in force: {error}")?;
    }
    Ok(())
}

pub(crate) async fn why(client: &Client, name: Name) -> Result<()> {
    let id = match client.find_schedule(name.clone()).await? {
        None => client.find_framework(name).await?,
        Some(schedule) => {
            writeln!(io::stdout(), "The schedule {}.", plain(&crate::schedules::outlook(&schedule)))?;
            let Some(run) = schedule.last_run.filter(|run| run.ending.is_none()) else { return Ok(()) };
            run.id
        }
    };
    let framework = client.inspect_framework(id).await?.framework;
    let json::Why { cause, remedy, figures, .. } = explain(client, &framework).await?;
    let FrameworkView { name, pool, running, pending, .. } = framework;
    let facts = format!("{name} ({id}), in the pool {pool}, has {running} running and {pending} pending.");
    for line in [Some(cause), remedy, figures, Some(facts)].into_iter().flatten() {
        writeln!(io::stdout(), "{}", plain(&line))?;
    }
    Ok(())
}

/// Asks the leader what a framework waits for, unless it has ended.
pub(crate) async fn explain(client: &Client, framework: &FrameworkView) -> Result<json::Why> {
    Ok(json::Why::new(framework, client.why(framework.id).await?))
}
