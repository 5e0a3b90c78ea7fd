//! `logs`. It prints all that there is, and then fails if that was not all that was written.

mod splice;

use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use tender_protocol::limits;
use tender_sdk::client::views::{DriverRun, FrameworkDetail};
use tender_sdk::client::{Client, Follow, Read, Target};
use tender_sdk::{AgentId, Name, Output, TaskId, TaskState};
use tender_sys::Backoff;
use tokio::io::{AsyncWrite, AsyncWriteExt, stderr, stdout};

use crate::print::plain;
use crate::sandbox::detached;
use crate::wait::ending;
use splice::Splice;

pub(crate) async fn logs(client: &mut Client, target: Name, follow: bool) -> Result<()> {
    let follow = if follow { Follow::Yes } else { Follow::No };
    let mut streams = [Stream::new(Output::Stdout, stdout()), Stream::new(Output::Stderr, stderr())];
    let mut faults = Vec::new();
    match target.as_str().parse() {
        Ok(task) => {
            let agent = client.inspect(task).await?.task.agent;
            faults.extend(print(client, Log { task, agent, follow, joins_runs: false }, &mut streams).await?);
        }
        Err(_) => print_runs(client, target, follow, &mut streams, &mut faults).await?,
    }
    faults.extend(streams.iter().flat_map(Stream::faults));
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(())
}

async fn print_runs(
    client: &mut Client,
    framework: Name,
    follow: Follow,
    streams: &mut [Stream; 2],
    faults: &mut Vec<String>,
) -> Result<()> {
    let (id, mut last) = (detached(client, framework).await?.framework.id, None);
    loop {
        let next = |it: &FrameworkDetail| it.driver_runs.iter().position(|run| Some(run.task) > last);
        let detail =
            client.watch(id, |it| follow == Follow::No || ending(it).is_some() || next(it).is_some()).await?;
        let Some((earlier, [run, later @ ..])) = next(&detail).map(|next| detail.driver_runs.split_at(next))
        else {
            return if last.is_none() {
                note(format_args!("its driver has not run; see `tender why {id}`")).await
            } else {
                Ok(())
            };
        };
        let task = run.task;
        if let Some(earlier) = earlier.last() {
            let cause = earlier
                .end
                .as_ref()
                .map_or("it was replaced on request".into(), |why| plain(&why.to_string()));
            note(format_args!("the driver goes on as {task} ({cause})")).await?;
        } else if detail.driver_runs.len() == limits::Stored::NEWEST.driver_runs
            && task.driver_run() > Some(1)
        {
            faults.push(format!("the driver's runs before {task} are left out"));
        }
        // Its launch may still be on its way.
        while follow != Follow::No
            && client.inspect(task).await.is_ok_and(|it| it.task.state == TaskState::Staging)
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        last = Some(task);
        let limit = later.iter().filter_map(|run| run.output_from).min();
        streams[0].splice.set_limit(limit);
        let unread =
            print(client, Log { task, agent: run.epoch.agent, follow, joins_runs: true }, streams).await?;
        match unread {
            Some(fault) if limit != Some(0) && may_have_run(client, run).await => faults.push(fault),
            Some(remark) => note(format_args!("{remark}")).await?,
            None => {}
        }
    }
}

async fn may_have_run(client: &Client, run: &DriverRun) -> bool {
    let end = match client.inspect(run.task).await {
        Ok(detail) if detail.task.state == TaskState::Staging => return false,
        Ok(detail) => detail.task.reason,
        Err(_) => run.end.clone(),
    };
    !end.is_some_and(|end| end.precedes_start())
}

async fn note(message: std::fmt::Arguments<'_>) -> Result<()> {
    let mut notes = stderr();
    notes.write_all(format!("tender: {message}\n").as_bytes()).await?;
    Ok(notes.flush().await?)
}

#[derive(Clone, Copy)]
struct Log {
    task: TaskId,
    agent: AgentId,
    follow: Follow,
    /// Whether it is read as a part of its framework's.
    joins_runs: bool,
}

/// Gives what kept it from reading all. It fails if it cannot print.
async fn print(client: &Client, log: Log, [out, err]: &mut [Stream; 2]) -> Result<Option<String>> {
    let (out, err) = (out.print(client, log), err.print(client, log));
    let (out, err) =
        if log.follow == Follow::No { (out.await?, err.await?) } else { tokio::try_join!(out, err)? };
    Ok(out.or(err).map(|cause| format!("cannot read all the logs of {}: {cause:#}", log.task)))
}

struct Stream {
    output: Output,
    to: Box<dyn AsyncWrite + Unpin>,
    splice: Splice,
}

impl Stream {
    fn new(output: Output, to: impl AsyncWrite + Unpin + 'static) -> Self {
        Stream { output, to: Box::new(to), splice: Splice::default() }
    }

    /// A follower goes on where it was after a restart of the master or the agent.
    async fn print(&mut self, client: &Client, log: Log) -> Result<Option<anyhow::Error>> {
        let (mut offset, mut backoff) = (0, Backoff::default());
        let mut outcome = self.copy(client, log, &mut offset).await;
        while log.follow != Follow::No && outcome.as_ref().is_err_and(is_transient) {
            backoff.wait().await;
            outcome = match Client::connect(client.access().clone()).await {
                Ok(client) => self.copy(&client, log, &mut offset).await,
                Err(error) => Err(error.into()),
            };
        }
        match outcome {
            Err(error) if error.is::<io::Error>() => Err(error),
            outcome => Ok(outcome.err()),
        }
    }

    async fn copy(&mut self, client: &Client, log: Log, offset: &mut u64) -> Result<()> {
        let read = Read { task: log.task, target: Target::Log(self.output, log.follow), from: *offset };
        let mut pieces = client.read(log.agent, read).await?;
        loop {
            let piece = pieces.next().await?;
            // A run says where its output begins before it prints any, and so has by now.
            if *offset == 0 && log.joins_runs && self.output == Output::Stdout {
                let runs = client.inspect_framework(log.task.framework).await?.driver_runs;
                let start = runs.iter().find(|run| run.task == log.task).and_then(|run| run.output_from);
                note_gap(start.map_or(0, |start| self.splice.go_to(start))).await?;
            }
            let Some((skipped, bytes)) = piece.filter(|_| !self.splice.is_at_limit()) else { return Ok(()) };
            note_gap(self.splice.skip(skipped)).await?;
            self.to.write_all(self.splice.take(&bytes)).await?;
            self.to.flush().await?;
            *offset = pieces.offset();
        }
    }

    fn faults(&self) -> impl Iterator<Item = String> {
        let (output, missing, void) = (self.output, self.splice.missing(), self.splice.void());
        let missing = (missing > 0).then(|| {
            format!(
                "{} of the {output} are missing: they were rotated away, or could not be stored",
                ByteSize(missing)
            )
        });
        let void = (void > 0).then(|| {
            format!(
                "the driver's next run has replaced {} that were printed; run this again for the result",
                ByteSize(void)
            )
        });
        missing.into_iter().chain(void)
    }
}

fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(tender_sdk::Error::is_transient)
}

async fn note_gap(bytes: u64) -> Result<()> {
    if bytes > 0 {
        note(format_args!("{} of output are missing here", ByteSize(bytes))).await?;
    }
    Ok(())
}
