//! `logs` and `get`.

use anyhow::Result;
use bytesize::ByteSize;
use tender_protocol::io::{Backoff, LinkError};
use tender_protocol::messages::request::{Follow, Read, Target};
use tender_protocol::{AgentId, Output, SandboxPath, TaskId};
use tokio::io::{AsyncWrite, AsyncWriteExt, stderr, stdout};

use crate::client::Client;

pub(crate) async fn logs(client: &Client, task: TaskId, follow: bool) -> Result<()> {
    let agent = client.inspect(task).await?.task.agent;
    let log = |output, follow| Read { task, target: Target::Log(output, follow), from: 0 };
    if follow {
        let out = copy_to_the_end(client, agent, log(Output::Stdout, Follow::Yes), stdout());
        let err = copy_to_the_end(client, agent, log(Output::Stderr, Follow::Yes), stderr());
        return tokio::try_join!(out, err).map(drop);
    }
    copy(client, agent, &mut log(Output::Stdout, Follow::No), &mut stdout()).await?;
    copy(client, agent, &mut log(Output::Stderr, Follow::No), &mut stderr()).await
}

pub(crate) async fn get(client: &Client, task: TaskId, path: SandboxPath) -> Result<()> {
    let agent = client.inspect(task).await?.task.agent;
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
    while outcome
        .as_ref()
        .is_err_and(|error| error.downcast_ref().is_some_and(|error: &LinkError| !error.is_final()))
    {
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
            let (mut notes, note) =
                (stderr(), format!("tender: {} of output were rotated away here\n", ByteSize(skipped)));
            notes.write_all(note.as_bytes()).await?;
            notes.flush().await?;
        }
        to.write_all(&bytes).await?;
        to.flush().await?;
        read.from = pieces.offset();
    }
    Ok(())
}
