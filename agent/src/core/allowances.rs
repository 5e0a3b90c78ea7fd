//! What each process may use, what becomes of one that takes more, and erasing volumes.

use std::collections::BTreeSet;

use tender_protocol::{Amount, Kind, Quantities, Reason, TaskId, TaskState, VolumeId, limits};

use super::{Core, Effect};

/// Sizes are in MiB, and zero means no limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Allowance {
    pub cpus: Amount,
    pub mem: Amount,
    pub disk: Amount,
    /// By their numbers on this machine.
    pub gpus: Vec<u32>,
    pub volumes: Vec<(VolumeId, Amount)>,
}

impl Core {
    /// The lowest that no live task has.
    pub(super) fn free_gpus(&self, count: Amount) -> Vec<u32> {
        if count == Amount::ZERO {
            return Vec::new();
        }
        let taken: BTreeSet<_> = self.book.live().flat_map(|task| &task.gpus).collect();
        (0..).filter(|number| !taken.contains(number)).take((count.milli() / 1000) as usize).collect()
    }

    /// An executor has its live tasks' resources beside its own.
    pub(super) fn allowance(&self, id: TaskId) -> Allowance {
        let task = self.book.get(id).expect("only a task in the book has an allowance");
        let own = |kind| task.held.resources.get(&kind);
        let assigned = |kind| self.executors.get(&id).map_or(Amount::ZERO, |it| it.assigned.get(&kind));
        // Asking for no memory must not be a way to get all of it.
        let is_unstated =
            own(Kind::Mem) == Amount::ZERO && self.registration.info.total.get(&Kind::Mem) > Amount::ZERO;
        Allowance {
            cpus: own(Kind::Cpus) + assigned(Kind::Cpus),
            mem: if is_unstated { Amount::whole(limits::UNSTATED_MEM) } else { own(Kind::Mem) }
                + assigned(Kind::Mem),
            disk: Some(own(Kind::Disk))
                .filter(|&disk| disk > Amount::ZERO)
                .map_or(Amount::ZERO, |disk| disk + assigned(Kind::Disk)),
            gpus: task.gpus.clone(),
            volumes: task.volumes.clone(),
        }
    }

    /// The memory that an executor will be left with when this task of its ends, if that is less than it has.
    pub fn memory_without(&self, executor: TaskId, task: TaskId) -> Option<Amount> {
        self.executors.get(&executor).filter(|executor| executor.tasks.contains(&task))?;
        let brought = self.book.get(task)?.held.resources.get(&Kind::Mem);
        (brought > Amount::ZERO).then(|| self.allowance(executor).mem - brought)
    }

    /// Follows a task that begins or ends in an executor.
    pub(super) fn count_assigned(
        &mut self,
        id: TaskId,
        executor_id: TaskId,
        change: fn(&mut Quantities, &Quantities),
    ) {
        let (Some(task), Some(executor)) = (self.book.get(id), self.executors.get_mut(&executor_id)) else {
            return;
        };
        if task.held.resources.is_empty() {
            return;
        }
        change(&mut executor.assigned, task.held.resources.quantities());
        self.resize(executor_id);
    }

    pub(super) fn resize(&mut self, executor: TaskId) {
        self.effects.push(Effect::Resize(executor, self.allowance(executor)));
    }

    /// It gets no grace period, in which it would take yet more.
    pub(super) fn stop_for_limit_violation(&mut self, id: TaskId, reason: Reason) {
        if self.preparing.contains_key(&id) {
            self.end_process(id, TaskState::Failed, reason);
        } else if self.book.get(id).is_some_and(|task| task.is_live()) {
            if !self.kills.contains(&id) {
                self.breaches.insert(id, reason);
            }
            self.kill(id);
            self.effects.push(Effect::KillNow(id));
        }
    }

    /// Erases the volumes that the master has asked to, once no task has them.
    pub(super) fn erase_unused(&mut self) {
        let is_unused =
            |volume: &VolumeId| !self.book.live().any(|task| task.held.resources.volumes().contains(volume));
        let unused: Vec<_> = self.to_erase.extract_if(.., is_unused).collect();
        self.effects.extend(unused.into_iter().map(Effect::Erase));
    }
}
