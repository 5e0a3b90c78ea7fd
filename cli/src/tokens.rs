//! `token` and `dashboard`, which hand out access to the cluster.

use std::io::{self, Write};

use anyhow::Result;
use clap::{ArgGroup, Subcommand};
use rustix::fs::{FileType, Mode};
use tender_api as json;
use tender_protocol::limits;
use tender_sdk::User;
use tender_sdk::client::{Client, Rights, TokenId};

use crate::print::{Column, Format, or_blank};

/// The subcommands of `tender token`.
#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a token, and print an access file that holds it
    #[command(group(ArgGroup::new("kind").required(true)))]
    Create {
        /// A token that runs frameworks as this Unix user, and acts only on that user's
        #[arg(long, group = "kind", value_name = "NAME")]
        user: Option<User>,
        /// A group that the user is in; may be repeated
        #[arg(long = "group", conflicts_with_all = ["viewer", "agent", "operator"], value_name = "NAME")]
        groups: Vec<User>,
        /// A token that only lists and inspects
        #[arg(long, group = "kind")]
        viewer: bool,
        /// A token that joins as an agent
        #[arg(long, group = "kind")]
        agent: bool,
        /// A token that does everything else, as any user
        #[arg(long, group = "kind")]
        operator: bool,
    },
    /// List the tokens, without their secrets
    List(Format),
    /// Make a token useless, close its connections, and kill the detached frameworks that it has submitted
    Revoke {
        /// As `tender token list` shows it
        id: TokenId,
        /// Let its detached frameworks go on, as when it is only being replaced
        #[arg(long)]
        spare_frameworks: bool,
    },
}

pub(crate) async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Create { user: Some(name), groups, .. } => {
            create(client, Rights::User { name, groups }).await
        }
        Command::Create { operator: true, .. } => create(client, Rights::Operator).await,
        Command::Create { agent: true, .. } => create(client, Rights::Agent).await,
        Command::Create { .. } => create(client, Rights::Viewer).await,
        Command::List(format) => list(client, format).await,
        Command::Revoke { id, spare_frameworks } => Ok(client.revoke_token(id, spare_frameworks).await?),
    }
}

async fn create(client: &Client, rights: Rights) -> Result<()> {
    let kind = rights.kind();
    let (id, access) = client.create_token(rights).await?;
    // A shell makes the file behind `>` readable by everyone.
    if rustix::fs::fstat(io::stdout()).is_ok_and(|file| FileType::from_raw_mode(file.st_mode).is_file()) {
        let _ = rustix::fs::fchmod(io::stdout(), Mode::RUSR | Mode::WUSR);
    }

    io::stdout().write_all(access.to_toml().as_bytes())?;
    Ok(writeln!(io::stderr(), "created the {kind} token {id}")?)
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let tokens: Vec<_> = client.tokens().await?.iter().map(json::Token::from).collect();
    let columns: &[Column<json::Token>] = &[
        ("ID", |token| token.id.clone()),
        ("KIND", |token| token.kind.into()),
        ("USER", |token| or_blank(token.user.as_ref())),
        ("GROUPS", |token| token.groups.join(",")),
        ("CREATED", |token| token.created.clone()),
    ];
    format.list(&tokens, columns, |token| token)
}

pub(crate) async fn print_dashboard_link(client: &Client) -> Result<()> {
    let link = client.dashboard_link().await?;
    let lifetime = humantime::format_duration(limits::PASS_LIFE);
    writeln!(io::stderr(), "This link opens the dashboard, and signs in whoever has it for {lifetime}:")?;
    Ok(writeln!(io::stdout(), "{link}")?)
}
