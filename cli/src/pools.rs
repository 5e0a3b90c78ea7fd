//! `pools` and `why`: who has what, and who waits for what. Their JSON keys are a promise.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Map, Value, json};
use tender_protocol::messages::request::Request;
use tender_protocol::messages::views::{FrameworkState, PolicyView, PoolView};
use tender_protocol::{Kind, Name, Quantities, Waiting};

use crate::client::{Client, all_pages, ask};
use crate::print::{self, amount_json, plain, quantities_json, resources};

pub(crate) async fn pools(client: &Client, as_json: bool) -> Result<()> {
    let mut pools = all_pages(async |after| ask!(client, Request::Pools { after } => Pools)).await?;
    pools.sort_by(|one, other| one.path.as_str().split('/').cmp(other.path.as_str().split('/')));
    let policy = ask!(client, Request::Policy => Policy)?;
    if as_json {
        print::json(pools.iter().map(pool_json).collect::<Value>())?;
        return Ok(remarks(&policy, &mut io::stderr())?);
    }
    let row = |pool: &PoolView| {
        let list = |amounts: &Quantities| resources(amounts.iter());
        [
            pool.path.to_string(),
            pool.order.to_string(),
            pool.weight.to_string(),
            pool.running.to_string(),
            pool.queued.to_string(),
            list(&pool.used),
            list(&pool.demand),
            list(&pool.min),
            list(&pool.fair_share),
            resources(pool.max.iter().cloned()),
        ]
    };
    let header =
        ["POOL", "ORDER", "WEIGHT", "RUNNING", "QUEUED", "USED", "DEMAND", "MIN", "FAIR SHARE", "MAX"];
    print::table(header, pools.iter().map(row))?;
    Ok(remarks(&policy, &mut io::stdout())?)
}

fn remarks(policy: &PolicyView, out: &mut impl Write) -> io::Result<()> {
    for (pool, order) in &policy.orders {
        let pool = pool.as_ref().map_or("/", |pool| pool.as_str());
        writeln!(out, "note: the order of {pool} is set to {order}, until `tender order {pool} --clear`")?;
    }
    policy.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
    policy.file_error.iter().try_for_each(|why| {
        writeln!(
            out,
            "error: the watched file is bad, so the last good policy stays in force: {}",
            why.lines().map(plain).collect::<Vec<_>>().join("\n")
        )
    })
}

fn pool_json(pool: &PoolView) -> Value {
    let entry = |(kind, amount): &(Kind, _)| (kind.to_string(), amount_json(*amount));
    json!({
        "name": pool.path,
        "order": pool.order,
        "weight": amount_json(pool.weight),
        "running": pool.running,
        "queued": pool.queued,
        "used": quantities_json(&pool.used),
        "demand": quantities_json(&pool.demand),
        "min": quantities_json(&pool.min),
        "max": pool.max.iter().map(entry).collect::<Map<_, _>>(),
        "fair_share": quantities_json(&pool.fair_share),
    })
}

pub(crate) async fn why(client: &Client, name: Name) -> Result<()> {
    let id = client.find_framework(name).await?;
    let framework = client.inspect_framework(id).await?.framework;
    let verdict = match (ask!(client, Request::Why(id) => Why)?, framework.state) {
        (_, FrameworkState::Ended(_)) => "It has ended.".into(),
        (_, FrameworkState::Disconnected) => "Its scheduler is not connected, so it gets no offers.".into(),
        (_, FrameworkState::Starting) => {
            format!("Its driver has been launched, and is not connected; see `tender logs {id}`.")
        }
        (Some(waiting), FrameworkState::Queued)
            if !matches!(
                waiting,
                Waiting::DriverLimit { .. } | Waiting::DriverBehind(_) | Waiting::DriverCrashed(_)
            ) =>
        {
            format!("Its driver waits because {waiting}.")
        }
        (None, FrameworkState::Queued) => "Its driver is being launched.".into(),
        (Some(waiting), _) => format!("It waits because {waiting}."),
        (None, _) if framework.pending > 0 => {
            "It has been offered room for all of them, and has yet to answer.".into()
        }
        (None, _) => "It is not waiting: it asks for nothing more.".into(),
    };
    let (name, pool, running, pending) =
        (framework.name, framework.pool, framework.running, framework.pending);
    let facts = format!("{name} ({id}), in the pool {pool}, has {running} running and {pending} pending.");
    Ok(writeln!(io::stdout(), "{facts}\n{verdict}")?)
}
