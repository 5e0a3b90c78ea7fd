//! The agent of a Tender cluster: it reports what its machine has, and runs the tasks that it is sent.
//!
//! The logic is a state machine, in `core`, which `event_loop` runs. The other parts send that loop what happens:
//! `uplink` from the master, `keeper` from the tasks' parent, `executors` from their socket, `prepare` once a sandbox is
//! filled, and `storage` when the disk is in trouble. `host` is the machine beneath them all.
//!
//! Two features are on by default. `remote` is images, fetched files and health checks over HTTP, and `mesos` is Mesos's
//! executor API. Without one, a task that needs it fails, and says why.

#![warn(missing_docs)]
#![cfg_attr(
    not(all(feature = "remote", feature = "mesos")),
    allow(dead_code, reason = "only those features use it")
)]

/// The state machine itself, for the fault simulation. It may change in any release.
#[doc(hidden)]
pub mod machine {
    pub use crate::core::{AgentState, Core, Effect, Event, Launch, Record, TaskLimits};
    pub use crate::keeper::{Inventory, Progress, Report};
}

mod agent;
#[doc(hidden)]
mod core;
mod environment;
mod event_loop;
mod executors;
mod host;
mod input;
mod journal;
mod keeper;
#[cfg_attr(not(feature = "mesos"), path = "mesos/absent.rs")]
mod mesos;
mod monitor;
mod offering;
mod output;
mod prepare;
#[cfg_attr(not(feature = "remote"), path = "remote/absent.rs")]
mod remote;
mod storage;
mod uplink;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tender_net::Access;
use tender_sys::program::help::{self, Example};
use tender_sys::program::{self, Log};
use tracing::level_filters::LevelFilter;

use keeper::KeeperMode;

pub use agent::Agent;
#[doc(hidden)]
pub use agent::is_gone;
#[doc(hidden)]
pub use host::detect::this_machine;
pub use host::isolation::Isolation;
#[doc(hidden)]
pub use host::janitor::Janitor;
pub use host::mirror::Mirror;
pub use host::options::Options;

const EXAMPLES: &[Example] = &[
    (
        "Join a cluster, and offer the whole machine",
        "tender-agent --dir /var/lib/tender/agent --access agent-access.toml",
    ),
    ("Offer only 8 of the CPUs", "tender-agent --dir agent --access agent-access.toml --resources cpus:8"),
];

/// The agent of a Tender cluster: it offers this machine's resources, and runs tasks on it.
///
/// Tasks keep running while the agent is stopped. The agent recovers them when it restarts with the same --dir.
#[derive(Parser)]
#[command(name = "tender-agent", version, after_help = help::examples(EXAMPLES))]
#[command(override_usage = "tender-agent [OPTIONS] --dir <DIR> --access <FILE>")]
struct Arguments {
    /// The directory for the agent's state and its tasks' sandboxes
    #[arg(long)]
    dir: PathBuf,

    /// The access file with which to join: a copy of agent-access.toml from a master's directory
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
        tokio::spawn(program::announce_readiness_soon(agent.joined()));
        match agent.run(stop).await {
            Err(error) if agent::is_dismissed(&error) => Ok(program::fail(error, program::EXIT_USAGE)),
            Err(error) if error.is::<storage::checkup::DirRecreated>() => {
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

/// The `tender-keeper` program.
async fn keep(dir: &Path) -> std::io::Result<ExitCode> {
    // Neither Ctrl-C at the agent's terminal nor `pkill tender-agent` is meant for the keeper.
    rustix::process::setsid()?;
    rustix::thread::set_name(c"tender-keeper")?;
    keeper::serve(dir, tender_sys::stop_signal()?).await?;
    Ok(ExitCode::SUCCESS)
}
