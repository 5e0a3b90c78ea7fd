//! An executor's life: starting, ready, perhaps retiring, and gone.
//!
//! The executors on an agent that is being drained are replaced first. They work on until then, and for as long as
//! tasks need their agent's files.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tender_sdk::{AgentId, Name, TaskId};

use super::allocation::YIELD;
use super::attempts::FAILURE_WEIGHT;
use super::locality::Location;
use super::{Core, Effect};
use crate::plan::FileHosts;
use crate::wire::{Address, PartitionId};

/// What an offer says of its agent.
#[derive(Clone, Debug)]
pub(crate) struct Agent {
    pub(crate) id: AgentId,
    pub(crate) name: Name,
    pub(crate) host: String,
    pub(crate) rack: Option<Name>,
}

impl Agent {
    /// The locations that any slot on this agent is at, the nearest first.
    pub(super) fn locations(&self) -> Vec<Location> {
        let nearest = [Location::Agent(self.name.clone()), Location::Unbound];
        nearest.into_iter().chain(self.rack.clone().map(Location::Rack)).chain([Location::Anywhere]).collect()
    }
}

/// An executor, as the scheduler sees it.
pub(super) struct Executor {
    pub(super) id: TaskId,
    pub(super) agent: Agent,
    pub(super) locations: Vec<Location>,
    /// The executor's port, known once the driver has reached it.
    port: Option<u16>,
    pub(super) phase: Phase,

    /// Whether the executor's agent is being drained.
    pub(super) must_leave: bool,
    /// The attempts that have not ended, in the order in which the executor runs them.
    pub(super) attempts: BTreeSet<TaskId>,
    pub(super) last_used: Instant,
    /// How long the executor has had a free slot while tasks waited for one elsewhere, since it last got a task
    /// that was near.
    pub(super) waited: Duration,
}

/// How far an executor is with retiring.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Working,
    /// The executor finishes what it runs, and gets no more.
    Draining,
    /// The executor is copying its outputs to this successor.
    HandingOver(TaskId),
}

/// Why an executor was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    /// The executor's agent or the network failed, or the cluster took its resources back.
    Outside,
    /// Something sent the executor SIGKILL.
    Killed,
    /// The executor ended by its own doing, or could not be started or reached at all.
    Crashed,
}

impl Executor {
    pub(super) fn takes_tasks(&self) -> bool {
        self.port.is_some() && self.phase == Phase::Working
    }

    /// Whether the executor can take over the outputs of one that leaves.
    pub(super) fn can_take_over(&self) -> bool {
        self.takes_tasks() && !self.must_leave
    }

    pub(super) fn address(&self) -> Option<Address> {
        Some(Address { executor: self.id, host: self.agent.host.clone(), port: self.port? })
    }
}

impl Core {
    pub(crate) fn launched(&mut self, id: TaskId, agent: Agent) {
        let is_preferred = self.is_preferred(&agent.name);
        let executor = Executor {
            id,
            locations: [vec![Location::Executor(id)], agent.locations()].concat(),
            agent,
            port: None,
            phase: Phase::Working,
            must_leave: false,

            attempts: BTreeSet::new(),
            last_used: self.now,
            // A new executor has waited as long as the offers did.
            waited: self.offers_waited,
        };
        self.executors.insert(id, executor);
        if is_preferred {
            self.offers_waited = Duration::ZERO;
        }
    }

    /// Whether a pending task has its data on this agent.
    fn is_preferred(&self, agent: &Name) -> bool {
        self.runnable_sets().any(|set| set.queue.agents().any(|name| name == agent))
    }

    /// An executor that the caller knows to be there.
    pub(super) fn executor_mut(&mut self, id: TaskId) -> &mut Executor {
        self.executors.get_mut(&id).expect("the executor has not been dismissed")
    }

    pub(crate) fn agent_of(&self, executor: TaskId) -> Option<&Agent> {
        self.executors.get(&executor).map(|executor| &executor.agent)
    }

    /// Notes that the driver has reached an executor.
    pub(crate) fn ready(&mut self, id: TaskId, port: u16) {
        let Some(executor) = self.executors.get_mut(&id) else { return };
        executor.port = Some(port);
        executor.last_used = self.now;
        let agent = executor.agent.clone();
        self.excluded.remove(&agent.id);
        if self.is_preferred(&agent.name) {
            // Tasks that read its agent's files can now run elsewhere too.
            self.plan();
        }
    }

