//! `policy`, and the changes that operators make beside the policy: `move`, `priority` and `order`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use tender_policy::Source;
use tender_sdk::client::{Client, Override};
use tender_sdk::{Invalid, Name, PoolPath, Priority};

use crate::{access, print, with_client};

/// The subcommands of `tender policy`.
#[derive(Subcommand)]
pub(crate) enum Command {
    /// Check a policy file, and print how Tender reads it and which settings it ignores
    Check(File),
    /// Convert a Hadoop or Spark scheduler's file to Tender's TOML, and print the result
    Convert(File),
    /// Apply a policy file to the cluster
    Apply(File),
    /// Print the cluster's policy
    Show,
}

/// A policy file, and how it is to be read.
#[derive(Args)]
pub(crate) struct File {
    /// The policy: Tender's TOML, a fair scheduler's XML, or capacity-scheduler.xml
    file: PathBuf,

    #[command(flatten)]
    source: Source,
}

/// The commands that override the policy for one framework or pool.
#[derive(Subcommand)]
pub(crate) enum Change {
    /// Move a running framework to another pool
    Move {
        /// The framework's name or id
        framework: Name,
        /// The pool to move the framework to
        #[arg(required_unless_present = "clear")]
        pool: Option<PoolPath>,
        /// Move the framework back to the pool that it first joined
        #[arg(long, conflicts_with = "pool")]
        clear: bool,
    },
    /// Change a running framework's priority
    Priority {
        /// The framework's name or id
        framework: Name,
        /// The new priority: very-low, low, normal, high or very-high
        #[arg(required_unless_present = "clear")]
        priority: Option<Priority>,
        /// Restore the priority that the framework asked for
        #[arg(long, conflicts_with = "priority")]
        clear: bool,
    },
    /// Override the order in which a pool serves its members
    ///
    /// A pool's members are its frameworks and the pools inside it. The order decides which of them is offered free
    /// resources first.
    Order {
        /// The pool, or / for the order among the top-level pools
        #[arg(value_parser = pool_or_top)]
        pool: PoolOrTop,
        /// The new order: drf, fair, capacity, priority or fifo
        #[arg(required_unless_present = "clear")]
        order: Option<Name>,
        /// Restore the order that the policy gives the pool
        #[arg(long, conflicts_with = "order")]
        clear: bool,
    },
}

/// A pool, or `None` for the root of the tree. A bare `Option` would make the argument optional.
#[derive(Clone)]
pub(crate) struct PoolOrTop(Option<PoolPath>);

fn pool_or_top(text: &str) -> Result<PoolOrTop, Invalid> {
    Ok(PoolOrTop(if text == "/" { None } else { Some(text.parse()?) }))
}

pub(crate) async fn run(command: Command, access_file: Option<&Path>) -> Result<()> {
    match command {
        Command::Check(File { file, source }) => {
            let (document, tree) = source.check(&file)?;
            write!(io::stdout(), "Read as {}.\n\n{tree}", document.format)?;
            print::warnings(io::stdout(), &document.notes)
        }
        Command::Convert(File { file, source }) => Ok(write!(io::stdout(), "{}", source.load(&file)?.text)?),
        Command::Apply(file) => {
            with_client(access(access_file)?, async |client| apply(client, &file).await).await
        }
        Command::Show => with_client(access(access_file)?, async |client| show(client).await).await,
    }
}

async fn apply(client: &Client, File { file, source }: &File) -> Result<()> {
    let document = source.load(file)?;
    client.apply_policy(&document.text).await.with_context(|| file.display().to_string())?;
    print::warnings(io::stderr(), document.notes.iter().chain(&client.policy().await?.warnings))
}

async fn show(client: &Client) -> Result<()> {
    let text = client.policy().await?.text;
    Ok(writeln!(io::stdout(), "{}", if text.is_empty() { "# The default policy." } else { text.trim_end() })?)
}

pub(crate) async fn change(client: &Client, change: Change) -> Result<()> {
    let change = match change {
        Change::Move { framework, pool, .. } => return move_framework(client, framework, pool).await,
        Change::Priority { framework, priority, .. } => {
            Override::Priority(client.find_framework(framework).await?, priority)
        }
        Change::Order { pool, order, .. } => Override::Order(pool.0, order),
    };
    Ok(client.set_override(change).await?)
}

/// Moves a framework, and says so if that makes a pool, since its name may have been mistyped.
async fn move_framework(client: &Client, name: Name, pool: Option<PoolPath>) -> Result<()> {
    let id = client.find_framework(name).await?;
    let known = client.pools().await?;
    let new = pool.clone().filter(|pool| known.iter().all(|known| known.path != *pool));
    client.set_override(Override::Pool(id, pool)).await?;
    if let Some(pool) = new {
        writeln!(
            io::stderr(),
            "note: there was no pool {pool}, so it has been made; `tender move {id} --clear` undoes the move"
        )?;
    }
    Ok(())
}
