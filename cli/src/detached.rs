//! `wait`, and what other commands need to know of a detached framework.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use tender_sdk::client::Client;
use tender_sdk::client::views::{Ending, FrameworkDetail, FrameworkState, FrameworkView};
use tender_sdk::{Name, Reason};
use tender_sys::program;

use crate::print::plain;

/// Looks up a framework, which must be detached.
pub(crate) async fn find(client: &Client, name: Name) -> Result<Box<FrameworkDetail>> {
    let detail = client.inspect_framework(client.find_framework(name).await?).await?;
    let id = detail.framework.id;
    ensure!(
        detail.framework.is_detached,
        "{id} is not detached, so only its tasks have logs and files on the cluster; name a task from `tender tasks --all --framework {id}`"
    );
    Ok(detail)
}

pub(crate) async fn wait(client: &mut Client, name: Name) -> Result<ExitCode> {
    let id = client.find_framework(name).await?;
    let detail = client.watch(id, |detail| !detail.framework.is_detached || ending(detail).is_some()).await?;
    let name = &detail.framework.name;
    ensure!(
        detail.framework.is_detached,
        "{name} ({id}) is not detached, so the cluster has no exit status for it; `tender wait` needs a framework that was started with --detach"
    );
    Ok(failure(&detail).map_or(ExitCode::SUCCESS, |(why, status)| program::fail(why, status)))
}

/// Why a framework that has ended did not succeed, and the status to exit with; `None` if it succeeded.
pub(crate) fn failure(detail: &FrameworkDetail) -> Option<(String, u8)> {
    let FrameworkView { name, id, .. } = &detail.framework;
    Some(match (ending(detail), detail.driver_runs.last().and_then(|run| run.end.as_ref())) {
        (Some(Ending::Finished), _) => return None,
        (Some(Ending::Failed(status)), Some(Reason::Exited(_)) | None) => {
            (format!("{name} ({id}) failed with exit status {status}; see `tender logs {id}`"), status)
        }
        (Some(Ending::Failed(status)), Some(crash)) => {
            let crash = plain(&crash.to_string());
            (format!("the driver of {name} ({id}) failed too often, the last time with: {crash}"), status)
        }
        (Some(Ending::Cancelled(cause)), _) => {
            (format!("{name} ({id}) was cancelled, since {cause} did not succeed"), 1)
        }
        _ => (format!("{name} ({id}) was killed"), 1),
    })
}

/// How a framework has ended, if it has.
pub(crate) fn ending(detail: &FrameworkDetail) -> Option<Ending> {
    if let FrameworkState::Ended(ending) = detail.framework.state { Some(ending) } else { None }
}
