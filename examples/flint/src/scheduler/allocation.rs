//! Dynamic allocation: how many executors to ask for, which offers to take, and what to give back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tender_sdk::{AgentId, Name};

use super::attempts::TRIES;
use super::executors::{Executor, Phase};
use super::{Agent, Core, Settings};

/// How long room that was given back is left to those who wait for it.
const YIELD: Duration = Duration::from_secs(1);
/// After an executor fails to start. It doubles each time.
const FIRST_SHUN: Duration = Duration::from_millis(250);
/// Keeps a demand within the SDK's limit on its size.
const MOST_NAMED_AGENTS: usize = 32;

/// The executors to ask the master for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ExecutorDemand {
    pub(crate) executors: usize,
    pub(crate) preferred: Vec<Name>,
    /// Unless it is empty, one more must be on one of these agents, whose files no executor can read.
    pub(crate) required: Vec<Name>,
}

/// The number of executors to aim for. It rises by 1, 2, 4 and so on while tasks wait, so that a short job does
/// not start hundreds for nothing.
pub(super) struct Ramp {
    target: usize,
    step: usize,
}

impl Ramp {
    pub(super) fn new(settings: &Settings) -> Self {
        Ramp { target: settings.least, step: settings.first_step }
    }

    pub(super) fn advance(
        &mut self,
        settings: &Settings,
        executors: usize,
        waiting: usize,
        running: usize,
    ) -> usize {
        let needed = (waiting + running).div_ceil(settings.slots).clamp(settings.least, settings.most);
        let raised =
            if waiting > 0 { self.target.max(executors).saturating_add(self.step) } else { self.target };
        self.target = raised.min(needed);
        self.step =
            if waiting > 0 && raised <= needed { self.step.saturating_mul(2) } else { settings.first_step };
        self.target
    }
}

/// An agent on which executors have failed to start.
pub(super) struct ExcludedAgent {
    failures: u32,
    until: Instant,
}

impl Core {
    pub(super) fn ramp_up(&mut self) {
        let slots = self.settings.slots;
        let running: usize = self.executors.values().map(|executor| executor.attempts.len().min(slots)).sum();
        let waiting = self.pending() + self.attempts.len() - running;
        self.ramp.advance(&self.settings, self.executors.len(), waiting, running);
    }

    pub(crate) fn wish(&self) -> ExecutorDemand {
        let named =
            |agents: &mut dyn Iterator<Item = &Name>| agents.take(MOST_NAMED_AGENTS).cloned().collect_vec();
        let is_served =
            |agents: &[Name]| self.executors.values().any(|executor| agents.contains(&executor.agent.name));
        let required =
            self.runnable_sets().flat_map(|set| set.queue.confined()).find(|agents| !is_served(agents));
        let required = named(&mut required.iter().flatten());
        let target = if self.now < self.yields_until { self.settings.least } else { self.ramp.target };
        ExecutorDemand {
            executors: self.shortfall(target).saturating_sub(usize::from(!required.is_empty())),
            preferred: named(&mut self.runnable_sets().flat_map(|set| set.queue.agents()).sorted().dedup()),
            required,
        }
    }

    /// Whether to launch executors in an offer. If tasks wait, one of them must be ready to run there.
    pub(crate) fn welcomes(&mut self, agent: &Agent) -> bool {
        self.racks.extend(agent.rack.clone().map(|rack| (agent.name.clone(), rack)));
        let queues = self.runnable_sets().map(|set| &set.queue).filter(|queue| queue.len() > 0).collect_vec();
        let is_near = queues.iter().any(|queue| {
            queue
                .nearest(&agent.spots(), queue.reach(self.offers_waited, self.settings.locality_wait))
                .is_some()
        });
        let is_shunned = self.shunned.get(&agent.id).is_some_and(|shunned| self.now < shunned.until);
        let lacks_heir = self.shortfall(0) > 0;
        !is_shunned
            && (is_near || lacks_heir || queues.is_empty() || self.executors.len() < self.settings.least)
    }

    /// Lets other agents be tried. If nothing can run anywhere, it fails the jobs.
    pub(super) fn shun(&mut self, agent: &Agent, why: &str) {
        let failures = self.shunned.get(&agent.id).map_or(0, |shunned| shunned.failures) + 1;
        let until = self.now + FIRST_SHUN * (1 << (failures - 1).min(8));
        self.shunned.insert(agent.id, ExcludedAgent { failures, until });
        let why = format!("cannot start an executor on {}: {why}", agent.name);
        let is_coming =
            |other: &Executor| other.address().is_none() && !self.shunned.contains_key(&other.agent.id);
        if failures >= TRIES && self.is_stalled() && !self.executors.values().any(is_coming) {
            self.shunned.remove(&agent.id);
            self.abort(self.runnable.clone(), &why);
        } else if failures == 1 {
            self.effects.push(super::Effect::Note(why));
        }
    }

    pub(super) fn release_idle(&mut self) {
        let is_idle = |executor: &&Executor| {
            let is_empty = executor.attempts.is_empty() && self.outputs.count(executor.id) == 0;
            executor.takes_tasks()
                && is_empty
                && self.now - executor.last_used >= self.settings.idle_timeout
                && !self.is_inheriting(executor.id)
        };
        // An executor without a task may be waiting for one.
        if self.pending() > 0 {
            return;
        }
        let spare = self.executors.len().saturating_sub(self.settings.least);
        let idle =
            self.executors.values().filter(is_idle).map(|executor| executor.id).take(spare).collect_vec();
        idle.iter().for_each(|&id| self.dismiss(id));
        if !idle.is_empty() {
            self.plan();
        }
    }

    /// Retires so many executors on each agent, in place of what was asked before. The last one is kept, since
    /// giving it up would put the job below any share.
    pub(crate) fn give_back(&mut self, surplus: &BTreeMap<AgentId, usize>) {
        let mut surplus = surplus.clone();
        let mut take = |agent: AgentId| {
            surplus.get_mut(&agent).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
        };
        let cost = |executor: &&Executor| {
            (std::cmp::Reverse(executor.phase), self.outputs.count(executor.id), executor.attempts.len())
        };
        let candidates = self
            .executors
            .values()
            .filter(|executor| !executor.must_leave)
            .sorted_by_key(cost)
            .map(|executor| (executor.id, executor.agent.id, executor.phase));
        let candidates = candidates.collect_vec();
        let mut spare = candidates.len().saturating_sub(self.settings.least.max(1));
        let mut leaving = Vec::new();
        for (id, agent, phase) in candidates {
            let goes = (spare > 0 && take(agent)) || phase == Phase::HandingOver;
            spare = spare.saturating_sub(goes.into());
            match (phase, goes) {
                (Phase::Working, true) => {
                    self.drain(id);
                    leaving.push(id);
                }
                (Phase::Draining, false) => {
                    if let Some(executor) = self.executors.get_mut(&id) {
                        executor.phase = Phase::Working;
                    }
                }
                _ => {}
            }
        }
        // Only now is it known who stays, and so can inherit.
        for id in leaving {
            self.leave_if_drained(id);
        }
    }

    pub(super) fn yield_room(&mut self) {
        self.yields_until = self.now + YIELD;
    }
}
