//! Seeing each worker through its life: started, joined, drained or lost, stopped, and forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_allocator::{Forecast, Tally};
use tender_protocol::messages::autoscale::{Group, WorkerState};
use tender_protocol::{AgentId, Constraint, Name, Time};
use tracing::warn;

use super::Steps;
use super::census::Census;
use super::orders::Answer;
use crate::leader::autoscale::{NewWorker, Order};
use crate::leader::{Core, SessionId};
use crate::state::{Stage, Step, Worker};

/// How long a drained worker must have been quiet. A scheduler reads a task's output after it has heard of its end.
const LINGER: Duration = Duration::from_secs(2);
/// How long after its drain's deadline a worker is stopped, whatever it still does.
const OVERTIME: Duration = Duration::from_secs(60);

/// What keeps a drained worker for a little longer.
#[derive(Default)]
pub(in crate::leader) struct Leaving {
    /// The logs and files that are being read, by the agent's session.
    pub(in crate::leader) reads: Tally<SessionId>,
    quiet_since: BTreeMap<Name, Time>,
}

/// What is to become of one worker.
enum Finding {
    TakeBack(&'static str),
    Stop { is_replaced: bool },
    Forget,
}

impl Core {
    pub(super) fn keep_up(&mut self, census: &mut Census, forecast: &Forecast) -> Steps {
        self.make_rounds();
        let mut steps = self.adopt_strays();
        if !self.autoscaler.acts() || !steps.is_empty() {
            return steps;
        }
        let recalled = BTreeSet::from_iter(&forecast.recalled);
        let mut quiet_since = std::mem::take(&mut self.autoscaler.leaving.quiet_since);
        let mut gains = BTreeMap::<&str, [i64; 2]>::new();
        for (name, worker @ Worker { group, stage }) in self.registry.workers.by_name.clone() {
            let finding = match (stage, self.registry.agent_named(&name)) {
                (Stage::Starting(_), _) => {
                    self.tend_start(&name, worker, census, !forecast.pending.is_empty())
                }
                (Stage::Stopping { .. }, _) => self.tend_stop(&name),
                (_, None) => Some(Finding::Stop { is_replaced: false }),
                (Stage::Draining, Some(id)) if recalled.contains(&id) => {
                    Some(Finding::TakeBack("taken back from draining, as demand has returned"))
                }
                (Stage::Draining, Some(id)) if self.is_kept(id) => {
                    Some(Finding::TakeBack("taken back from draining, for a volume or a reservation"))
                }
                (_, Some(id)) => self.tend_joined(&name, worker, id, quiet_since.remove(&name)),
            };
            let (step, heir) = match finding {
                None => continue,
                Some(Finding::TakeBack(why)) => {
                    gains.entry(why).or_default()[group as usize] += 1;
                    (Step::TakeBack, None)
                }
                Some(Finding::Stop { is_replaced }) => {
                    *census.count(group, self.worker_state(&name, &worker)) -= 1;
                    *census.count(group, WorkerState::Stopping) += 1;
                    let heir = is_replaced.then(|| self.add_worker(group, census)).flatten();
                    (Step::Stop { from: stage, has_heir: is_replaced && heir.is_none() }, heir)
                }
                Some(Finding::Forget) => {
                    *census.count(group, WorkerState::Stopping) -= 1;
                    let has_heir = stage == Stage::Stopping { has_heir: true };
                    (Step::Forget, has_heir.then(|| self.add_worker(group, census)).flatten())
                }
            };
            if heir.is_some() {
                gains.entry("in place of one that has vanished or not started").or_default()
                    [group as usize] += 1;
            }
            steps.extend([(name, step)].into_iter().chain(heir));
        }
        gains.into_iter().for_each(|(why, change)| self.note_decision(change, why.into(), None));
        steps
    }

    /// A machine can outlive its entry through a restore, or by appearing after its start was given up.
    fn adopt_strays(&mut self) -> Steps {
        let adopt = |name: Name| {
            let agent = self.registry.agent_named(&name).map(|id| &self.registry.agents[&id].info);
            let is_secondary =
                agent.is_some_and(|it| !Constraint::not_preemptible().admits(&it.name, &it.attributes));
            let stage = if agent.is_some() { Stage::Up } else { Stage::Stopping { has_heir: false } };
            warn!("the provider has {name}, which was not in the books");
            (name, Step::Add(Worker { group: Group::ALL[usize::from(is_secondary)], stage }))
        };
        std::mem::take(&mut self.autoscaler.orders.strays).into_iter().map(adopt).collect()
    }

