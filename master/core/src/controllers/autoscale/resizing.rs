//! Keeping the minimums, and the decision at the end of each period.

use tender_protocol::messages::autoscale::Group;

use super::counts::WorkerCounts;
use super::period::{Period, Sample};
use super::{Autoscaler, Steps};
use crate::cluster::View;
use crate::state::{Stage, WorkerChange};

impl Autoscaler {
    pub(super) fn restore_minimums(&mut self, view: &View<'_>, census: &mut WorkerCounts) -> Steps {
        let (mut steps, mut change) = (Steps::new(), [0; 2]);
        // A dry run says so once.
        if !self.acts() && self.period.is_some() {
            return steps;
        }
        for group in Group::ALL {
            let (before, lacking) = (steps.len(), self.bounds(group).0.saturating_sub(census.serving(group)));
            let draining = view.registry.workers.by_name.iter().filter(|(name, worker)| {
                worker.group == group
                    && worker.stage == Stage::Draining
                    && view.registry.agent_named(name).is_some()
            });
            let taken_back = draining.map(|(name, _)| (name.clone(), WorkerChange::TakeBack));
            steps.extend(
                taken_back
                    .chain(std::iter::from_fn(|| self.add_worker(view, group, census)))
                    .take(lacking as usize),
            );
            change[group as usize] = (steps.len() - before) as i64;
        }
        if !steps.is_empty() {
            self.note_decision(view, change, "below the minimum".into(), None);
        }
        if self.acts() { steps } else { Steps::new() }
    }

    pub(super) fn begin_period(&mut self, view: &View<'_>, sample: Sample) {
        let workers = &view.registry.workers.by_name;
        self.booting
            .retain(|name| workers.get(name).is_some_and(|it| matches!(it.stage, Stage::Starting(_))));
        if let Some(policy) =
            self.policy.as_ref().filter(|_| self.booting.is_empty() && !view.agents.is_recovering())
        {
            self.period = Some(Period::new(view.now, policy.cooldown, sample));
        }
    }

    pub(super) fn end_period(&mut self, view: &View<'_>, census: &mut WorkerCounts) -> Steps {
        let is_over = |period: &mut Period| period.end().is_some_and(|end| end <= view.now);
        let (Some(period), Some(policy)) = (self.period.take_if(is_over), &self.policy) else {
            return Steps::new();
        };
        let (verdict, deadline) = (period.verdict(policy), view.now + policy.grace);
        let (mut steps, mut change) = (Steps::new(), [0; 2]);
        for group in verdict.additions {
            let step = self.add_worker(view, group, census);
            change[group as usize] += i64::from(step.is_some());
            steps.extend(step);
        }
        let added = steps.iter().map(|(name, _)| name.clone()).collect();
        for (name, worker) in verdict.leavers.into_iter().filter_map(|agent| view.registry.worker_on(agent)) {
            change[worker.group as usize] -= 1;

            steps.push((name.clone(), WorkerChange::Drain(deadline)));
        }
        self.note_decision(view, change, verdict.why, Some(verdict.inputs));
        if steps.is_empty() || !self.acts() {
            self.period = Some(period.next(view.now));
            return Steps::new();
        }
        self.booting = added;
        steps
    }
}
