//! What readers see of the autoscaler.

use tender_protocol::messages::autoscale::{AutoscaleView, Group, GroupView, Mode, WorkerState};
use tender_protocol::{FrameworkId, Time, Waiting, limits};

use crate::leader::Core;

impl Core {
    pub fn autoscale_view(&self) -> AutoscaleView {
        let (scaler, workers) = (&self.autoscaler, &self.registry.workers);
        let counts = self.census().counts;
        let all = workers
            .by_name
            .iter()
            .map(|(name, worker)| (name, worker.group, self.worker_state(name, worker)));
        let changing = all.filter(|&(.., state)| state != WorkerState::Up).take(limits::PAGE_ROWS);
        let view = |group| {
            let ((min, max), weight) =
                (self.bounds(group), scaler.policy.as_ref().map_or(0, |it| it.group(group).weight));
            GroupView {
                group,
                min,
                max,
                weight,
                size: self.worker_size(group),
                workers: counts[group as usize],
            }
        };
        AutoscaleView {
            mode: match scaler.policy {
                None => Mode::Off,
                Some(_) if scaler.acts() => Mode::On,
                Some(_) => Mode::DryRun,
            },
            text: workers.policy.clone().unwrap_or_default(),
            groups: Group::ALL.map(view).into(),
            changing: changing.map(|(name, group, state)| (name.clone(), group, state)).collect(),
            next_decision: scaler.period.as_ref().map(|period| period.next_end(self.now)),
            decisions: scaler.journal.iter().cloned().collect(),
            warnings: self.autoscale_warnings(),
        }
    }

    /// That no agent suits is not the whole story where workers can be added.
    pub(in crate::leader) fn why_with_workers(&self, id: FrameworkId, waiting: Waiting) -> Waiting {
        let scaler = &self.autoscaler;
        let grows =
            scaler.acts() && scaler.policy.as_ref().is_some_and(|policy| policy.up.factor.rounded_up(1) > 0);
        match (scaler.prospects.get(&id).filter(|_| grows), &waiting) {
            (Some(prospect), Waiting::NoAgents) => prospect.clone(),
            (Some(Waiting::ForWorkers), Waiting::Draining(_) | Waiting::AgentFault { .. }) => {
                Waiting::ForWorkers
            }
            (Some(Waiting::ForWorkers), _) if waiting.needs_another_agent() => Waiting::ForWorkers,
            _ => waiting,
        }
    }

    fn autoscale_warnings(&self) -> Vec<String> {
        let scaler = &self.autoscaler;

        let hindrance = scaler.provisioning.hindrance.filter(|_| self.has_policy_or_workers());
        let doubts = Group::ALL.into_iter().filter_map(|group| self.doubt_about_size(group));
        let with_volumes = self.registry.volumes.by_id.values().map(|volume| volume.agent);
        let lost = with_volumes.filter(|&id| self.is_unreachable(id)).find_map(|id| self.registry.worker_on(id)).map(|(name, _)| {
    format!("{name} is unreachable, and kept for its volumes; bring it back, or run `tender gone {name} --forget-volumes`")
});
        let rest = Some(scaler.orders.rest.until).filter(|&until| until > self.now).map(|until: Time| {
            format!(
                "after a failed start, no worker is started before {}",
                humantime::format_rfc3339_seconds(until.into())
            )
        });
        let file_error =
            scaler.file_error.iter().map(|why| format!("the watched file is bad, and is not applied: {why}"));
        let hindrance = hindrance.map(|why| format!("nothing is started or stopped, as {why}"));
        let of_provider = scaler.orders.troubles.values().cloned().chain(rest);
        file_error
            .chain(scaler.unusable.clone())
            .chain(hindrance)
            .chain(doubts)
            .chain(lost)
            .chain(of_provider)
            .collect()
    }
}