    /// Gives an executor up, and counts that against the tasks that it ran if they may have caused it.
    pub(crate) fn lost(&mut self, id: TaskId, loss: Loss, why: &str) {
        let Some(executor) = self.executors.get(&id) else { return };
        let agent = executor.agent.clone();
        let was_ready = executor.port.is_some();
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
                self.count_failure(&attempt, weight, &format!("its executor ended with {why}"));
            }
        }
        self.dismiss(id);
        if !was_ready && loss != Loss::Outside {
            self.exclude(&agent, why);
        }
        self.plan();
    }

    /// Forgets an executor and all that it held. The caller plans again if that may matter.
    pub(super) fn dismiss(&mut self, id: TaskId) {
        for attempt in self.executors.remove(&id).into_iter().flat_map(|executor| executor.attempts) {
            self.remove_attempt(attempt);
        }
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

    /// Has a draining executor hand its outputs over, or end, once no stage waits for its attempts.
    pub(super) fn leave_if_drained(&mut self, id: TaskId) {
        let Some(executor) = self.executors.get(&id) else { return };
        if executor.phase != Phase::Draining || executor.attempts.iter().any(|&id| self.is_wanted(id)) {
            return;
        }
        let successors = self.executors.values().filter(|other| other.can_take_over()).map(|other| other.id);
        let successor = successors.min_by_key(|&other| self.outputs.count(other));
        match (executor.address(), successor, self.outputs.held_by(id)) {
            (Some(from), Some(to), parts) if !parts.is_empty() => {
                let outputs = parts.into_iter().map(|part| self.generations.current(part)).collect();
                self.effects.push(Effect::HandOver { from, to, outputs, is_urgent: !executor.must_leave });
                self.executor_mut(id).phase = Phase::HandingOver(to);
            }
            _ => self.handed_over(id),
        }
    }

    /// Whether outputs are on their way to this executor, which would be lost if it left.
    pub(super) fn is_taking_over(&self, id: TaskId) -> bool {
        self.executors.values().any(|other| other.phase == Phase::HandingOver(id))
    }

    /// Notes that `to` has got a copy of this output of `from`.
    pub(crate) fn moved(&mut self, part: PartitionId, from: TaskId, to: TaskId) {
        if !self.outputs.knows(part.node) {
            self.effects.push(Effect::Release(part.node));
        } else if self.outputs.is_held_by(part, from) && self.executors.contains_key(&to) {
            self.outputs.put(part, Some(to));
        }
    }

    /// Dismisses a retired executor. What it still holds is computed again if it is needed.
    pub(crate) fn handed_over(&mut self, id: TaskId) {
        let Some(Executor { agent, must_leave, .. }) = self.executors.get(&id) else { return };
        let why =
            if *must_leave { ", which is being drained" } else { ", because other frameworks are waiting" };
        self.effects.push(Effect::Note(format!("gave back an executor on {}{why}", agent.name)));
        if !must_leave {
            self.yields_until = self.now + YIELD;
        }
        self.dismiss(id);
        self.plan();
    }

    /// Notes that a drain of an agent has begun, or has been undone.
    pub(crate) fn set_draining(&mut self, agent: AgentId, is_draining: bool) {
        let mut name = None;
        for executor in self.executors.values_mut().filter(|executor| executor.agent.id == agent) {
            if std::mem::replace(&mut executor.must_leave, is_draining) != is_draining {
                name = Some(executor.agent.name.clone());
                if executor.phase == Phase::Draining && !is_draining {
                    executor.phase = Phase::Working;
                }
            }
        }
        if is_draining && let Some(name) = name {
            self.effects.push(Effect::Note(format!("{name} is being drained; its executors will move")));
        }
        self.evacuate();
    }

    /// Retires the executors that must leave and can.
    pub(super) fn evacuate(&mut self) {
        let has_successor = self.executors.values().any(Executor::can_take_over);
        let is_needed = |executor: &Executor| {
            self.needs_files_of(&executor.agent.name)
                || self.is_taking_over(executor.id)
                || (!has_successor
                    && (self.pending() + executor.attempts.len() + self.outputs.count(executor.id) > 0))
        };
        let can_leave = |executor: &&Executor| {
            executor.must_leave && executor.phase == Phase::Working && !is_needed(executor)
        };
        for id in self.executors.values().filter(can_leave).map(|executor| executor.id).collect_vec() {
            self.drain(id);
            self.leave_if_drained(id);
        }
    }

    /// Whether a task that is yet to finish reads files there that no executor that stays can.
    fn needs_files_of(&self, agent: &Name) -> bool {
        let is_only_there = |hosts: &Arc<FileHosts>| {
            let serves = |other: &Executor| other.can_take_over() && hosts.agents.contains(&other.agent.name);
            hosts.agents.contains(agent) && !self.executors.values().any(serves)
        };
        self.sets.values().any(|set| {
            let hosts = |&partition| set.stage.needs(partition, |part| self.outputs.caching(part)).hosts;
            set.unfinished.iter().filter_map(hosts).any(is_only_there)
        })
    }

    /// How many more executors it takes to have `target` that can stay, and a successor for those that cannot.
    pub(super) fn shortfall(&self, target: usize) -> usize {
        let staying = self.executors.values().filter(|executor| !executor.must_leave).count();
        target.max(usize::from(staying < self.executors.len())).saturating_sub(staying)
    }
}
