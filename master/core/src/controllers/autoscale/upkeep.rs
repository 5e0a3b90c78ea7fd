//! Seeing each worker through its life: started, joined, drained or lost, stopped, and forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_allocator::Forecast;
use tender_protocol::messages::autoscale::{Group, WorkerState};
use tender_protocol::{AgentId, Constraint, Name, Time};
use tracing::warn;

use super::provider::{Answer, NewWorker, ProviderCall};
use super::resizing::{WorkerCounts, worker_state};
use super::{Autoscaler, Steps};
use crate::cluster::View;
use crate::state::{Stage, Worker, WorkerChange};

/// How long a drained worker must have been quiet. A scheduler reads a task's output after it has heard of its end.
const LINGER: Duration = Duration::from_secs(2);
/// How long after its drain's deadline a worker is stopped, whatever it still does.
const OVERTIME: Duration = Duration::from_secs(60);

/// What is to become of one worker.
enum Finding {
    TakeBack(&'static str),
    Stop { is_replaced: bool },
    Forget,
}

impl Autoscaler {
    /// Moves each worker on in its life, and replaces those that have failed.
    pub(super) fn reconcile_workers(
        &mut self,
        view: &View<'_>,
        counts: &mut WorkerCounts,
        forecast: &Forecast,
    ) -> Steps {
        self.list_workers_if_due(view);
        let mut steps = self.adopt_strays(view);
        if !self.acts() || !steps.is_empty() {
            return steps;
        }
        let recalled = BTreeSet::from_iter(&forecast.recalled);
        let mut quiet_since = std::mem::take(&mut self.quiet_since);
        let mut gains = BTreeMap::<&str, [i64; 2]>::new();
        let mut short = forecast.lacking.saturating_add(forecast.out_of_reach);
        for (name, worker @ Worker { group, stage }) in view.registry.workers.by_name.clone() {
            let finding = match (stage, view.registry.agent_named(&name)) {
                (Stage::Starting(_), _) => {
                    let starting = *counts.count(group, WorkerState::Starting);
                    let is_needed = starting <= forecast.needed_starts[group as usize];
                    self.reconcile_start(view, &name, worker, counts, is_needed)
                }
                (Stage::Stopping { .. }, _) => self.reconcile_stop(view, &name),
                (_, None) => Some(Finding::Stop { is_replaced: false }),
                (Stage::Draining, Some(id)) if recalled.contains(&id) => {
                    Some(Finding::TakeBack("taken back from draining, as demand has returned"))
                }
                (Stage::Draining, Some(id)) if !view.registry.agents[&id].reserved.is_empty() => {
                    Some(Finding::TakeBack("taken back from draining, for a volume or a reservation"))
                }
                (_, Some(id)) => self.reconcile_joined(view, &name, worker, id, quiet_since.remove(&name)),
            };
            let (step, replacement) = match finding {
                None => continue,
                Some(Finding::TakeBack(why)) => {
                    gains.entry(why).or_default()[group as usize] += 1;
                    (WorkerChange::TakeBack, None)
                }
                Some(Finding::Stop { is_replaced }) => {
                    if matches!(stage, Stage::Starting(_)) {
                        self.calls.never_joined.insert(name.clone());
                    }
                    *counts.count(group, worker_state(view, &name, &worker)) -= 1;
                    *counts.count(group, WorkerState::Stopping) += 1;
                    let replacement = is_replaced.then(|| self.add_worker(view, group, counts)).flatten();
                    let is_replaced_later = is_replaced && replacement.is_none();
                    (WorkerChange::Stop { from: stage, is_replaced_later }, replacement)
                }
                Some(Finding::Forget) => {
                    *counts.count(group, WorkerState::Stopping) -= 1;
                    // While a failed start was being cleared away, a decision may have made up for it.
                    let never_joined = self.calls.never_joined.remove(&name);
                    let is_wanted = !never_joined || short > 0;
                    let is_replaced = stage == Stage::Stopping { is_replaced_later: true } && is_wanted;
                    short = short.saturating_sub(is_replaced.into());
                    (
                        WorkerChange::Forget,
                        is_replaced.then(|| self.add_worker(view, group, counts)).flatten(),
                    )
                }
            };
            steps.push((name, step));
            if let Some(replacement) = replacement {
                let why = "in place of one that has vanished or not started";
                gains.entry(why).or_default()[group as usize] += 1;
                steps.push(replacement);
            }
        }
        for (why, change) in gains {
            self.note_decision(view.now, change, why.into(), None);
        }
        steps
    }

