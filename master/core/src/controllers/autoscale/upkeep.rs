//! Seeing each worker through its life: started, joined, drained or lost, stopped, and forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_allocator::{Forecast, Tally};
use tender_protocol::messages::autoscale::{Group, WorkerState};
use tender_protocol::{AgentId, Constraint, Name, Time};
use tracing::warn;

use super::counts::WorkerCounts;
use super::provider::{NewWorker, ProviderCall};
use super::provider_calls::Answer;
use super::{Autoscaler, Steps};
use crate::cluster::{SessionId, View};
use crate::state::{Stage, Worker, WorkerChange};

/// How long a drained worker must have been quiet. A scheduler reads a task's output after it has heard of its end.
const LINGER: Duration = Duration::from_secs(2);
/// How long after its drain's deadline a worker is stopped, whatever it still does.
const OVERTIME: Duration = Duration::from_secs(60);

/// What keeps a drained worker for a little longer.
#[derive(Default)]
pub(super) struct Leaving {
    /// The logs and files that are being read, by the agent's session.
    pub(super) reads: Tally<SessionId>,
    quiet_since: BTreeMap<Name, Time>,
}

/// What is to become of one worker.
enum Finding {
    TakeBack(&'static str),
    Stop { is_replaced: bool },
    Forget,
}

impl Autoscaler {
    pub(super) fn keep_up(
        &mut self,
        view: &View<'_>,
        census: &mut WorkerCounts,
        forecast: &Forecast,
    ) -> Steps {
        self.make_rounds(view);
        let mut steps = self.adopt_strays(view);
        if !self.acts() || !steps.is_empty() {
            return steps;
        }
        let recalled = BTreeSet::from_iter(&forecast.recalled);
        let mut quiet_since = std::mem::take(&mut self.leaving.quiet_since);
        let mut gains = BTreeMap::<&str, [i64; 2]>::new();
        for (name, worker @ Worker { group, stage }) in view.registry.workers.by_name.clone() {
            let finding = match (stage, view.registry.agent_named(&name)) {
                (Stage::Starting(_), _) => {
                    self.tend_start(view, &name, worker, census, !forecast.pending.is_empty())
                }
                (Stage::Stopping { .. }, _) => self.tend_stop(view, &name),
                (_, None) => Some(Finding::Stop { is_replaced: false }),
                (Stage::Draining, Some(id)) if recalled.contains(&id) => {
                    Some(Finding::TakeBack("taken back from draining, as demand has returned"))
                }
                (Stage::Draining, Some(id)) if self.is_kept(view, id) => {
                    Some(Finding::TakeBack("taken back from draining, for a volume or a reservation"))
                }
                (_, Some(id)) => self.tend_joined(view, &name, worker, id, quiet_since.remove(&name)),
            };
            let (step, heir) = match finding {
                None => continue,
                Some(Finding::TakeBack(why)) => {
                    gains.entry(why).or_default()[group as usize] += 1;
                    (WorkerChange::TakeBack, None)
                }
                Some(Finding::Stop { is_replaced }) => {
                    *census.count(group, self.worker_state(view, &name, &worker)) -= 1;
                    *census.count(group, WorkerState::Stopping) += 1;
                    let heir = is_replaced.then(|| self.add_worker(view, group, census)).flatten();
                    (WorkerChange::Stop { from: stage, has_heir: is_replaced && heir.is_none() }, heir)
                }
                Some(Finding::Forget) => {
                    *census.count(group, WorkerState::Stopping) -= 1;
                    let has_heir = stage == Stage::Stopping { has_heir: true };
                    (WorkerChange::Forget, has_heir.then(|| self.add_worker(view, group, census)).flatten())
                }
            };
            if heir.is_some() {
                gains.entry("in place of one that has vanished or not started").or_default()
                    [group as usize] += 1;
            }
            steps.extend([(name, step)].into_iter().chain(heir));
        }
        for (why, change) in gains {
            self.note_decision(view, change, why.into(), None);
        }
        steps
    }

