//! `logs` and `get`.

use anyhow::Result;
use bytesize::ByteSize;
use tender_protocol::messages::request::{Follow, Read, Target};
use tender_protocol::{AgentId, Output, SandboxPath, TaskId};
use tokio::io::{AsyncWrite, AsyncWriteExt, stderr, stdout};

use crate::client::Client;

pub(crate) async fn logs(client: &Client, task: TaskId, follow: bool) -> Result<()> {
    let agent = client.inspect(task).await?.task.agent;
    let log = |output| Target::Log(output, if follow { Follow::Yes } else { Follow::No });
    let out = copy(client, agent, task, log(Output::Stdout), stdout());
    let err = copy(client, agent, task, log(Output::Stderr), stderr());
    if follow {
        tokio::try_join!(out, err).map(drop)
    } else {
        async {
            out.await?;
            err.await
        }
        .await
    }
}

pub(crate) async fn get(client: &Client, task: TaskId, path: SandboxPath) -> Result<()> {
    let agent = client.inspect(task).await?.task.agent;
    copy(client, agent, task, Target::File(path), stdout()).await
}

async fn copy(
    client: &Client,
    agent: AgentId,
    task: TaskId,
    target: Target,
    mut to: impl AsyncWrite + Unpin,
) -> Result<()> {
    let mut pieces = client.link.read(agent, Read { task, target, from: 0 }).await?;
    while let Some((skipped, bytes)) = pieces.next().await? {
        if skipped > 0 {
            stderr()
                .write_all(
                    format!("tender: {} of output were rotated away here\n", ByteSize(skipped)).as_bytes(),
                )
                .await?;
        }
        to.write_all(&bytes).await?;
        to.flush().await?;
    }
    Ok(())
}
