//! `masters` and `backup`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use tender_api as json;
use tender_sdk::client::Client;
use tender_sdk::client::views::MasterView;
use tender_server::backup::MAGIC as BACKUP_MAGIC;

use crate::print::{Column, Format, or_blank};

/// The flags of `tender masters`.
#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Options {
    #[command(flatten)]
    format: Format,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Remove a master from the cluster permanently. If the master is running, it stops
    Remove {
        /// The master's address, as `tender masters` shows it
        address: String,
    },
}

pub(crate) async fn run(client: &Client, options: Options) -> Result<()> {
    if let Some(Command::Remove { address }) = options.command {
        return Ok(client.remove_master(&address).await?);
    }
    let columns: &[Column<MasterView>] = &[
        ("ADDRESS", |master| master.address.clone()),
        ("STATE", |master| json::Master::from(master).state.into()),
        ("RELEASE", |master| or_blank(master.release.as_ref())),
    ];
    options.format.list(&client.masters().await?, columns, json::Master::from)
}

/// Saves a backup that only its owner can read. It replaces an earlier one only when it is whole, and never replaces
/// another kind of file.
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
    let file = file.display();
    Ok(writeln!(io::stderr(), "saved {size} as {file}; it holds the cluster's key, so keep it secret")?)
}
