//! The job's scheduler: it launches tasks in offers, and follows them to their ends.

use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use tender_sdk::{
    AgentId, Command, Constraint, DemandId, Event, Events, GangOffer, Inheritance, Member, Name, Offer,
    Reason, Resources, Scheduler, Status, Task, TaskId, TaskState, VolumeId, Waiting,
};
use tokio::sync::oneshot;
use tokio::time::MissedTickBehavior;

use super::Options;
use super::aversions::{Aversions, DECLINE};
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
    shape: Resources,
    is_gang_due: bool,
    /// The names of the gang's agents, in its last try.
    members: HashMap<TaskId, Name>,
    /// The agent that its next try is to do without, if the others have room.
    shunned: Option<Name>,
    aversions: Aversions,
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
    let (job, bookmarks) = succession::restore(&options, &inheritance)?;
    scheduler.resume_output(bookmarks.printed()).await?;
    if inheritance.may_lack_tasks {
        console.warn(format_args!(
            "tasks that the driver's last run had just started may have been lost with their agent, and then run twice"
        ));
    }
    let mut outputs = Outputs::new(scheduler.clone(), options.spec.count, console.bar());
    outputs.resume(bookmarks, if options.quiet { &[] } else { &inheritance.tasks });
    let run = Run {
        command,
        // A gang that is running wants nothing, and must not be taken for an open framework.
        demand: scheduler
            .declare(options.spec.demand(if job.gang.is_some() { 0 } else { job.pending() }, &shape))?,
        shape,
        members: HashMap::new(),
        shunned: None,
        aversions: Aversions::default(),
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
                self.dissolve_gang()?;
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
            self.outputs.with_bookmarks(|bookmarks| succession::save(&self.job, bookmarks, events))
        } else {
            Ok(())
        }
    }

    /// How many more tasks it may have running.
    fn room(&self) -> usize {
        if self.options.is_driver { MOST_RUNNING.saturating_sub(self.job.running()) } else { usize::MAX }
    }

    fn launch(&mut self, offer: Offer) {
        let (agent, now) = (offer.agent(), Instant::now());
        let tasks = if self.aversions.admit_any(agent, now) { offer.tasks().min(self.room()) } else { 0 };
        let next = || self.job.next_attempt(|index| self.aversions.admit(index, agent, now));
        let attempts: Vec<_> = std::iter::from_fn(next).take(tasks).collect();
        let offer = if attempts.len() < offer.tasks() { offer.filter_for(DECLINE) } else { offer };
        let ids = offer.accept(attempts.iter().map(|&attempt| task(&self.command, attempt)));
        ids.into_iter().zip(attempts).for_each(|(id, attempt)| self.launched(id, attempt, agent));
    }

    fn launched(&mut self, task: TaskId, attempt: Attempt, agent: AgentId) {
        self.job.launched(task, attempt);
        self.aversions.launched(task, attempt.index, agent);
    }

    fn declare_gang(&mut self) -> Result<()> {
        let mut members = self.options.spec.demand(self.options.spec.count, &self.shape);
        if let Some(agent) = self.shunned.clone() {
            members = members.constraint(Constraint::IsNot("name".parse()?, vec![agent]));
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
        self.members = ids.iter().zip(names).filter_map(|(&id, name)| Some((id, name?))).collect();
        self.shunned = None;
        for ((id, attempt), agent) in ids.into_iter().zip(attempts).zip(agents) {
            self.launched(id, attempt, agent);
        }
    }

    fn dissolve_gang(&mut self) -> Result<()> {
        self.job.gang = None;
        if self.shunned.take().is_some() {
            self.scheduler
                .redeclare(self.demand, self.options.spec.demand(self.job.pending(), &self.shape))?;
        }
        self.console.note(format_args!(
            "there was no room for the whole gang in time; its tasks now run as they fit"
        ));
        Ok(())
    }

    fn update(&mut self, status: Status) -> Option<Failure> {
        self.outputs.update(&status);
        // A member that crashes because a drain has killed another has the rest killed, that one included.
        let is_drained = status.state == TaskState::Killed
            && self.drains.get(&status.agent).is_some_and(|&deadline| deadline <= status.at);
        self.job.gang.iter_mut().for_each(|gang| gang.is_warned |= is_drained);
        let is_excused = self.aversions.excuse(status.task, status.state, status.reason.as_ref());
        let state = if is_excused { TaskState::NeverStarted } else { status.state };
        let verdict = self.job.update(status.task, state, status.reason);
        if state.is_terminal() {
            self.aversions
                .ended(status.task, state == TaskState::Failed && matches!(verdict, Verdict::Again(_)));
        }
        match verdict {
            Verdict::Nothing => {}
            Verdict::Again(failure) => {
                let sequel = if self.job.gang.is_some() {
                    self.is_gang_due = true;
                    let is_to_blame = failure.state == TaskState::Failed
                        || matches!(failure.reason, Some(Reason::CannotStart(_)));
                    self.shunned = self.members.remove(&failure.task).filter(|_| is_to_blame);
                    "; trying the whole gang again"
                } else {
                    self.scheduler.want_more(self.demand, 1);
                    "; trying again"
                };
                if failure.state != TaskState::NeverStarted || (is_excused && self.job.has_started_any()) {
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

    /// Fails if there is no point in waiting.
    async fn note_wait(&mut self, waiting: Option<Waiting>) -> Result<()> {
        if let Some(Waiting::VolumeMissing(volume)) = waiting {
            self.check_volume(volume).await?;
        }
        if waiting.is_some() && !self.is_gang_due && self.shunned.take().is_some() {
            self.scheduler.withdraw(self.demand);
            return if self.job.is_stopping() { Ok(()) } else { self.declare_gang() };
        }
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

    /// Its agent may only be away. Another volume of the same name would not have its data.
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
                (0, _) => Ending::Succeeded,
                (streams, bytes) => {
                    let missing =
                        if bytes > 0 { format!(", with {} missing", ByteSize(bytes)) } else { String::new() };
                    let summary = format!(
                        "every task succeeded, but {streams} of their output streams are incomplete{missing}"
                    );
                    Ending::Failed { summary, status: 1 }
                }
            };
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

fn task(command: &Command, attempt: Attempt) -> Task {
    Task::command(command.clone().env("TENDER_TASK_INDEX", attempt.index.to_string())).name(attempt.name())
}
