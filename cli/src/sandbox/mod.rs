//! The commands that reach into the sandboxes of tasks and drivers: `logs`, `ls`, `get` and `exec`.

pub(crate) mod exec;
pub(crate) mod files;
mod logs;
mod splice;

use anyhow::{Context, Result};
use tender_sdk::client::Client;
use tender_sdk::{AgentId, Name, Sandbox, TaskId};

use crate::detached;

pub(crate) use logs::logs;

/// The task whose sandbox and logs are this one's, and its agent.
async fn locate(client: &Client, id: TaskId) -> Result<(TaskId, AgentId)> {
    match client.inspect(id).await {
        Ok(detail) => Ok((detail.task.sandbox_owner(), detail.task.agent)),
        // A framework remembers its driver's runs even where their own records are gone.
        Err(error) if id.is_driver() => {
            let runs = client.inspect_framework(id.framework).await?.driver_runs;
            Ok((id, runs.iter().find(|run| run.task == id).ok_or(error)?.epoch.agent))
        }
        Err(error) => Err(error.into()),
    }
}

/// The sandbox of a task, or of the latest run of a detached framework's driver.
async fn sandbox_of(client: &Client, target: Name) -> Result<Sandbox> {
    let (task, agent) = match target.as_str().parse() {
        Ok(task) => locate(client, task).await?,
        Err(_) => {
            let mut detail = detached::find(client, target).await?;
            let run = detail
                .driver_runs
                .pop()
                .context("the framework's driver has not run, so it has no sandbox")?;
            (run.task, run.epoch.agent)
        }
    };
    Ok(client.sandbox(task, agent))
}
