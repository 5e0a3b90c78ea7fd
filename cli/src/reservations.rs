//! `reserve`, `unreserve`, `reservations` and `volume`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use tender_api as json;
use tender_sdk::client::Client;
use tender_sdk::client::views::ReservationView;
use tender_sdk::{AgentId, Amount, FileName, Kind, Name, PoolPath, Resources, TaskId, Volume};

use crate::print::{self, or_blank};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Keep resources on an agent for a pool, in place of what you had reserved for it there
    Reserve {
        /// Its name or id
        agent: Name,
        /// As in 'cpus:4;mem:8GiB'
        resources: Resources,
        #[command(flatten)]
        pool: Pool,
    },
    /// Release what is reserved on an agent for a pool: your own, or as an operator everybody's
    Unreserve {
        /// Its name or id
        agent: Name,
        #[command(flatten)]
        pool: Pool,
    },
    /// List the reservations
    Reservations {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Create, list and destroy persistent volumes
    #[command(subcommand)]
    Volume(VolumeCommand),
}

#[derive(Subcommand)]
pub(crate) enum VolumeCommand {
    /// Make a folder on an agent that outlives tasks, and print its id
    Create {
        name: FileName,
        /// The agent's name or id
        #[arg(long)]
        agent: Name,
        /// In MiB or with a unit, as in 10GiB
        #[arg(long, value_parser = |text: &str| Kind::Disk.parse_amount(text))]
        size: Amount,
        #[command(flatten)]
        pool: Pool,
    },
    /// List the volumes
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Erase a volume for good
    Destroy {
        /// Its name or id
        volume: FileName,
        #[command(flatten)]
        pool: Pool,
    },
}

#[derive(Args)]
pub(crate) struct Pool {
    /// The pool [default: the one that your frameworks go to]
    #[arg(long)]
    pool: Option<PoolPath>,
}

pub(crate) async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Reserve { agent, resources, pool } => {
            let agent = client.find_agent(agent).await?.id;
            change(client, agent, client.reserve(agent, pool.pool, resources)).await.map(drop)
        }
        Command::Unreserve { agent, pool } => {
            let id = client.find_agent(agent.clone()).await?.id;
            let has_changed = change(client, id, client.unreserve(id, pool.pool)).await?;
            ensure!(
                has_changed,
                "{agent} has no dynamic reservation for the pool that you could release; see `tender reservations`, and --pool"
            );
            Ok(())
        }
        Command::Reservations { json } => list_reservations(client, json).await,
        Command::Volume(VolumeCommand::Create { name, agent, size, pool }) => {
            let agent = client.find_agent(agent).await?.id;
            let volume = client.create_volume(agent, pool.pool, name, size).await?;
            Ok(writeln!(io::stdout(), "{}", volume.id)?)
        }
        Command::Volume(VolumeCommand::List { json }) => list_volumes(client, json).await,
        Command::Volume(VolumeCommand::Destroy { volume, pool }) => {
            let Ok(id) = volume.as_str().parse() else {
                return Ok(client.destroy_volume_named(pool.pool, volume).await?);
            };
            ensure!(
                client.volumes().await?.iter().any(|(it, _)| it.id == id),
                "there is no volume {id}; see `tender volume list`"
            );
            Ok(client.destroy_volume(id).await?)
        }
    }
}

/// Says on standard error what the request has changed on the agent, and returns whether that is anything.
async fn change(
    client: &Client,
    agent: AgentId,
    request: impl Future<Output = Result<(), tender_sdk::Error>>,
) -> Result<bool> {
    let before = client.reservations_on(agent).await?;
    request.await?;
    let after = client.reservations_on(agent).await?;
    for (verb, one, other) in [("released", &before, &after), ("reserved", &after, &before)] {
        for it in one.iter().filter(|it| !other.contains(it)) {
            writeln!(io::stderr(), "{verb} {} on {} for the pool {}", it.resources, it.agent_name, it.pool)?;
        }
    }
    Ok(before != after)
}

async fn list_reservations(client: &Client, as_json: bool) -> Result<()> {
    let all = client.reservations().await?;
    if as_json {
        return Ok(print::json_rows(all.iter().map(json::Reservation::from))?);
    }
    let row = |it: &ReservationView| {
        let json::Reservation { kind, user, .. } = it.into();
        [
            it.agent_name.to_string(),
            it.pool.to_string(),
            kind.into(),
            or_blank(user),
            it.resources.to_string(),
        ]
    };
    Ok(print::table(["AGENT", "POOL", "KIND", "USER", "RESOURCES"], all.iter().map(row))?)
}

async fn list_volumes(client: &Client, as_json: bool) -> Result<()> {
    let all = client.volumes().await?;
    if as_json {
        return Ok(print::json_rows(all.iter().map(json::Volume::from))?);
    }
    let row = |(volume, task): &(Volume, Option<TaskId>)| {
        let Volume { id, name, pool, user, agent_name, size, .. } = volume;
        [
            id.to_string(),
            name.to_string(),
            pool.to_string(),
            or_blank(user.as_ref()),
            agent_name.to_string(),
            print::size(*size),
            or_blank(*task),
        ]
    };
    Ok(print::table(["ID", "NAME", "POOL", "USER", "AGENT", "SIZE", "TASK"], all.iter().map(row))?)
}
