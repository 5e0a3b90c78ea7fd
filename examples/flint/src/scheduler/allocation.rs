//! Dynamic allocation: how many executors to ask for, which offers to take, and what to give back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tender_sdk::{AgentId, Name};

use super::attempts::MAX_FAILURES;
use super::executors::{Executor, Phase};
use super::{Agent, Core, Effect, Settings};

/// How long resources that were given back are left to those who wait for them.
pub(super) const YIELD: Duration = Duration::from_secs(1);
/// How long an agent is excluded after an executor has failed to start there. It doubles each time.
const FIRST_EXCLUSION: Duration = Duration::from_millis(250);
/// The most agents that a demand names, which keeps it within the SDK's limit on its size.
const MAX_NAMED_AGENTS: usize = 32;

/// The executors to ask the master for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ExecutorDemand {
    pub(crate) executors: usize,
    /// The agents on which waiting tasks have their data.
    pub(crate) preferred: Vec<Name>,
    /// Agents whose files no executor can read. Unless there are none, one more executor must be on one of them.
    pub(crate) required: Vec<Name>,
}

/// The number of executors to aim for. It rises by 1, 2, 4 and so on while tasks wait, so that a short job does
/// not start hundreds for nothing.
pub(super) struct Ramp {
    pub(super) target: usize,
    pub(super) step: usize,
}

/// An agent on which executors have failed to start.
pub(super) struct ExcludedAgent {
    failures: u32,
    until: Instant,
}

impl Core {
    /// Raises the target by a step if tasks wait, and lowers it to what the tasks can use.
    pub(super) fn ramp_up(&mut self) {
        let Settings { slots, min_executors, max_executors, first_step, .. } = self.settings;
        let running: usize = self.executors.values().map(|executor| executor.attempts.len().min(slots)).sum();
        let waiting = self.pending() + self.attempts.len() - running;
        let needed = (waiting + running).div_ceil(slots).clamp(min_executors, max_executors);
        let Ramp { target, step } = self.ramp;
        let raised = if waiting > 0 { target.max(self.executors.len()).saturating_add(step) } else { target };
        let step = if waiting > 0 && raised <= needed { step.saturating_mul(2) } else { first_step };
        self.ramp = Ramp { target: raised.min(needed), step };
    }

    pub(crate) fn demand(&self) -> ExecutorDemand {
        let named =
            |agents: &mut dyn Iterator<Item = &Name>| agents.take(MAX_NAMED_AGENTS).cloned().collect_vec();
        let is_served =
            |agents: &[Name]| self.executors.values().any(|executor| agents.contains(&executor.agent.name));
        let required =
            self.runnable_sets().flat_map(|set| set.queue.confined()).find(|agents| !is_served(agents));
        let required = named(&mut required.iter().flatten());
        let target =
            if self.now < self.yields_until { self.settings.min_executors } else { self.ramp.target };
        ExecutorDemand {
            executors: self.shortfall(target).saturating_sub(usize::from(!required.is_empty())),
            preferred: named(&mut self.runnable_sets().flat_map(|set| set.queue.agents()).sorted().dedup()),
            required,
        }
    }

    /// Whether to launch executors in an offer. If tasks wait, one of them must be ready to run there.
    pub(crate) fn accepts_offer(&mut self, agent: &Agent) -> bool {
        if let Some(rack) = &agent.rack {
            self.racks.insert(agent.name.clone(), rack.clone());
        }
        let queues = self.runnable_sets().map(|set| &set.queue).filter(|queue| queue.len() > 0).collect_vec();
        let is_near = queues.iter().any(|queue| {
            let reach = queue.reach(self.offers_waited, self.settings.locality_wait);
            queue.nearest(&agent.locations(), reach).is_some()
        });
        let is_excluded = self.excluded.get(&agent.id).is_some_and(|excluded| self.now < excluded.until);
        let is_short = self.shortfall(0) > 0 || self.executors.len() < self.settings.min_executors;
        !is_excluded && (is_near || is_short || queues.is_empty())
    }

    /// Excludes an agent for a while, so that others are tried. If nothing can run anywhere, it fails the jobs.
    pub(super) fn exclude(&mut self, agent: &Agent, why: &str) {
        let failures = self.excluded.get(&agent.id).map_or(0, |excluded| excluded.failures) + 1;
        let until = self.now + FIRST_EXCLUSION * (1 << (failures - 1).min(8));
        self.excluded.insert(agent.id, ExcludedAgent { failures, until });
        let why = format!("cannot start an executor on {}: {why}", agent.name);
        let is_coming =
            |other: &Executor| other.address().is_none() && !self.excluded.contains_key(&other.agent.id);
        if failures >= MAX_FAILURES && self.is_stalled() && !self.executors.values().any(is_coming) {
            self.excluded.remove(&agent.id);
            self.abort(self.runnable.clone(), &why);
        } else if failures == 1 {
            self.effects.push(Effect::Note(why));
        }
    }

    /// Dismisses the executors that have been idle for too long and hold nothing.
    pub(super) fn release_idle(&mut self) {
        let is_idle = |executor: &&Executor| {
            let is_empty = executor.attempts.is_empty() && self.outputs.count(executor.id) == 0;
            executor.takes_tasks()
                && is_empty
                && self.now - executor.last_used >= self.settings.idle_timeout
                && !self.is_taking_over(executor.id)
        };
        // An executor without a task may be waiting for one.
        if self.pending() > 0 {
            return;
        }
        let spare = self.executors.len().saturating_sub(self.settings.min_executors);
        let idle =
            self.executors.values().filter(is_idle).map(|executor| executor.id).take(spare).collect_vec();
        for &id in &idle {
            self.dismiss(id);
        }
        if !idle.is_empty() {
            self.plan();
        }
    }

    /// Retires so many executors on each agent, in place of what was asked before. The last one is kept, since
    /// giving it up would put the job below any share.
    pub(crate) fn give_back(&mut self, surplus: &BTreeMap<AgentId, usize>) {
        let mut surplus = surplus.clone();

        let cost = |executor: &&Executor| {
            (std::cmp::Reverse(executor.phase), self.outputs.count(executor.id), executor.attempts.len())
        };
        let staying = self.executors.values().filter(|executor| !executor.must_leave).sorted_by_key(cost);
        let candidates =
            staying.map(|executor| (executor.id, executor.agent.id, executor.phase)).collect_vec();
        let mut spare = candidates.len().saturating_sub(self.settings.min_executors.max(1));
        let mut leaving = Vec::new();
        for (id, agent, phase) in candidates {
            let mut goes = matches!(phase, Phase::HandingOver(_));
            if spare > 0
                && let Some(count @ 1..) = surplus.get_mut(&agent)
            {
                *count -= 1;
                goes = true;
            }
            spare = spare.saturating_sub(goes.into());
            match (phase, goes) {
                (Phase::Working, true) => {
                    self.drain(id);
                    leaving.push(id);
                }
                (Phase::Draining, false) => self.executor_mut(id).phase = Phase::Working,
                _ => {}
            }
        }
        // Only now is it known who stays, and so can take over.
        for id in leaving {
            self.leave_if_drained(id);
        }
    }
}
