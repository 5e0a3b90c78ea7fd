//! Keeping the minimums, and the decision at the end of each period.

use tender_protocol::messages::autoscale::Group;

use super::Steps;
use super::census::Census;
use crate::leader::Core;
use crate::leader::autoscale::period::{Period, Sample};
use crate::state::{Stage, Step};

impl Core {
    pub(super) fn restore_minimums(&mut self, census: &mut Census) -> Steps {
        let (mut steps, mut change) = (Steps::new(), [0; 2]);
        // A dry run says so once.
        if !self.autoscaler.acts() && self.autoscaler.period.is_some() {
            return steps;
        }
        for group in Group::ALL {
            let (before, lacking) = (steps.len(), self.bounds(group).0.saturating_sub(census.serving(group)));
            let draining = self.registry.workers.by_name.iter().filter(|(name, worker)| {
                worker.group == group
                    && worker.stage == Stage::Draining
                    && self.registry.agent_named(name).is_some()
            });
            let taken_back = draining.map(|(name, _)| (name.clone(), Step::TakeBack));
            steps.extend(
                taken_back
                    .chain(std::iter::from_fn(|| self.add_worker(group, census)))
                    .take(lacking as usize),
            );
            change[group as usize] = (steps.len() - before) as i64;
        }
        if !steps.is_empty() {
            self.note_decision(change, "below the minimum".into(), None);
        }
        if self.autoscaler.acts() { steps } else { Steps::new() }
    }

    pub(super) fn begin_period(&mut self, sample: Sample) {
        let (scaler, workers) = (&mut self.autoscaler, &self.registry.workers.by_name);
        scaler
            .booting
            .retain(|name| workers.get(name).is_some_and(|it| matches!(it.stage, Stage::Starting(_))));
        if let Some(policy) =
            scaler.policy.as_ref().filter(|_| scaler.booting.is_empty() && self.awaited.is_empty())
        {
            scaler.period = Some(Period::new(self.now, policy.cooldown, sample));
        }
    }

    pub(super) fn end_period(&mut self, census: &mut Census) -> Steps {
        let is_over = |period: &mut Period| period.end().is_some_and(|end| end <= self.now);
        let (Some(period), Some(policy)) = (self.autoscaler.period.take_if(is_over), &self.autoscaler.policy)
        else {
            return Steps::new();
        };
        let (verdict, deadline) = (period.verdict(policy), self.now + policy.grace);
        let (mut steps, mut change) = (Steps::new(), [0; 2]);
        for group in verdict.additions {
            let step = self.add_worker(group, census);
            change[group as usize] += i64::from(step.is_some());
            steps.extend(step);
        }
        let added = steps.iter().map(|(name, _)| name.clone()).collect();
        for (name, worker) in verdict.leavers.into_iter().filter_map(|agent| self.registry.worker_on(agent)) {
            change[worker.group as usize] -= 1;

            steps.push((name.clone(), Step::Drain(deadline)));
        }
        self.note_decision(change, verdict.why, Some(verdict.inputs));
        if steps.is_empty() || !self.autoscaler.acts() {
            self.autoscaler.period = Some(period.next(self.now));
            return Steps::new();
        }
        self.autoscaler.booting = added;
        steps
    }
}
