//! The event loop, which translates between the SDK and the scheduler's logic.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tender_sdk::{
    AgentId, Event, Events, Kind, Offer, Quantities, Reason, Scheduler, Status, Task, TaskId, TaskState,
    Waiting,
};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::console::Console;
use super::demand::Demands;
use super::holdings::Holdings;
use super::links::{Links, News};
use super::{Command, Reply};
use crate::executor::CUT_OFF;
use crate::plan::{Part, StepId};
use crate::scheduler::{Agent, Core, Effect, Loss, TICK};
use crate::wire::{Address, Failure, INLINE_BYTES, Order, Outcome, Request, Setup};
use crate::{Error, Options, codec};

const WHY_INTERVAL: Duration = Duration::from_secs(1);
/// An offer that was too far from the data comes again after this.
const DECLINE: Duration = Duration::from_millis(250);
/// How long executors' last words may take to arrive.
const LAST_WORDS: Duration = Duration::from_secs(2);
const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

#[derive(Clone, Copy)]
pub(super) enum Ending {
    /// No job was under way.
    Idle,
    Interrupted,
}

pub(super) struct Runner<'a> {
    options: &'a Options,
    console: &'a Console,
    scheduler: Scheduler,
    core: Core,
    demands: Demands,
    links: Links,
    holdings: Arc<Holdings>,
    program: tender_sdk::Command,
    /// Every executor whose end has not been reported, also those that the core has dismissed.
    executors: HashMap<TaskId, AgentId>,
    /// The executor of each first task that has not ended.
    setups: HashMap<TaskId, TaskId>,
    replies: HashMap<StepId, Reply>,
    followers: JoinSet<()>,
    cause_of_wait: Option<Waiting>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        options: &'a Options,
        scheduler: Scheduler,
        program: tender_sdk::Command,
        holdings: Arc<Holdings>,
        console: &'a Console,
    ) -> Result<(Self, UnboundedReceiver<News>)> {
        let (links, news) = Links::new(holdings.clone());
        let runner = Runner {
            options,
            console,
            core: Core::new(options.settings(), Instant::now()),
            demands: Demands::declare(&scheduler, options.shape(1))?,
            scheduler,
            links,
            holdings,
            program,
            executors: HashMap::new(),
            setups: HashMap::new(),
            replies: HashMap::new(),
            followers: JoinSet::new(),
            cause_of_wait: None,
        };
        Ok((runner, news))
    }

    pub(super) async fn run(
        mut self,
        mut events: Events,
        mut commands: UnboundedReceiver<Command>,
        mut news: UnboundedReceiver<News>,
        stop: &CancellationToken,
    ) -> Result<Ending> {
        let mut ticks = interval_at((Instant::now() + TICK).into(), TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let scheduler = self.scheduler.clone();
        let ask_why = || async {
            sleep(WHY_INTERVAL).await;
            scheduler.why().await
        };
        let (mut why, mut stopped, mut has_changed) = (pin!(ask_why()), pin!(stop.cancelled()), false);
        self.state_demand()?;
        loop {
            tokio::select! {
                biased;
                () = &mut stopped => break,
                _ = ticks.tick() => {
                    self.core.tick(Instant::now());
                    self.state_demand()?;
                }
                event = events.next() => self.handle_event(event?)?,
                Some(news) = news.recv() => self.handle_news(news),
                Some(command) = commands.recv() => self.handle_command(command)?,
                waiting = &mut why, if self.core.is_stalled() => {
                    self.note_wait(waiting?);
                    why.set(ask_why());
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
        self.hear_last_words(events).await;
        Ok(ending)
    }

    fn handle_command(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Run(stage, partitions, reply) => {
                self.replies.insert(stage.id, reply);
                self.core.submit(stage, partitions);
                self.state_demand()?;
            }
            Command::Uncache(step) => self.core.uncache(step),
            Command::Release(step) => {
                self.holdings.release(step);
                self.core.release(step);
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
        if !self.core.welcomes(&agent) {
            offer.decline_for(DECLINE);
            return Ok(());
        }
        let setup = codec::message(&Setup {
            key: self.links.key.to_bytes(),
            host: agent.host.clone(),
            slots: self.options.cpus,
            memory: self.options.memory_bytes(),
        });
        let executors = vec![Task::executor(self.program.clone()).name("executor"); offer.tasks()];
        for executor in offer.accept(executors) {
            self.executors.insert(executor, agent.id);
            self.setups.insert(self.scheduler.assign(executor, setup.clone())?, executor);
            self.core.launched(executor, agent.clone());
        }
        self.cause_of_wait = None;
        self.state_demand()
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

    fn handle_setup(&mut self, executor: TaskId, status: &Status) {
        match (self.core.agent_of(executor), codec::decode(&status.data)) {
            (Some(agent), Ok(port)) => self.links.call(Address { executor, host: agent.host.clone(), port }),
            _ => self.core.lost(executor, loss(status), &cause(status)),
        }
    }

    fn handle_attempt(&mut self, status: &Status) {
        let Some((part, edition)) = self.core.work_of(status.task) else { return };
        let mut outcome: Outcome = match status.state {
            TaskState::Finished => codec::decode(&status.data).flatten(),
            TaskState::Failed | TaskState::Invalid => Err(Failure::Retryable(cause(status))),
            _ => Err(Failure::Stopped),
        };
        if let Some(chunks) = outcome.as_mut().ok().and_then(|success| success.enclosed.take()) {
            outcome = self.holdings.keep(part, edition, chunks).map_err(Failure::from).and(outcome);
        }
        self.core.ended(status.task, outcome);
    }

    fn handle_news(&mut self, news: News) {
        match news {
            News::Reached(Address { executor, port, .. }, peer) if self.core.agent_of(executor).is_some() => {
                self.links.add(executor, peer);
                self.core.ready(executor, port);
            }
            News::Reached(..) => {}
            News::Unreached(Address { executor, host, port }, error) => {
                let why =
                    format!("cannot reach {host}, UDP port {port}: {error}; see the agent's --advertise");
                self.core.lost(executor, Loss::Crashed, &why);
            }
            News::Broken(executor, error) => self.core.lost(executor, Loss::Outside, &error.to_string()),
            News::Moved { part, from, to } => self.core.moved(part, from, to),
            News::HandedOver(executor) => self.core.handed_over(executor),
            News::Spared(attempts) => attempts.into_iter().for_each(|attempt| self.scheduler.kill(attempt)),
        }
    }

    /// The master still counts the executors that are being killed.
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

    fn advance(&mut self) {
        self.core.dispatch(Instant::now(), |executor, mut order: Order, given: &[Part]| {
            let small = |part: &Part| {
                Some((
                    *part,
                    self.holdings.shelf.get(part.step.part(0))?.small(part.partition, INLINE_BYTES)?,
                ))
            };
            order.enclosed = given.iter().filter_map(small).collect();
            self.scheduler.assign(executor, codec::message(&order)).ok()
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
                Effect::HandOver { from, to, parts, is_urgent } => {
                    self.links.hand_over(from, to, parts, is_urgent);
                }
                Effect::Release(step) => released.push(step),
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
            self.links.tell_all(Request::Release(released));
        }
    }

    fn state_demand(&mut self) -> Result<()> {
        Ok(self.demands.state(&self.scheduler, self.core.wish())?)
    }

    fn note_wait(&mut self, waiting: Option<Waiting>) {
        let kind = |waiting: &Option<Waiting>| waiting.as_ref().map(std::mem::discriminant);
        if let Some(cause) = waiting.as_ref().filter(|_| kind(&waiting) != kind(&self.cause_of_wait)) {
            self.console.note(format!("waiting for an executor: {cause}"));
            self.cause_of_wait = waiting;
        }
    }

    /// An executor's output ends when it does, and can be read only while the framework lasts.
    async fn hear_last_words(mut self, mut events: Events) {
        let _ = self.demands.state(&self.scheduler, Default::default());
        self.executors.keys().for_each(|&executor| self.scheduler.kill(executor));
        let hear = async {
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
        let _ = timeout(LAST_WORDS, hear).await;
    }
}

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

fn cause(status: &Status) -> String {
    match (status.state, &status.reason) {
        (TaskState::Finished, _) => {
            "exit code 0, as a test program does that lacks the test `flint_executor`".into()
        }
        (_, Some(reason)) => reason.to_string(),
        (state, None) => state.to_string(),
    }
}
