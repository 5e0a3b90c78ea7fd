//! `masters` and `backup`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use tender_api as json;
use tender_sdk::client::Client;
use tender_server::backup::MAGIC as BACKUP_MAGIC;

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
        return Ok(client.remove_master(&address).await?);
    }
    let masters = client.masters().await?;
    let masters = masters.iter().map(json::Master::from);
    if options.json {
        return Ok(print::json_rows(masters)?);
    }
    let row = |master: json::Master| [master.address, master.state.into(), or_blank(master.release)];
    Ok(print::table(["ADDRESS", "STATE", "RELEASE"], masters.map(row))?)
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
    let saved = client.save_backup(&std::path::absolute(file)?).await?;
    let size = ByteSize(saved.with_context(|| format!("cannot save the backup as {}", file.display()))?);
    Ok(writeln!(
        io::stderr(),
        "saved {size} as {}; it holds the cluster's key, so keep it secret",
        file.display()
    )?)
}
