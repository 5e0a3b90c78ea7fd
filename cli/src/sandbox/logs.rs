//! `logs`.
//!
//! It prints all that there is, and then fails if that was not all that was written. A detached framework's log is
//! that of its driver's runs, which `splice` joins.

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

use super::locate;
use super::splice::Splice;
use crate::detached::{self, ending};
use crate::print::plain;

pub(crate) async fn logs(client: &mut Client, target: Name, follow: bool) -> Result<()> {
    let follow = if follow { Follow::Yes } else { Follow::No };
    let mut streams = [Stream::new(Output::Stdout, stdout()), Stream::new(Output::Stderr, stderr())];
    let mut faults = match target.as_str().parse() {
        Ok(task) => {
            let (task, agent) = locate(client, task).await?;
            Vec::from_iter(print(client, Log { task, agent, follow, joins_runs: false }, &mut streams).await?)
        }
        Err(_) => print_runs(client, target, follow, &mut streams).await?,
    };
    faults.extend(streams.iter().flat_map(Stream::faults));
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(())
}

/// Prints the logs of each run of a framework's driver, and returns what is wrong with the result.
async fn print_runs(
    client: &mut Client,
    framework: Name,
    follow: Follow,
    streams: &mut [Stream; 2],
) -> Result<Vec<String>> {
    let id = detached::find(client, framework).await?.framework.id;
    let mut last = None;
    let mut faults = Vec::new();
    loop {
        let next = |detail: &FrameworkDetail| detail.driver_runs.iter().position(|run| Some(run.task) > last);
        let is_ready = |detail: &FrameworkDetail| ending(detail).is_some() || next(detail).is_some();
        let detail = client.watch(id, |detail| follow == Follow::No || is_ready(detail)).await?;
        let Some((earlier, [run, later @ ..])) = next(&detail).map(|next| detail.driver_runs.split_at(next))
        else {
            if last.is_none() {
                note(&format!("the framework's driver has not run; see `tender why {id}`")).await?;
            }
            return Ok(faults);
        };
        let task = run.task;
        if let Some(earlier) = earlier.last() {
            let cause = earlier.end.as_ref().map(|reason| plain(&reason.to_string()));
            let cause = cause.as_deref().unwrap_or("it was replaced on request");
            note(&format!("the driver was restarted as {task} ({cause})")).await?;
        } else if detail.driver_runs.len() == limits::Stored::NEWEST.driver_runs
            && task.driver_run() > Some(1)
        {
            faults.push(format!("the driver's runs before {task} are left out"));
        }
        // The launch of this run may still be on its way to the agent.
        while follow != Follow::No
            && client.inspect(task).await.is_ok_and(|detail| detail.task.state == TaskState::Staging)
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
            Some(remark) => note(&remark).await?,
            None => {}
        }
    }
}

/// Whether a run of a driver can have written anything, so that a log that cannot be read is a loss.
async fn may_have_run(client: &Client, run: &DriverRun) -> bool {
    let end = match client.inspect(run.task).await {
        Ok(detail) if detail.task.state == TaskState::Staging => return false,
        Ok(detail) => detail.task.reason,
        Err(_) => run.end.clone(),
    };
    !end.is_some_and(|end| end.precedes_start())
}

/// Prints a note on standard error, in order with the logs that go there.
async fn note(message: &str) -> Result<()> {
    let mut notes = stderr();
    notes.write_all(format!("tender: {message}\n").as_bytes()).await?;
    Ok(notes.flush().await?)
}

/// The logs of one task, and how they are read.
#[derive(Clone, Copy)]
struct Log {
    task: TaskId,
    agent: AgentId,
    follow: Follow,
    /// Whether the task is a run of a driver whose output is joined to that of the other runs.
    joins_runs: bool,
}

/// Prints both streams of a task, and returns what kept it from reading all. It fails if it cannot print.
async fn print(client: &Client, log: Log, [out, err]: &mut [Stream; 2]) -> Result<Option<String>> {
    let out = out.print(client, log);
    let err = err.print(client, log);
    let (out, err) =
        if log.follow == Follow::No { (out.await?, err.await?) } else { tokio::try_join!(out, err)? };
    Ok(out.or(err).map(|cause| format!("cannot read all the logs of {}: {cause:#}", log.task)))
}

/// Standard output or standard error: where it is printed, and what has been so far.
struct Stream {
    output: Output,
    to: Box<dyn AsyncWrite + Unpin>,
    splice: Splice,
}

impl Stream {
    fn new(output: Output, to: impl AsyncWrite + Unpin + 'static) -> Self {
        Stream { output, to: Box::new(to), splice: Splice::default() }
    }

    /// Prints a task's stream, and returns what kept it from reading all. With `--follow`, it goes on where it was
    /// after a restart of the master or the agent.
    async fn print(&mut self, client: &Client, log: Log) -> Result<Option<anyhow::Error>> {
        let mut offset = 0;
        let mut backoff = Backoff::default();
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

    /// Prints the stream from `offset`, which it advances, for as long as one connection lasts.
    async fn copy(&mut self, client: &Client, log: Log, offset: &mut u64) -> Result<()> {
        let read = Read { task: log.task, target: Target::Log(self.output, log.follow), from: *offset };
        let mut pieces = client.read(log.agent, read).await?;
        loop {
            let piece = pieces.next().await?;
            // A run says where its output begins before it prints any, and so has by now.
            if *offset == 0 && log.joins_runs && self.output == Output::Stdout {
                let runs = client.inspect_framework(log.task.framework).await?.driver_runs;
                let start = runs.iter().find(|run| run.task == log.task).and_then(|run| run.output_from);
                note_gap(start.map_or(0, |start| self.splice.seek(start))).await?;
            }
            let Some((skipped, bytes)) = piece.filter(|_| !self.splice.is_at_limit()) else { return Ok(()) };
            note_gap(self.splice.skip(skipped)).await?;
            self.to.write_all(self.splice.take(&bytes)).await?;
            self.to.flush().await?;
            *offset = pieces.offset();
        }
    }

    /// Describes how what was printed differs from what was written.
    fn faults(&self) -> Vec<String> {
        let Stream { output, splice, .. } = self;
        let mut faults = Vec::new();
        if splice.missing() > 0 {
            let size = ByteSize(splice.missing());
            faults.push(format!(
                "{size} of the {output} are missing: they were rotated away, or could not be stored"
            ));
        }
        if splice.replaced() > 0 {
            let size = ByteSize(splice.replaced());
            faults.push(format!(
                "the driver restarted, and replaced {size} of output that had already been printed; run this command again to get the correct output"
            ));
        }
        faults
    }
}

fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(tender_sdk::Error::is_transient)
}

/// Says where output is missing, if any is.
async fn note_gap(bytes: u64) -> Result<()> {
    if bytes > 0 {
        note(&format!("{} of output are missing here", ByteSize(bytes))).await?;
    }
    Ok(())
}
