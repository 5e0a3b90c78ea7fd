//! The task that owns the core: it feeds it events, journals its records, and carries out its effects.

mod dating;
mod deferred;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use tender_net::Inbox;
use tender_protocol::messages::agent::{ToAgent, ToMaster};
use tender_protocol::messages::executor::FromExecutor;
use tender_protocol::{Reason, TaskId, VolumeId, codec};
use tender_sys::{Clock, blocking, files};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tracing::{error, info, warn};

use crate::core::{Core, Effect, Event, TaskLimits};
use crate::environment::Environment;
use crate::host::container::Container;
use crate::host::ignoring;
use crate::input::{ExecutorLink, Input, Uplink};
use crate::journal::Journal;
use crate::keeper::{self, Keeper, KeeperCommand, Progress, Report};
use crate::prepare::Preparer;
use crate::storage::collector::Collector;
use crate::storage::dedup::Duplicates;
use crate::storage::{Disk, Live, checkup, quotas};
use deferred::{DeferredEnds, retains_memory};

const TICK: Duration = Duration::from_secs(1);
/// How long the keeper of an earlier release must have had no task before it is replaced. It has then been told to
/// forget its last ones.
const KEEPER_IDLE: Duration = Duration::from_secs(1);

/// The core, with all that its effects act on.
pub(crate) struct EventLoop {
    core: Core,
    clock: Clock,
    journal: Journal,
    keeper: Keeper,
    /// The connection to the master, which may not have accepted the agent yet.
    master: Option<Uplink>,
    executors: HashMap<TaskId, ExecutorLink>,
    /// The tasks' preparations. Dropping one cancels it, which removes what it has made.
    preparations: HashMap<TaskId, JoinSet<()>>,
    /// The containers that are prepared and not yet spawned.
    containers: HashMap<TaskId, Container>,
    /// The tasks that the keeper has been sent and has said nothing of, each with its [claim](keeper::Spawn::claim).
    unconfirmed: HashMap<TaskId, PathBuf>,
    /// The tasks whose ends the keeper is to remember until the lengths of their logs are on the disk.
    to_forget: Vec<TaskId>,
    deferred_ends: DeferredEnds,
    /// When a task last ended.
    last_end: Instant,
    /// What the last checkup found wrong with the agent's directory.
    disk_fault: Option<String>,
    /// The files that each live task will leave to be deduplicated.
    duplicates: HashMap<TaskId, Duplicates>,
    disk: Arc<Disk>,
    environment: Arc<Environment>,
    preparer: Arc<Preparer>,
    collector: Arc<Collector>,
    /// The connection in `master`, once that has accepted the agent.
    uplink: watch::Sender<Option<Uplink>>,
}

impl EventLoop {
    pub(crate) fn new(
        core: Core,
        clock: Clock,
        journal: Journal,
        keeper: Keeper,
        preparer: Arc<Preparer>,
        collector: Arc<Collector>,
        uplink: watch::Sender<Option<Uplink>>,
    ) -> Self {
        EventLoop {
            core,
            clock,
            journal,
            keeper,
            master: None,
            executors: HashMap::new(),
            preparations: HashMap::new(),
            containers: HashMap::new(),
            unconfirmed: HashMap::new(),
            to_forget: Vec::new(),
            deferred_ends: DeferredEnds::default(),
            last_end: Instant::now(),
            disk_fault: None,
            duplicates: HashMap::new(),
            disk: preparer.disk.clone(),
            environment: preparer.environment.clone(),
            preparer,
            collector,
            uplink,
        }
    }

    /// Connects to the keeper, or starts one, and tells the core what it has.
    pub(crate) async fn attach_keeper(&mut self) -> Result<()> {
        // What is meant for the old keeper must not reach the new one.
        self.flush().await;
        let (version, inventory) = self.keeper.attach(self.disk.inbox.clone()).await?;
        self.unconfirmed.clear();
        for report in &inventory.reports {
            self.note_length(report);
        }
        self.handle(Event::KeeperAttached(version, inventory));
        self.flush().await;
        Ok(())
    }

    /// Writes the limits of the tasks that are taken up, which they may have lost while the agent was stopped.
    pub(crate) fn enforce_limits(&self) {
        for live in &self.disk.live {
            let (task, limits) = (*live.key(), self.environment.limits(&live.limits));
            let limits = if task.is_driver() { limits.for_driver() } else { limits };
            let enforced = self.disk.host.cgroups.cgroup_of(task).enforce(&limits);
            if let Err(error) = ignoring(io::ErrorKind::NotFound, enforced) {
                warn!("cannot enforce the resource limits of {task}: {error}");
            }
        }
    }

