//! The job's scheduler: it launches tasks in offers, and follows them to their ends.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use tender_framework_base::excluding;
use tender_framework_base::lines::Style;
use tender_sdk::{
    AgentId, Demand, DemandId, Event, Events, Files, GangOffer, Inheritance, Kind, Member, Name, Offer,
    Reason, Resources, Scheduler, Status, Task, TaskId, TaskState, VolumeId, Waiting, encoding,
};
use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;

use super::collector::{self, Collector, Ended};
use super::console::{Console, say};
use super::exclusions::{DECLINE_TIME, Exclusions};
use super::feeder::Feeder;
use super::job::{Attempt, Failure, Gang, Job, Verdict};
use super::members::Members;
use super::mpi::{self, Plan};
use super::output::{Bookmarks, Outputs};
use super::setup::Setup;
use super::summary::{Ending, Gaps, summarise};

/// How often a driver saves its progress. A successor prints again what the tasks wrote in this much time, which for
/// standard output `tender logs` leaves out.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// How many live tasks, with their output streams, fit in a checkpoint.
const MAX_RUNNING: usize = 16_000;
/// How often the master is asked what the job is waiting for.
const WHY_INTERVAL: Duration = Duration::from_millis(500);

/// Where a job's scheduler runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Host {
    Submitter,
    /// Beside a private cluster, which never grows.
    PrivateCluster,
    /// On the cluster, where it keeps a checkpoint.
    Driver,
}

/// A job in progress, with its connection and all that prints.
struct JobScheduler {
    setup: Setup,
    host: Host,
    scheduler: Scheduler,
    /// The files that have been uploaded for the tasks.
    files: Vec<Files>,
    /// The volumes, in the order of the spec's.
    volumes: Vec<VolumeId>,
    /// The index of the task that gets the standard input.
    first_index: Option<u64>,
    feeder: Feeder,
    collector: Collector,
    /// The job's demand. In a gang it may be for task 0 alone.
    demand: DemandId,
    /// The demands for a gang's other members.
    gang_demands: Vec<DemandId>,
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
    setup: Setup,
    host: Host,
    feeder: Feeder,
    (scheduler, events, inheritance): (Scheduler, Events, Inheritance),
    mut interrupt: oneshot::Receiver<()>,
) -> Result<Ending> {
    let mut volumes = Vec::new();
    for (name, _) in &setup.spec.volumes {
        let volume = tokio::select! {
            volume = scheduler.volume(name.as_str()) => volume?,
            _ = &mut interrupt => return Ok(Ending::Interrupted),
        };
        let volume = volume.with_context(|| {
            format!(
                "the pool has no volume {name}; see `tender volume list`, or name another pool with --pool"
            )
        })?;

        volumes.push(volume.id);
    }
    let mut files = Vec::new();
    for path in &setup.files {
        tokio::select! {
            shipped = scheduler.ship(path) => files.push(shipped?),
            _ = &mut interrupt => return Ok(Ending::Interrupted),
        }
    }
    if setup.spec.mpi {
        tokio::select! {
            shipped = scheduler.ship_this_program_as(mpi::PROGRAM) => files.push(shipped?),
            _ = &mut interrupt => return Ok(Ending::Interrupted),
        }
    }
    let indexes = setup.indexes();
    let console = Console::new(indexes.count(), setup.is_quiet);
    let (job, bookmarks, collected) = restore(&setup, &inheritance)?;
    scheduler.resume_output(bookmarks.printed()).await?;
    if inheritance.may_lack_tasks {
        say(
            &console.bar(),
            "the driver has restarted; tasks that it had just started may have been lost with their agent, and may run twice",
        );
    }
    let style = Style::of(indexes.count(), setup.spec.tag);
    let mut outputs = Outputs::new(scheduler.clone(), style, console.bar(), bookmarks);
    outputs.resume(if setup.is_quiet { &[] } else { &inheritance.tasks });
    let shape = setup.spec.shape(volumes.iter().copied())?;
    // A gang that is running wants nothing, and must not be taken for an open framework.
    let pending = if job.gang.is_some() { 0 } else { job.pending() };
    let mut run = JobScheduler {
        files,
        volumes,
        first_index: indexes.first(),
        demand: scheduler.declare(demand(&setup, &feeder, pending, &shape))?,
        feeder,
        collector: Collector::new(scheduler.clone(), &setup.spec.collect, setup.into.clone(), collected),
        shape,
        gang_demands: Vec::new(),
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
        setup,
        host,
    };
    if run.job.gang.as_ref().is_some_and(Gang::is_over) {
        run.kill_live_tasks();
    }
    for task in inheritance.tasks.iter().filter(|task| !task.state.is_terminal()) {
        run.feed_if_first(task.id, task.agent)?;
    }
    run.until_done(events, interrupt).await
}

