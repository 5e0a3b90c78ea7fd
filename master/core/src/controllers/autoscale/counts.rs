//! The workers as they stand, and what the demand makes of them.

use std::collections::{BTreeMap, BTreeSet};

use tender_allocator::{Fleet, Tenancy, WorkerGroup};
use tender_protocol::messages::autoscale::{Group, WorkerState};
use tender_protocol::{AgentId, Name};

use super::Autoscaler;
use super::period::Sample;
use crate::cluster::View;
use crate::state::{Stage, Worker, WorkerChange};

pub(super) struct WorkerCounts {
    /// By group, and then by state.
    pub(super) counts: [[u64; WorkerState::ALL.len()]; 2],

    /// How many this review has added.
    added: u64,
}

impl WorkerCounts {
    pub(super) fn count(&mut self, group: Group, state: WorkerState) -> &mut u64 {
        &mut self.counts[group as usize][state as usize]
    }

    /// Those that work, or are about to.
    pub(super) fn serving(&self, group: Group) -> u64 {
        let counts = &self.counts[group as usize];
        counts[WorkerState::Starting as usize] + counts[WorkerState::Up as usize]
    }

    /// All that may cost money.
    pub(super) fn all(&self, group: Group) -> u64 {
        self.counts[group as usize].iter().sum()
    }
}

impl Autoscaler {
    pub(super) fn worker_state(&self, view: &View<'_>, name: &Name, worker: &Worker) -> WorkerState {
        let agent = || Some(&view.registry.agents[&view.registry.agent_named(name)?]);
        match worker.stage {
            Stage::Starting(_) => WorkerState::Starting,
            Stage::Up
                if agent().is_some_and(|it| {
                    it.drain.is_some() || (it.lost.is_some() && !it.kept.volumes.is_empty())
                }) =>
            {
                WorkerState::Held
            }
            Stage::Up => WorkerState::Up,
            Stage::Draining => WorkerState::Draining,
            Stage::Stopping { .. } => WorkerState::Stopping,
        }
    }

    pub(super) fn census(&self, view: &View<'_>) -> WorkerCounts {
        let mut census = WorkerCounts { counts: Default::default(), added: 0 };
        for (name, worker) in &view.registry.workers.by_name {
            *census.count(worker.group, self.worker_state(view, name, worker)) += 1;
        }
        census
    }

    /// Of the workers that are connected.
    fn tenancies(&self, view: &View<'_>) -> BTreeMap<AgentId, (Group, Tenancy)> {
        let drivers = view.frameworks.keys().filter_map(|&id| view.registry.detached(id)?.running());
        let with_drivers: BTreeSet<_> = drivers.map(|run| run.epoch.agent).collect();
        let tenancy = |(name, worker): (&Name, &Worker)| {
            let id = view.registry.agent_named(name).filter(|&id| view.agents.session(id).is_some())?;
            let tenancy = match self.worker_state(view, name, worker) {
                WorkerState::Draining => Tenancy::Draining,
                WorkerState::Up if !self.is_kept(view, id) && !with_drivers.contains(&id) => {
                    Tenancy::Removable
                }
                _ => Tenancy::Pinned,
            };
            Some((id, (worker.group, tenancy)))
        };
        view.registry.workers.by_name.iter().filter_map(tenancy).collect()
    }

    /// Whether it has a volume or a reservation that would go with it.
    pub(super) fn is_kept(&self, view: &View<'_>, agent: AgentId) -> bool {
        !view.registry.agents[&agent].kept.is_empty()
    }

    pub(super) fn bounds(&self, group: Group) -> (u64, u64) {
        self.policy.as_ref().map_or((0, 0), |policy| (policy.group(group).min, policy.group(group).max))
    }

    /// Adds a worker, if its group has room.
    pub(super) fn add_worker(
        &self,
        view: &View<'_>,
        group: Group,
        census: &mut WorkerCounts,
    ) -> Option<(Name, WorkerChange)> {
        (census.all(group) < self.bounds(group).1).then(|| {
            let name = view.registry.workers.new_name(census.added);
            census.added += 1;
            *census.count(group, WorkerState::Starting) += 1;
            (
                name,
                WorkerChange::Add(Worker { group, stage: Stage::Starting(self.declaration(group).digest()) }),
            )
        })
    }

    /// It is blank while a new leader does not yet know what runs where.
    pub(super) fn sample(&mut self, view: &mut View<'_>, census: &mut WorkerCounts) -> Sample {
        let Some(policy) = self.policy.as_ref().filter(|_| !view.agents.is_recovering()) else {
            return Sample::default();
        };
        let groups = Group::ALL.map(|group| {
            let (min, max) = self.bounds(group);
            // A dry run goes on as if it had its minimum.
            let imagined = if self.acts() { 0 } else { min.saturating_sub(census.serving(group)) };
            let count = census.serving(group) + imagined;
            WorkerGroup {
                template: self.template(view, group),
                weight: policy.group(group).weight,
                count,
                starting: *census.count(group, WorkerState::Starting) + imagined,
                addable: max.saturating_sub(census.all(group) + imagined),
                removable: count.saturating_sub(min),
            }
        });
        let workers = groups.iter().map(|group| group.count).sum();
        let fleet =
            Fleet { groups, workers: self.tenancies(view), removes_only_idle: policy.removes_only_idle };
        let tasks_on = |agent| view.tasks.live_on(agent).map(|(id, task)| (id.framework, &task.resources));
        let forecast = view.allocator.forecast(&fleet, tasks_on, view.now);
        Sample { forecast, used: view.allocator.used().clone(), workers }
    }
}
