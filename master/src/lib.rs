//! The master of a Tender cluster: it hears from agents what they have, and offers that to frameworks.
//!
//! The logic is a state machine, in `core`. Around it are its drivers: the QUIC server and the store.

#![warn(missing_docs)]

pub mod policy;
#[doc(hidden)]
pub mod simulation;

mod access_files;
mod authority;
mod core;
mod driver;
mod master;
mod options;
mod policy_watch;
mod registry;
mod server;
mod store;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tender_protocol::program;
use tracing::level_filters::LevelFilter;

pub use master::Master;
pub use options::Options;

/// The master of a Tender cluster: offers agents' resources to frameworks.
#[derive(Parser)]
#[command(name = "tender-master", version)]
struct Arguments {
    /// The folder for the cluster's state, keys and access files
    #[arg(long)]
    dir: PathBuf,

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
        let stop = tender_protocol::io::stop_signal()?;
        Master::open(&arguments.dir, arguments.options)?.run(stop).await?;
        anyhow::Ok(ExitCode::SUCCESS)
    })
}
