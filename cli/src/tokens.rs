//! `token create`, `token list` and `token revoke`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{ArgGroup, Subcommand};
use rustix::fs::{FileType, Mode};
use tender_api as json;
use tender_sdk::User;
use tender_sdk::client::{Client, Rights, TokenId};

use crate::print::{self, or_blank};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a token, and print an access file that holds it
    #[command(group(ArgGroup::new("kind").required(true)))]
    Create {
        /// It runs frameworks as this Unix user, and acts only on that user's
        #[arg(long, group = "kind", value_name = "NAME")]
        user: Option<User>,
        /// A group that the user is in; may be repeated
        #[arg(long = "group", conflicts_with_all = ["viewer", "agent", "operator"], value_name = "NAME")]
        groups: Vec<User>,
        /// It only lists and inspects
        #[arg(long, group = "kind")]
        viewer: bool,
        /// It joins as an agent
        #[arg(long, group = "kind")]
        agent: bool,
        /// It does everything else, as any user
        #[arg(long, group = "kind")]
        operator: bool,
    },
    /// List the tokens, without their secrets
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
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
        Command::List { json } => list(client, json).await,
        Command::Revoke { id: token, spare_frameworks } => {
            Ok(client.revoke_token(token, spare_frameworks).await?)
        }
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

async fn list(client: &Client, as_json: bool) -> Result<()> {
    let tokens = client.tokens().await?;
    let tokens = tokens.iter().map(json::Token::from);
    if as_json {
        return Ok(print::json_rows(tokens)?);
    }
    let row = |it: json::Token| [it.id, it.kind.into(), or_blank(it.user), it.groups.join(","), it.created];
    Ok(print::table(["ID", "KIND", "USER", "GROUPS", "CREATED"], tokens.map(row))?)
}
