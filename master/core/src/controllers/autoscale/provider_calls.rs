//! What the provider has been asked, and what it has answered.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tender_protocol::{Name, Time, doubled};
use tracing::{info, warn};

use super::Autoscaler;
use super::provider::{ProviderCall, ProviderResult};
use crate::cluster::View;
use crate::controllers::action::Action;
use crate::state::Stage;

/// How often the provider's list is compared with the books.
const ROUNDS: Duration = Duration::from_secs(30);
/// After a failure. It doubles with each further one.
const FIRST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct ProviderCalls {
    /// The workers that a call is under way for.
    pub(super) open: BTreeSet<Name>,
    /// Each review makes it anew.
    pub(super) waiting: VecDeque<(Name, ProviderCall)>,
    pub(super) answers: BTreeMap<Name, Answer>,
    /// No worker is started during it.
    pub(super) rest: Rest,
    /// The workers, and whether each had joined, when the list that is under way was asked for.
    listing: Option<BTreeMap<Name, bool>>,
    /// Starts wait for that, since an earlier leader may have made them.
    pub(super) has_listed: bool,
    next_rounds: Time,
    /// Those of the list that have this cluster's names, and are not in its books.
    pub(super) strays: Vec<Name>,
    /// The last failure of each kind, until that kind works again.
    pub(super) troubles: BTreeMap<&'static str, String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Answer {
    /// It is to join by then.
    Started(Time),
    NotStarted,
    /// It had joined, and is no longer in the list.
    Vanished,
    Stopped,
    NotStopped(Rest),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Rest {
    failures: u32,
    pub(super) until: Time,
}

impl Rest {
    /// Calls that were made together and fail together count once.
    fn after_failure(self, now: Time) -> Self {
        let length = doubled(FIRST_REST, self.failures).min(LONGEST_REST);
        if now < self.until { self } else { Rest { failures: self.failures + 1, until: now + length } }
    }
}

impl ProviderCalls {
    pub(super) fn is_time_for_rounds(&self, now: Time) -> bool {
        self.listing.is_none() && self.next_rounds <= now
    }
}

impl Autoscaler {
    /// It waits its turn if too many calls are under way.
    pub(super) fn order(&mut self, name: &Name, order: ProviderCall) {
        if !self.orders.open.contains(name) {
            self.orders.waiting.push_back((name.clone(), order));
            self.make_calls();
        }
    }

    fn make_calls(&mut self) {
        let (orders, most) = (&mut self.orders, self.provisioning.most_calls);
        while let Some((name, order)) = orders.waiting.pop_front_if(|_| orders.open.len() < most) {
            orders.open.insert(name);
            self.actions.push(Action::CallProvider(order));
        }
    }

    pub(super) fn make_rounds(&mut self, view: &View<'_>) {
        let (acts, orders, workers) = (self.acts(), &mut self.orders, &view.registry.workers);
        if orders.is_time_for_rounds(view.now) {
            orders.next_rounds = view.now + ROUNDS;
            if acts && (workers.policy.is_some() || !workers.by_name.is_empty()) {
                orders.listing = Some(
                    workers.by_name.iter().map(|(name, it)| (name.clone(), it.stage.has_joined())).collect(),
                );
                self.actions.push(Action::CallProvider(ProviderCall::List));
            }
        }
    }

    /// It need not be waited for if the provider knows that it has gone.
    pub(crate) fn list_workers_soon(&mut self, now: Time) {
        let orders = &mut self.orders;
        orders.next_rounds = orders.next_rounds.min(now);
    }

    pub(crate) fn handle_provided(&mut self, view: &View<'_>, order: ProviderCall, outcome: ProviderResult) {
        let trouble = outcome.as_ref().err().map(|why| format!("the provider's `{order}` has failed: {why}"));
        let now = view.now;
        self.is_stale = true;
        match order {
            ProviderCall::Start(worker) => {
                let answer = outcome
                    .map_or(Answer::NotStarted, |_| Answer::Started(now + self.provisioning.boot_timeout));
                self.orders.open.remove(&worker.name);
                self.orders.answers.insert(worker.name, answer);
                if let Some(trouble) = trouble {
                    self.start_failed(view, trouble);
                }
            }
            ProviderCall::Stop(name) => {
                let rest = match self.orders.answers.get(&name) {
                    Some(&Answer::NotStopped(rest)) => rest,
                    _ => Rest::default(),
                };
                if outcome.is_ok() {
                    info!("the worker {name} has been stopped");
                }
                self.orders.open.remove(&name);
                self.orders.answers.insert(
                    name,
                    outcome.map_or(Answer::NotStopped(rest.after_failure(now)), |_| Answer::Stopped),
                );
                self.note_trouble("stop", trouble);
            }
            ProviderCall::List => {
                let asked = self.orders.listing.take().unwrap_or_default();
                self.orders.has_listed = true;
                let doubt = outcome
                    .ok()
                    .and_then(|listed| self.compare(view, asked, listed.into_iter().collect()).err());
                self.note_trouble("list", trouble.or(doubt));
            }
        }
        self.make_calls();
    }

    fn compare(
        &mut self,
        view: &View<'_>,
        asked: BTreeMap<Name, bool>,
        listed: BTreeSet<Name>,
    ) -> Result<(), String> {
        let agent = |name| view.registry.agent_named(name);
        let joined = || asked.iter().filter(|&(_, &had_joined)| had_joined).map(|(name, _)| name);
        // A list without any of the workers may be a broken provider's, which must not cost them all.
        let witness = joined().find(|name| agent(name).and_then(|id| view.agents.session(id)).is_some());
        let witness = witness.filter(|_| !joined().any(|name| listed.contains(name)));
        // For the same reason, a new leader first gives the agents their time.
        let missing = joined().filter(|name| {
            !listed.contains(*name) && agent(name).is_some_and(|id| !view.agents.is_awaited(id))
        });
        let workers = &view.registry.workers;
        let (orders, deadline) = (&mut self.orders, view.now + self.provisioning.boot_timeout);
        // A worker's last registration can arrive after it has been stopped and forgotten.
        let unreachable = view.registry.agents.values().filter(|agent| agent.lost.is_some());
        let ghosts =
            unreachable.map(|agent| &agent.info.name).filter(|name| !workers.by_name.contains_key(*name));
        for name in
            BTreeSet::from_iter(listed.iter().chain(ghosts)).into_iter().filter(|name| workers.is_ours(name))
        {
            match workers.by_name.get(name).map(|worker| worker.stage) {
                Some(Stage::Starting(_)) if !orders.open.contains(name) => {
                    orders.answers.entry(name.clone()).or_insert(Answer::Started(deadline));
                }
                // Until the agents are back, it cannot be told whether it is at work.
                None if !asked.contains_key(name) && !view.agents.is_recovering() => {
                    orders.strays.push(name.clone());
                }
                _ => {}
            }
        }
        if let Some(name) = witness {
            return Err(format!("the provider's `list` leaves out {name}, which is connected"));
        }
        let is_up = |name: &&Name| workers.by_name.get(*name).is_some_and(|it| it.stage.has_joined());
        orders.answers.extend(missing.filter(is_up).map(|name| (name.clone(), Answer::Vanished)));
        Ok(())
    }

    pub(super) fn start_failed(&mut self, view: &View<'_>, why: String) {
        self.orders.rest = self.orders.rest.after_failure(view.now);
        self.orders.waiting.retain(|(_, order)| matches!(order, ProviderCall::Stop(_)));
        // The others may be long in coming, and the demand is to be looked at meanwhile.
        self.booting.clear();
        self.note_trouble("start", Some(why));
    }

    pub(super) fn start_succeeded(&mut self) {
        self.orders.rest.failures = 0;
        self.note_trouble("start", None);
    }

    fn note_trouble(&mut self, kind: &'static str, trouble: Option<String>) {
        self.orders.troubles.remove(kind);
        if let Some(trouble) = trouble {
            warn!("{trouble}");
            self.actions.push(Action::CountProviderFailure);
            self.orders.troubles.insert(kind, trouble);
        }
    }
}
