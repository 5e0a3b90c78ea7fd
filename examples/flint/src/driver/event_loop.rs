//! The event loop, which translates between the SDK and the scheduler's logic.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use tender_sdk::{
    AgentId, Event, Events, Kind, Offer, Quantities, Reason, Scheduler, Status, Task, TaskId, TaskState,
    Waiting,
};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval_at, sleep, timeout};

use super::console::Console;
use super::demand::Demands;
use super::links::{LinkEvent, Links};
use super::{Command, Env, Reply};
use crate::executor::CUT_OFF;
use crate::scheduler::{Agent, Core, Effect, Loss, TICK};
use crate::wire::{
    Address, Failure, INLINE_BYTES, NodeId, Outcome, PartitionId, Request, Setup, TaskDescription,
};
use crate::{Error, codec};

/// How often a stalled job asks the master why it waits.
const WHY_INTERVAL: Duration = Duration::from_secs(1);
/// How long until an offer that was too far from the data comes again.
const DECLINE: Duration = Duration::from_millis(250);
/// How long the last output of executors may take to arrive.
const FINAL_OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);
const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

/// What the event loop was doing when it was stopped.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    /// No job was under way.
    Idle,
    /// A job was cut short.
    Interrupted,
}

/// Feeds the scheduler's [`Core`] with what happens, and carries out its effects.
pub(super) struct EventLoop<'a> {
    env: &'a Env,
    console: &'a Console,
    scheduler: Scheduler,
    core: Core,
    demands: Demands,
    links: Links,
    /// The command that starts an executor.
    program: tender_sdk::Command,
    /// Every executor whose end has not been reported, also those that the core has dismissed.
    executors: HashMap<TaskId, AgentId>,
    /// The executor of each first task that has not ended.
    setups: HashMap<TaskId, TaskId>,
    /// Who waits for each job.
    replies: HashMap<NodeId, Reply>,
    /// The tasks that copy executors' output to the console.
    followers: JoinSet<()>,
    /// The last reason for waiting that the user was told.
    cause_of_wait: Option<Waiting>,
}

impl<'a> EventLoop<'a> {
    pub(super) fn new(
        env: &'a Env,
        scheduler: Scheduler,
        program: tender_sdk::Command,
        console: &'a Console,
    ) -> Result<Self> {
        Ok(EventLoop {
            env,
            console,
            core: Core::new(env.options.settings(), Instant::now()),
            demands: Demands::declare(&scheduler, env.options.shape(1))?,
            scheduler,
            links: Links::new(env.blocks.clone()),
            program,
            executors: HashMap::new(),
            setups: HashMap::new(),
            replies: HashMap::new(),
            followers: JoinSet::new(),
            cause_of_wait: None,
        })
    }

    pub(super) async fn run(
        mut self,
        mut events: Events,
        mut commands: UnboundedReceiver<Command>,
    ) -> Result<Ending> {
        let mut ticks = interval_at((Instant::now() + TICK).into(), TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let scheduler = self.scheduler.clone();
        let query_why = || async {
            sleep(WHY_INTERVAL).await;
            scheduler.why().await
        };
        let mut why = pin!(query_why());
        let mut stopped = pin!(self.env.stop.cancelled());
        let mut has_changed = false;
        self.declare_demand()?;
        loop {
            tokio::select! {
                biased;
                () = &mut stopped => break,
                _ = ticks.tick() => {
                    self.core.tick(Instant::now());
                    self.declare_demand()?;
                }
                event = events.next() => self.handle_event(event?)?,
                Some(event) = self.links.events.recv() => self.handle_link_event(event),
                Some(command) = commands.recv() => self.handle_command(command)?,
                waiting = &mut why, if self.core.is_stalled() => {
                    self.note_wait(waiting?);
                    why.set(query_why());
                }
                // Last, so that whatever has arrived is handled as one batch.
                () = async {}, if has_changed => {
                    self.advance();
                    has_changed = false;
                    continue;
                }
            }
            has_changed = true;
        }
        let ending = if self.replies.is_empty() { Ending::Idle } else { Ending::Interrupted };
        self.stop_executors(events).await;
        Ok(ending)
    }

    fn handle_command(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Run(stage, partitions, reply) => {
                self.replies.insert(stage.id, reply);
                self.core.submit(stage, partitions);
                self.declare_demand()?;
            }
            Command::Uncache(node) => self.core.uncache(node),
            Command::Release(node) => {
                self.env.blocks.release(node);
                self.core.release(node);
            }
        }
        Ok(())
    }

