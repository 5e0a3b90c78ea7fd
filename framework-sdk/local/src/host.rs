//! The thread on which a local cluster runs.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use tender_agent::{Agent, Janitor};
use tender_net::Access;
use tender_server::provider::Call;
use tender_server::{AccessFiles, Master};
use tender_sys::files;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinSet, LocalSet};

use crate::workers::Workers;
use crate::{Builder, ports};

/// Takes an operator's access and the cluster's directory, once it is up.
type Ready = oneshot::Sender<(Access, PathBuf)>;

/// Runs the cluster until `stop` is set or a part of it fails.
pub(crate) fn run(builder: Builder, ready: Ready, stop: watch::Sender<bool>) -> Result<()> {
    let in_dir =
        |dir: &Path| LocalSet::new().block_on(&tender_sys::runtime()?, serve(dir, &builder, ready, &stop));
    if let Some(dir) = &builder.dir {
        return in_dir(dir);
    }
    let dir = tempfile::TempDir::with_prefix("tender-").context("cannot make a temporary directory")?.keep();
    std::fs::set_permissions(&dir, Permissions::from_mode(files::PASSABLE))?;
    let janitor = Janitor::for_dir(&dir).context("cannot start /bin/sh");
    let outcome = janitor.as_ref().map_err(|error| anyhow!("{error:#}")).and_then(|_| in_dir(&dir));
    // Whoever drops the cluster is not there to be given an error.
    if let Err(error) = files::remove_tree(&dir) {
        tracing::warn!("cannot remove {}: {error}", dir.display());
    }
    outcome
}

/// Runs the master and the agents in `dir`, and stops them in the right order.
async fn serve(dir: &Path, builder: &Builder, ready: Ready, stop: &watch::Sender<bool>) -> Result<()> {
    let mut options = builder.master.clone();
    let (provider, calls) = mpsc::channel(1);
    let autoscale = &mut options.autoscale;
    if autoscale.provider.is_none() {
        autoscale.worker_resources =
            autoscale.worker_resources.take().or_else(|| builder.agent.resources.clone());
        let existing_dir = dir.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new("."));
        autoscale.host = Some((provider.clone(), tender_agent::this_machine(existing_dir)?));
    }
    let master = Master::open(dir, options).await?;
    let access_files = master.ready();
    // The master stops last, so that no agent complains of losing it.
    let (agents_done, master_may_stop) = oneshot::channel::<()>();
    let (of_master, of_agents) = tokio::join!(
        async {
            let outcome = master.run(master_may_stop).await;
            stop.send_replace(true);
            outcome
        },
        async {
            let _done = agents_done;
            tokio::select! {
                Some(access) = access_files => run_agents(dir, builder, access, calls, ready, stop).await,
                () = stopped(stop) => Ok(()),
            }
        },
    );
    of_master.and(of_agents)
}

/// Runs the fixed agents and the autoscaler's workers. It sends `ready` once the fixed ones have joined.
async fn run_agents(
    dir: &Path,
    builder: &Builder,
    access: AccessFiles,
    calls: mpsc::Receiver<Call>,
    ready: Ready,
    stop: &watch::Sender<bool>,
) -> Result<()> {
    let open_agent = |number| {
        let (name, mut options) = (format!("local-{number}"), builder.agent.clone());
        options.name = Some(name.parse()?);
        ports::open_agent(&dir.join("agents").join(name), access.agent.clone(), options)
    };
    let (agents, _claims): (Vec<_>, Vec<_>) = (0..builder.agents).map(open_agent).collect::<Result<_>>()?;
    let workers = Workers::resume(dir.join("workers"), access.agent.clone(), builder.agent.clone())?;
    let workers = tokio::task::spawn_local(workers.serve(calls, stopped(stop)));
    let home = dir.to_owned();
    let joins: Vec<_> = agents.iter().map(Agent::joined).collect();
    tokio::task::spawn_local(async move {
        for joined in joins {
            joined.await;
        }
        let _ = ready.send((access.operator, home));
    });

    let (mut running, mut outcome) = (JoinSet::new(), Ok(()));
    for agent in agents {
        running.spawn_local(agent.run(stopped(stop)));
    }
    while let Some(ended) = running.join_next().await {
        stop.send_replace(true);
        outcome = outcome.and(ended.context("an agent has panicked").flatten());
    }
    stopped(stop).await;
    outcome.and(workers.await.context("the workers' provider has panicked"))
}

fn stopped(stop: &watch::Sender<bool>) -> impl Future<Output = ()> + use<> {
    let mut stop = stop.subscribe();
    async move { drop(stop.wait_for(|&stop| stop).await) }
}
