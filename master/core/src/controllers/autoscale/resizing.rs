//! How many workers there are to be: counting them, sampling the demand, keeping the minimums, and deciding at the
//! end of each period.

use std::collections::{BTreeMap, BTreeSet};

use tender_allocator::{Fleet, Removability, WorkerGroup};
use tender_protocol::messages::autoscale::{Decision, Group, Inputs, WorkerState};
use tender_protocol::{AgentId, Name, Time, limits};
use tracing::info;

use super::period::{Period, Sample};
use super::{Autoscaler, Steps};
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
                maximum: max,
                addable: max.saturating_sub(counts.all(group) + imagined),
                removable: count.saturating_sub(min),
            }
        });
        let workers = groups.iter().map(|group| group.count).sum();
        let fleet =
            Fleet { groups, workers: removabilities(view), removes_only_idle: policy.removes_only_idle };
        let tasks_on = |agent| view.tasks.live_on(agent).map(|(id, task)| (id.framework, &task.resources));
        let forecast = view.allocator.forecast(&fleet, tasks_on, view.now);
        let starting = Group::ALL.into_iter().map(|group| *counts.count(group, WorkerState::Starting)).sum();
        let used = view.allocator.used().clone();
        Sample { forecast, used, workers, starting, are_starts_failing: self.calls.are_starts_failing() }
    }

    /// Brings each group up to its minimum, with draining workers before new ones.
    pub(super) fn restore_minimums(&mut self, view: &View<'_>, counts: &mut WorkerCounts) -> Steps {
        let (mut steps, mut change) = (Steps::new(), [0; 2]);
        // A dry run says so once.
        if !self.acts() && self.period.is_some() {
            return steps;
        }
        for group in Group::ALL {
            let before = steps.len();
            let lacking = self.bounds(group).0.saturating_sub(counts.serving(group));
            let draining = view.registry.workers.by_name.iter().filter(|(name, worker)| {
                worker.group == group
                    && worker.stage == Stage::Draining
                    && view.registry.agent_named(name).is_some()
            });
            let taken_back = draining.map(|(name, _)| (name.clone(), WorkerChange::TakeBack));
            let added = std::iter::from_fn(|| self.add_worker(view, group, counts));
            steps.extend(taken_back.chain(added).take(lacking as usize));
            change[group as usize] = (steps.len() - before) as i64;
        }
        if !steps.is_empty() {
            self.note_decision(view.now, change, "below the minimum".into(), None);
        }
        if self.acts() { steps } else { Steps::new() }
    }

    /// Begins a period, once the last resize's workers have booted and the leader has recovered.
    pub(super) fn begin_period(&mut self, view: &View<'_>, sample: Sample) {
        let workers = &view.registry.workers.by_name;
        let is_starting = |worker: &Worker| matches!(worker.stage, Stage::Starting(_));
        self.booting.retain(|name| workers.get(name).is_some_and(is_starting));
        if let Some(policy) = &self.policy
            && self.booting.is_empty()
            && !view.agents.is_recovering()
        {
            self.period = Some(Period::new(view.now, policy.cooldown, sample));
        }
    }

    /// Ends the period if it is over, and gives the resize that follows from it.
    pub(super) fn end_period(&mut self, view: &View<'_>, counts: &mut WorkerCounts) -> Steps {
        let is_over = |period: &mut Period| period.end().is_some_and(|end| end <= view.now);
        let (Some(period), Some(policy)) = (self.period.take_if(is_over), &self.policy) else {
            return Steps::new();
        };
        let (verdict, deadline) = (period.verdict(policy), view.now + policy.grace);
        let (mut steps, mut change) = (Steps::new(), [0; 2]);
        for group in verdict.additions {
            if let Some(step) = self.add_worker(view, group, counts) {
                change[group as usize] += 1;
                steps.push(step);
            }
        }
        let added = steps.iter().map(|(name, _)| name.clone()).collect();
        for (name, worker) in verdict.removals.into_iter().filter_map(|agent| view.registry.worker_on(agent))
        {
            change[worker.group as usize] -= 1;
            steps.push((name.clone(), WorkerChange::Drain(deadline)));
        }
        self.note_decision(view.now, change, verdict.why, Some(verdict.inputs));
        if steps.is_empty() || !self.acts() {
            self.period = Some(period.next(view.now));
            return Steps::new();
        }
        self.booting = added;
        steps
    }

    /// Records a decision. Of idle ones in a row that are alike only the last is kept, or they would crowd out the rest.
    pub(super) fn note_decision(&mut self, now: Time, change: [i64; 2], why: String, inputs: Option<Inputs>) {
        let is_idle = change == [0; 2] || !self.acts();
        let repeated = self.decisions.pop_back_if(|last| is_idle && last.change == change && last.why == why);
        let decision = Decision { at: now, change, why, inputs };
        if repeated.is_none() && change != [0; 2] {
            let who = if self.acts() { "autoscaling" } else { "autoscaling (dry run)" };
            info!("{who}: {}: {}", decision.change_in_words(), decision.why);
        }
        if self.decisions.len() == limits::DECISIONS {
            // Decisions to do nothing are the first to be forgotten.
            let mut older = self.decisions.iter().take(limits::DECISIONS / 2);
            let forgotten = older.position(|old| old.change == [0; 2]).unwrap_or(0);
            self.decisions.remove(forgotten);
        }
        self.decisions.push_back(decision);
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
fn removabilities(view: &View<'_>) -> BTreeMap<AgentId, (Group, Removability)> {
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
