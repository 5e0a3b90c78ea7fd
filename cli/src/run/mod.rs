//! `run`: the built-in framework for batch jobs. It reaches the cluster only through the SDK's public API.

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
use tender_protocol::io::blocking;
use tender_protocol::program;
use tender_sdk::{Access, AccessError, Command, Driver, Inheritance, Scheduler, stop_signal};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::detach;
pub(crate) use options::Options;
use schedule::Ending;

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
    let (scheduler, events) = tokio::select! {
        connected = Scheduler::connect(&access, options.framework()) => connected?,
        signal = &mut first_signal => return Ok(interrupted(signal)),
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
    let _ = timeout(STRAGGLE, finish(scheduler)).await;
    Ok(interrupted(signal))
}

async fn submit(options: &Options, command: &Command, access: &Access) -> Result<ExitCode> {
    let shape = options.shape([])?;
    options.demand(options.count, &shape).check()?;
    command.check(&shape)?;
    detach::submit(options.detach.driver(DRIVE, options, &options.files)?, access, options.framework())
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
    if ending.as_ref().is_err_and(detach::is_superseded) && Driver::is_this_process() {
        return ExitCode::FAILURE;
    }
    finish(scheduler).await;
    blocking(|| match ending {
        Ok(Ending::Succeeded) => ExitCode::SUCCESS,
        Ok(Ending::Interrupted) => ExitCode::FAILURE,
        Ok(Ending::Failed { summary, status }) => program::fail(summary, status),
        Err(error) => crate::unless_pipe_closed(error).unwrap_or_else(|error| program::fail(error, 1)),
    })
    .await
}

async fn finish(scheduler: Scheduler) {
    if let Err(error) = scheduler.finish().await {
        tracing::warn!("{error}");
    }
}

/// As a shell reports a process that this signal ended.
fn interrupted(signal: u8) -> ExitCode {
    (128 + signal).into()
}