    fn handle_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Offer(offer) => self.handle_offer(offer)?,
            Event::Status(status) => self.handle_status(status),
            Event::OverShare(surplus) => self.give_back(surplus),
            Event::Draining { agent, .. } => self.core.set_draining(agent, true),
            Event::DrainUndone(agent) => self.core.set_draining(agent, false),
            _ => {}
        }
        Ok(())
    }

    fn handle_offer(&mut self, offer: Offer) -> Result<()> {
        let rack = offer.attributes().get("rack").map(str::parse).transpose()?;
        let agent =
            Agent { id: offer.agent(), name: offer.agent_name().parse()?, host: offer.host().into(), rack };
        if !self.core.accepts_offer(&agent) {
            offer.decline_for(DECLINE);
            return Ok(());
        }
        let setup = codec::message(&Setup {
            key: self.links.key.to_bytes(),
            host: agent.host.clone(),
            slots: self.env.options.cpus,
            memory: self.env.options.memory_bytes(),
        });
        let executors = vec![Task::executor(self.program.clone()).name("executor"); offer.tasks()];
        for executor in offer.accept(executors) {
            self.executors.insert(executor, agent.id);
            self.setups.insert(self.scheduler.assign(executor, setup.clone())?, executor);
            self.core.launched(executor, agent.clone());
        }
        self.cause_of_wait = None;
        self.declare_demand()
    }

    fn handle_status(&mut self, status: Status) {
        if self.executors.contains_key(&status.task) {
            self.handle_executor(&status);
        } else if status.state == TaskState::Running {
            self.core.started(status.task, Instant::now());
        } else if status.state.is_terminal() {
            match self.setups.remove(&status.task) {
                // Its executor's own status tells why.
                _ if status.reason == Some(Reason::ExecutorEnded) => {}
                Some(executor) => self.handle_setup(executor, &status),
                None => self.handle_attempt(&status),
            }
        }
    }

    fn handle_executor(&mut self, status: &Status) {
        if let Some(Reason::Wrote(stream)) = status.reason {
            while self.followers.try_join_next().is_some() {}
            self.followers.spawn(self.console.follow(self.scheduler.output(status, stream)));
        } else if status.state.is_terminal() {
            self.executors.remove(&status.task);
            self.core.lost(status.task, loss(status), &cause(status));
        }
    }

    /// Connects to an executor whose first task has returned its port.
    fn handle_setup(&mut self, executor: TaskId, status: &Status) {
        match (self.core.agent_of(executor), codec::decode(&status.data)) {
            (Some(agent), Ok(port)) => self.links.call(Address { executor, host: agent.host.clone(), port }),
            _ => self.core.lost(executor, loss(status), &cause(status)),
        }
    }

    fn handle_attempt(&mut self, status: &Status) {
        let Some(output) = self.core.work_of(status.task) else { return };
        let mut outcome: Outcome = match status.state {
            TaskState::Finished => codec::decode(&status.data).flatten(),
            TaskState::Failed | TaskState::Invalid => Err(Failure::Retryable(cause(status))),
            _ => Err(Failure::Stopped),
        };
        if let Some(chunks) = outcome.as_mut().ok().and_then(|success| success.inline.take()) {
            outcome = self.env.blocks.keep(output, chunks).map_err(Failure::from).and(outcome);
        }
        self.core.ended(status.task, outcome);
    }

    fn handle_link_event(&mut self, event: LinkEvent) {
        match event {
            LinkEvent::Reached(Address { executor, port, .. }, peer) => {
                if self.core.agent_of(executor).is_some() {
                    self.links.add(executor, peer);
                    self.core.ready(executor, port);
                }
            }
            LinkEvent::Unreached(Address { executor, host, port }, error) => {
                let why =
                    format!("cannot reach {host}, UDP port {port}: {error}; see the agent's --advertise");
                self.core.lost(executor, Loss::Crashed, &why);
            }
            LinkEvent::Broken(executor, error) => self.core.lost(executor, Loss::Outside, &error.to_string()),
            LinkEvent::Moved { part, from, to } => self.core.moved(part, from, to),
            LinkEvent::HandedOver(executor) => self.core.handed_over(executor),
            LinkEvent::Spared(attempts) => {
                for attempt in attempts {
                    self.scheduler.kill(attempt);
                }
            }
        }
    }

    /// Has the core retire the executors that are over Flint's share, less those that are already being killed,
    /// which the master still counts.
    fn give_back(&mut self, surplus: BTreeMap<AgentId, Quantities>) {
        let each = self.demands.shape.get(&Kind::Cpus).milli();
        let count = |(agent, amounts): (_, Quantities)| {
            (agent, amounts.get(&Kind::Cpus).milli().div_ceil(each) as usize)
        };
        let mut counts: BTreeMap<_, _> = surplus.into_iter().map(count).collect();
        for (_, &agent) in self.executors.iter().filter(|&(&id, _)| self.core.agent_of(id).is_none()) {
            if let Some(count) = counts.get_mut(&agent) {
                *count = count.saturating_sub(1);
            }
        }
        self.core.give_back(&counts);
    }

    /// Dispatches tasks and carries out the core's effects, after a batch of events.
    fn advance(&mut self) {
        let small = |part: &PartitionId| {
            let blocks = self.env.blocks.outputs.get(part.node.part(0))?;
            Some((*part, blocks.small(part.partition, INLINE_BYTES)?))
        };
        self.core.dispatch(Instant::now(), |executor, mut task: TaskDescription, blocks: &[PartitionId]| {
            task.inline = blocks.iter().filter_map(small).collect();
            self.scheduler.assign(executor, codec::message(&task)).ok()
        });
        let mut released = Vec::new();
        for effect in self.core.take_effects() {
            match effect {
                Effect::Kill(attempt) => self.scheduler.kill(attempt),
                Effect::Recall(executor, attempts) => self.links.spare(executor, attempts),
                Effect::Dismiss(executor) => {
                    self.scheduler.kill(executor);
                    self.links.remove(executor);
                }
                Effect::HandOver { from, to, outputs, is_urgent } => {
                    self.links.hand_over(from, to, outputs, is_urgent);
                }
                Effect::Release(node) => released.push(node),
                Effect::JobEnded(job, outcome) => {
                    if let Some(reply) = self.replies.remove(&job) {
                        self.console.job_ended(reply, outcome.map_err(Error));
                    }
                }
                Effect::Progress(progress) => self.console.progress(progress),
                Effect::Note(note) => self.console.note(note),
            }
        }
        if !released.is_empty() {
            self.links.send_to_all(Request::Release(released));
        }
    }

    fn declare_demand(&mut self) -> Result<()> {
        Ok(self.demands.update(&self.scheduler, self.core.demand())?)
    }

    /// Tells the user why there is no executor, unless the kind of reason is the same as before.
    fn note_wait(&mut self, waiting: Option<Waiting>) {
        let kind = |waiting: &Option<Waiting>| waiting.as_ref().map(std::mem::discriminant);
        if let Some(cause) = waiting.as_ref().filter(|_| kind(&waiting) != kind(&self.cause_of_wait)) {
            self.console.note(format!("waiting for an executor: {cause}"));
            self.cause_of_wait = waiting;
        }
    }

    /// Kills the executors, and waits for their output, which ends when they do and can be read only while the
    /// framework lasts.
    async fn stop_executors(mut self, mut events: Events) {
        let _ = self.demands.update(&self.scheduler, Default::default());
        for &executor in self.executors.keys() {
            self.scheduler.kill(executor);
        }
        let await_output = async {
            while !self.executors.is_empty() {
                match events.next().await {
                    Ok(Event::Status(status)) if self.executors.contains_key(&status.task) => {
                        self.handle_executor(&status);
                    }
                    Ok(_) => {}
                    Err(_) => break,
                }
            }
            while self.followers.join_next().await.is_some() {}
        };
        let _ = timeout(FINAL_OUTPUT_TIMEOUT, await_output).await;
    }
}

/// Whose fault the end of an executor was.
fn loss(status: &Status) -> Loss {
    match (status.state, &status.reason) {
        (TaskState::Failed, Some(Reason::Signalled(SIGKILL | SIGTERM) | Reason::MemoryLimit(_))) => {
            Loss::Killed
        }
        (_, Some(Reason::Exited(CUT_OFF))) => Loss::Outside,
        (TaskState::Finished | TaskState::Failed | TaskState::Invalid, _) => Loss::Crashed,
        _ => Loss::Outside,
    }
}

/// Why a task or an executor has ended, for the user.
fn cause(status: &Status) -> String {
    match (status.state, &status.reason) {
        (TaskState::Finished, _) => {
            "exit code 0, as a test program does that lacks the test `flint_executor`".into()
        }
        (_, Some(reason)) => reason.to_string(),
        (state, None) => state.to_string(),
    }
}
