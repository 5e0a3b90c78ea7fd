//! `wait`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use tender_sdk::client::Client;
use tender_sdk::client::views::{Ending, FrameworkDetail, FrameworkState};
use tender_sdk::{Name, Reason};
use tender_sys::program;

use crate::print::plain;

pub(crate) async fn wait(client: &mut Client, name: Name) -> Result<ExitCode> {
    let id = client.find_framework(name).await?;
    let is_over = |it: &FrameworkDetail| !it.framework.is_detached || ending(it).is_some();
    let detail = client.watch(id, is_over).await?;
    let name = &detail.framework.name;
    ensure!(
        detail.framework.is_detached,
        "{name} ({id}) is not detached, so the cluster has no exit status for it"
    );
    Ok(verdict(&detail).map_or_else(|(why, status)| program::fail(why, status), |()| ExitCode::SUCCESS))
}

/// Why a detached framework that has ended has not succeeded, and the status to exit with.
pub(crate) fn verdict(detail: &FrameworkDetail) -> Result<(), (String, u8)> {
    let (name, id) = (&detail.framework.name, detail.framework.id);
    Err(match (ending(detail), detail.driver_runs.last().and_then(|run| run.end.as_ref())) {
        (Some(Ending::Finished), _) => return Ok(()),
        (Some(Ending::Failed(status)), Some(Reason::Exited(_)) | None) => {
            (format!("{name} ({id}) failed with exit status {status}; see `tender logs {id}`"), status)
        }
        (Some(Ending::Failed(status)), Some(crash)) => {
            let crash = plain(&crash.to_string());
            (format!("the driver of {name} ({id}) failed too often, the last time with: {crash}"), status)
        }
        _ => (format!("{name} ({id}) was killed"), 1),
    })
}

pub(crate) fn ending(detail: &FrameworkDetail) -> Option<Ending> {
    if let FrameworkState::Ended(ending) = detail.framework.state { Some(ending) } else { None }
}
