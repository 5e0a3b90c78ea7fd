//! The job's scheduler: it launches tasks in offers, and follows them to their ends.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use tender_framework_base::excluding;
use tender_sdk::{
    AgentId, Command, DemandId, Event, Events, GangOffer, Inheritance, Kind, Member, Name, Offer, Reason,
    Resources, Scheduler, Status, Task, TaskId, TaskState, VolumeId, Waiting, encoding,
};
use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;

use super::Options;
use super::console::{Console, say};
use super::exclusions::{DECLINE_TIME, Exclusions};
use super::job::{Attempt, Failure, Job, Verdict};
use super::output::{Bookmarks, Outputs};

/// How often a driver saves its progress. A successor prints again what the tasks wrote in this much time, which for
/// standard output `tender logs` leaves out.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// How many live tasks, with their output streams, fit in a checkpoint.
const MAX_RUNNING: usize = 16_000;
/// How often the master is asked what the job is waiting for.
const WHY_INTERVAL: Duration = Duration::from_millis(500);

/// How a job has ended.
pub(super) enum Ending {
    Succeeded,
    Interrupted,
    Failed { summary: String, status: u8 },
}

/// A job in progress, with its connection and all that prints.
struct JobScheduler {
    options: Options,
    scheduler: Scheduler,
    command: Command,
    demand: DemandId,
    shape: Resources,
    /// Whether the gang's next attempt is yet to be declared.
    is_gang_due: bool,
    /// The name of each member's agent, in the gang's last attempt.
    gang_agents: HashMap<TaskId, Name>,
    /// The agent that the gang's next attempt is to do without, if the others have the capacity.
    gang_excludes: Option<Name>,
    exclusions: Exclusions,
    job: Job,
    console: Console,
    outputs: Outputs,
    /// Whether offers are suppressed, until earlier tasks have ended or their output has been printed.
    is_suppressed: bool,
    /// The deadlines of the agents that are being drained.
    drains: HashMap<AgentId, SystemTime>,
}

