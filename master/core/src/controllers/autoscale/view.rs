//! What readers see of the autoscaler.

use tender_protocol::messages::autoscale::{AutoscaleView, Group, GroupView, Mode, WorkerState};
use tender_protocol::{FrameworkId, Time, Waiting, limits};

use super::Autoscaler;
use crate::cluster::View;

impl Autoscaler {
    pub(crate) fn autoscale_view(&self, view: &View<'_>) -> AutoscaleView {
        let workers = &view.registry.workers;
        let counts = self.census(view).counts;
        let all = workers
            .by_name
            .iter()
            .map(|(name, worker)| (name, worker.group, self.worker_state(view, name, worker)));
        let changing = all.filter(|&(.., state)| state != WorkerState::Up).take(limits::PAGE_ROWS);
        let of_group = |group| {
            let ((min, max), weight) =
                (self.bounds(group), self.policy.as_ref().map_or(0, |it| it.group(group).weight));
            GroupView {
                group,
                min,
                max,
                weight,
                size: self.worker_size(view, group),
                workers: counts[group as usize],
            }
        };
        AutoscaleView {
            mode: match self.policy {
                None => Mode::Off,
                Some(_) if self.acts() => Mode::On,
                Some(_) => Mode::DryRun,
            },
            text: workers.policy.clone().unwrap_or_default(),
            groups: Group::ALL.map(of_group).into(),
            changing: changing.map(|(name, group, state)| (name.clone(), group, state)).collect(),
            next_decision: self.period.as_ref().map(|period| period.next_end(view.now)),
            decisions: self.journal.iter().cloned().collect(),
            warnings: self.autoscale_warnings(view),
        }
    }

    /// That no agent suits is not the whole story where workers can be added.
    pub(crate) fn why_with_workers(&self, id: FrameworkId, waiting: Waiting) -> Waiting {
        let grows =
            self.acts() && self.policy.as_ref().is_some_and(|policy| policy.up.factor.rounded_up(1) > 0);
        match (self.prospects.get(&id).filter(|_| grows), &waiting) {
            (Some(prospect), Waiting::NoAgents) => prospect.clone(),
            (Some(Waiting::ForWorkers), Waiting::Draining(_) | Waiting::AgentFault { .. }) => {
                Waiting::ForWorkers
            }
            (Some(Waiting::ForWorkers), _) if waiting.needs_another_agent() => Waiting::ForWorkers,
            _ => waiting,
        }
    }

    fn autoscale_warnings(&self, view: &View<'_>) -> Vec<String> {
        let hindrance =
            self.provisioning.hindrance.filter(|_| self.has_policy_or_workers(&view.registry.workers));
        let doubts = Group::ALL.into_iter().filter_map(|group| self.doubt_about_size(view, group));
        let with_volumes = view.registry.volumes.by_id.values().map(|volume| volume.agent);
        let lost = with_volumes.filter(|&id| view.registry.is_unreachable(id)).find_map(|id| view.registry.worker_on(id)).map(|(name, _)| {
    format!("{name} is unreachable, and kept for its volumes; bring it back, or run `tender gone {name} --forget-volumes`")
});
        let rest = Some(self.orders.rest.until).filter(|&until| until > view.now).map(|until: Time| {
            format!(
                "after a failed start, no worker is started before {}",
                humantime::format_rfc3339_seconds(until.into())
            )
        });
        let file_error =
            self.file_error.iter().map(|why| format!("the watched file is bad, and is not applied: {why}"));
        let hindrance = hindrance.map(|why| format!("nothing is started or stopped, as {why}"));
        let of_provider = self.orders.troubles.values().cloned().chain(rest);
        file_error
            .chain(self.unusable.clone())
            .chain(hindrance)
            .chain(doubts)
            .chain(lost)
            .chain(of_provider)
            .collect()
    }
}
