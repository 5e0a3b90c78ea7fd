//! The provider, which has the machines: what it can do, what it has been asked, and what it has answered.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::time::Duration;

use tender_policy::autoscale::Declaration;
use tender_protocol::messages::autoscale::Group;
use tender_protocol::{Amount, Kind, Name, Offering, Resources, Time, exponential_backoff, limits};
use tracing::{info, warn};

use super::Autoscaler;
use crate::cluster::View;
use crate::controllers::Action;
use crate::state::Stage;

/// What a worker is taken to have of a resource that is neither declared nor yet seen. So one is started, to look.
pub(crate) const UNKNOWN: Amount = Amount::whole(limits::AMOUNT);

/// How often the provider's list is compared with the registry.
const LIST_INTERVAL: Duration = Duration::from_secs(30);
/// The backoff after a failure. It doubles with each further one.
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);

/// What the core knows of the provider.
pub struct Provisioning {
    /// Why nothing is started or stopped, if that is so.
    pub dry_run_reason: Option<&'static str>,
    /// The resources of a worker whose group declares none.
    pub resources: String,
    /// What a worker is expected to have, where its declaration is silent.
    pub detected: Resources,
    /// How long a worker that has been started has to join.
    pub boot_timeout: Duration,
    /// How many calls of the provider may be under way at once.
    pub most_calls: usize,
    /// Whether a worker's logs and results are moved to the masters before it is stopped.
    pub keeps_output: bool,
}

impl Provisioning {
    /// The settings of a provider whose workers have these resources.
    pub fn of(resources: String, boot_timeout: Duration) -> Self {
        Provisioning { dry_run_reason: None, resources, boot_timeout, ..Provisioning::default() }
    }
}

impl Default for Provisioning {
    fn default() -> Self {
        let kinds = [Kind::Cpus, Kind::Mem, Kind::Disk].into_iter();
        Provisioning {
            dry_run_reason: Some("the leading master has no --provider"),
            resources: String::new(),
            detected: kinds.fold(Offering::default_ports(), |all, kind| all.with(kind, UNKNOWN)),
            boot_timeout: Duration::MAX,
            most_calls: 16,
            keeps_output: false,
        }
    }
}

/// A call of the provider. Each must be harmless to repeat.
#[derive(Clone, Debug, PartialEq)]
pub enum ProviderCall {
    /// Have a machine run an agent.
    Start(NewWorker),
    /// Remove whatever there is of this worker.
    Stop(Name),
    /// Name the workers that exist.
    List,
}

/// A worker to be started.
#[derive(Clone, Debug, PartialEq)]
pub struct NewWorker {
    /// The name under which the worker's agent must join.
    pub name: Name,
    /// Which kind of machine the worker is to be.
    pub group: Group,
    /// What the worker's agent is to offer.
    pub declaration: Declaration,
}

/// The names that [`ProviderCall::List`] found, or why a call has failed.
pub type ProviderResult = Result<Vec<Name>, String>;

impl ProviderCall {
    /// The call as the arguments of a provider's program.
    pub fn words(&self) -> Vec<String> {
        match self {
            ProviderCall::Start(worker) => {
                vec!["start".into(), worker.name.to_string(), worker.group.to_string()]
            }
            ProviderCall::Stop(name) => vec!["stop".into(), name.to_string()],
            ProviderCall::List => vec!["list".into()],
        }
    }
}

impl fmt::Display for ProviderCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words().join(" "))
    }
}

