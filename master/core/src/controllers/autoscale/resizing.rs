//! Keeping the minimums, deciding at the end of each period, and the log of decisions.

use tender_protocol::messages::autoscale::{Decision, Group, Inputs};
use tender_protocol::{Time, limits};
use tracing::info;

use super::counts::WorkerCounts;
use super::period::{Period, Sample};
use super::{Autoscaler, Steps};
use crate::cluster::View;
use crate::state::{Stage, Worker, WorkerChange};

impl Autoscaler {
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