/// Runs a job to its end. Once `interrupt` completes, it kills the tasks, and returns when they have ended.
pub(super) async fn run(
    options: Options,
    mut command: Command,
    scheduler: Scheduler,
    events: Events,
    inheritance: Inheritance,
    mut interrupt: oneshot::Receiver<()>,
) -> Result<Ending> {
    let mut volumes = Vec::new();
    for (name, path) in &options.spec.volumes {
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
    let shape = options.spec.shape(volumes)?;
    for path in &options.files {
        tokio::select! {
            files = scheduler.ship(path) => command = command.files(&files?),
            _ = &mut interrupt => return Ok(Ending::Interrupted),
        }
    }
    let console = Console::new(options.spec.count, options.quiet);
    let (job, bookmarks) = restore(&options, &inheritance)?;
    scheduler.resume_output(bookmarks.printed()).await?;
    if inheritance.may_lack_tasks {
        say(
            &console.bar(),
            "tasks that the driver's last run had just started may have been lost with their agent, and then run twice",
        );
    }
    let mut outputs = Outputs::new(scheduler.clone(), options.spec.count, console.bar(), bookmarks);
    outputs.resume(if options.quiet { &[] } else { &inheritance.tasks });
    // A gang that is running wants nothing, and must not be taken for an open framework.
    let pending = if job.gang.is_some() { 0 } else { job.pending() };
    let run = JobScheduler {
        command,
        demand: scheduler.declare(options.spec.demand(pending, &shape))?,
        shape,
        gang_agents: HashMap::new(),
        gang_excludes: None,
        exclusions: Exclusions::default(),
        is_gang_due: job.gang.is_some() && job.running() == 0 && !job.is_done(),
        job,
        outputs,
        console,
        is_suppressed: false,
        drains: HashMap::new(),
        scheduler,
        options,
    };
    if run.job.gang.as_ref().is_some_and(|gang| gang.is_broken()) {
        run.kill_live_tasks();
    }
    run.until_done(events, interrupt).await
}

/// The job as its driver's last run has left it, or else at its start.
///
/// Both runs are the same build, so the checkpoint's format needs no version.
fn restore(options: &Options, inheritance: &Inheritance) -> Result<(Job, Bookmarks)> {
    let (mut job, bookmarks) = match &inheritance.checkpoint {
        Some(checkpoint) => encoding::decode(checkpoint).context("cannot read the job's checkpoint")?,
        None => {
            let mut job = Job::new(options.spec.count, options.spec.retries);
            job.gang = options.spec.gang.then(Default::default);
            (job, Bookmarks::default())
        }
    };
    let tasks = inheritance.tasks.iter();
    job.adopt(tasks.filter_map(|task| Some((task.id, Attempt::named(task.name.as_ref()?.as_str())?))));
    Ok((job, bookmarks))
}

impl JobScheduler {
    /// The event loop. It ends when the job is done and all its output is printed.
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
        let mut checkpoints = tokio::time::interval(CHECKPOINT_INTERVAL);
        let mut saved = None;
        checkpoints.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.save(&mut events)?;
        while !self.job.is_done() || self.outputs.backlog() > 0 {
            if std::mem::take(&mut self.is_gang_due) {
                // A successor must find at most one attempt of the gang beyond its checkpoint.
                self.save(&mut events)?;
                events.checkpointed().await?;
                self.declare_gang()?;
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
                    self.note_wait(waiting?).await?;
                    why.set(ask_why(WHY_INTERVAL));
                }
                _ = &mut interrupt, if !self.job.is_stopping() => self.stop(),
            }
            self.console.show_progress(&self.job);
            self.apply_backpressure();
        }
        if !self.job.is_stopping()
            && let Some(excess) = self.job.memory.excess_of(self.shape.get(&Kind::Mem))
        {
            self.console.note(excess);
        }
        Ok(self.summarise())
    }

    /// Handles an event, and returns a failure that makes the rest of the job pointless, if there is one.
    async fn handle(&mut self, event: Event, events: &mut Events) -> Result<Option<Failure>> {
        match event {
            Event::Offer(offer) => self.launch(offer),
            Event::GangOffer(offer) => self.launch_gang(offer),
            Event::GangFailed(_, failure) => bail!(failure),
            Event::GangDissolved(_) => {
                self.dissolve_gang()?;
                self.save(events)?;
                events.checkpointed().await?;
            }
            Event::Preempting { .. } => self.job.set_gang_warned(true),
            Event::Spared(_) => self.job.set_gang_warned(false),
            Event::Draining { agent, deadline, .. } => _ = self.drains.insert(agent, deadline),
            Event::DrainUndone(agent) => _ = self.drains.remove(&agent),
            Event::CheckpointDue => self.save(events)?,
            Event::Status(status) => return Ok(self.update(status)),
            _ => {}
        }
        Ok(None)
    }

    /// Takes a checkpoint, if this process is a driver.
    fn save(&self, events: &mut Events) -> Result<()> {
        if self.options.is_driver {
            let checkpoint =
                self.outputs.with_bookmarks(|bookmarks| encoding::encode(&(&self.job, bookmarks)))?;
            events.checkpoint(checkpoint)?;
        }
        Ok(())
    }

    /// How many more tasks the job may have running.
    fn headroom(&self) -> usize {
        if self.options.is_driver { MAX_RUNNING.saturating_sub(self.job.running()) } else { usize::MAX }
    }

    fn launch(&mut self, offer: Offer) {
        let agent = offer.agent();
        let now = Instant::now();
        let tasks =
            if self.exclusions.admits_agent(agent, now) { offer.tasks().min(self.headroom()) } else { 0 };
        let next = || self.job.next_attempt(|index| self.exclusions.admits_retry(index, agent, now));
        let attempts: Vec<_> = std::iter::from_fn(next).take(tasks).collect();
        let offer = if attempts.len() < offer.tasks() { offer.filter_for(DECLINE_TIME) } else { offer };
        let ids = offer.accept(attempts.iter().map(|&attempt| task(&self.command, attempt)));
        for (id, attempt) in ids.into_iter().zip(attempts) {
            self.launched(id, attempt, agent);
        }
    }

    fn launched(&mut self, task: TaskId, attempt: Attempt, agent: AgentId) {
        self.job.launched(task, attempt);
        self.exclusions.launched(task, attempt.index, agent);
    }

    fn declare_gang(&mut self) -> Result<()> {
        let mut members = self.options.spec.demand(self.options.spec.count, &self.shape);
        if let Some(agent) = self.gang_excludes.clone() {
            members = members.constraint(excluding(vec![agent]));
        }
        self.demand = self.scheduler.declare_gang(self.options.spec.gang_of(members))?[0];
        Ok(())
    }

    fn launch_gang(&mut self, offer: GangOffer) {
        let hosts: Vec<_> = offer.members().iter().map(Member::host).collect();
        let first_port = |member: &Member| Some(member.resources().ports().iter().next()?.to_string());
        let ports: Option<Vec<_>> = offer.members().iter().map(first_port).collect();
        let mut command = self.command.clone().env("TENDER_GANG_HOSTS", hosts.join(","));
        if let Some(ports) = ports {
            command = command.env("TENDER_GANG_PORTS", ports.join(","));
        }
        let attempts: Vec<_> = std::iter::from_fn(|| self.job.next_attempt(|_| true)).collect();
        let names: Vec<_> = offer.members().iter().map(|member| member.agent_name().parse().ok()).collect();
        let agents: Vec<_> = offer.members().iter().map(Member::agent).collect();
        let ids = offer.accept(|index, _| task(&command, attempts[index]));
        self.gang_agents = ids.iter().zip(names).filter_map(|(&id, name)| Some((id, name?))).collect();
        self.gang_excludes = None;
        for ((id, attempt), agent) in ids.into_iter().zip(attempts).zip(agents) {
            self.launched(id, attempt, agent);
        }
    }

    /// Goes on with independent tasks, after the gang's soft timeout.
    fn dissolve_gang(&mut self) -> Result<()> {
        self.job.gang = None;
        if self.gang_excludes.take().is_some() {
            let demand = self.options.spec.demand(self.job.pending(), &self.shape);
            self.scheduler.redeclare(self.demand, demand)?;
        }
        self.console.note("there was no room for the whole gang in time; its tasks now run as they fit");
        Ok(())
    }

    /// Takes in a task's status, and returns a failure that makes the rest of the job pointless, if there is one.
    fn update(&mut self, status: Status) -> Option<Failure> {
        self.outputs.update(&status);
        // A member that crashes because a drain has killed another has the rest killed, that one included.
        let is_drained = status.state == TaskState::Killed
            && self.drains.get(&status.agent).is_some_and(|&deadline| deadline <= status.at);
        if is_drained {
            self.job.set_gang_warned(true);
        }
        let is_excused = self.exclusions.excuse(status.task, status.state, status.reason.as_ref());
        let state = if is_excused { TaskState::NeverStarted } else { status.state };
        self.job.memory.update(state, status.reason.as_ref(), status.cost.peak_mem);
        let verdict = self.job.update(status.task, state, status.reason);
        if state.is_terminal() {
            let is_retried = state == TaskState::Failed && matches!(verdict, Verdict::Retry(_));
            self.exclusions.ended(status.task, is_retried);
        }
        match verdict {
            Verdict::Nothing => {}
            Verdict::Retry(failure) => {
                let consequence = if self.job.gang.is_some() {
                    self.is_gang_due = true;
                    let is_to_blame = failure.state == TaskState::Failed
                        || matches!(failure.reason, Some(Reason::CannotStart(_)));
                    self.gang_excludes = self.gang_agents.remove(&failure.task).filter(|_| is_to_blame);
                    "; trying the whole gang again"
                } else {
                    self.scheduler.want_more(self.demand, 1);
                    "; trying again"
                };
                if failure.state != TaskState::NeverStarted || (is_excused && self.job.has_started_any()) {
                    self.console.note_failure(&failure, consequence);
                }
            }
            Verdict::KillGang => self.kill_live_tasks(),
            Verdict::Failed(failure) if !self.job.is_done() => self.console.note_failure(&failure, ""),
            Verdict::Failed(_) => {}
            Verdict::Fatal(failure) => return Some(failure),
        }
        None
    }

    /// Acts on the master's reason for the job's wait. It fails if there is no point in waiting.
    async fn note_wait(&mut self, waiting: Option<Waiting>) -> Result<()> {
        if let Some(Waiting::VolumeMissing(volume)) = waiting {
            self.check_volume(volume).await?;
        }
        if let Some(too_long @ Waiting::BeyondMaxTime { .. }) = &waiting
            && self.job.running() == 0
        {
            bail!("it cannot run: {too_long}");
        }
        if waiting.is_some() && !self.is_gang_due && self.gang_excludes.take().is_some() {
            self.scheduler.withdraw(self.demand);
            return if self.job.is_stopping() { Ok(()) } else { self.declare_gang() };
        }
        if let Some(waiting) = &waiting
            && self.options.local
            && waiting.needs_another_agent()
        {
            bail!("this machine cannot run it: {waiting}");
        }
        // While tasks run, it is no news that the rest wait for capacity.
        let is_stalled = self.job.running() == 0 && !self.is_suppressed;
        self.console.note_wait(waiting.filter(|_| is_stalled));
        if self.outputs.has_unfollowed() {
            self.console.note_backlog();
        }
        Ok(())
    }

    /// Fails if a missing volume is gone for good, since its agent may only be away. Another volume of the same name
    /// would not have its data.
    async fn check_volume(&self, id: VolumeId) -> Result<()> {
        for (name, _) in &self.options.spec.volumes {
            if self.scheduler.volume(name.as_str()).await?.is_some_and(|volume| volume.id == id) {
                return Ok(());
            }
        }
        bail!("its volume {id} has been destroyed, or is no longer its pool's")
    }

    fn stop(&mut self) {
        self.scheduler.withdraw(self.demand);
        self.job.stop();
        self.kill_live_tasks();
        self.console.note_stop(self.job.running());
    }

    fn kill_live_tasks(&self) {
        for task in self.job.live() {
            self.scheduler.kill(task);
        }
    }

    /// Suppresses offers while the job can take no more tasks, and revives them afterwards.
    fn apply_backpressure(&mut self) {
        let is_behind = self.outputs.is_behind() || self.headroom() == 0;
        match (self.is_suppressed, is_behind) {
            (false, true) => self.scheduler.suppress(),
            (true, false) => self.scheduler.revive(),
            _ => {}
        }
        self.is_suppressed = is_behind;
    }

    /// How the job has ended, once it is done.
    fn summarise(&self) -> Ending {
        if self.job.is_stopping() {
            return Ending::Interrupted;
        }
        let Some(first) = self.job.first_failure() else {
            let (streams, bytes) = self.outputs.incomplete();
            if streams == 0 {
                return Ending::Succeeded;
            }
            let mut summary =
                format!("every task succeeded, but {streams} of their output streams are incomplete");
            if bytes > 0 {
                summary += &format!(", with {} missing", ByteSize(bytes));
            }
            return Ending::Failed { summary, status: 1 };
        };
        let mut summary = match self.options.spec.count {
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

/// The task for an attempt, which learns its index from its environment.
fn task(command: &Command, attempt: Attempt) -> Task {
    Task::command(command.clone().env("TENDER_TASK_INDEX", attempt.index.to_string())).name(attempt.name())
}
