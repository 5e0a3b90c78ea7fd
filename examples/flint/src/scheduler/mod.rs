//! The driver's logic, as a state machine without sockets or clocks.
//!
//! Its owner tells it what has happened, calls [`Core::dispatch`] after each batch of that and [`Core::tick`] at
//! every [`TICK`], and carries out [`Core::take_effects`].

mod allocation;
mod attempts;
mod dispatch;
mod executors;
mod generations;
mod locality;
mod outputs;
mod stages;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tender_sdk::{AgentId, Name, TaskId};

use crate::wire::{Address, NodeId, OutputId};
use allocation::{ExcludedAgent, Ramp};
use attempts::Attempt;
use executors::Executor;
use generations::Generations;
use outputs::Outputs;
use stages::{Job, TaskSet};

pub(crate) use allocation::ExecutorDemand;
pub(crate) use executors::{Agent, Loss};

pub(crate) const TICK: Duration = Duration::from_millis(100);

/// The options that the scheduler follows.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// Tasks that one executor runs at once.
    pub(crate) slots: usize,
    pub(crate) min_executors: usize,
    pub(crate) max_executors: usize,
    /// How many executors a backlog asks for at first.
    pub(crate) first_step: usize,
    pub(crate) idle_timeout: Duration,
    pub(crate) locality_wait: Duration,
    pub(crate) speculates: bool,
}

/// What the core asks its event loop to do.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    /// Kill this attempt.
    Kill(TaskId),
    /// Kill those of these attempts that this executor has not started by the time that it hears of it.
    Recall(TaskId, Vec<TaskId>),
    /// Kill this executor, and tell the others not to wait for it.
    Dismiss(TaskId),
    /// Copy as many of these outputs as time allows, tell [`Core::moved`] of each, and then [`Core::handed_over`].
    HandOver {
        from: Address,
        to: TaskId,
        outputs: Vec<OutputId>,
        /// Whether others wait for the executor's resources. On a draining agent it has until the master kills it.
        is_urgent: bool,
    },
    /// Have the executors drop what this node made.
    Release(NodeId),
    /// Report the end of the job whose last stage this is.
    JobEnded(NodeId, Result<(), String>),
    /// Show how far a stage has come.
    Progress(Progress),
    /// Tell the user something that they may want to know.
    Note(String),
}

/// How many of a stage's tasks are done.
#[derive(Debug, PartialEq)]
pub(crate) struct Progress {
    pub(crate) stage: NodeId,
    pub(crate) name: &'static str,
    pub(crate) done: usize,
    pub(crate) tasks: usize,
}

/// The scheduler: it cuts jobs into stages, gives their tasks to executors, and decides how many executors to have.
pub(crate) struct Core {
    settings: Settings,
    /// The time of the last dispatch or tick.
    now: Instant,
    last_tick: Instant,

    /// The running jobs, by the stage that gives each one's result.
    jobs: BTreeMap<NodeId, Job>,
    /// The stages that jobs need and that are not complete.
    sets: BTreeMap<NodeId, TaskSet>,
    /// The stages of `sets` that wait for no other.
    runnable: BTreeSet<NodeId>,
    /// Each incomplete stage, with each that waits for it.
    waiters: BTreeSet<(NodeId, NodeId)>,
    outputs: Outputs,
    generations: Generations,
    attempts: BTreeMap<TaskId, Attempt>,

    executors: BTreeMap<TaskId, Executor>,
    /// The racks of the agents that have been offered.
    racks: BTreeMap<Name, Name>,
    ramp: Ramp,
    /// The agents on which executors have failed to start.
    excluded: BTreeMap<AgentId, ExcludedAgent>,
    /// How long offers have been turned down for being far from the data.
    offers_waited: Duration,
    /// Until when resources that were given back are left to others.
    yields_until: Instant,
    effects: Vec<Effect>,
}

impl Core {
    pub(crate) fn new(settings: Settings, now: Instant) -> Self {
        Core {
            settings,
            now,
            last_tick: now,
            jobs: BTreeMap::new(),
            sets: BTreeMap::new(),
            runnable: BTreeSet::new(),
            waiters: BTreeSet::new(),
            outputs: Outputs::default(),
            generations: Generations::default(),
            attempts: BTreeMap::new(),
            executors: BTreeMap::new(),
            racks: BTreeMap::new(),
            ramp: Ramp { target: settings.min_executors, step: settings.first_step },
            excluded: BTreeMap::new(),
            offers_waited: Duration::ZERO,
            yields_until: now,
            effects: Vec::new(),
        }
    }

    /// Does what depends on the passing of time.
    pub(crate) fn tick(&mut self, now: Instant) {
        self.now = now;
        let elapsed = now - std::mem::replace(&mut self.last_tick, now);
        self.note_waiting(elapsed);
        self.find_stragglers();
        self.recall_queued();
        self.release_idle();
        self.evacuate();
        self.ramp_up();
    }

    pub(crate) fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Whether there is work to do, and none being done.
    pub(crate) fn is_stalled(&self) -> bool {
        !self.jobs.is_empty() && self.attempts.is_empty()
    }

    /// Frees what a node made, since no dataset leads to it any more.
    pub(crate) fn release(&mut self, node: NodeId) {
        self.outputs.release(node);
        self.generations.release(node);
        self.effects.push(Effect::Release(node));
    }

    /// Frees a cache, whose readers compute its input from here on.
    pub(crate) fn uncache(&mut self, node: NodeId) {
        self.outputs.uncache(node);
        self.generations.bypass(node);
        self.effects.push(Effect::Release(node));
        self.plan();
    }
}
