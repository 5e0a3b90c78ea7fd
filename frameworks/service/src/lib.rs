//! The framework for programs that run for good, behind `tender service`. It reaches the cluster only through the SDK's
//! public API.
//!
//! `file` reads a [`ServiceSpec`], and `versions` keeps the templates that it has had. `plan` decides which replicas to start
//! and stop, and has no IO. `placement` finds agents for them, with the help of `spread` and `exclusions`. `schedule` joins
//! all these to a scheduler, and publishes a [`report`].

mod exclusions;
mod file;
mod placement;
mod plan;
pub mod report;
mod schedule;
mod spec;
mod spread;
mod versions;

use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tender_framework_base::detach::{self, Detach};
use tender_framework_base::{say, signal_status};
use tender_sdk::program::blocking;
use tender_sdk::{Access, Driver, Receipt, Scheduler, stop_signal};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

pub use file::{parse_self_contained, read};
pub use spec::ServiceSpec;

/// The command that a detached service's driver runs.
pub const DRIVE: &str = "drive-service";
/// How long an interrupted scheduler may take to finish what it is printing.
const PRINT_TIMEOUT: Duration = Duration::from_secs(1);

/// Hands a service to the cluster, or changes the one of its name. `program` is a `tender` of this release.
pub async fn submit(
    service: &mut ServiceSpec,
    files: &[PathBuf],
    detach: &Detach,
    program: Driver,
    access: &Access,
) -> Result<Receipt> {
    service.pin_secrets(access).await?;
    // The replicas are to outlive any fault of their driver.
    let driver = detach.driver(program, DRIVE, service, files, access)?.supervise().retries(u32::MAX);
    Ok(driver.submit(access, service.framework()).await?)
}

/// Runs the service whose driver this process is.
pub async fn drive(access: Access) -> Result<()> {
    let (service, files): (ServiceSpec, _) = detach::read_submission()?;
    let connection = Scheduler::resume(&access, service.framework()).await?;
    schedule::run(service, files, connection)
        .await
        .or_else(|error| if detach::is_superseded(&error) { Ok(()) } else { Err(error) })
}

/// Runs the scheduler in this process, until a signal ends the service or another process takes it over.
pub async fn run(mut service: ServiceSpec, files: Vec<PathBuf>, access: &Access) -> Result<ExitCode> {
    service.pin_secrets(access).await?;
    let mut signal = pin!(stop_signal()?);
    let mut early_signal = 0;
    let stop = async { early_signal = signal.as_mut().await };
    let Some(connection) = Scheduler::resume_unless(access, service.framework(), stop).await? else {
        return Ok(signal_status(early_signal));
    };
    let scheduler = connection.0.clone();
    let runtime = Handle::current();
    // The scheduler prints, which can block on a full pipe, so it gets a thread. The connection and the signals stay here.
    let (stop, is_stopped) = oneshot::channel::<()>();
    let serve = async move {
        tokio::select! {
            outcome = schedule::run(service, files, connection) => outcome,
            _ = is_stopped => Ok(()),
        }
    };
    let mut serve = pin!(blocking(move || runtime.block_on(serve)));
    let signal = tokio::select! {
        signal = signal => signal,
        outcome = &mut serve => return match outcome {
            Err(error) if detach::is_superseded(&error) => {
                say("another `tender service` has taken the service over");
                Ok(ExitCode::SUCCESS)
            }
            outcome => outcome.map(|()| ExitCode::SUCCESS),
        },
    };
    drop(stop);
    let _ = timeout(PRINT_TIMEOUT, serve).await;
    scheduler.cancel().await?;
    Ok(signal_status(signal))
}