    fn tend_start(
        &mut self,
        name: &Name,
        worker: Worker,
        census: &Census,
        is_needed: bool,
    ) -> Option<Finding> {
        let (orders, group) = (&self.autoscaler.orders, worker.group);
        let (answer, rest_ends) = (orders.answers.get(name).copied(), orders.rest.until);
        match answer {
            None if orders.has_listed && !orders.open.contains(name) => {
                let (declaration, is_allowed) =
                    (self.declaration(group), census.serving(group) <= self.bounds(group).1);
                if !is_allowed || worker.stage != Stage::Starting(declaration.digest()) {
                    // The policy has changed since it was decided on.
                    return Some(Finding::Stop { is_replaced: is_allowed });
                }
                if self.autoscaler.is_due(rest_ends, self.now) {
                    self.order(name, Order::Start(NewWorker { name: name.clone(), group, declaration }));
                }
                None
            }
            Some(Answer::Started(deadline)) if self.autoscaler.is_due(deadline, self.now) => {
                let timeout = humantime::format_duration(self.autoscaler.provisioning.boot_timeout);
                self.start_failed(format!("{name} has not joined within --boot-timeout {timeout}"));
                Some(Finding::Stop { is_replaced: is_needed })
            }
            Some(Answer::NotStarted) => Some(Finding::Stop { is_replaced: is_needed }),
            _ => None,
        }
    }

    fn tend_stop(&mut self, name: &Name) -> Option<Finding> {
        match self.autoscaler.orders.answers.get(name).copied() {
            Some(Answer::Stopped) => {
                return self.autoscaler.orders.answers.remove(name).and(Some(Finding::Forget));
            }
            Some(Answer::NotStopped(rest)) if !self.autoscaler.is_due(rest.until, self.now) => {}
            _ => self.order(name, Order::Stop(name.clone())),
        }
        None
    }

    fn tend_joined(
        &mut self,
        name: &Name,
        worker: Worker,
        id: AgentId,
        quiet_since: Option<Time>,
    ) -> Option<Finding> {
        let answer = self.autoscaler.orders.answers.remove(name);
        if matches!(answer, Some(Answer::Started(_))) {
            self.start_succeeded();
        }
        let has_vanished = answer == Some(Answer::Vanished) && self.agent_session(id).is_none();
        // A framework may have asked to wait for its tasks there.
        let is_given_up = self.is_unreachable(id) && self.tasks.open_on(id).next().is_none();
        let may_go = self.worker_state(name, &worker) != WorkerState::Held
            && self.registry.agents[&id].kept.volumes.is_empty()
            && !self.is_returning(id);
        if may_go && (has_vanished || is_given_up) {
            warn!("the worker {name} has vanished");
            return Some(Finding::Stop { is_replaced: worker.stage == Stage::Up });
        }
        let has_drained = worker.stage == Stage::Draining && self.has_drained(name, id, quiet_since);
        has_drained.then_some(Finding::Stop { is_replaced: false })
    }

    fn has_drained(&mut self, name: &Name, id: AgentId, quiet_since: Option<Time>) -> bool {
        let Some(drain) = self.drain_view(id).filter(|_| self.awaited.is_empty()) else { return false };
        if self.autoscaler.is_due(drain.deadline + OVERTIME, self.now) {
            return true;
        }
        let is_read =
            self.agent_session(id).is_some_and(|session| self.autoscaler.leaving.reads.get(&session) > 0);
        if drain.is_done && !is_read && self.tasks.open_on(id).next().is_none() {
            let since = quiet_since.unwrap_or(self.now);
            self.autoscaler.leaving.quiet_since.insert(name.clone(), since);
            return self.autoscaler.is_due(since + LINGER, self.now);
        }
        // Nothing tells of the last acknowledgement.
        drain.is_done && self.autoscaler.is_due(self.now + LINGER, self.now)
    }
}
