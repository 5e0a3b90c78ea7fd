//! The autoscaler. It reviews the workers when something has changed, at a pace that suits the cluster's size.
//!
//! A review stores one kind of step, and the next waits until those are stored. So each sees all that was decided.

mod counts;
mod decisions;
mod period;
mod provider;
mod provider_calls;
mod resizing;
mod templates;
mod upkeep;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_policy::autoscale::Policy;
use tender_protocol::messages::Secret;
use tender_protocol::messages::autoscale::Group;
use tender_protocol::{AgentId, FrameworkId, Name, Quantities, Refusal, Time, Version, Waiting};
use tracing::info;

use super::action::Action;
use crate::cluster::{SessionId, View};
use crate::state::{Command, WorkerChange, Workers};
use decisions::DecisionLog;
use period::Period;
use provider_calls::ProviderCalls;
use upkeep::Leaving;

pub use provider::{NewWorker, ProviderCall, ProviderResult, Provisioning};

/// Between reviews, and further for each agent and each task, so that they take a small part of the leader's time.
const LEAST_PAUSE: Duration = Duration::from_millis(20);
const PAUSE_PER_MEMBER: Duration = Duration::from_micros(20);
/// How often a busy cluster is sampled in one period, at most.
const SAMPLES: u32 = 120;
const STEPS_PER_COMMAND: usize = 1000;

type Steps = Vec<(Name, WorkerChange)>;

#[derive(Default)]
pub(crate) struct Autoscaler {
    provisioning: Provisioning,
    policy: Option<Policy>,
    /// Why the stored policy, or a watched file, is not in force.
    unusable: Option<String>,
    file_error: Option<String>,
    /// None while a resize is under way.
    period: Option<Period>,
    /// The workers that the last resize waits for.
    booting: Vec<Name>,
    /// The latest worker of each group to have reported since the policy was applied, and its version.
    latest_seen: [Option<(AgentId, Version)>; Group::ALL.len()],
    orders: ProviderCalls,
    leaving: Leaving,
    prospects: BTreeMap<FrameworkId, Waiting>,
    journal: DecisionLog,
    /// Commands that are on their way to the store.
    unstored: usize,
    /// The workers that those stop.
    condemned: BTreeSet<Name>,
    last_review: Time,
    /// The allocator's count of changes at that time.
    changes_seen: u64,
    /// Whether anything else has happened since.
    is_stale: bool,
    /// The first timeout of any worker.
    alarm: Option<Time>,
    /// How workers' names are to begin, unless that is settled already.
    prefix: String,
    actions: Vec<Action>,
}

impl Autoscaler {
    pub(super) fn new(seed: &Secret) -> Self {
        let random = seed.derive("workers").digest().to_string();
        Autoscaler { prefix: format!("worker-{}-", &random[..6]), ..Autoscaler::default() }
    }

    pub(super) fn take_actions(&mut self) -> impl Iterator<Item = Action> {
        self.actions.drain(..)
    }

    /// Notes a change that the allocator does not count, such as one in the registry.
    pub(crate) fn review_soon(&mut self) {
        self.is_stale = true;
    }

    /// Notes why a watched file is not in force, or that it is again.
    pub(crate) fn set_file_error(&mut self, error: Option<String>) {
        self.file_error = error;
    }

    /// Keeps a drained worker for as long as a log or a file is being read over its session.
    pub(crate) fn read_began(&mut self, agent: SessionId) {
        self.leaving.reads.add(agent);
    }

    pub(crate) fn read_ended(&mut self, agent: SessionId) {
        self.leaving.reads.remove(agent);
    }

    fn acts(&self) -> bool {
        self.provisioning.hindrance.is_none()
    }

    /// Says whether that time has come, and otherwise has a review made then.
    fn is_due(&mut self, at: Time, now: Time) -> bool {
        if at > now {
            self.alarm = self.alarm.into_iter().chain([at]).min();
        }
        at <= now
    }

