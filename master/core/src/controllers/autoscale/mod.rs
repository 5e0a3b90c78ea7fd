//! The autoscaler. It reviews the workers when something has changed, at a pace that suits the cluster's size.
//!
//! A review stores one kind of step, and the next waits until those are stored. So each sees all that was decided.

mod archiving;
mod period;
mod provider;
mod resizing;
mod templates;
mod upkeep;
mod view;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tender_allocator::Tally;
use tender_policy::autoscale::Policy;
use tender_protocol::messages::Secret;
use tender_protocol::messages::autoscale::{Decision, Group};
use tender_protocol::{FrameworkId, Name, Quantities, Refusal, Time, Waiting};
use tracing::info;

use super::Action;
use crate::cluster::{SessionId, TaskTable, View};
use crate::state::{Command, Registry, WorkerChange, Workers};
use archiving::Archivings;
use period::Period;
use provider::ProviderCalls;
use resizing::WorkerCounts;

pub use archiving::Archiving;
pub use provider::{NewWorker, ProviderCall, ProviderResult, Provisioning};
pub(crate) use templates::SeenWorker;

/// The least pause between reviews.
const LEAST_PAUSE: Duration = Duration::from_millis(20);
/// The pause for each agent and each task, so that reviews take a small part of the leader's time.
const PAUSE_PER_MEMBER: Duration = Duration::from_micros(20);
/// How often a busy cluster is sampled in one period, at most.
const SAMPLES: u32 = 120;
const STEPS_PER_COMMAND: usize = 1000;

/// The changes to workers that a review has decided on.
type Steps = Vec<(Name, WorkerChange)>;

/// The controller of workers.
#[derive(Default)]
pub(crate) struct Autoscaler {
    pub(crate) provisioning: Provisioning,
    policy: Option<Policy>,
    /// Why the stored policy is not in force.
    unusable: Option<String>,
    /// Why the watched file is not in force.
    pub(crate) file_error: Option<String>,
    /// The present cooldown period; `None` while a resize is under way.
    period: Option<Period>,
    /// The workers that the last resize waits for.
    booting: Vec<Name>,
    /// The latest worker of each group to have reported since the policy was applied.
    latest_seen: [Option<SeenWorker>; Group::ALL.len()],
    calls: ProviderCalls,
    archivings: Archivings,
    /// The logs and files that are being read, by the agent's session. Those keep a drained worker a little longer.
    pub(crate) reads: Tally<SessionId>,
    /// Since when each drained worker has had nothing to do.
    quiet_since: BTreeMap<Name, Time>,
    /// What more workers would do for each framework that waits.
    prospects: BTreeMap<FrameworkId, Waiting>,
    /// The frameworks that only the maximums deny a worker, each with the most workers that could suit it.
    capped: BTreeMap<FrameworkId, u64>,
    /// Whether workers are starting, and can be expected to join.
    is_growing: bool,
    decisions: VecDeque<Decision>,
    /// How many commands are on their way to the store.
    unstored: usize,
    /// The workers that the unstored commands stop.
    stopping: BTreeSet<Name>,
    last_review: Time,
    /// The allocator's count of changes at the last review.
    changes_seen: u64,
    /// Whether anything that the allocator does not count has happened since the last review.
    is_stale: bool,
    /// The first timeout of any worker.
    alarm: Option<Time>,
    /// The prefix to propose for workers' names, unless one is settled already.
    prefix: String,
    pub(super) actions: Vec<Action>,
}

impl Autoscaler {
    pub(super) fn new(seed: &Secret) -> Self {
        let random = seed.derive("workers").digest().to_string();
        Autoscaler { prefix: format!("worker-{}-", &random[..6]), ..Autoscaler::default() }
    }

    /// Notes a change that the allocator does not count, such as one in the registry.
    pub(crate) fn review_soon(&mut self) {
        self.is_stale = true;
    }

    /// Whether workers are really started and stopped, as they are not in a dry run.
    fn acts(&self) -> bool {
        self.provisioning.dry_run_reason.is_none()
    }

    /// Says whether that time has come, and otherwise has a review made then.
    fn is_due(&mut self, at: Time, now: Time) -> bool {
        if at > now {
            self.alarm = Some(self.alarm.map_or(at, |alarm| alarm.min(at)));
        }
        at <= now
    }

    /// The command that stores an autoscaling policy, if it is valid. Without one, autoscaling is turned off.
    pub(crate) fn check_policy(&self, text: Option<String>) -> Result<Command, Refusal> {
        if let Some(text) = &text {
            Policy::parse(text).map_err(|error| Refusal::Invalid(format!("{error:#}")))?;
        }
        Ok(Command::SetAutoscale(text, self.prefix.clone()))
    }

