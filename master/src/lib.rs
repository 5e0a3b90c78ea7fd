//! The master of a Tender cluster: it hears from agents what they have, and offers that to frameworks.
//!
//! The logic is a state machine, in `core`. Around it are its drivers: the QUIC server and the store.

#![warn(missing_docs)]

mod access_files;
mod authority;
mod core;
mod driver;
mod master;
mod options;
mod policy_file;
mod registry;
mod server;
mod store;
mod tally;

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
    let arguments = Arguments::parse();
    program::run(LevelFilter::INFO, async {
        let stop = tender_protocol::io::stop_signal()?;
        Master::open(&arguments.dir, arguments.options)?.run(stop).await?;
        anyhow::Ok(ExitCode::SUCCESS)
    })
}
