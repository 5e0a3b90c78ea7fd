//! `run`: the built-in framework for batch jobs. It reaches the cluster only through the SDK's public API.

mod aversions;
mod console;
mod container;
mod gang;
mod job;
mod options;
mod output;
mod schedule;
mod succession;

use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tender_local::LocalCluster;
use tender_sdk::{Access, AccessError, Command, Driver, Inheritance, Scheduler, stop_signal};
use tender_sys::{blocking, program};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::detach;
use schedule::Ending;

pub(crate) use options::Options;
/// How long, beyond their grace period, killed tasks are given to report their ends and last words.
const STRAGGLE: Duration = Duration::from_secs(2);

/// The command that a detached job's driver runs.
pub(crate) const DRIVE: &str = "drive-job";

pub(crate) async fn run(
    mut options: Options,
    access: impl FnOnce() -> Result<Access, AccessError>,
) -> Result<ExitCode> {
    options.container.resolve()?;
    let command = options.command()?;
    if options.detach.detach {
        return submit(&options, &command, &access()?).await;
    }
    let mut first_signal = pin!(stop_signal()?);
    let cluster = if options.local { Some(LocalCluster::start().await?) } else { None };
    let access = cluster.as_ref().map_or_else(access, |cluster| Ok(cluster.access().clone()))?;
    let mut signal = 0;
    let stop = async { signal = first_signal.as_mut().await };
    let Some((scheduler, events)) = Scheduler::connect_unless(&access, options.framework(), stop).await?
    else {
        return Ok(interrupted(signal));
    };

    let patience = options.grace + STRAGGLE;
    let (interrupt, is_interrupted) = oneshot::channel();
    let job =
        schedule::run(options, command, scheduler.clone(), events, Inheritance::default(), is_interrupted);
    let mut job = pin!(conclude(job, scheduler.clone()));
    let signal = tokio::select! {
        status = &mut job => return Ok(status),
        Some(error) = async { Some(cluster.as_ref()?.failed().await) } => return Err(error.into()),
        signal = first_signal => signal,
    };

    let _ = interrupt.send(());
    let second_signal = stop_signal()?;
    tokio::select! {
        _ = timeout(patience, job) => {}
        _ = second_signal => {}
    }
    // A master that is there answers at once.
    let _ = timeout(STRAGGLE, scheduler.cancel()).await.map(warn_of);
    Ok(interrupted(signal))
}

async fn submit(options: &Options, command: &Command, access: &Access) -> Result<ExitCode> {
    let shape = options.shape([])?;
    options.demand(options.count, &shape).check()?;
    command.check(&shape)?;
    detach::submit(
        options.detach.driver(DRIVE, options, &options.files, access)?,
        access,
        options.framework(),
    )
    .await?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn drive(access: Access) -> Result<ExitCode> {
    let (mut options, files): (Options, _) = detach::orders()?;
    (options.files, options.is_driver) = (files, true);
    let (scheduler, events, inheritance) = Scheduler::resume(&access, options.framework()).await?;
    let (command, (_never, interrupt)) = (options.command()?, oneshot::channel());
    let job = schedule::run(options, command, scheduler.clone(), events, inheritance, interrupt);
    Ok(conclude(job, scheduler).await)
}

/// Runs the job, ends its framework, and reports how it went.
///
/// Whatever prints does so on another thread, since it can block on a full pipe or a paused terminal. The
/// connection and the signals stay on this one.
async fn conclude(
    job: impl Future<Output = Result<Ending>> + Send + 'static,
    scheduler: Scheduler,
) -> ExitCode {
    let runtime = Handle::current();
    let ending = blocking(move || runtime.block_on(job)).await;
    warn_of(match &ending {
        Err(error) if detach::is_superseded(error) && Driver::is_this_process() => return ExitCode::FAILURE,
        // The fault may be its machine's, such as the end of the keeper that reads its output. Then the next run takes
        // over the tasks, and otherwise its exit ends the framework.
        Err(_) if Driver::is_this_process() => Ok(()),
        Err(_) => scheduler.fail(1).await,
        Ok(Ending::Succeeded) => scheduler.finish().await,
        Ok(Ending::Interrupted) => scheduler.cancel().await,
        Ok(Ending::Failed { status, .. }) => scheduler.fail(*status).await,
    });
    blocking(|| match ending {
        Ok(Ending::Succeeded) => ExitCode::SUCCESS,
        Ok(Ending::Interrupted) => ExitCode::FAILURE,
        Ok(Ending::Failed { summary, status }) => program::fail(summary, status),
        Err(error) => crate::unless_pipe_closed(error).unwrap_or_else(|error| program::fail(error, 1)),
    })
    .await
}

fn warn_of(ending: Result<(), tender_sdk::Error>) {
    if let Err(error) = ending {
        tracing::warn!("{error}");
    }
}

/// As a shell reports a process that this signal ended.
fn interrupted(signal: u8) -> ExitCode {
    (128 + signal).into()
}
