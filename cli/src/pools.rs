//! `pools` and `why`: who has what, and who waits for what.

use std::io::{self, Write};

use anyhow::Result;
use tender_api as json;
use tender_sdk::client::Client;
use tender_sdk::client::views::{PolicyView, PoolView};
use tender_sdk::{Name, Quantities};

use crate::print::{self, plain, resources};

pub(crate) async fn pools(client: &Client, as_json: bool) -> Result<()> {
    let mut pools = client.pools().await?;
    json::sort_as_tree(&mut pools);
    let policy = client.policy().await?;
    if as_json {
        print::json_rows(pools.iter().map(json::Pool::from))?;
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

pub(crate) async fn why(client: &Client, name: Name) -> Result<()> {
    let id = client.find_framework(name).await?;
    let framework = client.inspect_framework(id).await?.framework;
    let verdict = json::Why::new(&framework, client.why(id).await?).reason;
    let (name, pool, running, pending) =
        (framework.name, framework.pool, framework.running, framework.pending);
    let facts = format!("{name} ({id}), in the pool {pool}, has {running} running and {pending} pending.");
    Ok(writeln!(io::stdout(), "{}\n{}", plain(&facts), plain(&verdict))?)
}