/// The demand for so many of the job's tasks, on agents that can run the most demanding of them, which is the first.
fn demand(setup: &Setup, feeder: &Feeder, tasks: u64, shape: &Resources) -> Demand {
    let first = setup.command(setup.indexes().first().unwrap_or(0));
    setup.spec.demand(tasks, shape).to_run(&feeder.equip(first))
}

/// The job as its driver's last run has left it, or else at its start.
///
/// Both runs are the same build, so the checkpoint's format needs no version.
fn restore(setup: &Setup, inheritance: &Inheritance) -> Result<(Job, Bookmarks, collector::Progress)> {
    let (mut job, bookmarks, collected) = match &inheritance.checkpoint {
        Some(checkpoint) => encoding::decode(checkpoint).context("cannot read the job's checkpoint")?,
        None => {
            let mut job = Job::new(setup.indexes(), setup.spec.retries);
            job.gang = setup.spec.gang.then(|| Gang::new(setup.spec.gang_leader));
            (job, Default::default(), Default::default())
        }
    };
    let tasks = inheritance.tasks.iter();
    job.adopt(tasks.filter_map(|task| Some((task.id, Attempt::named(task.name.as_ref()?.as_str())?))));
    Ok((job, bookmarks, collected))
}

impl JobScheduler {
    /// The event loop. It ends when the job is done, all its output is printed and its results are collected.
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
        let mut why =
            pin!(ask_why(if self.host == Host::PrivateCluster { Duration::ZERO } else { WHY_INTERVAL }));
        let mut checkpoints = tokio::time::interval(CHECKPOINT_INTERVAL);
        let mut saved = None;
        checkpoints.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.save(&mut events)?;
        while !self.job.is_done() || self.outputs.backlog() > 0 || !self.collector.is_idle() {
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
                        return Ok(Ending::by(&failure, failure.to_string(), &self.setup));
                    }
                }
                _ = checkpoints.tick(), if self.host == Host::Driver => {
                    let progress = self.outputs.progress();
                    if saved.replace(progress) != Some(progress) {
                        self.save(&mut events)?;
                    }
                }
                Some(printed) = self.outputs.next_printed() => printed.context("cannot print the tasks' output")?,
                Some(fed) = self.feeder.next_fed() => fed?,
                Some(notes) = self.collector.next_collected() => {
                    saved = None;
                    self.console.note_collected(notes);
                }
                waiting = &mut why => {
                    self.note_wait(waiting?).await?;
                    why.set(ask_why(WHY_INTERVAL));
                }
                _ = &mut interrupt, if !self.job.is_stopping() => self.stop().await,
            }
            self.console.show_progress(&self.job);
            self.apply_backpressure();
        }
        if !self.job.is_stopping()
            && let Some(excess) = self.job.memory.excess_of(self.shape.get(&Kind::Mem))
        {
            self.console.note(excess);
        }
        let (streams, bytes) = self.outputs.incomplete();
        let gaps = Gaps { streams, bytes, collections: self.collector.incomplete().clone() };
        Ok(summarise(&self.job, &self.setup, gaps, self.host != Host::PrivateCluster))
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
            Event::Status(status) => return self.update(status).await,
            _ => {}
        }
        Ok(None)
    }

    /// Takes a checkpoint, if this process is a driver.
    fn save(&self, events: &mut Events) -> Result<()> {
        if self.host == Host::Driver {
            let checkpoint = self.outputs.with_bookmarks(|bookmarks| {
                encoding::encode(&(&self.job, bookmarks, self.collector.progress()))
            })?;
            events.checkpoint(checkpoint)?;
        }
        Ok(())
    }

    /// How many more tasks the job may have running.
    fn headroom(&self) -> usize {
        if self.host == Host::Driver { MAX_RUNNING.saturating_sub(self.job.running()) } else { usize::MAX }
    }

    fn launch(&mut self, offer: Offer) {
        let agent = offer.agent();
        let now = Instant::now();
        let tasks =
            if self.exclusions.admits_agent(agent, now) { offer.tasks().min(self.headroom()) } else { 0 };
        let next = || self.job.next_attempt(|index| self.exclusions.admits_retry(index, agent, now));
        let attempts: Vec<_> = std::iter::from_fn(next).take(tasks).collect();
        let offer = if attempts.len() < offer.tasks() { offer.filter_for(DECLINE_TIME) } else { offer };
        let ids = offer.accept(attempts.iter().map(|&attempt| self.task(attempt, &[])));
        for (id, attempt) in ids.into_iter().zip(attempts) {
            self.launched(id, attempt, agent);
        }
    }

    /// The task for an attempt, with these further variables.
    fn task(&self, attempt: Attempt, variables: &[(&str, String)]) -> Task {
        let mut command = self.setup.command(attempt.index).env("TENDER_ATTEMPT", attempt.number.to_string());
        command = self.files.iter().fold(command, |command, files| command.files(files));
        for (&volume, (_, path)) in self.volumes.iter().zip(&self.setup.spec.volumes) {
            command = command.mount(volume, path);
        }
        command = variables.iter().fold(command, |command, (name, value)| command.env(*name, value));
        if Some(attempt.index) == self.first_index {
            command = self.feeder.equip(command);
        }
        Task::command(command).name(attempt.name())
    }

    fn launched(&mut self, task: TaskId, attempt: Attempt, agent: AgentId) {
        self.job.launched(task, attempt);
        self.exclusions.launched(task, attempt.index, agent);
    }

    fn declare_gang(&mut self) -> Result<()> {
        let members = |count, shape: &Resources| {
            let excluded = self.gang_excludes.clone().map(|agent| excluding(vec![agent]));
            excluded.into_iter().fold(demand(&self.setup, &self.feeder, count, shape), Demand::constraint)
        };
        let gang = self.setup.spec.gang_of(self.setup.count(), &self.shape, members)?;
        self.gang_demands = self.scheduler.declare_gang(gang)?;
        self.demand = self.gang_demands.remove(0);
        Ok(())
    }

    fn launch_gang(&mut self, offer: GangOffer) {
        let members = Members {
            hosts: offer.members().iter().map(|member| member.host().into()).collect(),
            ports: offer.members().iter().map(|member| member.resources().ports().iter().next()).collect(),
            gpus: self.shape.get(&Kind::Gpus).milli() / 1000,
        };
        let spec = &self.setup.spec;
        let plan =
            spec.mpi.then(|| (Plan::VARIABLE, Plan::new(&members.hosts, spec.image.is_some()).to_text()));
        let attempts: Vec<_> = std::iter::from_fn(|| self.job.next_attempt(|_| true)).collect();
        let names: Vec<_> = offer.members().iter().map(|member| member.agent_name().parse().ok()).collect();
        let agents: Vec<_> = offer.members().iter().map(Member::agent).collect();
        let ids = offer.accept(|index, _| {
            let mut variables = members.variables(index);
            variables.retain(|(name, _)| self.setup.spec.env.iter().all(|(given, _)| given != name));
            variables.extend(plan.clone());
            self.task(attempts[index], &variables)
        });
        self.gang_agents = ids.iter().zip(names).filter_map(|(&id, name)| Some((id, name?))).collect();
        self.gang_excludes = None;
        for ((id, attempt), agent) in ids.into_iter().zip(attempts).zip(agents) {
            self.launched(id, attempt, agent);
        }
    }

    /// Goes on with independent tasks, after the gang's soft timeout.
    fn dissolve_gang(&mut self) -> Result<()> {
        self.job.gang = None;
        self.gang_excludes = None;
        for others in self.gang_demands.drain(..) {
            self.scheduler.withdraw(others);
        }
        self.scheduler
            .redeclare(self.demand, demand(&self.setup, &self.feeder, self.job.pending(), &self.shape))?;
        self.console.note("there was no room for the whole gang in time; its tasks now run as they fit");
        Ok(())
    }

    /// Passes the standard input on to a task that is running, if it is the first.
    fn feed_if_first(&mut self, task: TaskId, agent: AgentId) -> Result<()> {
        if self.first_index.is_some()
            && self.job.index_of(task) == self.first_index
            && !self.job.is_stopping()
        {
            self.feeder
                .start(task, self.scheduler.sandbox(task, agent))
                .context("cannot pass the standard input on")?;
        }
        Ok(())
    }

    /// Takes in a task's status, and returns a failure that makes the rest of the job pointless, if there is one.
    async fn update(&mut self, status: Status) -> Result<Option<Failure>> {
        let index = self.job.index_of(status.task);
        self.outputs.update(&status, index);
        self.update_input(&status).await?;
        // A member that crashes because a drain has killed another has the rest killed, that one included.
        let is_drained = status.state == TaskState::Killed
            && self.drains.get(&status.agent).is_some_and(|&deadline| deadline <= status.at);
        if is_drained {
            self.job.set_gang_warned(true);
        }
        let is_excused = self.exclusions.excuse(status.task, status.state, status.reason.as_ref());
        let state = if is_excused { TaskState::NeverStarted } else { status.state };
        self.job.memory.update(state, status.reason.as_ref(), status.cost.peak_mem);
        let verdict = self.job.update(status.task, state, status.reason.clone());
        if state.is_terminal() {
            let is_retried = state == TaskState::Failed && matches!(verdict, Verdict::Retry(_));
            self.exclusions.ended(status.task, is_retried);
        }
        match (&verdict, index) {
            (Verdict::Retry(_), _) if self.job.gang.is_some() => self.collector.reset().await,
            (Verdict::Retry(_), _) | (_, None) => {}
            (_, Some(index)) => self.collect_if_ended(index, &status),
        }
        Ok(self.follow(verdict, is_excused))
    }

    /// Begins or stops to pass the standard input on, if the status is of the task that gets it.
    async fn update_input(&mut self, status: &Status) -> Result<()> {
        if status.state == TaskState::Running {
            return self.feed_if_first(status.task, status.agent);
        }
        if let Some(first) = self.first_index
            && self.job.index_of(status.task) == Some(first)
            && status.state.is_terminal()
            && !self.feeder.stop().await
        {
            self.job.forbid_retry(first);
        }
        Ok(())
    }

    fn collect_if_ended(&mut self, index: u64, Status { task, agent, state, reason, .. }: &Status) {
        // Reading from the agent of a lost task would wait for as long as that is away.
        let is_readable = state.is_terminal() && *state != TaskState::Lost;
        if is_readable && collector::has_run(*state, reason.as_ref()) && !self.job.is_stopping() {
            let has_succeeded = *state == TaskState::Finished;
            self.collector.collect(*task, Ended { index, agent: *agent, has_succeeded });
        }
    }

    /// Does what a task's end calls for, and returns a failure that makes the rest of the job pointless, if it is one.
    fn follow(&mut self, verdict: Verdict, is_excused: bool) -> Option<Failure> {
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
            bail!("the job cannot run: {too_long}");
        }
        if waiting.is_some() && !self.is_gang_due && self.gang_excludes.take().is_some() {
            self.scheduler.withdraw(self.demand);
            return if self.job.is_stopping() { Ok(()) } else { self.declare_gang() };
        }
        if let Some(waiting) = &waiting
            && self.host == Host::PrivateCluster
            && waiting.needs_another_agent()
        {
            bail!("this machine cannot run the job: {waiting}");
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
        for (name, _) in &self.setup.spec.volumes {
            if self.scheduler.volume(name.as_str()).await?.is_some_and(|volume| volume.id == id) {
                return Ok(());
            }
        }
        bail!("the job's volume {id} has been destroyed, or no longer belongs to the job's pool")
    }

    async fn stop(&mut self) {
        self.scheduler.withdraw(self.demand);
        self.job.stop();
        self.kill_live_tasks();
        self.feeder.stop().await;
        self.console.note_stop(self.job.running());
    }

    fn kill_live_tasks(&self) {
        for task in self.job.live() {
            self.scheduler.kill(task);
        }
    }

    /// Suppresses offers while the job can take no more tasks, and revives them afterwards.
    fn apply_backpressure(&mut self) {
        let is_behind = self.outputs.is_behind() || self.collector.is_behind() || self.headroom() == 0;
        match (self.is_suppressed, is_behind) {
            (false, true) => self.scheduler.suppress(),
            (true, false) => self.scheduler.revive(),
            _ => {}
        }
        self.is_suppressed = is_behind;
    }
}
