//! `agents`.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use tender_api as json;
use tender_api::agent_status;
use tender_sdk::client::Client;
use tender_sdk::client::views::{AgentView, GpuView};
use tender_sdk::{Amount, Kind, Name};

use crate::print::{Column, Format, amount, plain, table};

/// The flags of `tender agents`.
#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    format: Format,

    /// Changes nothing, as every agent is listed. Release 0.1.0 has this flag
    #[arg(long, hide = true)]
    all: bool,
}

pub(crate) async fn list(client: &Client, options: Options) -> Result<()> {
    let columns: &[Column<AgentView>] = &[
        ("ID", |agent| agent.id.to_string()),
        ("NAME", |agent| agent.name.to_string()),
        ("STATUS", status_text),
        ("HOST", |agent| agent.host.to_string()),
        ("CPUS", |agent| used_of_total(agent, &Kind::Cpus)),
        ("MEM", |agent| used_of_total(agent, &Kind::Mem)),
        ("OTHER", other_resources),
        ("ATTRIBUTES", |agent| agent.attributes.to_string()),
    ];
    let agents = client.agents().await?;
    options.format.list(&agents, columns, json::Agent::from)?;
    if options.format.json { Ok(()) } else { list_gpus(&agents) }
}

/// Prints a second table with each GPU, if there are any.
fn list_gpus(agents: &[AgentView]) -> Result<()> {
    let columns: &[Column<(&AgentView, &GpuView)>] = &[
        ("AGENT", |(agent, _)| agent.name.to_string()),
        ("GPU", |(_, view)| view.gpu.number.to_string()),
        ("MODEL", |(_, view)| view.gpu.model.as_ref().map(Name::to_string).unwrap_or_default()),
        ("USED", |(_, view)| view.used.to_string()),
        ("HELD BY", |(_, view)| holders(view)),
    ];
    let gpus = Vec::from_iter(agents.iter().flat_map(|agent| agent.gpus.iter().map(move |gpu| (agent, gpu))));
    if gpus.is_empty() {
        return Ok(());
    }
    writeln!(io::stdout())?;
    table(&gpus, columns)
}

fn holders(GpuView { gpu, used, holders }: &GpuView) -> String {
    let named = holders
        .iter()
        .map(|holder| format!("{} ({}, {}) {}", holder.name, holder.framework, holder.user, holder.amount));
    let rest = holders.iter().fold(*used, |rest, holder| rest - holder.amount);
    let others = (rest > Amount::ZERO).then(|| format!("others {rest}"));
    let fault = gpu.fault.iter().map(|fault| format!("not offered: {fault}"));
    Vec::from_iter(fault.chain(named).chain(others)).join(", ")
}

fn status_text(agent: &AgentView) -> String {
    let status = agent_status(agent);
    agent.fault.as_ref().map_or(status.into(), |fault| format!("{status} ({})", plain(fault)))
}

fn used_of_total(agent: &AgentView, kind: &Kind) -> String {
    format!("{} / {}", amount(kind, agent.used.get(kind)), amount(kind, agent.total.get(kind)))
}

/// The use of the resources that have no column of their own. Disk and ports are left out while no task has any.
fn other_resources(agent: &AgentView) -> String {
    let others = agent.total.iter().filter(|(kind, _)| match kind {
        Kind::Cpus | Kind::Mem => false,
        Kind::Disk | Kind::Ports => agent.used.get(kind) > Amount::ZERO,
        _ => true,
    });
    others.map(|(kind, _)| format!("{kind} {}", used_of_total(agent, &kind))).collect::<Vec<_>>().join(", ")
}
