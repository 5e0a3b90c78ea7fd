//! What readers see of the autoscaler.

use tender_protocol::messages::autoscale::{AutoscaleView, Group, GroupView, Mode, WorkerState};
use tender_protocol::{FrameworkId, Waiting, limits};

use super::Autoscaler;
use super::resizing::{WorkerCounts, worker_state};
use crate::cluster::View;

impl Autoscaler {
    pub(crate) fn autoscale_view(&self, view: &View<'_>) -> AutoscaleView {
        let workers = &view.registry.workers;
        let counts = WorkerCounts::of(view).by_group;
        let with_state = |(name, worker)| (name, worker, worker_state(view, name, worker));
        let all = workers.by_name.iter().map(with_state);
        let changing = all.filter(|&(.., state)| state != WorkerState::Up).take(limits::PAGE_ROWS);
        let of_group = |group| {
            let (min, max) = self.bounds(group);
            let weight = self.policy.as_ref().map_or(0, |policy| policy.group(group).weight);
            let size = self.worker_size(view, group);
            GroupView { group, min, max, weight, size, workers: counts[group as usize] }
        };
        AutoscaleView {
            mode: match self.policy {
                None => Mode::Off,
                Some(_) if self.acts() => Mode::On,
                Some(_) => Mode::DryRun,
            },
            text: workers.policy.clone().unwrap_or_default(),
            groups: Group::ALL.map(of_group).into(),
            changing: changing.map(|(name, worker, state)| (name.clone(), worker.group, state)).collect(),
            next_decision: self.period.as_ref().map(|period| period.next_end(view.now)),
            decisions: self.decisions.iter().cloned().collect(),
            warnings: self.warnings(view),
            worker_prefix: workers.prefix.clone(),
        }
    }

    /// Why a framework waits, in the light of the workers that can be added.
    pub(crate) fn explain(&self, id: FrameworkId, waiting: Waiting) -> Waiting {
        let grows =
            self.acts() && self.policy.as_ref().is_some_and(|policy| policy.up.factor.rounded_up(1) > 0);
        if !grows {
            return waiting;
        }
        match (self.prospects.get(&id), &waiting) {
            (Some(prospect), Waiting::NoAgents) => prospect.clone(),
            (Some(Waiting::ForWorkers), Waiting::Draining(_) | Waiting::AgentFault { .. }) => {
                Waiting::ForWorkers
            }
            (Some(Waiting::ForWorkers), _) if waiting.needs_another_agent() => Waiting::ForWorkers,
            // Until workers really come, the end of another task is the nearer hope. A service acts on that.
            (Some(Waiting::ForWorkers), _) if self.is_growing && is_for_room(&waiting) => Waiting::ForWorkers,
            _ => match self.capped.get(&id) {
                Some(&workers) if is_for_room(&waiting) => {
                    Waiting::AtMostWorkers { workers, otherwise: Box::new(waiting) }
                }
                _ => waiting,
            },
        }
    }

    fn warnings(&self, view: &View<'_>) -> Vec<String> {
        let registry = view.registry;
        let mut warnings = Vec::new();
        if let Some(why) = &self.file_error {
            warnings.push(format!("the watched file is bad, and is not applied: {why}"));
        }
        if let Some(why) = &self.unusable {
            warnings.push(format!("the stored policy cannot be used: {why}"));
        }
        if let Some(why) = self.provisioning.dry_run_reason
            && self.has_policy_or_workers(&registry.workers)
        {
            warnings.push(format!("nothing is started or stopped, as {why}"));
        }
        warnings.extend(Group::ALL.into_iter().filter_map(|group| self.template_warning(view, group)));
        let with_volumes = registry.volumes.by_id.values().map(|volume| volume.agent);
        let mut lost = with_volumes.filter(|&id| registry.is_unreachable(id));
        if let Some((name, _)) = lost.find_map(|id| registry.worker_on(id)) {
            warnings.push(format!(
                "{name} is unreachable, and kept for its volumes; bring it back, or run `tender gone {name} --forget-volumes`"
            ));
        }
        warnings.extend(self.calls.errors.values().cloned());
        warnings.extend(self.archivings.warnings().take(limits::PAGE_ROWS));
        if self.calls.backoff.until > view.now {
            let until = humantime::format_rfc3339_seconds(self.calls.backoff.until.into());
            warnings.push(format!("after a failed start, no worker is started before {until}"));
        }
        warnings
    }
}

/// Whether some agent suits the framework, and the wait is for room there.
fn is_for_room(waiting: &Waiting) -> bool {
    matches!(
        waiting,
        Waiting::Busy { .. }
            | Waiting::Gathering { .. }
            | Waiting::GangIncomplete { .. }
            | Waiting::TopologyIncomplete { .. }
            | Waiting::GpuOfAnotherUser(_)
            | Waiting::HeldForAnother { .. }
            | Waiting::NothingToPreempt { .. }
            | Waiting::NewerAgentsBusy { .. }
    )
}
