//! What each process may use, what becomes of one that takes more, and erasing volumes.

use std::collections::BTreeSet;

use tender_protocol::messages::agent::{AgentInfo, Gpu, ToMaster};
use tender_protocol::{Amount, Kind, Reason, TaskId, TaskState, VolumeId, limits};

use super::state::Task;
use super::{Core, Effect};

/// What a task's process may use. Sizes are in MiB, and zero means no limit.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskLimits {
    pub cpus: Amount,
    pub mem: Amount,
    pub disk: Amount,
    /// The task's GPUs, by their numbers on this machine.
    pub gpus: Vec<u32>,
    /// How many GPUs that is, or what part of the one.
    pub gpu_amount: Amount,
    /// The task's volumes, each with its size.
    pub volumes: Vec<(VolumeId, Amount)>,
}

impl Core {
    /// The `count` lowest GPUs that work and that no live task has, for a master of version 1, which does not choose.
    pub(super) fn free_gpus(&self, count: Amount) -> Vec<u32> {
        if count == Amount::ZERO {
            return Vec::new();
        }
        let taken: BTreeSet<_> = self.state.live().flat_map(|task| &task.gpus).collect();
        (0..)
            .filter(|number| !taken.contains(number) && !self.is_broken(*number))
            .take((count.milli() / 1000) as usize)
            .collect()
    }

    fn is_broken(&self, number: u32) -> bool {
        self.registration.gpus.iter().any(|gpu| gpu.number == number && gpu.fault.is_some())
    }

    /// A task as the master is told of it. It runs on with a GPU that has broken, but that is in nobody's books.
    pub(super) fn holds(&self, task: &Task) -> ToMaster {
        let mut held = task.held.clone();
        let working = Vec::from_iter(task.gpus.iter().copied().filter(|&number| !self.is_broken(number)));
        if task.is_live() && working.len() < task.gpus.len() {
            held.resources = held.resources.with(Kind::Gpus, Amount::whole(working.len() as u64));
        }
        ToMaster::Holds(held, working)
    }

    /// Registers again, with what the agent offers now that its GPUs have changed.
    pub(super) fn set_gpus(&mut self, info: AgentInfo, gpus: Vec<Gpu>) {
        (self.registration.info, self.registration.gpus) = (info, gpus);
        self.effects.push(Effect::Reconnect);
    }

    /// A task's limits. An executor has its live tasks' resources beside its own.
    pub(super) fn task_limits(&self, id: TaskId) -> TaskLimits {
        let task = self.state.get(id).expect("only a journaled task has limits");
        let own = |kind| task.held.resources.get(&kind);
        let assigned =
            |kind| self.executors.get(&id).map_or(Amount::ZERO, |executor| executor.assigned.get(&kind));
        // Asking for no memory must not be a way to get all of it.
        let is_unstated =
            own(Kind::Mem) == Amount::ZERO && self.registration.info.total.get(&Kind::Mem) > Amount::ZERO;
        let own_mem = if is_unstated { Amount::whole(limits::UNSTATED_MEM) } else { own(Kind::Mem) };
        let limits_disk = own(Kind::Disk) > Amount::ZERO;
        TaskLimits {
            cpus: own(Kind::Cpus) + assigned(Kind::Cpus),
            mem: own_mem + assigned(Kind::Mem),
            disk: if limits_disk { own(Kind::Disk) + assigned(Kind::Disk) } else { Amount::ZERO },
            gpus: task.gpus.clone(),
            gpu_amount: own(Kind::Gpus),
            volumes: task.volumes.clone(),
        }
    }

    /// The memory that an executor will be left with when this task of its ends, if that is less than it has.
    pub fn memory_without(&self, executor: TaskId, task: TaskId) -> Option<Amount> {
        self.executors.get(&executor).filter(|executor| executor.tasks.contains(&task))?;
        let brought = self.state.get(task)?.held.resources.get(&Kind::Mem);
        (brought > Amount::ZERO).then(|| self.task_limits(executor).mem - brought)
    }

    /// Adds a task that begins to its executor, or removes one that has ended, and resizes the executor to match.
    pub(super) fn update_assigned(&mut self, id: TaskId, executor_id: TaskId) {
        let (Some(task), Some(executor)) = (self.state.get(id), self.executors.get_mut(&executor_id)) else {
            return;
        };
        if task.is_live() {
            executor.tasks.insert(id);
            executor.assigned += task.held.resources.quantities();
        } else {
            executor.tasks.remove(&id);
            executor.assigned -= task.held.resources.quantities();
        }
        if !task.held.resources.is_empty() {
            self.resize(executor_id);
        }
    }

    pub(super) fn resize(&mut self, executor: TaskId) {
        self.effects.push(Effect::Resize(executor, self.task_limits(executor)));
    }

    /// Kills a task that is over a limit. It gets no grace period, in which it would take yet more.
    pub(super) fn stop_for_limit_violation(&mut self, id: TaskId, reason: Reason) {
        if self.preparing.contains_key(&id) {
            self.end_process(id, TaskState::Failed, reason);
        } else if self.state.get_live(id).is_some() {
            if !self.kills.contains(&id) {
                self.violations.insert(id, reason);
            }
            self.kill(id);
            self.effects.push(Effect::KillNow(id));
        }
    }

    /// Erases the volumes that the master has asked to, once no task has them.
    pub(super) fn erase_unused(&mut self) {
        let is_unused =
            |volume: &VolumeId| !self.state.live().any(|task| task.held.resources.volumes().contains(volume));
        self.effects.extend(self.to_erase.extract_if(.., is_unused).map(Effect::Erase));
    }
}