/// The calls that are under way or waiting, and what has come of earlier ones.
#[derive(Default)]
pub(super) struct ProviderCalls {
    /// The workers that a call is under way for.
    pub(super) open: BTreeSet<Name>,
    /// The calls that wait for their turn. Each review queues them anew.
    pub(super) waiting: VecDeque<(Name, ProviderCall)>,
    pub(super) answers: BTreeMap<Name, Answer>,
    /// The workers that are being stopped without having joined.
    pub(super) never_joined: BTreeSet<Name>,
    /// The backoff after a failed start, during which no worker is started.
    pub(super) backoff: Backoff,
    /// The workers, and whether each had joined, when the list that is under way was asked for.
    listing: Option<BTreeMap<Name, bool>>,
    /// Whether the provider has listed its workers. Starts wait for that, since an earlier leader may have made them.
    pub(super) has_listed: bool,
    next_listing: Time,
    /// The listed workers that have this cluster's names, and are not in the registry.
    pub(super) strays: Vec<Name>,
    /// The last failure of each kind, until that kind works again.
    pub(super) errors: BTreeMap<&'static str, String>,
}

/// What the provider last said of a worker.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Answer {
    /// The worker has been started, and is to join by this time.
    Started(Time),
    NotStarted,
    /// The worker had joined, and is no longer in the list.
    Vanished,
    Stopped,
    NotStopped(Backoff),
}

/// A pause before the next attempt, which grows with the failures in a row.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Backoff {
    failures: u32,
    pub(super) until: Time,
}

impl Backoff {
    /// The backoff after one more failure. Calls that were made together and fail together count once.
    fn after_failure(self, now: Time) -> Self {
        let length = exponential_backoff(FIRST_BACKOFF, self.failures).min(LONGEST_BACKOFF);
        if now < self.until { self } else { Backoff { failures: self.failures + 1, until: now + length } }
    }
}

impl ProviderCalls {
    /// Whether a start has failed since a worker last joined.
    pub(super) fn are_starts_failing(&self) -> bool {
        self.errors.contains_key("start")
    }

    pub(super) fn is_listing_due(&self, now: Time) -> bool {
        self.listing.is_none() && self.next_listing <= now
    }
}

impl Autoscaler {
    /// Calls the provider for a worker. The call waits its turn if too many are under way.
    pub(super) fn call(&mut self, name: &Name, call: ProviderCall) {
        if !self.calls.open.contains(name) {
            self.calls.waiting.push_back((name.clone(), call));
            self.make_calls();
        }
    }

    fn make_calls(&mut self) {
        let (calls, most) = (&mut self.calls, self.provisioning.most_calls);
        while let Some((name, call)) = calls.waiting.pop_front_if(|_| calls.open.len() < most) {
            calls.open.insert(name);
            self.actions.push(Action::CallProvider(call));
        }
    }

    pub(super) fn list_workers_if_due(&mut self, view: &View<'_>) {
        let workers = &view.registry.workers;
        if self.calls.is_listing_due(view.now) {
            self.calls.next_listing = view.now + LIST_INTERVAL;
            if self.acts() && (workers.policy.is_some() || !workers.by_name.is_empty()) {
                let joined =
                    workers.by_name.iter().map(|(name, worker)| (name.clone(), worker.stage.has_joined()));
                self.calls.listing = Some(joined.collect());
                self.actions.push(Action::CallProvider(ProviderCall::List));
            }
        }
    }

    /// Brings the next listing forward. A worker need not be waited for if the provider knows that it has gone.
    pub(crate) fn list_workers_soon(&mut self, now: Time) {
        self.calls.next_listing = self.calls.next_listing.min(now);
    }

