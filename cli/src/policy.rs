//! `policy`, and the changes that operators make beside the policy: `move`, `priority` and `order`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use tender_policy::Source;
use tender_sdk::client::{Client, Override};
use tender_sdk::{Invalid, Name, PoolPath, Priority};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print how a policy file is understood, and what in it is ignored
    Check(File),
    /// Print a Hadoop or Spark scheduler's file as Tender's TOML
    Convert(File),
    /// Put a policy file in force
    Apply(File),
    /// Print the policy in force
    Show,
}

#[derive(Args)]
pub(crate) struct File {
    /// TOML, a fair scheduler's XML, or capacity-scheduler.xml
    file: PathBuf,

    #[command(flatten)]
    source: Source,
}

#[derive(Subcommand)]
pub(crate) enum Change {
    /// Move a running framework to another pool
    Move {
        /// Its name or id
        framework: Name,
        #[arg(required_unless_present = "clear")]
        pool: Option<PoolPath>,
        /// Move it back to the pool that it joined
        #[arg(long, conflicts_with = "pool")]
        clear: bool,
    },
    /// Change a running framework's priority
    Priority {
        /// Its name or id
        framework: Name,
        /// very-low, low, normal, high or very-high
        #[arg(required_unless_present = "clear")]
        priority: Option<Priority>,
        /// Give it back the priority that it asked for
        #[arg(long, conflicts_with = "priority")]
        clear: bool,
    },
    /// Give a pool another order than the policy does
    Order {
        /// The pool, or / for the order among the top pools
        #[arg(value_parser = pool_or_top)]
        pool: PoolOrTop,
        /// drf, fair, capacity, priority or fifo
        #[arg(required_unless_present = "clear")]
        order: Option<Name>,
        /// Go back to the policy's
        #[arg(long, conflicts_with = "order")]
        clear: bool,
    },
}

#[derive(Clone)]
pub(crate) struct PoolOrTop(Option<PoolPath>);

fn pool_or_top(text: &str) -> Result<PoolOrTop, Invalid> {
    (text != "/").then(|| text.parse()).transpose().map(PoolOrTop)
}

pub(crate) fn check(File { file, source }: &File) -> Result<()> {
    let (document, tree) = source.check(file)?;
    let mut out = io::stdout();
    write!(out, "Read as {}.\n\n{tree}", document.format)?;
    document.notes.iter().try_for_each(|note| writeln!(out, "warning: {note}"))?;
    Ok(())
}

pub(crate) fn convert(File { file, source }: &File) -> Result<()> {
    Ok(io::stdout().write_all(source.load(file)?.text.as_bytes())?)
}

pub(crate) async fn apply(client: &Client, File { file, source }: &File) -> Result<()> {
    let document = source.load(file)?;
    client.apply_policy(&document.text).await.with_context(|| file.display().to_string())?;
    let policy = client.policy().await?;
    document
        .notes
        .iter()
        .chain(&policy.warnings)
        .try_for_each(|note| writeln!(io::stderr(), "warning: {note}"))?;
    Ok(())
}

pub(crate) async fn show(client: &Client) -> Result<()> {
    let text = client.policy().await?.text;
    Ok(writeln!(io::stdout(), "{}", if text.is_empty() { "# The default policy." } else { text.trim_end() })?)
}

pub(crate) async fn change(client: &Client, change: Change) -> Result<()> {
    let change = match change {
        Change::Move { framework, pool, .. } => Override::Pool(client.find_framework(framework).await?, pool),
        Change::Priority { framework, priority, .. } => {
            Override::Priority(client.find_framework(framework).await?, priority)
        }
        Change::Order { pool, order, .. } => Override::Order(pool.0, order),
    };
    Ok(client.set_override(change).await?)
}