    /// Handles inputs and deadlines. It returns only if no keeper can be had.
    pub(crate) async fn run(&mut self, inbox: &mut Inbox<Input>) -> Result<()> {
        let [mut ticks, mut polls] = [TICK, deferred::INTERVAL].map(interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                batch = inbox.next_batch() => {
                    for input in batch {
                        self.handle_input(input).await?;
                    }
                }
                () = self.clock.wait_until(self.core.next_deadline()) => self.core.advance(self.clock.now()),
                _ = ticks.tick() => self.check_keeper().await?,
                _ = polls.tick(), if !self.deferred_ends.is_empty() => self.release_ends(None),
            }
            self.flush().await;
        }
    }

    /// Pings the keeper, withdraws the tasks that a frozen one has not started, and replaces an outdated one that is
    /// idle.
    async fn check_keeper(&mut self) -> Result<()> {
        for task in std::mem::take(&mut self.to_forget) {
            self.forget(task);
        }
        let is_frozen = self.keeper.ping(self.disk_fault.is_none());
        self.collector.is_keeper_frozen.store(is_frozen, Ordering::Relaxed);
        self.review_fault();
        let withdraw = |_: &_, claim: &mut PathBuf| is_frozen && std::fs::create_dir(claim).is_ok();
        for (task, _) in self.unconfirmed.extract_if(withdraw).collect::<Vec<_>>() {
            self.handle(Event::Withdrawn(task));
        }
        if self.keeper.is_outdated() && self.disk.live.is_empty() && self.last_end.elapsed() >= KEEPER_IDLE {
            self.attach_keeper().await?;
        }
        Ok(())
    }

    /// Tells the core if the reason why no task can start has changed.
    fn review_fault(&mut self) {
        let of_keeper =
            self.collector.is_keeper_frozen.load(Ordering::Relaxed).then_some("its keeper does not answer");
        let fault = of_keeper.or(self.disk_fault.as_deref()).map(Reason::text);
        match &fault {
            same if same.as_deref() == self.core.fault() => return,
            Some(fault) => error!("this agent cannot start tasks: {fault}"),
            None => info!("this agent can start tasks again"),
        }
        self.handle(Event::Fault(fault));
    }

    /// Leaves the master and the keeper. With `ends_tasks`, the keeper is told to kill its tasks.
    pub(crate) async fn stop(self, ends_tasks: bool) {
        self.environment.mesos.close();
        if let Some(uplink) = self.uplink.send_replace(None) {
            uplink.link.hang_up().await;
        }
        if ends_tasks {
            self.keeper.terminate();
        }
        self.keeper.detach(if ends_tasks { 0 } else { self.disk.live.len() }).await;
    }

    fn handle(&mut self, mut event: Event) {
        let now = self.clock.now();
        dating::convert_ends(&mut event, now);
        self.core.handle(event, now);
    }

    /// Turns an input into the core's event.
    ///
    /// A connection is replaced only after a flush, so that effects go to the one that they were meant for.
    async fn handle_input(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Connected(uplink, host) => {
                self.flush().await;
                let term = uplink.link.term();
                self.master = Some(uplink);
                self.handle(Event::Connected { host, term });
            }
            Input::FromMaster(message) => {
                if let ToAgent::Registered(epoch) = message {
                    info!("joined the cluster as {}", epoch.agent);
                    self.uplink.send_replace(self.master.clone());
                }
                self.handle(Event::FromMaster(message));
            }
            Input::Disconnected => {
                self.master = None;
                self.uplink.send_replace(None);
                self.handle(Event::Disconnected);
            }
            Input::Prepared(task, mut outcome) => {
                if let Some(container) = outcome.as_mut().ok().and_then(Option::take)
                    && self.disk.live.contains_key(&task)
                {
                    self.containers.insert(task, container);
                }
                self.handle(Event::Prepared(task, outcome.map(drop)));
            }
            Input::LimitViolation(task, reason) => self.handle(Event::LimitViolation(task, reason)),
            Input::DiskPressure(task, reason, stopping) => {
                if self.core.state().get_live(task).is_some() {
                    self.handle(Event::LimitViolation(task, reason));
                    let _ = stopping.send(());
                }
            }
            Input::Checkup(fault) => {
                self.disk_fault = fault;
                self.review_fault();
            }
            Input::Gpus(info, gpus) => self.handle(Event::Gpus(info, gpus)),
            Input::Erased(volume) => self.handle(Event::Erased(volume)),
            Input::Report(report) => self.handle_report(report),
            Input::Checked(report) => self.handle(Event::FromKeeper(report)),
            Input::KeeperDetached => {
                warn!("lost the connection to the keeper; if it has died, its tasks are lost");
                self.attach_keeper().await?;
            }
            Input::ExecutorConnected(executor, link, first) => {
                self.flush().await;
                if self.disk.live.contains_key(&executor) {
                    self.executors.insert(executor, link);
                    self.handle(Event::FromExecutor(executor, first));
                }
            }
            // What comes from a connection that has been replaced or closed is stale.
            Input::FromExecutor(executor, connection, _)
            | Input::ExecutorDisconnected(executor, connection)
                if self.executors.get(&executor).is_none_or(|link| link.id != connection) => {}
            // A second subscription is out of turn.
            Input::FromExecutor(executor, _, FromExecutor::Subscribe(_))
            | Input::ExecutorDisconnected(executor, _) => {
                self.executors.remove(&executor);
                self.handle(Event::ExecutorDisconnected(executor));
            }
            Input::FromExecutor(executor, _, end)
                if retains_memory(&self.core, &self.disk, executor, &end) =>
            {
                self.deferred_ends.hold(executor, end);
            }
            Input::FromExecutor(executor, _, message) => self.handle(Event::FromExecutor(executor, message)),
        }
        Ok(())
    }

    /// Passes on the ends that need wait no longer, and all those of an executor that has `exited`.
    fn release_ends(&mut self, exited: Option<TaskId>) {
        while let Some((executor, end)) = self.deferred_ends.release(|executor, end| {
            Some(executor) == exited || !retains_memory(&self.core, &self.disk, executor, end)
        }) {
            self.handle(Event::FromExecutor(executor, end));
        }
    }

    fn note_length(&self, report: &Report) {
        if let Progress::Counted { output, bytes, is_cut } = report.progress {
            self.disk.lengths.note(report.task, output, bytes, is_cut);
        }
    }

    /// Has the keeper forget a task once the lengths of its logs are saved.
    fn forget(&mut self, task: TaskId) {
        match self.disk.lengths.save(task, &self.disk.host.layout) {
            Ok(()) => self.keeper.send(&KeeperCommand::Forget(task)),
            Err(_) => self.to_forget.push(task),
        }
    }

    /// Passes a keeper's report to the core.
    ///
    /// An end may have to wait: for what a Mesos executor said last, for the task's disk to be measured, and to find
    /// out whether a failure to start is the agent's fault.
    fn handle_report(&mut self, report: Report) {
        self.unconfirmed.remove(&report.task);
        self.note_length(&report);
        let is_end = matches!(report.progress, Progress::Ended { .. });
        if is_end {
            self.release_ends(Some(report.task));
        }
        if is_end && let Some(drain) = self.environment.mesos.drain(report.task) {
            self.executors.entry(report.task).and_modify(ExecutorLink::read_to_end);
            let inbox = self.disk.inbox.clone();
            tokio::spawn(async move {
                drain.await;
                inbox.send(Input::Report(report)).await;
            });
        } else if matches!(report.progress, Progress::Ended { reason: Reason::CannotStart(_), .. }) {
            let disk = self.disk.clone();
            tokio::spawn(async move {
                checkup::examine(&disk).await;
                disk.inbox.send(Input::Checked(report)).await;
            });
        } else if let Some(limits) = self.disk_to_check(&report) {
            tokio::spawn(quotas::check_at_end(report, limits, self.disk.clone()));
        } else {
            self.handle(Event::FromKeeper(report));
        }
    }

    /// The disk limits to check before this end is reported. A task that has failed needs no further reason to.
    fn disk_to_check(&self, report: &Report) -> Option<TaskLimits> {
        let Progress::Ended { reason: Reason::Exited(0), killed: false, .. } = report.progress else {
            return None;
        };
        let live = self.disk.live.get(&report.task).filter(|_| self.disk.host.is_isolated())?;
        quotas::is_limited(&live.limits).then(|| live.limits.clone())
    }

    /// Journals the core's records, and only then carries out its effects.
    async fn flush(&mut self) {
        let records = self.core.take_records();
        let mut has_failed = false;
        // Once a full disk has used up the journal's reserve, the agent stands still rather than promise what
        // it could forget. Tasks run on.
        while !records.is_empty()
            && let Err(error) = self.journal.append(&records, self.core.state())
        {
            if !std::mem::replace(&mut has_failed, true) {
                error!("{error}; no task starts or ends on this agent until it can write its journal again");
                // That promises nothing, so it need not wait for the journal.
                self.send_to_master(&ToMaster::Fault(Some(Reason::text(error))));
            }
            sleep(Duration::from_secs(1)).await;
        }
        if has_failed {
            self.send_to_master(&ToMaster::Fault(self.core.fault().map(String::from)));
        }
        for effect in self.core.take_effects() {
            self.carry_out(effect).await;
        }
    }

    /// Sends a message, unless the master's version lacks it: one of version 1 is not told of a fault.
    fn send_to_master(&self, message: &ToMaster) {
        if let Some(master) = &self.master
            && codec::check(master.link.version(), message).is_ok()
        {
            master.outbox.send(message);
        }
    }

    /// Changes an executor's cgroup. The agent does it, and not the keeper, so that it comes before the executor gets
    /// the task that needs it.
    fn resize(&self, executor: TaskId, limits: TaskLimits) {
        let resized = self.disk.host.cgroups.cgroup_of(executor).resize(&self.environment.limits(&limits));
        // An executor that has no cgroup yet is resized again when it connects.
        match ignoring(io::ErrorKind::NotFound, resized) {
            // It holds more than its new limit. In version 2 the kernel kills it for that.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                let (inbox, reason) = (self.disk.inbox.clone(), Reason::MemoryLimit(limits.mem));
                tokio::spawn(async move { inbox.send(Input::LimitViolation(executor, reason)).await });
            }
            Err(error) => warn!("cannot resize {executor}: {error}"),
            Ok(()) => {}
        }
        self.disk.live.entry(executor).and_modify(|live| live.limits = limits);
    }

    async fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::ToMaster(message) => self.send_to_master(&message),
            Effect::Reconnect => {
                if let Some(master) = &self.master {
                    master.outbox.abandon(io::Error::other(
                        "the agent registers again, as its keeper or its GPUs have changed",
                    ));
                }
            }
            Effect::Began(task, limits) => {
                let live = Live {
                    limits,
                    end: watch::Sender::new(()),
                    fed: Arc::default(),
                    least_in_volumes: HashMap::new(),
                };
                self.disk.live.insert(task, live);
            }
            Effect::Resize(executor, limits) => self.resize(executor, limits),
            Effect::Erase(volume) => drop(tokio::spawn(erase(volume, self.disk.clone()))),
            Effect::Ended(task) => {
                self.disk.live.remove(&task);
                if let Some(duplicates) = self.duplicates.remove(&task) {
                    let (host, cache) = (self.disk.host.clone(), self.preparer.cache.clone());
                    tokio::task::spawn_blocking(move || duplicates.remove(&host.layout, &cache));
                }
                self.last_end = Instant::now();
                self.executors.remove(&task);
                self.preparations.remove(&task);
                self.containers.remove(&task);
                self.environment.mesos.dismiss(task);
                self.collector.ended.note_end(task);
            }
            Effect::Prepare(launch) => {
                self.preparations.entry(launch.task).or_default().spawn(self.preparer.clone().run(*launch));
            }
            Effect::Spawn(launch) => {
                let container = self.containers.remove(&launch.task);
                if let Some(duplicates) = Duplicates::of(&launch)
                    && self.disk.live.contains_key(&launch.task)
                {
                    self.duplicates.insert(launch.task, duplicates);
                }
                let spawn = self.environment.spawn_for(*launch, container);
                self.unconfirmed.insert(spawn.task, spawn.claim().into());
                self.keeper.send(&KeeperCommand::Spawn(Box::new(spawn)));
            }
            Effect::Kill(task) => self.keeper.send(&KeeperCommand::Kill(task)),
            Effect::KillNow(task) => self.keeper.send(&KeeperCommand::KillNow(task)),
            Effect::SetGrace(task, grace) => self.keeper.send(&KeeperCommand::SetGrace(task, grace)),
            Effect::Forget(task) => self.forget(task),
            Effect::KillOrphans(tasks) => {
                keeper::kill_orphans(tasks.iter().map(|&task| self.disk.host.layout.sandbox(task)).collect());
                // Their ends are reported only afterwards, so that no other task has their volumes or GPUs meanwhile.
                let disk = self.disk.clone();
                blocking(move || disk.clear_abandoned(tasks)).await;
            }
            Effect::ToExecutor(executor, message) => {
                if let Some(link) = self.executors.get(&executor) {
                    link.outbox.send(&message);
                }
            }
            Effect::Throttle(executor, throttled) => {
                if let Some(link) = self.executors.get(&executor) {
                    link.throttle(throttled);
                }
            }
        }
    }
}

/// Removes a volume's directory, and tells the event loop if that has worked.
async fn erase(volume: VolumeId, disk: Arc<Disk>) {
    let dir = disk.host.layout.volume(volume);
    match ignoring(io::ErrorKind::NotFound, blocking(move || files::remove_tree(&dir)).await) {
        Ok(()) => disk.inbox.send(Input::Erased(volume)).await,
        Err(error) => warn!("cannot erase the volume {volume}: {error}"),
    }
}
