//! `drain` and `gone`, which take agents out of service.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use tender_api::{agent_status, timestamp};
use tender_sdk::Name;
use tender_sdk::client::Client;
use tender_sdk::client::views::DrainView;
use tender_sdk::text::parse_duration;

/// How often `--wait` asks whether the drain is done.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The flags of `tender drain`.
#[derive(Args)]
pub(crate) struct Drain {
    /// The agent's name or id
    agent: Name,

    /// How long the agent's tasks have to end. Tasks that still run then are killed, and run again elsewhere
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    deadline: Duration,

    /// Wait until the agent has no tasks left
    #[arg(long)]
    wait: bool,

    /// Cancel the drain: the agent takes new tasks again, and its tasks keep running
    #[arg(long, conflicts_with_all = ["deadline", "wait"])]
    undo: bool,
}

pub(crate) async fn drain(client: &Client, options: Drain) -> Result<()> {
    let agent = client.find_agent(options.agent).await?;
    client.drain(agent.id, (!options.undo).then_some(options.deadline)).await?;
    let name = agent.name;
    let mut is_announced = false;
    loop {
        let agent = client.find_agent(agent.id.to_string().parse()?).await?;
        match agent.drain {
            None if options.undo => {
                let status = agent_status(&agent);
                return Ok(writeln!(
                    io::stderr(),
                    "the drain of {name} is undone, and the agent is {status}"
                )?);
            }
            None => bail!("the drain of {name} was undone"),
            Some(DrainView { is_done: true, .. }) => return Ok(writeln!(io::stderr(), "{name} is drained")?),
            Some(DrainView { deadline, .. }) if !is_announced => {
                let deadline = timestamp(deadline);
                writeln!(
                    io::stderr(),
                    "{name} is draining; tasks that still run there at {deadline} will be killed"
                )?;
                is_announced = true;
            }
            Some(_) => {}
        }
        if !options.wait {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

pub(crate) async fn mark_gone(client: &Client, agent: Name, forgets_volumes: bool) -> Result<()> {
    let agent = client.find_agent(agent).await?;
    let has_volumes = client.volumes().await?.iter().any(|(volume, _)| volume.agent == agent.id);
    ensure!(
        forgets_volumes || !has_volumes,
        "{} has volumes, which `tender volume list` shows; to remove the agent and lose them, add --forget-volumes",
        agent.name
    );
    Ok(client.mark_gone(agent.id).await?)
}
