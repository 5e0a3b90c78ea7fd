//! The master of a Tender cluster: it hears from agents what they have, and offers that to frameworks.
//!
//! This crate is the program. It joins the server, which is all that a private cluster needs, to the gateways for
//! HTTP and for Mesos. [`main_with`] builds a master with [`policy`] modules of your own.

#![warn(missing_docs)]

/// Policy modules, which rank. `docs/policy.md` describes them.
///
/// To add a module, implement [`Order`](policy::Order) or [`Placement`](policy::Placement), name it in
/// [`Modules`](policy::Modules), and build a master with [`main_with`].
/// `examples/src/bin/shortest-first-master.rs` does that.
pub mod policy {
    pub use tender_allocator::policy::{Child, ChildKind, Mix, Order, Placement, Rank, Ratio, Room, Turn};
    pub use tender_policy::Modules;
    pub use tender_protocol::{Amount, Kind, Priority, Quantities};
}

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tender_server::{Gateways, REMOVED, backup};
use tender_sys::program::help::{self, Example};
use tender_sys::program::{self, Log};
use tracing::info;

pub use tender_server::{AccessFiles, Master, Options};

/// The HTTP API with the dashboard, and Mesos's scheduler API, for [`Options::gateways`].
pub const GATEWAYS: Gateways = Gateways { http: tender_http::start, mesos: tender_mesos_gateway::start };

const EXAMPLES: &[Example] = &[
    (
        "Start a cluster, whose access.toml and agent-access.toml appear in --dir",
        "tender-master --dir /var/lib/tender/master --listen 0.0.0.0:5050",
    ),
    (
        "Add a master on another machine, with a copy of the first's access.toml",
        "tender-master --dir master --listen 0.0.0.0:5050 --join access.toml",
    ),
];

/// The master of a Tender cluster: it keeps the cluster's state, and decides which framework gets each agent's resources.
#[derive(Parser)]
#[command(name = "tender-master", version, after_help = help::examples(EXAMPLES))]
#[command(override_usage = "tender-master [OPTIONS] --dir <DIR>")]
struct Arguments {
    /// The directory for the cluster's state, keys and access files
    #[arg(long)]
    dir: PathBuf,

    /// Restore a backup, or a stopped master's directory, into a new --dir, and exit
    #[arg(long, value_name = "FILE-OR-DIR", conflicts_with = "join", display_order = 100)]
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
    arguments.options.gateways = Some(GATEWAYS);
    program::run(arguments.log.clone(), async {
        match run(arguments).await {
            Err(error) if error.root_cause().to_string() == REMOVED => {
                Ok(program::fail(error, program::EXIT_USAGE))
            }
            outcome => outcome.map(|()| ExitCode::SUCCESS),
        }
    })
}

async fn run(Arguments { dir, restore, options, .. }: Arguments) -> anyhow::Result<()> {
    if let Some(source) = restore {
        backup::restore(&dir, &source, options.advertised(options.listen))?;
        info!(
            "restored; start the master on {} without --restore, and then add any other masters with --join",
            dir.display()
        );
        return Ok(());
    }
    let master = Master::open(&dir, options).await?;
    tokio::spawn(announce(master.ready(), master.is_joining()));
    master.run(tender_sys::stop_signal()?).await
}

/// Tells systemd when the start is over. Whoever lets a master join is waiting to hear that it has its vote.
async fn announce(ready: impl Future<Output = Option<AccessFiles>>, is_joining: bool) {
    let ready = async {
        if ready.await.is_none() {
            std::future::pending::<()>().await;
        }
    };
    if is_joining {
        ready.await;
        program::announce_readiness();
    } else {
        program::announce_readiness_soon(ready).await;
    }
}
