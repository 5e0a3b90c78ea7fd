//! `service`: the built-in framework for programs that run for good. It reaches the cluster only through the SDK's
//! public API.

mod file;
pub(crate) mod listings;
mod placing;
mod plan;
mod report;
mod schedule;
mod shunning;
mod spec;
mod spread;
mod versions;

use std::io::{self, Write};
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use tender_sdk::{Access, AccessError, Scheduler, Submitted, stop_signal};
use tender_sys::{blocking, random_number};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::detach::{self, Detach};
use crate::print::plain;
use spec::Service;

/// The command that a detached service's driver runs.
pub(crate) const DRIVE: &str = "drive-service";
/// How long an interrupted scheduler may take to finish what it is printing.
const LAST_WORDS: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(crate) struct Options {
    /// The service file, in TOML
    file: PathBuf,

    #[command(flatten)]
    detach: Detach,

    /// Return only when all the copies are healthy and up to date, or with an error if the update fails
    #[arg(long, requires = "detach")]
    wait: bool,

    /// Try the file again although it was rolled back
    #[arg(long)]
    retry: bool,
}

pub(crate) async fn run(
    options: Options,
    is_foreign: bool,
    access: impl FnOnce() -> Result<Access, AccessError>,
) -> Result<ExitCode> {
    let (mut service, files) = file::read(&options.file, is_foreign)?;
    service.retry = options.retry.then(random_number);
    let access = access()?;
    if !options.detach.detach {
        return attend(service, files, &access).await;
    }
    // The copies are to outlive any fault of their driver.
    let driver = options.detach.driver(DRIVE, &service, &files, &access)?.supervise().retries(u32::MAX);
    let receipt = detach::submit(driver, &access, service.framework()).await?;
    match receipt.submitted {
        Submitted::Changed => say(format_args!("{} is being brought in line with the file", service.name)),
        Submitted::Unchanged => say(format_args!("{} is unchanged", service.name)),
        _ => {}
    }
    if options.wait {
        crate::with_client(access, async |client| {
            listings::await_outcome(client, receipt, service.terms.timeout + service.terms.settle).await
        })
        .await?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn drive(access: Access) -> Result<()> {
    let (service, files): (Service, _) = detach::orders()?;
    let connection = Scheduler::resume(&access, service.framework()).await?;
    schedule::run(service, files, connection)
        .await
        .or_else(|error| if detach::is_superseded(&error) { Ok(()) } else { Err(error) })
}

/// Runs the scheduler in this process, until a signal ends the service or another process takes it over.
async fn attend(service: Service, files: Vec<PathBuf>, access: &Access) -> Result<ExitCode> {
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

fn say(message: std::fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("tender: {}\n", plain(&message.to_string())).as_bytes());
}
