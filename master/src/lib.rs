//! The master of a Tender cluster: it hears from agents what they have, and offers that to frameworks.
//!
//! The logic is a state machine, in `core`. Around it are its drivers: the QUIC server, and the consensus
//! among masters with its store. The HTTP API is a client of the leader, like any other.

#![warn(missing_docs)]

/// The state machine itself, for the fault simulation. It may change in any release.
#[doc(hidden)]
pub mod machine {
    pub use crate::core::{
        Core, Effect, Errand, Event, Keys, Permit, RequestId, SessionId, Timeouts, Waiter,
    };
    pub use crate::registry::{Command, Proposal, Registry, StoredFramework, Token};
}
#[doc(hidden)]
pub mod autoscale;
#[doc(hidden)]
pub mod json;
pub mod policy;
#[doc(hidden)]
pub mod simulation;

mod access_files;
mod audit_log;
mod authority;
mod backup;
mod consensus;
#[doc(hidden)]
mod core;
mod driver;
mod folder;
mod http;
mod joining;
mod master;
mod mesos;
mod options;
mod pass;
mod policy_watch;
#[doc(hidden)]
mod registry;
mod server;
mod store;
mod thread;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tender_protocol::program::{self, Log};
use tracing::info;

pub use access_files::AccessFiles;
#[doc(hidden)]
pub use backup::MAGIC as BACKUP_MAGIC;
pub use master::Master;
pub use options::Options;

/// The master of a Tender cluster: offers agents' resources to frameworks.
#[derive(Parser)]
#[command(name = "tender-master", version)]
struct Arguments {
    /// The folder for the cluster's state, keys and access files
    #[arg(long)]
    dir: PathBuf,

    /// Fill a new --dir from a backup or a stopped master's folder, and exit
    #[arg(long, value_name = "FILE-OR-DIR", conflicts_with = "join")]
    restore: Option<PathBuf>,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    log: Log,
}

/// The `tender-master` program.
pub fn main() -> ExitCode {
    main_with(policy::Modules::default())
}

/// The `tender-master` program, with these modules for policies to choose from.
pub fn main_with(modules: policy::Modules) -> ExitCode {
    let mut arguments: Arguments = program::parse_with_settings("TENDER_MASTER");
    arguments.options.modules = modules;
    program::run(arguments.log.clone(), async {
        match run(arguments).await {
            Err(error) if error.root_cause().to_string() == consensus::REMOVED => {
                Ok(program::fail(error, program::HOPELESS))
            }
            outcome => outcome.map(|()| ExitCode::SUCCESS),
        }
    })
}

async fn run(Arguments { dir, restore, options, .. }: Arguments) -> anyhow::Result<()> {
    if let Some(source) = restore {
        backup::restore(&dir, &source, options.advertised(options.listen))?;
        info!("restored; start the master on {} without --restore, and let others --join it", dir.display());
        return Ok(());
    }
    let master = Master::open(&dir, options.with_http()).await?;
    let ready = master.ready();
    tokio::spawn(async { ready.await.map(|_| program::announce_readiness()) });
    master.run(tender_protocol::io::stop_signal()?).await
}
