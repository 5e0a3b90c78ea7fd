//! The job's scheduler: it launches tasks in offers, and follows them to their ends.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use tender_sdk::{
    AgentId, Command, DemandId, Event, Events, Gang, GangOffer, Inheritance, Member, Offer, Reason,
    Scheduler, Status, Task, TaskState, Waiting,
};
use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;

use super::Options;
use super::console::Console;
use super::job::{Attempt, Failure, Job, Verdict};
use super::output::Outputs;
use super::succession::{self, CHECKPOINT_INTERVAL, MOST_RUNNING};

/// How often the master is asked what the job is waiting for.
const WHY_INTERVAL: Duration = Duration::from_millis(500);

pub(super) enum Ending {
    Succeeded,
    Interrupted,
    Failed { summary: String, status: u8 },
}

struct Run {
    options: Options,
    scheduler: Scheduler,
    command: Command,
    demand: DemandId,
    /// To declare again.
    gang: Gang,
    is_gang_due: bool,
    job: Job,
    console: Console,
    outputs: Outputs,
    /// Offers are suppressed until the output of earlier tasks has been printed.
    is_held_back: bool,
    /// The deadlines of the agents that are being drained.
    drains: HashMap<AgentId, SystemTime>,
}

/// Once `interrupt` completes, it kills the tasks, and returns when they have ended.
pub(super) async fn run(
    options: Options,
    mut command: Command,
    scheduler: Scheduler,
    events: Events,
    inheritance: Inheritance,
    mut interrupt: oneshot::Receiver<()>,
) -> Result<Ending> {
    let mut volumes = Vec::new();
    for (name, path) in &options.volumes {
        let volume = tokio::select! {
            volume = scheduler.volume(name.as_str()) => volume?,
            _ = &mut interrupt => return Ok(Ending::Interrupted),
        };
        let volume = volume.with_context(|| {
            format!("the pool has no volume {name}; see `tender volume list`, and --pool")
        })?;
        command = command.mount(volume.id, path);
        volumes.push(volume.id);
    }
    let shape = options.shape(volumes)?;
    for path in &options.files {
        tokio::select! {
            files = scheduler.ship(path) => command = command.files(&files?),
            _ = &mut interrupt => return Ok(Ending::Interrupted),
        }
    }
    let console = Console::new(options.count, options.quiet);
    let (job, bookmarks) = succession::restore(&options, &inheritance)?;
    let mut outputs = Outputs::new(scheduler.clone(), options.count, console.bar());
    outputs.resume(bookmarks, if options.quiet { &[] } else { &inheritance.tasks });
    let run = Run {
        command,
        // A gang that is running wants nothing, and must not be taken for an open framework.
        demand: scheduler
            .declare(options.demand(if job.gang.is_some() { 0 } else { job.pending() }, &shape))?,
        gang: options.gang_of(options.demand(options.count, &shape)),
        is_gang_due: job.gang.is_some() && job.running() == 0 && !job.is_done(),
        job,
        outputs,
        console,
        is_held_back: false,
        drains: HashMap::new(),
        scheduler,
        options,
    };
    if run.job.gang.as_ref().is_some_and(|gang| gang.is_broken()) {
        run.job.live().for_each(|task| run.scheduler.kill(task));
    }
    run.until_done(events, interrupt).await
}

impl Run {
    async fn until_done(
        mut self,
        mut events: Events,
        mut interrupt: oneshot::Receiver<()>,
    ) -> Result<Ending> {
        let scheduler = &self.scheduler.clone();
        let ask_why = |delay| async move {
            tokio::time::sleep(delay).await;
            scheduler.why().await
        };
        // A private cluster never grows, so a task that does not fit need not wait to be told.
        let mut why = pin!(ask_why(if self.options.local { Duration::ZERO } else { WHY_INTERVAL }));
        let (mut checkpoints, mut saved) = (tokio::time::interval(CHECKPOINT_INTERVAL), None);
        checkpoints.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.save(&mut events)?;
        while !self.job.is_done() || self.outputs.backlog() > 0 {
            if std::mem::take(&mut self.is_gang_due) {
                // So that a successor finds at most one try of the gang beyond its checkpoint.
                self.save(&mut events)?;
                events.checkpointed().await?;
                self.demand = scheduler.declare_gang(self.gang.clone())?[0];
            }
            tokio::select! {
                event = events.next() => {
                    saved = None;
                    if let Some(failure) = self.handle(event?, &mut events).await? {
                        return Ok(Ending::Failed { summary: failure.to_string(), status: failure.exit_status() });
                    }
                }
                _ = checkpoints.tick(), if self.options.is_driver => {
                    let progress = self.outputs.progress();
                    if saved.replace(progress) != Some(progress) {
                        self.save(&mut events)?;
                    }
                }
                Some(printed) = self.outputs.next_printed() => printed.context("cannot print the tasks' output")?,
                waiting = &mut why => {
                    self.note_wait(waiting?)?;
                    why.set(ask_why(WHY_INTERVAL));
                }
                _ = &mut interrupt, if !self.job.is_stopping() => self.stop(),
            }
            self.keep_pace();
        }
        Ok(self.summarise())
    }

    /// Returns a failure that makes the rest of the job pointless.
    async fn handle(&mut self, event: Event, events: &mut Events) -> Result<Option<Failure>> {
        match event {
            Event::Offer(offer) => self.launch(offer),
            Event::GangOffer(offer) => self.launch_gang(offer),
            Event::GangFailed(_, failure) => bail!(failure),
            Event::GangDissolved(_) => {
                self.dissolve_gang();
                self.save(events)?;
                events.checkpointed().await?;
            }
            Event::Preempting { .. } => self.job.gang.iter_mut().for_each(|gang| gang.is_warned = true),
            Event::Spared(_) => self.job.gang.iter_mut().for_each(|gang| gang.is_warned = false),
            Event::Draining { agent, deadline, .. } => _ = self.drains.insert(agent, deadline),
            Event::DrainUndone(agent) => _ = self.drains.remove(&agent),
            Event::CheckpointDue => self.save(events)?,
            Event::Status(status) => return Ok(self.update(status)),
            _ => {}
        }
        Ok(None)
    }

