//! Leaving an agent that is being drained.
//!
//! Its executors are replaced first. They work on until then, and for as long as tasks need their agent's files.

use std::sync::Arc;

use itertools::Itertools;
use tender_sdk::{AgentId, Name};

use super::executors::{Executor, Phase};
use super::{Core, Effect};
use crate::plan::FileHosts;

impl Core {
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
