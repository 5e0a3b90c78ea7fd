//! `logs` and `get`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use tender_protocol::io::Backoff;
use tender_protocol::messages::request::{Follow, Read, Target};
use tender_protocol::messages::views::{DriverRun, FrameworkDetail};
use tender_protocol::{AgentId, Name, Output, SandboxPath, TaskId, TaskState, limits};
use tokio::io::{AsyncWrite, AsyncWriteExt, stderr, stdout};

use crate::client::{Client, is_passing};
use crate::print::plain;
use crate::wait::ending;

pub(crate) async fn logs(client: &mut Client, target: Name, follow: bool) -> Result<()> {
    if let Ok(task) = target.as_str().parse() {
        return task_logs(client, task, client.inspect(task).await?.task.agent, follow).await;
    }
    let id = detached(client, target).await?.framework.id;
    let (mut last, mut outcome) = (None, Ok(()));
    loop {
        let next =
            |detail: &FrameworkDetail| detail.driver_runs.iter().find(|run| Some(run.task) > last).cloned();
        let detail = client.watch(id, |it| !follow || ending(it).is_some() || next(it).is_some()).await?;
        let Some(DriverRun { task, tenure, .. }) = next(&detail) else {
            if last.is_none() {
                note(format_args!("its driver has not run; see `tender why {id}`")).await?;
            }
            return outcome;
        };
        if let Err(error) = &outcome {
            note(format_args!("{error:#}")).await?;
        }
        if let Some(earlier) = detail.driver_runs.iter().find(|run| Some(run.task) == last) {
            let cause = earlier
                .end
                .as_ref()
                .map_or("it was replaced on request".into(), |why| plain(&why.to_string()));
            note(format_args!("the driver goes on as {task} ({cause})")).await?;
        } else if detail.driver_runs.len() == limits::Stored::NEWEST.driver_runs && task.number > 1 {
            note(format_args!("the driver's runs before {task} are left out")).await?;
        }
        // Its launch may still be on its way.
        while follow && client.inspect(task).await.is_ok_and(|it| it.task.state == TaskState::Staging) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        last = Some(task);
        outcome = match task_logs(client, task, tenure.agent, follow).await {
            Err(error) if error.is::<std::io::Error>() => return Err(error),
            outcome => outcome.with_context(|| format!("cannot read all the logs of {task}")),
        };
    }
}

async fn detached(client: &Client, name: Name) -> Result<Box<FrameworkDetail>> {
    let detail = client.inspect_framework(client.find_framework(name).await?).await?;
    if !detail.framework.is_detached {
        bail!(
            "{0} is not detached, so it has no driver; name a task from `tender tasks --all --framework {0}`",
            detail.framework.id
        );
    }
    Ok(detail)
}

async fn note(message: std::fmt::Arguments<'_>) -> Result<()> {
    let mut notes = stderr();
    notes.write_all(format!("tender: {message}\n").as_bytes()).await?;
    Ok(notes.flush().await?)
}

async fn task_logs(client: &Client, task: TaskId, agent: AgentId, follow: bool) -> Result<()> {
    let log = |output, follow| Read { task, target: Target::Log(output, follow), from: 0 };
    if follow {
        let out = copy_to_the_end(client, agent, log(Output::Stdout, Follow::Yes), stdout());
        let err = copy_to_the_end(client, agent, log(Output::Stderr, Follow::Yes), stderr());
        return tokio::try_join!(out, err).map(drop);
    }
    copy(client, agent, &mut log(Output::Stdout, Follow::No), &mut stdout()).await?;
    copy(client, agent, &mut log(Output::Stderr, Follow::No), &mut stderr()).await
}

pub(crate) async fn get(client: &Client, target: Name, path: SandboxPath) -> Result<()> {
    let (task, agent) = match target.as_str().parse() {
        Ok(task) => (task, client.inspect(task).await?.task.agent),
        Err(_) => {
            let run = detached(client, target).await?.driver_runs.pop().context("its driver has not run")?;
            (run.task, run.tenure.agent)
        }
    };
    copy(client, agent, &mut Read { task, target: Target::File(path), from: 0 }, &mut stdout()).await
}

/// Goes on where it was after a restart of the master or the agent.
async fn copy_to_the_end(
    client: &Client,
    agent: AgentId,
    mut read: Read,
    mut to: impl AsyncWrite + Unpin,
) -> Result<()> {
    let (mut outcome, mut backoff) = (copy(client, agent, &mut read, &mut to).await, Backoff::default());
    while outcome.as_ref().is_err_and(is_passing) {
        backoff.wait().await;
        outcome = match Client::connect(client.access.clone()).await {
            Ok(client) => copy(&client, agent, &mut read, &mut to).await,
            Err(error) => Err(error),
        };
    }
    outcome
}

/// Leaves in `read` what it has not copied.
async fn copy(
    client: &Client,
    agent: AgentId,
    read: &mut Read,
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    let mut pieces = client.link.read(agent, read.clone()).await?;
    while let Some((skipped, bytes)) = pieces.next().await? {
        if skipped > 0 {
            note(format_args!("{} of output were rotated away here", ByteSize(skipped))).await?;
        }
        to.write_all(&bytes).await?;
        to.flush().await?;
        read.from = pieces.offset();
    }
    Ok(())
}
