//! `reserve`, `unreserve`, `reservations` and `volume`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use tender_api as json;
use tender_sdk::client::Client;
use tender_sdk::client::views::ReservationView;
use tender_sdk::{AgentId, Amount, FileName, Kind, Name, PoolPath, Resources, TaskId, Volume};

use crate::print::{self, Column, Format, or_blank};

/// The commands for reservations and volumes.
#[derive(Subcommand)]
pub(crate) enum Command {
    /// Reserve resources on an agent for a pool
    ///
    /// The reservation replaces your earlier one for the same pool on that agent.
    Reserve {
        /// The agent's name or id
        agent: Name,
        /// The resources to reserve, as in 'cpus:4;mem:8GiB'
        resources: Resources,
        #[command(flatten)]
        pool: Pool,
    },
    /// Release a pool's reservation on an agent
    ///
    /// A user releases only their own reservation. An operator releases everybody's.
    Unreserve {
        /// The agent's name or id
        agent: Name,
        #[command(flatten)]
        pool: Pool,
    },
    /// List the reservations
    Reservations(Format),
    /// Create, list and destroy persistent volumes
    #[command(subcommand)]
    Volume(VolumeCommand),
}

/// The subcommands of `tender volume`.
#[derive(Subcommand)]
pub(crate) enum VolumeCommand {
    /// Create a volume, which is a directory on an agent that outlives tasks, and print its id
    Create {
        /// The volume's name, which is unique in its pool
        name: FileName,
        /// The agent's name or id
        #[arg(long)]
        agent: Name,
        /// The volume's size, in MiB or with a unit, as in 10GiB
        #[arg(long, value_parser = |text: &str| Kind::Disk.parse_amount(text))]
        size: Amount,
        #[command(flatten)]
        pool: Pool,
    },
    /// List the volumes
    List(Format),
    /// Delete a volume and its data permanently
    Destroy {
        /// The volume's name or id
        volume: FileName,
        #[command(flatten)]
        pool: Pool,
    },
}

/// The `--pool` flag.
#[derive(Args)]
pub(crate) struct Pool {
    /// The pool, named as for `tender run --pool` [default: the pool that your frameworks go to]
    #[arg(long)]
    pool: Option<PoolPath>,
}

pub(crate) async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Reserve { agent, resources, pool } => {
            let agent = client.find_agent(agent).await?.id;
            report_change(client, agent, client.reserve(agent, pool.pool, resources)).await.map(drop)
        }
        Command::Unreserve { agent, pool } => {
            let id = client.find_agent(agent.clone()).await?.id;
            let has_changed = report_change(client, id, client.unreserve(id, pool.pool)).await?;
            ensure!(
                has_changed,
                "{agent} has no dynamic reservation that you can release in this pool; see `tender reservations`, or name another pool with --pool"
            );
            Ok(())
        }
        Command::Reservations(format) => list_reservations(client, format).await,
        Command::Volume(VolumeCommand::Create { name, agent, size, pool }) => {
            let agent = client.find_agent(agent).await?.id;
            let volume = client.create_volume(agent, pool.pool, name, size).await?;
            Ok(writeln!(io::stdout(), "{}", volume.id)?)
        }
        Command::Volume(VolumeCommand::List(format)) => list_volumes(client, format).await,
        Command::Volume(VolumeCommand::Destroy { volume, pool }) => {
            let Ok(id) = volume.as_str().parse() else {
                return Ok(client.destroy_volume_named(pool.pool, volume).await?);
            };
            ensure!(
                client.volumes().await?.iter().any(|(volume, _)| volume.id == id),
                "there is no volume {id}; see `tender volume list`"
            );
            Ok(client.destroy_volume(id).await?)
        }
    }
}

/// Makes the request, prints what it has changed in the agent's reservations, and returns whether that is anything.
async fn report_change(
    client: &Client,
    agent: AgentId,
    request: impl Future<Output = Result<(), tender_sdk::Error>>,
) -> Result<bool> {
    let before = client.reservations_on(agent).await?;
    request.await?;
    let after = client.reservations_on(agent).await?;
    for (verb, one, other) in [("released", &before, &after), ("reserved", &after, &before)] {
        for reservation in one.iter().filter(|reservation| !other.contains(reservation)) {
            let ReservationView { resources, agent_name, pool, .. } = reservation;
            writeln!(io::stderr(), "{verb} {resources} on {agent_name} for the pool {pool}")?;
        }
    }
    Ok(before != after)
}

async fn list_reservations(client: &Client, format: Format) -> Result<()> {
    let columns: &[Column<ReservationView>] = &[
        ("AGENT", |reservation| reservation.agent_name.to_string()),
        ("POOL", |reservation| reservation.pool.to_string()),
        ("KIND", |reservation| json::Reservation::from(reservation).kind.into()),
        ("USER", |reservation| or_blank(json::Reservation::from(reservation).user)),
        ("RESOURCES", |reservation| reservation.resources.to_string()),
    ];
    format.list(&client.reservations().await?, columns, json::Reservation::from)
}

async fn list_volumes(client: &Client, format: Format) -> Result<()> {
    let columns: &[Column<(Volume, Option<TaskId>)>] = &[
        ("ID", |(volume, _)| volume.id.to_string()),
        ("NAME", |(volume, _)| volume.name.to_string()),
        ("POOL", |(volume, _)| volume.pool.to_string()),
        ("USER", |(volume, _)| or_blank(volume.user.as_ref())),
        ("AGENT", |(volume, _)| volume.agent_name.to_string()),
        ("SIZE", |(volume, _)| print::size(volume.size)),
        ("TASK", |(_, task)| or_blank(*task)),
    ];
    format.list(&client.volumes().await?, columns, json::Volume::from)
}