    pub(crate) fn set_provisioning(&mut self, provisioning: Provisioning) {
        self.provisioning = provisioning;
    }

    pub(crate) fn check_autoscale(&self, text: Option<String>) -> Result<Command, Refusal> {
        text.as_deref()
            .map(Policy::parse)
            .transpose()
            .map_err(|error| Refusal::Invalid(format!("{error:#}")))?;
        Ok(Command::SetAutoscale(text, self.prefix.clone()))
    }

    /// Takes up the stored policy, with a new period.
    pub(crate) fn follow_autoscale(&mut self, view: &View<'_>) {
        let parsed = view.registry.workers.policy.as_deref().map(Policy::parse).transpose();
        self.latest_seen = Default::default();
        self.unusable =
            parsed.as_ref().err().map(|error| format!("the stored policy cannot be used: {error:#}"));
        let policy = parsed.unwrap_or_default();
        if policy != self.policy {
            info!(
                "{}",
                if policy.is_some() { "an autoscaling policy is in force" } else { "autoscaling is off" }
            );
            self.orders.waiting.clear();
            (self.policy, self.period, self.is_stale) = (policy, None, true);
        }
    }

    pub(crate) fn steps_stored(&mut self) {
        self.unstored = self.unstored.saturating_sub(1);
        if self.unstored == 0 {
            self.condemned.clear();
        }
    }

    /// A worker that came back just then would be given tasks, and lose them a moment later.
    pub(crate) fn check_not_condemned(&self, name: &Name) -> Result<(), Refusal> {
        if self.condemned.contains(name) {
            return Err(Refusal::Unavailable(format!("the worker {name} is about to be stopped")));
        }
        Ok(())
    }

    /// When to review the workers next. `members` counts the agents and the live tasks, and `changes` is the allocator's count.
    pub(crate) fn next_review(&self, workers: &Workers, members: u32, changes: u64) -> Option<Time> {
        if !workers.is_in_use() || self.unstored > 0 {
            return None;
        }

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
        let members = view.agents.len() as u32 + view.tasks.live_total() as u32;
        // This keeps no deadline, so that a simulation comes to rest. A real leader is woken often enough.
        self.is_stale |= self.orders.is_time_for_rounds(view.now);
        let is_fresh = !self.is_stale && !self.has_changed_since_review(workers, changes);
        // In virtual time an instant takes several rounds, and only its last state counts.
        let is_same_instant = view.now == self.last_review && !is_fresh;
        let is_due =
            self.next_review(workers, members, changes).is_some_and(|due| due <= view.now || is_same_instant);
        is_due.then(|| self.potential(view))
    }

    pub(crate) fn review(&mut self, view: &mut View<'_>) {
        (self.is_stale, self.alarm) = (false, None);
        for steps in self.review_workers(view).chunks(STEPS_PER_COMMAND) {
            self.unstored += 1;
            let stops = steps.iter().filter(|(_, step)| matches!(step, WorkerChange::Stop { .. }));
            self.condemned.extend(stops.map(|(name, _)| name.clone()));
            self.actions.push(Action::Store(Command::Scale(steps.into())));
        }
        (self.last_review, self.changes_seen) = (view.now, view.allocator.changes());
    }

    fn review_workers(&mut self, view: &mut View<'_>) -> Steps {
        self.orders.waiting.clear();
        let mut census = self.census(view);
        let mut sample = self.sample(view, &mut census);
        self.prospects = std::mem::take(&mut sample.forecast.prospects);
        let mut steps = self.keep_up(view, &mut census, &sample.forecast);
        if steps.is_empty() {
            steps = self.restore_minimums(view, &mut census);
        }
        match &mut self.period {
            Some(period) => period.note(sample, view.now),
            None if steps.is_empty() => self.begin_period(view, sample),
            None => {}
        }
        if steps.is_empty() { self.end_period(view, &mut census) } else { steps }
    }
}