    /// A machine can outlive its entry through a restore, or by appearing after its start was given up.
    fn adopt_strays(&mut self, view: &View<'_>) -> Steps {
        let adopt = |name: Name| {
            let agent = view.registry.agent_named(&name).map(|id| &view.registry.agents[&id].info);
            let is_secondary =
                agent.is_some_and(|it| !Constraint::not_preemptible().admits(&it.name, &it.attributes));
            let stage = if agent.is_some() { Stage::Up } else { Stage::Stopping { has_heir: false } };
            warn!("the provider has {name}, which was not in the books");
            (name, WorkerChange::Add(Worker { group: Group::ALL[usize::from(is_secondary)], stage }))
        };
        std::mem::take(&mut self.orders.strays).into_iter().map(adopt).collect()
    }

    fn tend_start(
        &mut self,
        view: &View<'_>,
        name: &Name,
        worker: Worker,
        census: &WorkerCounts,
        is_needed: bool,
    ) -> Option<Finding> {
        let (orders, group) = (&self.orders, worker.group);
        let (answer, rest_ends) = (orders.answers.get(name).copied(), orders.rest.until);
        match answer {
            None if orders.has_listed && !orders.open.contains(name) => {
                let (declaration, is_allowed) =
                    (self.declaration(group), census.serving(group) <= self.bounds(group).1);
                if !is_allowed || worker.stage != Stage::Starting(declaration.digest()) {
                    // The policy has changed since it was decided on.
                    return Some(Finding::Stop { is_replaced: is_allowed });
                }
                if self.is_due(rest_ends, view.now) {
                    self.order(
                        name,
                        ProviderCall::Start(NewWorker { name: name.clone(), group, declaration }),
                    );
                }
                None
            }
            Some(Answer::Started(deadline)) if self.is_due(deadline, view.now) => {
                let timeout = humantime::format_duration(self.provisioning.boot_timeout);
                self.start_failed(view, format!("{name} has not joined within --boot-timeout {timeout}"));
                Some(Finding::Stop { is_replaced: is_needed })
            }
            Some(Answer::NotStarted) => Some(Finding::Stop { is_replaced: is_needed }),
            _ => None,
        }
    }

    fn tend_stop(&mut self, view: &View<'_>, name: &Name) -> Option<Finding> {
        match self.orders.answers.get(name).copied() {
            Some(Answer::Stopped) => {
                return self.orders.answers.remove(name).and(Some(Finding::Forget));
            }
            Some(Answer::NotStopped(rest)) if !self.is_due(rest.until, view.now) => {}
            _ => self.order(name, ProviderCall::Stop(name.clone())),
        }
        None
    }

    fn tend_joined(
        &mut self,
        view: &View<'_>,
        name: &Name,
        worker: Worker,
        id: AgentId,
        quiet_since: Option<Time>,
    ) -> Option<Finding> {
        let answer = self.orders.answers.remove(name);
        if matches!(answer, Some(Answer::Started(_))) {
            self.start_succeeded();
        }
        let has_vanished = answer == Some(Answer::Vanished) && view.agents.session(id).is_none();
        // A framework may have asked to wait for its tasks there.
        let is_given_up = view.registry.is_unreachable(id) && view.tasks.open_on(id).next().is_none();
        let may_go = self.worker_state(view, name, &worker) != WorkerState::Held
            && view.registry.agents[&id].kept.volumes.is_empty()
            && !view.is_returning(id);
        if may_go && (has_vanished || is_given_up) {
            warn!("the worker {name} has vanished");
            return Some(Finding::Stop { is_replaced: worker.stage == Stage::Up });
        }
        let has_drained = worker.stage == Stage::Draining && self.has_drained(view, name, id, quiet_since);
        has_drained.then_some(Finding::Stop { is_replaced: false })
    }

    fn has_drained(&mut self, view: &View<'_>, name: &Name, id: AgentId, quiet_since: Option<Time>) -> bool {
        let Some(drain) = view.drain_view(id).filter(|_| !view.agents.is_recovering()) else { return false };
        if self.is_due(drain.deadline + OVERTIME, view.now) {
            return true;
        }
        let is_read = view.agents.session(id).is_some_and(|session| self.leaving.reads.get(&session) > 0);
        if drain.is_done && !is_read && view.tasks.open_on(id).next().is_none() {
            let since = quiet_since.unwrap_or(view.now);
            self.leaving.quiet_since.insert(name.clone(), since);
            return self.is_due(since + LINGER, view.now);
        }
        // Nothing tells of the last acknowledgement.
        drain.is_done && self.is_due(view.now + LINGER, view.now)
    }
}
