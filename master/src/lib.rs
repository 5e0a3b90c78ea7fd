//! The master of a Tender cluster: it hears from agents what they have, and offers that to frameworks.
//!
//! The logic is a state machine, in `core`. Around it are its drivers: the QUIC server, and the consensus
//! among masters with its store.

#![warn(missing_docs)]

/// The state machine itself, for the fault simulation. It may change in any release.
#[doc(hidden)]
pub mod machine {
    pub use crate::core::{Core, Effect, Errand, Event, Permit, RequestId, SessionId, Timeouts, Waiter};
    pub use crate::registry::{Command, Proposal, Registry, StoredFramework, Token};
}
pub mod policy;
#[doc(hidden)]
pub mod simulation;

mod access_files;
mod authority;
mod backup;
mod consensus;
#[doc(hidden)]
mod core;
mod driver;
mod folder;
mod joining;
mod master;
mod options;
mod policy_watch;
#[doc(hidden)]
mod registry;
mod server;
mod store;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tender_protocol::program;
use tracing::info;
use tracing::level_filters::LevelFilter;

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
}

/// The `tender-master` program.
pub fn main() -> ExitCode {
    main_with(policy::Modules::default())
}

/// The `tender-master` program, with these modules for policies to choose from.
pub fn main_with(modules: policy::Modules) -> ExitCode {
    let mut arguments = Arguments::parse();
    arguments.options.modules = modules;
    program::run(LevelFilter::INFO, async {
        let Arguments { dir, restore, options } = arguments;
        if let Some(source) = restore {
            backup::restore(&dir, &source, options.advertised(options.listen))?;
            info!(
                "restored; start the master on {} without --restore, and let others --join it",
                dir.display()
            );
        } else {
            let master = Master::open(&dir, options).await?;
            master.run(tender_protocol::io::stop_signal()?).await?;
        }
        anyhow::Ok(ExitCode::SUCCESS)
    })
}