    /// Takes up the stored policy, with a new period.
    pub(crate) fn follow_policy(&mut self, view: &View<'_>) {
        let parsed = view.registry.workers.policy.as_deref().map(Policy::parse).transpose();
        self.latest_seen = Default::default();
        self.unusable = parsed.as_ref().err().map(|error| format!("{error:#}"));
        let policy = parsed.unwrap_or_default();
        if policy != self.policy {
            if policy.is_some() {
                info!("an autoscaling policy is in force");
            } else {
                info!("autoscaling is off");
            }
            self.calls.waiting.clear();
            self.policy = policy;
            self.period = None;
            self.is_stale = true;
        }
    }

    /// Notes that one command of a review has been stored.
    pub(crate) fn steps_stored(&mut self) {
        self.unstored = self.unstored.saturating_sub(1);
        if self.unstored == 0 {
            self.stopping.clear();
        }
    }

    /// Refuses a worker whose stop is being stored. It would be given tasks, and lose them a moment later.
    pub(crate) fn check_not_stopping(&self, name: &Name) -> Result<(), Refusal> {
        if self.stopping.contains(name) {
            return Err(Refusal::Unavailable(format!("the worker {name} is about to be stopped")));
        }
        Ok(())
    }

    /// When to review the workers next. `changes` is the allocator's count of its changes.
    pub(crate) fn next_review(&self, registry: &Registry, tasks: &TaskTable, changes: u64) -> Option<Time> {
        let workers = &registry.workers;
        if !workers.is_in_use() || self.unstored > 0 {
            return None;
        }
        let members = registry.agents.len() as u32 + tasks.live_total() as u32;
        let earliest = self.last_review + LEAST_PAUSE.max(PAUSE_PER_MEMBER * members);
        let between_samples = self.policy.as_ref().map_or(Duration::ZERO, |policy| policy.cooldown / SAMPLES);
        let after_change = self.last_review + between_samples.clamp(5 * LEAST_PAUSE, Duration::from_secs(10));
        let reasons = [
            self.is_stale.then_some(earliest),
            self.has_changed_since_review(workers, changes).then_some(after_change.max(earliest)),
            self.alarm.map(|alarm| alarm.max(earliest)),
            self.period.as_ref().and_then(Period::end),
        ];
        reasons.into_iter().flatten().min()
    }

    fn has_policy_or_workers(&self, workers: &Workers) -> bool {
        self.policy.is_some() || !workers.by_name.is_empty()
    }

    fn has_changed_since_review(&self, workers: &Workers, changes: u64) -> bool {
        self.has_policy_or_workers(workers) && changes != self.changes_seen
    }

    /// If a review is due, gives the cluster at its largest, which the allocator must know before that review.
    pub(crate) fn prepare_review(&mut self, view: &View<'_>) -> Option<Quantities> {
        let (workers, changes) = (&view.registry.workers, view.allocator.changes());
        // The listing keeps no deadline, so that a simulation comes to rest. A real leader is woken often enough.
        self.is_stale |= self.calls.is_listing_due(view.now);
        let is_fresh = !self.is_stale && !self.has_changed_since_review(workers, changes);
        // In virtual time an instant takes several rounds, and only its last state counts.
        let is_same_instant = view.now == self.last_review && !is_fresh;
        let due = self.next_review(view.registry, view.tasks, changes)?;
        (due <= view.now || is_same_instant).then(|| self.potential(view))
    }

    /// Reviews the workers, and proposes to store what is to change.
    pub(crate) fn review(&mut self, view: &mut View<'_>) {
        self.is_stale = false;
        self.alarm = None;
        for steps in self.review_workers(view).chunks(STEPS_PER_COMMAND) {
            self.unstored += 1;
            let stops = steps.iter().filter(|(_, step)| matches!(step, WorkerChange::Stop { .. }));
            self.stopping.extend(stops.map(|(name, _)| name.clone()));
            self.actions.push(Action::Store(Command::Scale(steps.into())));
        }
        self.last_review = view.now;
        self.changes_seen = view.allocator.changes();
    }

    fn review_workers(&mut self, view: &mut View<'_>) -> Steps {
        self.calls.waiting.clear();
        self.archivings.prune(view);
        let mut counts = WorkerCounts::of(view);
        let mut sample = self.sample(view, &mut counts);
        self.prospects = std::mem::take(&mut sample.forecast.prospects);
        self.capped = std::mem::take(&mut sample.forecast.capped);
        self.is_growing = sample.starting > 0 && !sample.are_starts_failing;
        let mut steps = self.reconcile_workers(view, &mut counts, &sample.forecast);
        if steps.is_empty() {
            steps = self.restore_minimums(view, &mut counts);
        }
        match &mut self.period {
            Some(period) => period.note(sample, view.now),
            None if steps.is_empty() => self.begin_period(view, sample),
            None => {}
        }
        if steps.is_empty() { self.end_period(view, &mut counts) } else { steps }
    }
}
