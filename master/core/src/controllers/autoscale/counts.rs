//! Counting the workers, and sampling how many the demand calls for.

use std::collections::{BTreeMap, BTreeSet};

use tender_allocator::{Fleet, Removability, WorkerGroup};
use tender_protocol::messages::autoscale::{Group, WorkerState};
use tender_protocol::{AgentId, Name};

use super::Autoscaler;
use super::period::Sample;
use crate::cluster::View;
use crate::state::{Stage, Worker, WorkerChange};

/// How many workers there are, as a review changes them.
#[derive(Default)]
pub(super) struct WorkerCounts {
    /// The counts by group, and then by state.
    pub(super) by_group: [[u64; WorkerState::ALL.len()]; 2],
    /// How many workers this review has added.
    added: u64,
}

impl WorkerCounts {
    pub(super) fn of(view: &View<'_>) -> Self {
        let mut counts = WorkerCounts::default();
        for (name, worker) in &view.registry.workers.by_name {
            *counts.count(worker.group, worker_state(view, name, worker)) += 1;
        }
        counts
    }

    pub(super) fn count(&mut self, group: Group, state: WorkerState) -> &mut u64 {
        &mut self.by_group[group as usize][state as usize]
    }

    /// How many of the group's workers are up or starting.
    pub(super) fn serving(&self, group: Group) -> u64 {
        let counts = &self.by_group[group as usize];
        counts[WorkerState::Starting as usize] + counts[WorkerState::Up as usize]
    }

    /// How many of the group's workers may cost money.
    pub(super) fn all(&self, group: Group) -> u64 {
        self.by_group[group as usize].iter().sum()
    }
}

impl Autoscaler {
    /// The group's minimum and maximum.
    pub(super) fn bounds(&self, group: Group) -> (u64, u64) {
        self.policy.as_ref().map_or((0, 0), |policy| (policy.group(group).min, policy.group(group).max))
    }

    /// Adds a worker, unless its group is at its maximum.
    pub(super) fn add_worker(
        &self,
        view: &View<'_>,
        group: Group,
        counts: &mut WorkerCounts,
    ) -> Option<(Name, WorkerChange)> {
        if counts.all(group) >= self.bounds(group).1 {
            return None;
        }
        let name = view.registry.workers.new_name(counts.added);
        counts.added += 1;
        *counts.count(group, WorkerState::Starting) += 1;
        let stage = Stage::Starting(self.declaration(group).digest());
        Some((name, WorkerChange::Add(Worker { group, stage })))
    }

    /// Samples the demand for workers. The sample is blank while a new leader does not yet know what runs where.
    pub(super) fn sample(&self, view: &mut View<'_>, counts: &mut WorkerCounts) -> Sample {
        let Some(policy) = self.policy.as_ref().filter(|_| !view.agents.is_recovering()) else {
            return Sample::default();
        };
        let groups = Group::ALL.map(|group| {
            let (min, max) = self.bounds(group);
            // A dry run goes on as if it had its minimum.
            let imagined = if self.acts() { 0 } else { min.saturating_sub(counts.serving(group)) };
            let count = counts.serving(group) + imagined;
            WorkerGroup {
                template: self.template(view, group),
                weight: policy.group(group).weight,
                count,
                starting: *counts.count(group, WorkerState::Starting) + imagined,
                addable: max.saturating_sub(counts.all(group) + imagined),
                removable: count.saturating_sub(min),
            }
        });
        let workers = groups.iter().map(|group| group.count).sum();
        let fleet = Fleet { groups, workers: tenancies(view), removes_only_idle: policy.removes_only_idle };
        let tasks_on = |agent| view.tasks.live_on(agent).map(|(id, task)| (id.framework, &task.resources));
        let forecast = view.allocator.forecast(&fleet, tasks_on, view.now);
        Sample { forecast, used: view.allocator.used().clone(), workers }
    }
}

/// The state that readers see. A worker is `Held` if an operator drains it, or if it is unreachable with volumes.
pub(super) fn worker_state(view: &View<'_>, name: &Name, worker: &Worker) -> WorkerState {
    let is_held = |id| {
        let agent = &view.registry.agents[&id];
        agent.drain.is_some() || (agent.lost.is_some() && !agent.reserved.volumes.is_empty())
    };
    match worker.stage {
        Stage::Starting(_) => WorkerState::Starting,
        Stage::Up if view.registry.agent_named(name).is_some_and(is_held) => WorkerState::Held,
        Stage::Up => WorkerState::Up,
        Stage::Draining => WorkerState::Draining,
        Stage::Stopping { .. } => WorkerState::Stopping,
    }
}

/// The group of each connected worker, and whether it can be removed.
fn tenancies(view: &View<'_>) -> BTreeMap<AgentId, (Group, Removability)> {
    let drivers = view.frameworks.keys().filter_map(|&id| view.registry.detached(id)?.running());
    let with_drivers: BTreeSet<_> = drivers.map(|run| run.epoch.agent).collect();
    let is_needed = |id| with_drivers.contains(&id) || !view.registry.agents[&id].reserved.is_empty();
    let removability = |(name, worker): (&Name, &Worker)| {
        let id = view.registry.agent_named(name).filter(|&id| view.agents.session(id).is_some())?;
        let removability = match worker_state(view, name, worker) {
            WorkerState::Draining => Removability::Draining,
            WorkerState::Up if !is_needed(id) => Removability::Removable,
            _ => Removability::Pinned,
        };
        Some((id, (worker.group, removability)))
    };
    view.registry.workers.by_name.iter().filter_map(removability).collect()
}
