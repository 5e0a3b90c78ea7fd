//! Worker groups: so many copies of a command, kept running for an engine that hands them work by itself.
//!
//! The group answers offers, replaces workers that are lost, and keeps off agents where they cannot start. Whenever
//! the cluster wants room back, for whatever reason, it asks the engine to [retire](Event::Retire) one.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use tender_sdk::workers::{Event, WorkerGroup};
//! use tender_sdk::{Access, Command, Demand, Framework, Scheduler, Task};
//!
//! # async fn run() -> Result<(), tender_sdk::Error> {
//! let (scheduler, events) = Scheduler::connect(&Access::discover()?, Framework::new("queue")).await?;
//! let demand = Demand::new(8, "cpus:1;mem:1GiB".parse()?);
//! let mut group = WorkerGroup::new(scheduler, events, demand, |_| Task::command(Command::new("consume")))?;
//! loop {
//!     match group.next().await? {
//!         Event::Launched(worker) => group.ready(worker.id),
//!         Event::Retire(worker, _) => group.release(worker, Duration::ZERO),
//!         _ => {}
//!     }
//! }
//! # }
//! ```

mod core;
mod events;
mod exclusions;
#[cfg(test)]
mod tests;

use std::pin::Pin;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::error::Elapsed;
use tokio::time::{sleep, sleep_until, timeout};

use self::core::{Core, Shortfall};
use crate::{Constraint, Demand, DemandId, Error, Events, Offer, Scheduler, Task, TaskId, Waiting};

pub use events::{Cause, Event, Failure, Fault, Retirement, Worker};

/// How often a group that has no worker asks the master why.
const WHY_INTERVAL: Duration = Duration::from_millis(500);
/// An answer is given up after this long, which is more than an election takes.
const WHY_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a worker is about to be launched.
#[derive(Debug)]
#[non_exhaustive]
pub struct Place<'a> {
    /// The [number](Worker::number) that the worker will have.
    pub number: u64,
    /// The offer that it is launched in.
    pub offer: &'a Offer,
}

/// A question to the master, which outlives a cancelled [`WorkerGroup::next`].
type Why = Pin<Box<dyn Future<Output = Result<Result<Option<Waiting>, Error>, Elapsed>> + Send>>;

/// Keeps a number of workers running. It takes all of its framework's events, so call [`WorkerGroup::next`] often.
pub struct WorkerGroup {
    scheduler: Scheduler,
    events: Events,
    core: Core,
    task_for: Box<dyn FnMut(Place<'_>) -> Task + Send>,
    launched: u64,
    /// The engine's demand, without the exclusions.
    demand: Demand,
    demand_id: DemandId,
    /// What the master was last told.
    declared: Shortfall,
    why: Option<Why>,
}

impl WorkerGroup {
    /// The [load](WorkerGroup::set_load) of a worker that will not leave for a surplus, such as one with an actor. If the
    /// master asks for its agent, a worker on another is retired too.
    pub const PINNED: u64 = core::PINNED;

