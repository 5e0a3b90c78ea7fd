//! An executor's life: starting, ready, perhaps retiring, and gone.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tender_sdk::{AgentId, Name, TaskId};

use super::attempts::FAILURE_WEIGHT;
use super::locality::Spot;
use super::{Core, Effect};
use crate::plan::Part;
use crate::wire::Address;

#[derive(Clone, Debug)]
pub(crate) struct Agent {
    pub(crate) id: AgentId,
    pub(crate) name: Name,
    pub(crate) host: String,
    pub(crate) rack: Option<Name>,
}

pub(super) struct Executor {
    pub(super) id: TaskId,
    pub(super) agent: Agent,
    pub(super) spots: Vec<Spot>,
    /// Known once the driver has reached it.
    port: Option<u16>,
    pub(super) phase: Phase,
    /// Whom it is handing over to.
    heir: Option<TaskId>,
    /// Its agent is being drained.
    pub(super) must_leave: bool,
    /// It runs them in this order.
    pub(super) attempts: BTreeSet<TaskId>,
    pub(super) last_used: Instant,
    /// How long it has had room while tasks waited for room elsewhere, since it last got one that was near.
    pub(super) waited: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Working,
    /// It finishes what it runs, and gets no more.
    Draining,
    HandingOver,
}

/// Why an executor was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    /// Its agent or the network failed, or the cluster took its room back.
    Outside,
    /// Something sent it SIGKILL.
    Killed,
    /// It ended by its own doing, or could not be started or reached at all.
    Crashed,
}

impl Executor {
    pub(super) fn takes_tasks(&self) -> bool {
        self.port.is_some() && self.phase == Phase::Working
    }

    pub(super) fn address(&self) -> Option<Address> {
        Some(Address { executor: self.id, host: self.agent.host.clone(), port: self.port? })
    }
}

impl Core {
    pub(crate) fn launched(&mut self, id: TaskId, agent: Agent) {
        let (spots, attempts) = ([vec![Spot::Executor(id)], agent.spots()].concat(), BTreeSet::new());
        // It has waited as long as the offers did.
        let (last_used, waited) = (self.now, self.offers_waited);
        if self.runnable_sets().any(|set| set.queue.agents().any(|name| *name == agent.name)) {
            self.offers_waited = Duration::ZERO;
        }
        self.executors.insert(
            id,
            Executor {
                id,
                agent,
                spots,
                port: None,
                phase: Phase::Working,
                must_leave: false,
                heir: None,
                attempts,
                last_used,
                waited,
            },
        );
    }

    pub(crate) fn agent_of(&self, executor: TaskId) -> Option<&Agent> {
        self.executors.get(&executor).map(|executor| &executor.agent)
    }

    /// The driver has reached it.
    pub(crate) fn ready(&mut self, id: TaskId, port: u16) {
        let Some(executor) = self.executors.get_mut(&id) else { return };
        (executor.port, executor.last_used) = (Some(port), self.now);
        let agent = executor.agent.clone();
        self.shunned.remove(&agent.id);
        if self.runnable_sets().any(|set| set.queue.agents().any(|name| *name == agent.name)) {
            // Tasks that read its agent's files can now run elsewhere too.
            self.plan();
        }
    }

    pub(crate) fn lost(&mut self, id: TaskId, loss: Loss, why: &str) {
        let Some(executor) = self.executors.get(&id) else { return };
        let (agent, was_ready) = (executor.agent.clone(), executor.port.is_some());
        let suspects: Vec<_> = executor.attempts.iter().take(self.settings.slots).copied().collect();
        if was_ready {
            self.effects.push(Effect::Note(format!("lost an executor on {}: {why}", agent.name)));
        }
        let weight = match loss {
            Loss::Outside => 0,
            Loss::Killed => 1,
            Loss::Crashed => FAILURE_WEIGHT,
        };
        for suspect in suspects.into_iter().filter(|_| weight > 0) {
            if let Some((attempt, true)) = self.remove_attempt(suspect) {
                self.blame(&attempt, weight, &format!("its executor ended with {why}"));
            }
        }
        self.dismiss(id);
        if !was_ready && loss != Loss::Outside {
            self.shun(&agent, why);
        }
        self.plan();
    }

    /// Forgets an executor and all that it held. The caller plans again if that may matter.
    pub(super) fn dismiss(&mut self, id: TaskId) {
        let attempts = self.executors.get(&id).map(|executor| executor.attempts.clone());
        for attempt in attempts.unwrap_or_default() {
            self.remove_attempt(attempt);
        }
        self.executors.remove(&id);
        self.outputs.lose(id);
        self.effects.push(Effect::Dismiss(id));
    }

    /// Starts to retire an executor, between tasks.
    pub(super) fn drain(&mut self, id: TaskId) {
        let Some(executor) = self.executors.get_mut(&id) else { return };
        executor.phase = Phase::Draining;
        let queued = executor.attempts.iter().skip(self.settings.slots).copied().collect();
        self.recall(queued);
    }

    pub(super) fn leave_if_drained(&mut self, id: TaskId) {
        let Some(executor) = self.executors.get(&id).filter(|executor| executor.phase == Phase::Draining)
        else {
            return;
        };
        if executor.attempts.iter().any(|&attempt| self.is_wanted(attempt)) {
            return;
        }
        let heirs = self.executors.values().filter(|heir| heir.can_inherit());
        let heir = heirs.map(|heir| heir.id).min_by_key(|&heir| self.outputs.count(heir));
        match (executor.address(), heir, self.outputs.held_by(id)) {
            (Some(from), Some(to), parts) if !parts.is_empty() => {
                if let Some(executor) = self.executors.get_mut(&id) {
                    (executor.phase, executor.heir) = (Phase::HandingOver, Some(to));
                    let parts = parts.into_iter().map(|part| (part, self.editions.of(part.step))).collect();
                    self.effects.push(Effect::HandOver { from, to, parts, is_urgent: !executor.must_leave });
                }
            }
            _ => self.handed_over(id),
        }
    }

    /// Whether outputs are on their way to it, which would be lost if it left.
    pub(super) fn is_inheriting(&self, id: TaskId) -> bool {
        self.executors.values().any(|other| other.heir == Some(id))
    }

    /// `to` now has a copy of this output of `from`.
    pub(crate) fn moved(&mut self, part: Part, from: TaskId, to: TaskId) {
        if !self.outputs.knows(part.step) {
            self.effects.push(Effect::Release(part.step));
        } else if self.outputs.is_held_by(part, from) && self.executors.contains_key(&to) {
            self.outputs.put(part, Some(to));
        }
    }

    /// What the executor still holds is computed again if it is needed.
    pub(crate) fn handed_over(&mut self, id: TaskId) {
        let Some(Executor { agent, must_leave, .. }) = self.executors.get(&id) else { return };
        let why = if *must_leave { ", which is being drained" } else { " for others who wait" };
        self.effects.push(Effect::Note(format!("gave back an executor on {}{why}", agent.name)));
        if !must_leave {
            self.yield_room();
        }
        self.dismiss(id);
        self.plan();
    }
}