    /// Registers the machines that only the provider knows. A machine can outlive its entry through a restore, or by
    /// appearing after its start was given up.
    fn adopt_strays(&mut self, view: &View<'_>) -> Steps {
        let adopt = |name: Name| {
            let agent = view.registry.agent_named(&name).map(|id| &view.registry.agents[&id].info);
            let is_secondary =
                agent.is_some_and(|info| !Constraint::not_preemptible().admits(&info.name, &info.attributes));
            let stage =
                if agent.is_some() { Stage::Up } else { Stage::Stopping { is_replaced_later: false } };
            warn!("the provider lists the worker {name}, of which the master had no record");
            (name, WorkerChange::Add(Worker { group: Group::ALL[usize::from(is_secondary)], stage }))
        };
        std::mem::take(&mut self.calls.strays).into_iter().map(adopt).collect()
    }

    /// Has a worker started, or gives it up if that has failed or is no longer wanted. `is_needed` says that the demand has
    /// a use for every starting worker of the group.
    fn reconcile_start(
        &mut self,
        view: &View<'_>,
        name: &Name,
        worker: Worker,
        counts: &WorkerCounts,
        is_needed: bool,
    ) -> Option<Finding> {
        let (calls, group) = (&self.calls, worker.group);
        match calls.answers.get(name).copied() {
            None if calls.has_listed && !calls.open.contains(name) => {
                let declaration = self.declaration(group);
                let is_allowed = counts.serving(group) <= self.bounds(group).1;
                if !is_allowed || worker.stage != Stage::Starting(declaration.digest()) {
                    // The policy has changed since it was decided on.
                    return Some(Finding::Stop { is_replaced: is_allowed });
                }
                if self.is_due(self.calls.backoff.until, view.now) {
                    let worker = NewWorker { name: name.clone(), group, declaration };
                    self.call(name, ProviderCall::Start(worker));
                } else if !is_needed && counts.serving(group) > self.bounds(group).0 {
                    // The demand has fallen during the backoff.
                    return Some(Finding::Stop { is_replaced: false });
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

    /// Has a worker stopped, again and again until the provider succeeds.
    fn reconcile_stop(&mut self, view: &View<'_>, name: &Name) -> Option<Finding> {
        match self.calls.answers.get(name).copied() {
            Some(Answer::Stopped) => {
                self.calls.answers.remove(name);
                return Some(Finding::Forget);
            }
            Some(Answer::NotStopped(backoff)) if !self.is_due(backoff.until, view.now) => {}
            _ => self.call(name, ProviderCall::Stop(name.clone())),
        }
        None
    }

    /// Finds whether a worker that has joined is to be stopped, as it has vanished or has drained.
    fn reconcile_joined(
        &mut self,
        view: &View<'_>,
        name: &Name,
        worker: Worker,
        id: AgentId,
        quiet_since: Option<Time>,
    ) -> Option<Finding> {
        let answer = self.calls.answers.remove(name);
        if matches!(answer, Some(Answer::Started(_))) {
            self.start_succeeded();
        }
        let has_vanished = answer == Some(Answer::Vanished) && view.agents.session(id).is_none();
        // A framework may have asked to wait for its tasks there.
        let is_given_up = view.registry.is_unreachable(id) && view.tasks.open_on(id).next().is_none();
        let may_go = worker_state(view, name, &worker) != WorkerState::Held
            && view.registry.agents[&id].reserved.volumes.is_empty()
            && !view.is_returning(id);
        if may_go && (has_vanished || is_given_up) {
            warn!("the worker {name} has vanished");
            return Some(Finding::Stop { is_replaced: worker.stage == Stage::Up });
        }
        let has_drained = worker.stage == Stage::Draining && self.has_drained(view, name, id, quiet_since);
        (has_drained && self.secure_output(view, name, id)).then_some(Finding::Stop { is_replaced: false })
    }

    /// Whether a draining worker has been quiet for long enough, or has run out of time.
    fn has_drained(&mut self, view: &View<'_>, name: &Name, id: AgentId, quiet_since: Option<Time>) -> bool {
        let Some(drain) = view.drain_view(id).filter(|_| !view.agents.is_recovering()) else { return false };
        if self.is_due(drain.deadline + OVERTIME, view.now) {
            return true;
        }
        let is_read = view.agents.session(id).is_some_and(|session| self.reads.get(&session) > 0);
        if drain.is_done && !is_read && view.tasks.open_on(id).next().is_none() {
            let since = quiet_since.unwrap_or(view.now);
            self.quiet_since.insert(name.clone(), since);
            return self.is_due(since + LINGER, view.now);
        }
        // Nothing tells of the last acknowledgement.
        drain.is_done && self.is_due(view.now + LINGER, view.now)
    }
}
