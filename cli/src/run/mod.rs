//! `run`: the built-in framework for batch jobs. It reaches the cluster only through the SDK's public API.

mod console;
mod job;
mod options;
mod output;

use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use tender_local::LocalCluster;
use tender_protocol::program;
use tender_sdk::{
    Access, AccessError, Command, Demand, DemandId, Event, Events, Offer, Scheduler, Status, Task, Waiting,
};

use console::Console;
use job::{Failure, Job, Verdict};
pub(crate) use options::Options;
use output::Outputs;

/// How often the master is asked what the job is waiting for.
const WHY_INTERVAL: Duration = Duration::from_millis(500);

enum Ending {
    Succeeded,
    Failed { summary: String, status: u8 },
    Interrupted { signal: u8 },
}

pub(crate) async fn run(
    options: Options,
    access: impl FnOnce() -> Result<Access, AccessError>,
) -> Result<ExitCode> {
    let mut stop = pin!(program::stop_signal()?);
    let demand = options.demand()?;
    let cluster = if options.local { Some(LocalCluster::start().await?) } else { None };
    let access = cluster.as_ref().map_or_else(access, |cluster| Ok(cluster.access().clone()))?;
    let (scheduler, events) = tokio::select! {
        connected = Scheduler::connect(&access, options.framework()) => connected?,
        signal = &mut stop => return Ok((128 + signal).into()),
    };

    let ending = tokio::select! {
        ending = run_job(&options, demand, &scheduler, events) => ending,
        signal = stop => Ok(Ending::Interrupted { signal }),
        Some(error) = async { Some(cluster.as_ref()?.failed().await) } => return Err(error.into()),
    };
    let finished = scheduler.finish().await;
    let ending = ending?;
    if let Err(error) = finished {
        tracing::warn!("{error}");
    }
    Ok(match ending {
        Ending::Succeeded => ExitCode::SUCCESS,
        Ending::Failed { summary, status } => program::fail(summary, status),
        Ending::Interrupted { signal } => (128 + signal).into(),
    })
}

async fn run_job(
    options: &Options,
    demand: Demand,
    scheduler: &Scheduler,
    mut events: Events,
) -> Result<Ending> {
    let mut command = options.command();
    for path in &options.files {
        command = command.files(&scheduler.ship(path).await?);
    }
    let mut run = Run {
        scheduler,
        command,
        demand: scheduler.declare(demand)?,
        job: Job::new(options.count, options.retries),
        console: Console::new(options.count, options.quiet),
        outputs: Outputs::new(scheduler.clone(), options.count),
        is_held_back: false,
    };

    let ask_why = |delay| async move {
        tokio::time::sleep(delay).await;
        scheduler.why().await
    };
    // A private cluster never grows, so a task that does not fit need not wait to be told.
    let mut why = pin!(ask_why(if options.local { Duration::ZERO } else { WHY_INTERVAL }));
    while !run.job.is_done() || run.outputs.backlog() > 0 {
        tokio::select! {
            event = events.next() => match event? {
                Event::Offer(offer) => run.launch(offer),
                Event::Status(status) => {
                    if let Some(failure) = run.update(status) {
                        return Ok(Ending::Failed { summary: failure.to_string(), status: failure.exit_status() });
                    }
                }
                _ => {}
            },
            Some(printed) = run.outputs.next_printed() => printed?,
            waiting = &mut why => {
                match waiting? {
                    Some(waiting) if options.local && waiting.needs_another_agent() => bail!("this machine cannot run it: {waiting}"),
                    waiting => run.note_wait(waiting),
                }
                why.set(ask_why(WHY_INTERVAL));
            }
        }
        run.keep_pace();
    }
    Ok(summarise(&run.job, options.count))
}

fn summarise(job: &Job, count: u64) -> Ending {
    let Some(first) = job.first_failure() else { return Ending::Succeeded };
    let summary = match count {
        1 => first.to_string(),
        _ => format!("{} of {count} tasks did not succeed; the first: {first}", job.failed()),
    };
    Ending::Failed { summary, status: first.exit_status() }
}

struct Run<'a> {
    scheduler: &'a Scheduler,
    command: Command,
    demand: DemandId,
    job: Job,
    console: Console,
    outputs: Outputs,
    /// Offers are suppressed until the output of earlier tasks has been printed.
    is_held_back: bool,
}

impl Run<'_> {
    fn launch(&mut self, offer: Offer) {
        let attempts: Vec<_> = std::iter::from_fn(|| self.job.next_attempt()).take(offer.tasks()).collect();
        let task =
            |index: String| Task::command(self.command.clone().env("TENDER_TASK_INDEX", &index)).name(index);
        let ids = offer.accept(attempts.iter().map(|attempt| task(attempt.index.to_string())));
        ids.into_iter().zip(attempts).for_each(|(id, attempt)| self.job.launched(id, attempt));
    }

    /// Returns a failure that makes the rest of the job pointless.
    fn update(&mut self, status: Status) -> Option<Failure> {
        self.outputs.update(&status, &self.console);
        match self.job.update(status.task, status.state, status.reason) {
            Verdict::Nothing => {}
            Verdict::Again(failure) => {
                self.scheduler.want_more(self.demand, 1);
                failure.iter().for_each(|failure| self.console.note_failure(failure, "; trying again"));
            }
            Verdict::Failed(failure) if !self.job.is_done() => self.console.note_failure(&failure, ""),
            Verdict::Failed(_) => {}
            Verdict::Hopeless(failure) => return Some(failure),
        }
        None
    }

    fn note_wait(&mut self, waiting: Option<Waiting>) {
        // While tasks run, it is no news that the rest wait for room.
        let is_stalled = self.job.running() == 0 && !self.is_held_back;
        self.console.note_wait(waiting.filter(|_| is_stalled));
    }

    fn keep_pace(&mut self) {
        self.console.show_progress(&self.job);
        let is_behind = self.outputs.is_behind();
        match (std::mem::replace(&mut self.is_held_back, is_behind), is_behind) {
            (false, true) => self.scheduler.suppress(),
            (true, false) => self.scheduler.revive(),
            _ => {}
        }
    }
}
