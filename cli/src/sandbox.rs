//! `get`.

use anyhow::{Context, Result, bail};
use tender_sdk::Name;
use tender_sdk::client::views::FrameworkDetail;
use tender_sdk::client::{Client, Read, SandboxPath, Target};
use tokio::io::{AsyncWriteExt, stdout};

pub(crate) async fn detached(client: &Client, name: Name) -> Result<Box<FrameworkDetail>> {
    let detail = client.inspect_framework(client.find_framework(name).await?).await?;
    if !detail.framework.is_detached {
        bail!(
            "{0} is not detached, so it has no driver; name a task from `tender tasks --all --framework {0}`",
            detail.framework.id
        );
    }
    Ok(detail)
}

pub(crate) async fn get(client: &Client, target: Name, path: SandboxPath) -> Result<()> {
    let (task, agent) = match target.as_str().parse() {
        Ok(task) => (task, client.inspect(task).await?.task.agent),
        Err(_) => {
            let run = detached(client, target).await?.driver_runs.pop().context("its driver has not run")?;
            (run.task, run.epoch.agent)
        }
    };
    let (mut pieces, mut to) =
        (client.read(agent, Read { task, target: Target::File(path), from: 0 }).await?, stdout());
    while let Some((_, bytes)) = pieces.next().await? {
        to.write_all(&bytes).await?;
    }
    Ok(to.flush().await?)
}
