//! `dev`: a whole cluster on this machine.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use tender_local::{Builder, Isolation, LocalCluster, MasterOptions};
use tender_sdk::Access;
use tender_sys::files::{self, DirLock};
use tender_sys::program::Log;
use tokio::sync::oneshot;

use crate::{tokens, with_client};

/// The flags of `tender dev`.
#[derive(Args)]
#[group(skip)]
pub(crate) struct Options {
    /// How many agents to run
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(..=256))]
    agents: u16,

    /// The resources of each agent, as in 'cpus:4;mem:8GiB' [default: all of this machine]
    #[arg(long, value_parser = tender_protocol::Offering::checked)]
    resources: Option<String>,

    /// Whether to limit each task to the resources that it asked for
    #[arg(long, value_enum, default_value = "auto")]
    isolation: Isolation,

    /// The directory for the cluster's state and access files [default: a temporary one, which other `tender` commands
    /// find by themselves]
    #[arg(long)]
    dir: Option<PathBuf>,

    /// Run a private cluster for the program that starts this command: use a temporary directory and a free port, print
    /// the path of the access file, and stop when standard input is closed
    #[arg(long)]
    private: bool,

    #[command(flatten)]
    master: MasterOptions,

    #[command(flatten)]
    pub(crate) log: Log,
}

pub(crate) async fn run(options: Options) -> Result<ExitCode> {
    if options.private {
        return serve_parent(&options).await;
    }
    if let Some(dir) = &options.dir {
        let access_file = std::path::absolute(dir)?.join("access.toml");
        let advice = format!("In another terminal:\n  export TENDER_ACCESS={}", access_file.display());
        return serve(dir, &options, &advice).await;
    }
    let dir = Access::dev_dir().context("this account has no home directory; give --dir")?;
    // Under the lock, whatever is there was left by a cluster that was killed.
    let lock = DirLock::acquire(&dir)?;
    files::remove_tree(&dir)?;
    drop(lock);
    let outcome = serve(&dir, &options, "In another terminal:").await;
    if let Ok(_lock) = DirLock::acquire(&dir) {
        files::remove_tree(&dir)?;
    }
    outcome
}

/// Runs the cluster in `dir` until a signal comes. `advice` tells the user how to reach it.
async fn serve(dir: &Path, options: &Options, advice: &str) -> Result<ExitCode> {
    let stop = tender_sys::stop_signal()?;
    let cluster = builder(options).dir(dir).start().await?;
    writeln!(
        io::stderr(),
        "The cluster is up. Ctrl-C stops it. {advice}\n  tender run --count 4 -- hostname"
    )?;
    with_client(cluster.access().clone(), async |client| tokens::print_dashboard_link(client).await).await?;
    tokio::select! {
        error = cluster.failed() => Err(error.into()),
        _ = stop => Ok(ExitCode::SUCCESS),
    }
}

/// Runs a cluster for the process that holds the other ends of the standard streams, and for no longer than that lives.
async fn serve_parent(options: &Options) -> Result<ExitCode> {
    let stop = tender_sys::stop_signal()?;
    let mut builder = builder(options).master(|master| master.listen.set_port(0));
    if let Some(dir) = &options.dir {
        builder = builder.dir(std::path::absolute(dir)?);
    }
    let cluster = builder.start().await?;
    writeln!(io::stdout(), "{}", cluster.access_file().display())?;
    // Tokio's own reader of standard input would hold up the exit after a signal.
    let (open, closed) = oneshot::channel::<()>();
    std::thread::spawn(move || (io::copy(&mut io::stdin(), &mut io::sink()), open.send(())));
    tokio::select! {
        error = cluster.failed() => Err(error.into()),
        _ = stop => Ok(ExitCode::SUCCESS),
        _ = closed => Ok(ExitCode::SUCCESS),
    }
}

fn builder(options: &Options) -> Builder {
    LocalCluster::builder()
        .agents(options.agents.into())
        .master(|master| {
            *master = options.master.clone();
            master.gateways = Some(tender_master::GATEWAYS);
        })
        .agent(|agent| {
            agent.resources = options.resources.clone();
            agent.isolation = options.isolation;
        })
}
