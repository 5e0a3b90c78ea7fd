//! `run` and `service`, which are frameworks of their own crates. This finds them their cluster.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use tender_framework_base::detach::Detach;
use tender_framework_base::say;
use tender_local::LocalCluster;
use tender_run::{Handed, Mode, Setup};
use tender_sdk::client::ScheduleView;
use tender_sdk::{Access, Driver, Submitted, stop_signal};

use crate::{access, detached, schedules, services, with_client};

/// The flags of `tender service`.
#[derive(Args)]
pub(crate) struct Service {
    /// The service file, in TOML
    file: PathBuf,

    #[command(flatten)]
    detach: Detach,

    /// With --detach: wait until all replicas are healthy and up to date, and fail if the update fails
    #[arg(long, requires = "detach")]
    wait: bool,

    /// Try the update again, although the same file was rolled back before
    #[arg(long)]
    retry: bool,
}

/// Hands a job to the cluster, or runs it from this process.
pub(crate) async fn job(options: tender_run::Options, access_file: Option<&Path>) -> Result<ExitCode> {
    ensure!(
        !options.local || access_file.is_none(),
        "--local starts a cluster of its own; leave out --access"
    );
    let is_local = options.local;
    let (setup, attached) = match options.read()? {
        (setup, Mode::Attached(attached)) => (setup, *attached),
        (setup, Mode::Detached(detach)) => {
            return hand_over(setup, &detach, access(access_file)?).await.map(|()| ExitCode::SUCCESS);
        }
    };
    let signal = stop_signal()?;
    if !is_local {
        return tender_run::run(setup, attached, &access(access_file)?, signal).await;
    }
    let cluster = LocalCluster::start().await?;
    tokio::select! {
        status = tender_run::run(setup, attached, cluster.access(), signal) => status,
        error = cluster.failed() => Err(error.into()),
    }
}

/// Submits a job or a schedule, prints its id, and says what its owner would not expect of it.
async fn hand_over(setup: Setup, detach: &Detach, access: Access) -> Result<()> {
    let has_dependencies = setup.has_dependencies();
    match tender_run::submit(setup, detach, Driver::this_program(), &access).await? {
        Handed::Job(id) => {
            writeln!(io::stdout(), "{id}")?;
            // It has been submitted, so a failure to look at it is no failure of this command.
            if has_dependencies
                && let Ok(detail) =
                    with_client(access, async |client| Ok(client.inspect_framework(id).await?)).await
                && detached::ending(&detail).is_some()
                && let Some((why, _)) = detached::failure(&detail)
            {
                say(why);
            }
        }
        Handed::Schedule(schedule) => {
            writeln!(io::stdout(), "{}", schedule.id)?;
            say(schedules::outlook(&schedule));
            let all =
                with_client(access, async |client| Ok(client.schedules().await?)).await.unwrap_or_default();
            let is_namesake = |other: &&ScheduleView| {
                (&other.name, &other.user) == (&schedule.name, &schedule.user) && other.id != schedule.id
            };
            for ScheduleView { id, .. } in all.iter().filter(is_namesake) {
                say(format_args!(
                    "the schedule {id} has the same name, and stays active too; `tender kill {id}` ends it"
                ));
            }
        }
    }
    Ok(())
}

/// Hands a service to the cluster, or runs its scheduler in this process.
pub(crate) async fn service(options: Service, access_file: Option<&Path>) -> Result<ExitCode> {
    let (mut service, files) = tender_service::read(&options.file)?;
    if options.retry {
        service.retry();
    }
    let access = access(access_file)?;
    if !options.detach.detach {
        return tender_service::run(service, files, &access).await;
    }
    let receipt =
        tender_service::submit(&mut service, &files, &options.detach, Driver::this_program(), &access)
            .await?;
    writeln!(io::stdout(), "{}", receipt.id)?;
    match receipt.submitted {
        Submitted::Changed => say(format_args!("{} is being updated to match the file", service.name)),
        Submitted::Unchanged => say(format_args!("{} is unchanged", service.name)),
        _ => {}
    }
    if options.wait {
        let timeout = service.step_timeout();
        with_client(access, async |client| services::await_outcome(client, receipt, timeout).await).await?;
    }
    Ok(ExitCode::SUCCESS)
}
