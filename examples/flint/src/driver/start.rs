//! The life of the event loop's thread: from a cluster and a framework to giving both up.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tender_local::{Isolation, LocalCluster};
use tender_sdk::Scheduler;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::console::Console;
use super::event_loop::{Ending, EventLoop};
use super::{Command, Env, Reply, signals};
use crate::{Error, executor};

/// How long the master has to confirm the framework's end. One that is there answers at once, and without one the
/// executors end for want of a driver.
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn stopped() -> Error {
    Error::new("Flint has been stopped")
}

/// Runs the framework to its end, and returns why it has ended.
pub(super) fn run(env: &Env, commands: UnboundedReceiver<Command>, ready: Reply) -> Error {
    crate::block_on(serve(env, commands, ready))
        .map_or_else(|error| Error(format!("{error:#}")), |()| stopped())
}

async fn serve(env: &Env, commands: UnboundedReceiver<Command>, ready: Reply) -> anyhow::Result<()> {
    let Env { options, stop, has_succeeded, .. } = env;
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
            // The agent is on this machine, and uploading it would take longer than a small job does.
            Some(_) => tender_sdk::Command::new(format!("/proc/{}/exe", std::process::id())),
            None => match stop.run_until_cancelled(scheduler.ship_this_program()).await {
                Some(shipped) => shipped?,
                None => return Ok(Ending::Interrupted),
            },
        };
        let program = program.arg(executor::ARGUMENT).announce_output();
        let event_loop = EventLoop::new(env, scheduler.clone(), program, &console)?;
        let _ = ready.send(Ok(()));
        event_loop.run(events, commands).await
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        Some(error) = async { Some(cluster.as_ref()?.failed().await) } => return Err(error.into()),
    };
    let end = async {
        match outcome {
            Ok(Ending::Interrupted) => scheduler.cancel().await,
            _ if signals::was_received() => scheduler.cancel().await,
            Ok(Ending::Idle) if has_succeeded.load(Ordering::Relaxed) => scheduler.finish().await,
            Ok(Ending::Idle) | Err(_) => scheduler.fail(1).await,
        }
    };
    let _ = timeout(TEARDOWN_TIMEOUT, end).await;
    outcome.map(drop)
}
