//! The framework for programs that run for good, behind `tender service`. It reaches the cluster only through the SDK's
//! public API.
//!
//! `file` reads a [`ServiceSpec`]. `plan` decides which replicas to start and stop, and has no IO; `schedule` carries that out.

mod file;

mod exclusions;
mod placing;
mod plan;
pub mod report;
mod schedule;
mod spec;
mod spread;
mod versions;

use std::io::{self, Write};
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tender_framework_base::detach::{self, Detach};
use tender_framework_base::plain;
use tender_sdk::{Access, Driver, Receipt, Scheduler, stop_signal};
use tender_sys::blocking;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

pub use file::{parse_self_contained, read};
pub use spec::ServiceSpec;

/// The command that a detached service's driver runs.
pub const DRIVE: &str = "drive-service";
/// How long an interrupted scheduler may take to finish what it is printing.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Hands a service to the cluster, or changes the one of its name. `program` is a `tender` of this release.
pub async fn submit(
    service: &ServiceSpec,
    files: &[PathBuf],
    detach: &Detach,
    program: Driver,
    access: &Access,
) -> Result<Receipt> {
    // The replicas are to outlive any fault of their driver.
    let driver = detach.driver(program, DRIVE, service, files, access)?.supervise().retries(u32::MAX);
    Ok(driver.submit(access, service.framework()).await?)
}

/// Runs the service whose driver this process is.
pub async fn drive(access: Access) -> Result<()> {
    let (service, files): (ServiceSpec, _) = detach::orders()?;
    let connection = Scheduler::resume(&access, service.framework()).await?;
    schedule::run(service, files, connection)
        .await
        .or_else(|error| if detach::is_superseded(&error) { Ok(()) } else { Err(error) })
}

/// Runs the scheduler in this process, until a signal ends the service or another process takes it over.
pub async fn attend(service: ServiceSpec, files: Vec<PathBuf>, access: &Access) -> Result<ExitCode> {
    let mut signal = pin!(stop_signal()?);
    let mut early_signal = 0;
    let stop = async { early_signal = signal.as_mut().await };
    let Some(connection) = Scheduler::resume_unless(access, service.framework(), stop).await? else {
        return Ok((128 + early_signal).into());
    };
    let (scheduler, runtime) = (connection.0.clone(), Handle::current());
    // It prints, which can block on a full pipe. The connection and the signals stay on this thread.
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
                say(format_args!("another `tender service` has taken the service over"));
                Ok(ExitCode::SUCCESS)
            }
            outcome => outcome.map(|()| ExitCode::SUCCESS),
        },
    };
    drop(stop);
    let _ = timeout(LAST_WORDS, serve).await;
    scheduler.cancel().await?;
    Ok((128 + signal).into())
}

/// Prints a note on standard error.
pub fn say(message: std::fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("tender: {}\n", plain(&message.to_string())).as_bytes());
}
