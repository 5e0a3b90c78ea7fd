//! The agent of a Tender cluster: it reports what its machine has, and runs the tasks that it is sent.
//!
//! The logic is a state machine, in `core`. Around it are its drivers: the link to the master, the journal,
//! the keeper that is the tasks' parent, the socket for executors, and what prepares, confines and measures tasks.

#![warn(missing_docs)]

/// The state machine itself, for the fault simulation. It may change in any release.
#[doc(hidden)]
pub mod machine {
    pub use crate::core::{Allowance, Book, Core, Effect, Event, Launch, Record};
    pub use crate::keeper::{Inventory, Progress, Report};
}

mod accounts;
mod agent;
mod cgroups;
mod checkup;
mod collector;
mod container;
mod copies;
#[doc(hidden)]
mod core;
mod detect;
mod disk;
mod driver;
mod environment;
mod executors;
mod gpus;
mod handback;
mod hogs;
mod images;
mod isolation;
mod mesos;
mod monitor;
mod prepare;
mod unpack;
mod web;

mod identity;
mod janitor;
mod journal;
mod keeper;
mod layout;
mod lengths;
mod logs;
mod options;
mod reads;
mod remains;
mod uplink;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tender_net::Access;
use tender_sys::program::{self, Log};
use tracing::level_filters::LevelFilter;

use keeper::KeeperMode;

pub use agent::Agent;
#[doc(hidden)]
pub use agent::is_gone;
#[doc(hidden)]
pub use detect::this_machine;
pub use isolation::Isolation;
#[doc(hidden)]
pub use janitor::Janitor;
pub use options::Options;

/// The agent of a Tender cluster: offers this machine's resources and runs tasks on it.
///
/// Tasks run on while the agent is stopped, and it takes them up again when it starts in the same folder.
#[derive(Parser)]
#[command(name = "tender-agent", version)]
struct Arguments {
    /// The folder for the agent's state and its tasks' sandboxes
    #[arg(long)]
    dir: PathBuf,

    /// A copy of the master's agent-access.toml
    #[arg(long, value_name = "FILE")]
    access: PathBuf,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    log: Log,
}

/// The `tender-agent` program, which also serves as its own keeper.
pub fn main() -> ExitCode {
    if let [_, flag, dir] = &std::env::args_os().collect::<Vec<_>>()[..]
        && flag == "--keeper"
    {
        return program::run(Log::at(LevelFilter::INFO), keep(Path::new(dir)));
    }
    let arguments: Arguments = program::parse_with_settings("TENDER_AGENT");
    program::run(arguments.log, async {
        let stop = tender_sys::stop_signal()?;
        let access = Access::load(&arguments.access)?;
        let agent = Agent::open_with(&arguments.dir, access, arguments.options, KeeperMode::Process)?;
        let joined = agent.joined();
        tokio::spawn(async {
            joined.await;
            program::announce_readiness();
        });
        match agent.run(stop).await {
            Err(error) if agent::is_dismissed(&error) => Ok(program::fail(error, program::HOPELESS)),
            Err(error) if error.is::<checkup::FolderRemade>() => {
                tracing::warn!("{error}");
                Err(start_again().into())
            }
            outcome => outcome.map(|()| ExitCode::SUCCESS),
        }
    })
}

/// Replaces this process with the same program. It returns only if that fails.
fn start_again() -> std::io::Error {
    use std::os::unix::process::CommandExt;
    let mut arguments = std::env::args_os();
    std::process::Command::new("/proc/self/exe")
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .exec()
}

async fn keep(dir: &Path) -> std::io::Result<ExitCode> {
    // Neither Ctrl-C at the agent's terminal nor `pkill tender-agent` is meant for the keeper.
    rustix::process::setsid()?;
    rustix::thread::set_name(c"tender-keeper")?;
    keeper::serve(dir, tender_sys::stop_signal()?).await?;
    Ok(ExitCode::SUCCESS)
}