    /// A group of as many workers as `demand` has tasks, which may be none. `task_for` gives the task of each.
    pub fn new(
        scheduler: Scheduler,
        events: Events,
        demand: Demand,
        task_for: impl FnMut(Place<'_>) -> Task + Send + 'static,
    ) -> Result<Self, Error> {
        let wire = demand.clone().into_wire()?;
        let mut core = Core::new(wire.shape.quantities().clone());
        core.want(usize::try_from(wire.tasks).unwrap_or(usize::MAX));
        Ok(WorkerGroup {
            demand_id: scheduler.declare(demand.clone())?,
            declared: core.shortfall(),
            task_for: Box::new(task_for),
            launched: 0,
            why: None,
            scheduler,
            events,
            core,
            demand,
        })
    }

    /// The group's framework, to assign tasks to workers, read their output, or finish.
    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    /// The workers that have not ended, those that were released included.
    pub fn workers(&self) -> impl ExactSizeIterator<Item = &Worker> {
        self.core.workers()
    }

    /// Sets how many workers there should be, beside those that are retiring. Only the engine knows which it can do
    /// without, so to shrink the group it also [releases](WorkerGroup::release) some.
    pub fn want(&mut self, workers: usize) {
        self.core.want(workers);
    }

    /// Says that a worker has come up. One that ends before that has failed to start.
    pub fn ready(&mut self, worker: TaskId) {
        self.core.ready(worker, Instant::now());
    }

    /// Whether a worker has been said to be ready, and has not ended.
    pub fn is_ready(&self, worker: TaskId) -> bool {
        self.core.is_ready(worker)
    }

    /// Says how much would be lost with a worker, in any unit. Those with least are retired first, and 0 is idle.
    pub fn set_load(&mut self, worker: TaskId, load: u64) {
        self.core.set_load(worker, load);
    }

    /// Lets a worker go. It is killed unless it has exited by itself within `patience`.
    pub fn release(&mut self, worker: TaskId, patience: Duration) {
        self.core.dismiss(worker, Fault::None, Instant::now() + patience);
    }

    /// Wants no more workers, and releases all. One that is not ready has nothing to finish, and is killed at once.
    pub fn release_all(&mut self, patience: Duration) {
        self.core.dismiss_all(Instant::now(), patience);
    }

    /// Kills a worker that is of no use, as when it cannot be reached. If it was not ready, it has failed to start.
    pub fn give_up(&mut self, worker: TaskId) {
        self.core.dismiss(worker, Fault::Own, Instant::now());
    }

    /// Acts on what the engine has said, and waits for the next event. It fails only when the framework has ended
    /// or may no longer connect. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            let now = Instant::now();
            for worker in self.core.advance(now) {
                self.scheduler.kill(worker);
            }
            self.declare()?;
            if let Some(event) = self.core.next_event() {
                return Ok(event);
            }
            self.ask_why_if_stalled();
            let deadline = self.core.deadline();
            tokio::select! {
                event = self.events.next() => self.handle(event?)?,
                () = sleep_until(deadline.unwrap_or(now).into()), if deadline.is_some() => {}
                Some(waiting) = async { Some(self.why.as_mut()?.await) } => {
                    self.why = None;
                    match waiting {
                        Ok(Ok(Some(waiting))) => self.core.waits_for(waiting),
                        Ok(answer) => drop(answer?),
                        Err(_) => self.core.waits_for_master(),
                    }
                }
            }
        }
    }

    /// Brings the master's demand up to date.
    fn declare(&mut self) -> Result<(), Error> {
        let shortfall = self.core.shortfall();
        if shortfall.excluded != self.declared.excluded {
            let mut demand = self.demand.clone().tasks(shortfall.workers as u64);
            if !shortfall.excluded.is_empty() {
                demand = demand.constraint(Constraint::IsNot("name".parse()?, shortfall.excluded.clone()));
            }
            self.scheduler.redeclare(self.demand_id, demand)?;
            // The answer would be about the old demand.
            self.why = None;
        } else if shortfall.workers != self.declared.workers {
            self.scheduler.want(self.demand_id, shortfall.workers as u64);
        }
        self.declared = shortfall;
        Ok(())
    }

    fn ask_why_if_stalled(&mut self) {
        if !self.core.is_stalled() {
            self.why = None;
        } else if self.why.is_none() {
            let scheduler = self.scheduler.clone();
            self.why = Some(Box::pin(async move {
                sleep(WHY_INTERVAL).await;
                timeout(WHY_TIMEOUT, scheduler.why()).await
            }));
        }
    }

    fn handle(&mut self, event: crate::Event) -> Result<(), Error> {
        use crate::Event as Heard;
        let now = Instant::now();
        match event {
            Heard::Offer(offer) => self.launch(offer)?,
            Heard::Status(status) => self.core.status(status, now),
            Heard::OverShare(surplus) => self.core.over_share(surplus),
            Heard::Preempting { task, grace, .. } => self.core.preemption(task, Some(now + grace)),
            Heard::Spared(task) => self.core.preemption(task, None),
            Heard::Draining { agent, deadline } => {
                let left = deadline.duration_since(SystemTime::now()).unwrap_or_default();
                self.core.drain(agent, Some(now + left));
            }
            Heard::DrainUndone(agent) => self.core.drain(agent, None),
            _ => {}
        }
        Ok(())
    }

    fn launch(&mut self, offer: Offer) -> Result<(), Error> {
        let (agent, agent_name) = (offer.agent(), offer.agent_name().parse()?);
        // The offer may have been cut before the demand last changed.
        let wanted = if self.declared.excluded.contains(&agent_name) { 0 } else { self.declared.workers };
        let count = offer.tasks().min(wanted);
        let numbers = self.launched..self.launched + count as u64;
        let tasks: Vec<_> =
            numbers.clone().map(|number| (self.task_for)(Place { number, offer: &offer })).collect();
        let host = offer.host().to_owned();
        self.launched = numbers.end;
        self.declared.workers -= count;
        for (id, number) in offer.accept(tasks).into_iter().zip(numbers) {
            self.core.launched(Worker {
                id,
                number,
                agent,
                agent_name: agent_name.clone(),
                host: host.clone(),
            });
        }
        Ok(())
    }
}
