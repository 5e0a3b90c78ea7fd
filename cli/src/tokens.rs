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
    /// Create a token, and print an access file that contains it
    #[command(group(ArgGroup::new("kind").required(true)))]
    Create {
        /// Create a user's token, which runs frameworks as this Unix user and controls only that user's frameworks
        #[arg(long, group = "kind", value_name = "NAME")]
        user: Option<User>,
        /// With --user: a group that the user is in, for the policy's rules; may be repeated
        #[arg(long = "group", conflicts_with_all = ["viewer", "agent", "operator"], value_name = "NAME")]
        groups: Vec<User>,
        /// Create a viewer's token, which can only list and inspect
        #[arg(long, group = "kind")]
        viewer: bool,
        /// Create an agent's token, with which a machine joins the cluster
        #[arg(long, group = "kind")]
        agent: bool,
        /// Create an operator's token, which manages the cluster and runs frameworks as any user
        #[arg(long, group = "kind")]
        operator: bool,
    },
    /// List the tokens, without their secrets
    List(Format),
    /// Revoke a token, close its connections, and kill the detached frameworks that it submitted
    Revoke {
        /// The token's id, as `tender token list` shows it
        id: TokenId,
        /// Keep the token's detached frameworks running, as when you are only replacing the token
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
    writeln!(
        io::stderr(),
        "This link opens the dashboard. For the next {lifetime}, anyone who has the link can sign in with it:"
    )?;
    Ok(writeln!(io::stdout(), "{link}")?)
}
