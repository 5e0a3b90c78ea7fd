//! `masters` and `backup`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use tender_api as json;
use tender_net::transfer;
use tender_protocol::messages::request::{MastersRequest, Reply, Request, wrong_reply};
use tender_server::backup::MAGIC as BACKUP_MAGIC;

use crate::client::{Client, ask};
use crate::print::{self, or_blank};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Take a master out of the cluster for good. If it is running, it stops
    Remove {
        /// As `tender masters` shows it
        address: String,
    },
}

pub(crate) async fn run(client: &Client, options: Options) -> Result<()> {
    if let Some(Command::Remove { address }) = options.command {
        return remove(client, address).await;
    }
    let masters = ask!(client, Request::Masters(MastersRequest::List) => Masters)?;
    let masters = masters.iter().map(json::Master::from);
    if options.json {
        return Ok(print::json_rows(masters)?);
    }
    let row = |master: json::Master| [master.address, master.state.into(), or_blank(master.release)];
    Ok(print::table(["ADDRESS", "STATE", "RELEASE"], masters.map(row))?)
}

async fn remove(client: &Client, address: String) -> Result<()> {
    let request = Request::Masters(MastersRequest::Remove { address: address.clone() });
    match client.link.request(&request).await {
        // A leader that removes itself can lose the lead before it has answered, so the next one is asked.
        Err(error) if !error.is_final() => {
            let next = Client::connect(client.access.clone()).await?;
            let masters = ask!(next, Request::Masters(MastersRequest::List) => Masters)?;
            next.hang_up().await;
            ensure!(!masters.iter().any(|master| master.address.eq_ignore_ascii_case(&address)), error);
            Ok(())
        }
        reply => Ok(reply.map(drop)?),
    }
}

/// The file is replaced only by a whole backup, which only its owner can read.
pub(crate) async fn backup(client: &Client, file: &Path) -> Result<()> {
    let mut start = Vec::new();
    let _ = File::open(file).and_then(|old| old.take(BACKUP_MAGIC.len() as u64).read_to_end(&mut start));
    ensure!(
        BACKUP_MAGIC.as_bytes().starts_with(&start),
        "{} exists and is not a backup; choose another name",
        file.display()
    );
    let (Reply::Blob(blob), mut stream) =
        client.link.begin(&Request::Masters(MastersRequest::Backup)).await?
    else {
        return Err(wrong_reply());
    };
    let saved = transfer::receive(blob, &mut stream.receive, &std::path::absolute(file)?, |_, _| true).await;
    saved.with_context(|| format!("cannot save the backup as {}", file.display()))?;
    let size = ByteSize(blob.size);
    Ok(writeln!(
        io::stderr(),
        "saved {size} as {}; it holds the cluster's key, so keep it secret",
        file.display()
    )?)
}