    /// Takes the result of a call.
    pub(crate) fn handle_provided(&mut self, view: &View<'_>, call: ProviderCall, outcome: ProviderResult) {
        let error = outcome.as_ref().err().map(|why| format!("the provider's `{call}` has failed: {why}"));
        let now = view.now;
        self.is_stale = true;
        match call {
            ProviderCall::Start(worker) => {
                let answer = outcome
                    .map_or(Answer::NotStarted, |_| Answer::Started(now + self.provisioning.boot_timeout));
                self.calls.open.remove(&worker.name);
                self.calls.answers.insert(worker.name, answer);
                if let Some(error) = error {
                    self.start_failed(view, error);
                }
            }
            ProviderCall::Stop(name) => {
                let backoff = match self.calls.answers.get(&name) {
                    Some(&Answer::NotStopped(backoff)) => backoff,
                    _ => Backoff::default(),
                };
                let answer = if outcome.is_ok() {
                    info!("the worker {name} has been stopped");
                    Answer::Stopped
                } else {
                    Answer::NotStopped(backoff.after_failure(now))
                };
                self.calls.open.remove(&name);
                self.calls.answers.insert(name, answer);
                self.note_error("stop", error);
            }
            ProviderCall::List => {
                let expected = self.calls.listing.take().unwrap_or_default();
                self.calls.has_listed = true;
                let mismatch = outcome.ok().and_then(|listed| self.compare(view, expected, listed).err());
                self.note_error("list", error.or(mismatch));
            }
        }
        self.make_calls();
    }

    /// Compares the provider's list with the registry, and notes the strays and the workers that have vanished.
    fn compare(
        &mut self,
        view: &View<'_>,
        expected: BTreeMap<Name, bool>,
        listed: Vec<Name>,
    ) -> Result<(), String> {
        let listed = BTreeSet::from_iter(listed);
        let agent = |name| view.registry.agent_named(name);
        let joined = || expected.iter().filter(|&(_, &had_joined)| had_joined).map(|(name, _)| name);
        // A list without any of the workers may be a broken provider's, which must not cost them all.
        let connected = joined().find(|name| agent(name).and_then(|id| view.agents.session(id)).is_some());
        let connected = connected.filter(|_| !joined().any(|name| listed.contains(name)));
        // For the same reason, a new leader first gives the agents their time.
        let missing = joined().filter(|name| {
            !listed.contains(*name) && agent(name).is_some_and(|id| !view.agents.is_awaited(id))
        });
        let workers = &view.registry.workers;
        let deadline = view.now + self.provisioning.boot_timeout;
        let calls = &mut self.calls;
        // A worker's last registration can arrive after it has been stopped and forgotten.
        let unreachable = view.registry.agents.values().filter(|agent| agent.lost.is_some());
        let forgotten =
            unreachable.map(|agent| &agent.info.name).filter(|name| !workers.by_name.contains_key(*name));
        let ours: BTreeSet<_> = listed.iter().chain(forgotten).filter(|name| workers.is_ours(name)).collect();
        for name in ours {
            match workers.by_name.get(name).map(|worker| worker.stage) {
                Some(Stage::Starting(_)) if !calls.open.contains(name) => {
                    calls.answers.entry(name.clone()).or_insert(Answer::Started(deadline));
                }
                // Until the agents are back, it cannot be told whether the worker is in use.
                None if !expected.contains_key(name) && !view.agents.is_recovering() => {
                    calls.strays.push(name.clone());
                }
                _ => {}
            }
        }
        if let Some(name) = connected {
            return Err(format!("the provider's `list` leaves out {name}, which is connected"));
        }
        let is_up = |name: &&Name| workers.by_name.get(*name).is_some_and(|worker| worker.stage.has_joined());
        calls.answers.extend(missing.filter(is_up).map(|name| (name.clone(), Answer::Vanished)));
        Ok(())
    }

    pub(super) fn start_failed(&mut self, view: &View<'_>, why: String) {
        self.calls.backoff = self.calls.backoff.after_failure(view.now);
        self.calls.waiting.retain(|(_, call)| matches!(call, ProviderCall::Stop(_)));
        // The others may be long in coming, and the demand is to be looked at meanwhile.
        self.booting.clear();
        self.note_error("start", Some(why));
    }

    pub(super) fn start_succeeded(&mut self) {
        self.calls.backoff.failures = 0;
        self.note_error("start", None);
    }

    fn note_error(&mut self, kind: &'static str, error: Option<String>) {
        self.calls.errors.remove(kind);
        if let Some(error) = error {
            warn!("{error}");
            self.actions.push(Action::CountProviderFailure);
            self.calls.errors.insert(kind, error);
        }
    }
}
