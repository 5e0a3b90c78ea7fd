//! `agents`.

use anyhow::Result;
use clap::Args;
use tender_api as json;
use tender_api::agent_state;
use tender_sdk::Kind;
use tender_sdk::client::Client;
use tender_sdk::client::views::{AgentState, AgentView};

use crate::print::{Column, Format, amount, plain};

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
        ("STATE", agent_state_text),
        ("HOST", |agent| agent.host.to_string()),
        ("CPUS", |agent| used_of_total(agent, &Kind::Cpus)),
        ("MEM", |agent| used_of_total(agent, &Kind::Mem)),
        ("OTHER", other_resources),
        ("ATTRIBUTES", |agent| agent.attributes.to_string()),
    ];
    options.format.list(&client.agents().await?, columns, json::Agent::from)
}

fn agent_state_text(agent: &AgentView) -> String {
    let state = match (agent.state, agent.drain) {
        (AgentState::Reconnecting, None) => "reconnecting",
        _ => agent_state(agent),
    };
    agent.fault.as_ref().map_or(state.into(), |fault| format!("{state} ({})", plain(fault)))
}

fn used_of_total(agent: &AgentView, kind: &Kind) -> String {
    format!("{} / {}", amount(kind, agent.used.get(kind)), amount(kind, agent.total.get(kind)))
}

/// The use of an agent's GPUs and custom resources, which have no column of their own.
fn other_resources(agent: &AgentView) -> String {
    let others = agent.total.iter().filter(|(kind, _)| matches!(kind, Kind::Gpus | Kind::Custom(_)));
    others.map(|(kind, _)| format!("{kind} {}", used_of_total(agent, &kind))).collect::<Vec<_>>().join(", ")
}
