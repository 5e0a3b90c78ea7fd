//! The driver's logic, as a state machine without sockets or clocks.
//!
//! Its owner tells it what has happened, calls [`Core::dispatch`] after each batch of that and [`Core::tick`] at
//! every [`TICK`], and carries out [`Core::take_effects`].

mod allocation;
mod attempts;
mod dispatch;
mod editions;
mod evacuation;
mod executors;
mod locality;
mod outputs;
mod stages;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tender_sdk::{AgentId, Name, TaskId};

use crate::plan::{Edition, Part, StepId};
use crate::wire::Address;
use allocation::{ExcludedAgent, Ramp};
use attempts::Attempt;
use editions::Editions;
use executors::Executor;
use outputs::Outputs;
use stages::{Job, TaskSet};

pub(crate) use allocation::ExecutorDemand;
pub(crate) use executors::{Agent, Loss};

pub(crate) const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// Tasks that one executor runs at once.
    pub(crate) slots: usize,
    pub(crate) least: usize,
    pub(crate) most: usize,
    /// How many executors a backlog asks for at first.
    pub(crate) first_step: usize,
    pub(crate) idle_timeout: Duration,
    pub(crate) locality_wait: Duration,
    pub(crate) speculates: bool,
}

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
        parts: Vec<(Part, Edition)>,
        /// Whether others wait for its room. On a draining agent it has until the master kills it.
        is_urgent: bool,
    },
    /// Have the executors drop what this step made.
    Release(StepId),
    JobEnded(StepId, Result<(), String>),
    Progress(Progress),
    /// Something that the user may want to know.
    Note(String),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Progress {
    pub(crate) stage: StepId,
    pub(crate) name: &'static str,
    pub(crate) done: usize,
    pub(crate) tasks: usize,
}

pub(crate) struct Core {
    settings: Settings,
    /// The time of the last dispatch or tick.
    now: Instant,
    last_tick: Instant,

    /// By the stage that gives each one's result.
    jobs: BTreeMap<StepId, Job>,
    /// The stages that jobs need and that are not complete.
    sets: BTreeMap<StepId, TaskSet>,
    /// Those among them that wait for no other.
    runnable: BTreeSet<StepId>,
    /// Each incomplete stage, with each that waits for it.
    waiters: BTreeSet<(StepId, StepId)>,
    outputs: Outputs,
    editions: Editions,
    attempts: BTreeMap<TaskId, Attempt>,

    executors: BTreeMap<TaskId, Executor>,
    /// The racks of the agents that have been offered.
    racks: BTreeMap<Name, Name>,
    ramp: Ramp,
    shunned: BTreeMap<AgentId, ExcludedAgent>,
    /// How long offers have been turned down for being far from the data.
    offers_waited: Duration,
    /// Room that was given back is left to others until then.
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
            editions: Editions::default(),
            attempts: BTreeMap::new(),
            executors: BTreeMap::new(),
            racks: BTreeMap::new(),
            ramp: Ramp::new(&settings),
            shunned: BTreeMap::new(),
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

    /// No dataset leads to this step any more.
    pub(crate) fn release(&mut self, step: StepId) {
        self.outputs.release(step);
        self.editions.release(step);
        self.effects.push(Effect::Release(step));
    }

    pub(crate) fn uncache(&mut self, step: StepId) {
        self.outputs.uncache(step);
        self.editions.bypass(step);
        self.effects.push(Effect::Release(step));
        self.plan();
    }
}
