//! The framework for batch jobs, behind `tender run`. It reaches the cluster only through the SDK's public API.
//!
//! A `spec` says what to run. With what [`Options`] read on the submitter's machine, such as a `sweep`, it becomes a
//! [`Setup`]. `job` decides which task is next and `exclusions` which agents to avoid; neither has IO. `scheduler` joins
//! them to the cluster. Beside it, `feeder` passes the standard input on, `output` prints the tasks' logs, `collector`
//! fetches their files, and `console` shows the job's progress. A gang's `members` are told of each other, and
//! [`mpi`] makes them one MPI job.

pub mod collector;
pub mod mpi;

mod console;
mod detached;
mod exclusions;
mod feeder;
mod headings;
mod hints;
mod indexes;
mod job;
mod json;
mod members;
mod options;
mod output;
mod scheduler;
mod setup;
mod spec;
mod summary;
mod sweep;

use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tender_framework_base::{detach, secrets, signal_status, unless_pipe_closed};
use tender_sdk::program::{self, blocking};
use tender_sdk::{Access, Driver, Inheritance, Scheduler, stop_signal};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use feeder::Feeder;
use scheduler::Host;
use summary::Ending;

pub use detached::{Handed, submit};
pub use job::index_of;
pub use options::{Attached, Mode, Options};
pub use setup::Setup;

/// How long, beyond their grace period, killed tasks are given to report their ends and their last output.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// The command that a detached job's driver runs.
pub const DRIVE: &str = "drive-job";

/// Runs a job from this process until it ends, or `first_signal` comes, and gives the status to exit with.
pub async fn run(
    setup: Setup,
    attached: Attached,
    access: &Access,
    first_signal: impl Future<Output = u8>,
) -> Result<ExitCode> {
    prepare(&setup, access).await?;
    let mut first_signal = pin!(first_signal);
    let mut signal = 0;
    let stop = async { signal = first_signal.as_mut().await };
    let Some((scheduler, events)) = Scheduler::connect_unless(access, setup.spec.framework(), stop).await?
    else {
        return Ok(signal_status(signal));
    };

    let stop_timeout = setup.spec.grace + REPORT_TIMEOUT;
    let (interrupt, on_interrupt) = oneshot::channel();
    let host = if attached.is_local { Host::PrivateCluster } else { Host::Submitter };
    let connection = (scheduler.clone(), events, Inheritance::default());
    let job = scheduler::run(setup, host, attached.feeder, connection, on_interrupt);
    let mut job = pin!(conclude(job, scheduler.clone()));
    let signal = tokio::select! {
        status = &mut job => return Ok(status),
        signal = first_signal => signal,
    };

    let _ = interrupt.send(());
    let second_signal = stop_signal()?;
    tokio::select! {
        _ = timeout(stop_timeout, job) => {}
        _ = second_signal => {}
    }
    // A master that is there answers at once.
    if let Ok(outcome) = timeout(REPORT_TIMEOUT, scheduler.cancel()).await {
        warn_if_failed(outcome);
    }
    Ok(signal_status(signal))
}

/// Checks that the job's secrets exist, and makes the directory for its results.
async fn prepare(setup: &Setup, access: &Access) -> Result<()> {
    secrets::require(&setup.spec.all_secrets(), setup.spec.user.as_ref(), access).await?;
    if let Some(into) = &setup.into {
        std::fs::create_dir_all(into).map_err(program::about("cannot create", into))?;
    }
    Ok(())
}

/// Runs the job whose driver this process is.
pub async fn drive(access: Access) -> Result<ExitCode> {
    let (setup, source) = detached::take_up()?;
    let connection = Scheduler::resume(&access, setup.spec.framework()).await?;
    let scheduler = connection.0.clone();
    // Nothing interrupts a driver. Dropping the sender would.
    let (_sender, interrupt) = oneshot::channel();
    let job = scheduler::run(setup, Host::Driver, Feeder::new(source, false), connection, interrupt);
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
    warn_if_failed(match &ending {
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
        Err(error) => unless_pipe_closed(error).unwrap_or_else(|error| program::fail(error, 1)),
    })
    .await
}

/// Logs a failure to end the framework, which does not change how the job went.
fn warn_if_failed(outcome: Result<(), tender_sdk::Error>) {
    if let Err(error) = outcome {
        tracing::warn!("{error}");
    }
}