    fn save(&self, events: &mut Events) -> Result<()> {
        if self.options.is_driver {
            succession::save(&self.job, self.outputs.bookmarks(), events)
        } else {
            Ok(())
        }
    }

    /// How many more tasks it may have running.
    fn room(&self) -> usize {
        if self.options.is_driver { MOST_RUNNING.saturating_sub(self.job.running()) } else { usize::MAX }
    }

    fn launch(&mut self, offer: Offer) {
        let tasks = offer.tasks().min(self.room());
        let attempts: Vec<_> = std::iter::from_fn(|| self.job.next_attempt()).take(tasks).collect();
        let ids = offer.accept(attempts.iter().map(|&attempt| task(&self.command, attempt)));
        ids.into_iter().zip(attempts).for_each(|(id, attempt)| self.job.launched(id, attempt));
    }

    fn launch_gang(&mut self, offer: GangOffer) {
        let hosts: Vec<_> = offer.members().iter().map(Member::host).collect();
        let first_port = |member: &Member| Some(member.resources().ports().iter().next()?.to_string());
        let ports: Option<Vec<_>> = offer.members().iter().map(first_port).collect();
        let mut command = self.command.clone().env("TENDER_GANG_HOSTS", hosts.join(","));
        if let Some(ports) = ports {
            command = command.env("TENDER_GANG_PORTS", ports.join(","));
        }
        let attempts: Vec<_> = std::iter::from_fn(|| self.job.next_attempt()).collect();
        let ids = offer.accept(|index, _| task(&command, attempts[index]));
        ids.into_iter().zip(attempts).for_each(|(id, attempt)| self.job.launched(id, attempt));
    }

    fn dissolve_gang(&mut self) {
        self.job.gang = None;
        self.console.note(format_args!(
            "there was no room for the whole gang in time; its tasks now run as they fit"
        ));
    }

    fn update(&mut self, status: Status) -> Option<Failure> {
        self.outputs.update(&status);
        // A member that crashes because a drain has killed another has the rest killed, that one included.
        let is_drained = status.state == TaskState::Killed
            && self.drains.get(&status.agent).is_some_and(|&deadline| deadline <= status.at);
        self.job.gang.iter_mut().for_each(|gang| gang.is_warned |= is_drained);
        match self.job.update(status.task, status.state, status.reason) {
            Verdict::Nothing => {}
            Verdict::Again(failure) => {
                let sequel = if self.job.gang.is_some() {
                    self.is_gang_due = true;
                    "; trying the whole gang again"
                } else {
                    self.scheduler.want_more(self.demand, 1);
                    "; trying again"
                };
                if failure.state != TaskState::NeverStarted {
                    self.console.note_failure(&failure, sequel);
                }
            }
            Verdict::Broken => self.job.live().for_each(|task| self.scheduler.kill(task)),
            Verdict::Failed(failure) if !self.job.is_done() => self.console.note_failure(&failure, ""),
            Verdict::Failed(_) => {}
            Verdict::Hopeless(failure) => return Some(failure),
        }
        None
    }

    fn note_wait(&mut self, waiting: Option<Waiting>) -> Result<()> {
        if let Some(waiting) =
            waiting.as_ref().filter(|waiting| self.options.local && waiting.needs_another_agent())
        {
            bail!("this machine cannot run it: {waiting}");
        }
        // While tasks run, it is no news that the rest wait for room.
        let is_stalled = self.job.running() == 0 && !self.is_held_back;
        self.console.note_wait(waiting.filter(|_| is_stalled));
        if self.outputs.is_crowded() {
            self.console.note_crowd();
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.scheduler.withdraw(self.demand);
        self.job.stop().for_each(|task| self.scheduler.kill(task));
        self.console.note_stop(self.job.running());
    }

    fn keep_pace(&mut self) {
        self.console.show_progress(&self.job);
        let is_behind = self.outputs.is_behind() || self.room() == 0;
        match (std::mem::replace(&mut self.is_held_back, is_behind), is_behind) {
            (false, true) => self.scheduler.suppress(),
            (true, false) => self.scheduler.revive(),
            _ => {}
        }
    }

    fn summarise(&self) -> Ending {
        if self.job.is_stopping() {
            return Ending::Interrupted;
        }
        let Some(first) = self.job.first_failure() else {
            return match self.outputs.incomplete() {
                0 => Ending::Succeeded,
                streams => {
                    let summary =
                        format!("every task succeeded, but {streams} of their output streams are incomplete");
                    Ending::Failed { summary, status: 1 }
                }
            };
        };
        let mut summary = match self.options.count {
            1 => first.to_string(),
            _ if self.job.gang.is_some() => format!("the gang failed, since {first}"),
            count => format!("{} of {count} tasks did not succeed; the first: {first}", self.job.failed()),
        };
        let has_run = matches!(
            first.reason,
            Some(Reason::Exited(_) | Reason::Signalled(_) | Reason::MemoryLimit(_) | Reason::TimeLimit(_))
        );
        if has_run && self.options.quiet && !self.options.local {
            summary += &format!("; see `tender logs {}`", first.task);
        }
        Ending::Failed { summary, status: first.exit_status() }
    }
}

fn task(command: &Command, attempt: Attempt) -> Task {
    Task::command(command.clone().env("TENDER_TASK_INDEX", attempt.index.to_string())).name(attempt.name())
}
