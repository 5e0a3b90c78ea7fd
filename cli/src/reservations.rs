//! `reserve`, `unreserve`, `reservations` and `volume`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use tender_api as json;
use tender_protocol::messages::request::{Holder, Request, Reserve, wrong_reply};
use tender_protocol::messages::views::{Page, ReservationView};
use tender_protocol::{AgentId, Amount, FileName, Kind, Name, PoolPath, Resources, TaskId, Volume};
use tender_sys::login_name;

use crate::client::{Client, ask};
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

impl Pool {
    fn request(&self, what: Reserve) -> Request {
        Request::Reserve(Holder { pool: self.pool.clone(), login: login_name() }, what)
    }
}

pub(crate) async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Reserve { agent, resources, pool } => {
            let agent = client.find_agent(agent).await?.id;
            change(client, agent, pool.request(Reserve::Set(agent, resources))).await.map(drop)
        }
        Command::Unreserve { agent, pool } => {
            let id = client.find_agent(agent.clone()).await?.id;
            let has_changed = change(client, id, pool.request(Reserve::Release(id))).await?;
            ensure!(
                has_changed,
                "{agent} has no dynamic reservation for the pool that you could release; see `tender reservations`, and --pool"
            );
            Ok(())
        }
        Command::Reservations { json } => list_reservations(client, json).await,
        Command::Volume(VolumeCommand::Create { name, agent, size, pool }) => {
            let agent = client.find_agent(agent).await?.id;
            let volume = ask!(client, pool.request(Reserve::CreateVolume { agent, name, size, note: Default::default(), }) => Volume)?;
            Ok(writeln!(io::stdout(), "{}", volume.ok_or_else(wrong_reply::<anyhow::Error>)?.id)?)
        }
        Command::Volume(VolumeCommand::List { json }) => list_volumes(client, json).await,
        Command::Volume(VolumeCommand::Destroy { volume, pool }) => {
            let Ok(id) = volume.as_str().parse() else {
                return client.order(pool.request(Reserve::DestroyVolumeNamed(volume))).await;
            };
            ensure!(
                all_volumes(client).await?.iter().any(|(it, _)| it.id == id),
                "there is no volume {id}; see `tender volume list`"
            );
            client.order(pool.request(Reserve::DestroyVolume(id))).await
        }
    }
}

/// Says on standard error what the request has changed on the agent, and returns whether that is anything.
async fn change(client: &Client, agent: AgentId, request: Request) -> Result<bool> {
    let on_agent = async || {
        let page = ask!(client, Request::Reservations { after: agent.0.checked_sub(1).map(AgentId) } => Reservations)?;
        anyhow::Ok(page.rows.into_iter().filter(|it| it.agent == agent).collect::<Vec<_>>())
    };
    let before = on_agent().await?;
    client.order(request).await?;
    let after = on_agent().await?;
    for (verb, one, other) in [("released", &before, &after), ("reserved", &after, &before)] {
        for it in one.iter().filter(|it| !other.contains(it)) {
            writeln!(io::stderr(), "{verb} {} on {} for the pool {}", it.resources, it.agent_name, it.pool)?;
        }
    }
    Ok(before != after)
}

async fn list_reservations(client: &Client, as_json: bool) -> Result<()> {
    let all = Page::all(async |after| ask!(client, Request::Reservations { after } => Reservations)).await?;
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

pub(crate) async fn all_volumes(client: &Client) -> Result<Vec<(Volume, Option<TaskId>)>> {
    Page::all(async |after| ask!(client, Request::Volumes { after } => Volumes)).await
}

async fn list_volumes(client: &Client, as_json: bool) -> Result<()> {
    let all = all_volumes(client).await?;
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
