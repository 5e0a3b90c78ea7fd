//! The life of the driver's thread: from a cluster and a framework to giving both up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tender_local::{Isolation, LocalCluster};
use tender_sdk::Scheduler;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::console::Console;
use super::holdings::Holdings;
use super::runner::{Ending, Runner};
use super::{Command, Reply, signals};
use crate::{Error, Options, executor};

/// A master that is there answers at once. Without one, the executors end for want of a driver.
const FAREWELL: Duration = Duration::from_secs(2);

pub(super) fn stopped() -> Error {
    Error::new("Flint has been stopped")
}

/// Returns why it has ended.
pub(super) fn run(
    options: Options,
    holdings: Arc<Holdings>,
    commands: UnboundedReceiver<Command>,
    ready: Reply,
    stop: CancellationToken,
    has_succeeded: &AtomicBool,
) -> Error {
    let on_runtime = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(serve(&options, holdings, commands, ready, &stop, has_succeeded));
        runtime.shutdown_background();
        outcome
    };
    on_runtime().map_or_else(|error| Error(format!("{error:#}")), |()| stopped())
}

async fn serve(
    options: &Options,
    holdings: Arc<Holdings>,
    commands: UnboundedReceiver<Command>,
    ready: Reply,
    stop: &CancellationToken,
    has_succeeded: &AtomicBool,
) -> anyhow::Result<()> {
    let console = Console::start(options.quiet)?;
    let cluster = match options.local {
        Some(executors) => {
            let cluster = LocalCluster::builder().resources(options.shape(executors).to_string());
            // There is nobody to share with, and a memory limit would push what spills out of the page cache.
            Some(cluster.agent(|agent| agent.isolation = Isolation::None).start().await?)
        }
        None => None,
    };
    let access = cluster.as_ref().map_or_else(|| options.access(), |cluster| Ok(cluster.access().clone()))?;
    let Some((scheduler, events)) =
        Scheduler::connect_unless(&access, options.framework(), stop.cancelled()).await?
    else {
        return Ok(());
    };

    let work = async {
        // A driver that is started again prints its result anew.
        scheduler.resume_output(0).await?;
        let program = match cluster {
            // The agent is on this machine, and shipping would take longer than a small job does.
            Some(_) => tender_sdk::Command::new(format!("/proc/{}/exe", std::process::id())),
            None => match stop.run_until_cancelled(scheduler.ship_this_program()).await {
                Some(shipped) => shipped?,
                None => return Ok(Ending::Interrupted),
            },
        };
        let program = program.arg(executor::ARGUMENT).announce_output();
        let (runner, news) = Runner::new(options, scheduler.clone(), program, holdings, &console)?;
        let _ = ready.send(Ok(()));
        runner.run(events, commands, news, stop).await
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        Some(error) = async { Some(cluster.as_ref()?.failed().await) } => return Err(error.into()),
    };
    let end = async {
        match outcome {
            Ok(Ending::Interrupted) => scheduler.cancel().await,
            _ if signals::has_come() => scheduler.cancel().await,
            Ok(Ending::Idle) if has_succeeded.load(Ordering::Relaxed) => scheduler.finish().await,
            Ok(Ending::Idle) | Err(_) => scheduler.fail(1).await,
        }
    };
    let _ = timeout(FAREWELL, end).await;
    outcome.map(drop)
}
