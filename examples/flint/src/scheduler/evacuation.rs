//! Leaving an agent that is being drained.
//!
//! Its executors are replaced first. They work on until then, and for as long as tasks need their agent's files.

use itertools::Itertools;
use tender_sdk::AgentId;

use super::executors::{Executor, Phase};
use super::{Core, Effect};

impl Executor {
    pub(super) fn can_inherit(&self) -> bool {
        self.takes_tasks() && !self.must_leave
    }
}

impl Core {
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
        let note = name
            .filter(|_| is_draining)
            .map(|name| format!("{name} is being drained; its executors will move"));
        self.effects.extend(note.map(Effect::Note));
        self.evacuate();
    }

    /// Retires the executors that must leave and can.
    pub(super) fn evacuate(&mut self) {
        let has_heir = self.executors.values().any(Executor::can_inherit);
        let is_needed = |executor: &Executor| {
            let mut confined = self.runnable_sets().flat_map(|set| set.queue.confined());
            confined.any(|agents| agents.contains(&executor.agent.name))
                || (!has_heir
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

    /// How many more executors it takes to have `target` that can stay, and an heir for those that cannot.
    pub(super) fn shortfall(&self, target: usize) -> usize {
        let staying = self.executors.values().filter(|executor| !executor.must_leave).count();
        target.max(usize::from(staying < self.executors.len())).saturating_sub(staying)
    }
}
