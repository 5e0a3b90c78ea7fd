//! The autoscaler. It reviews the workers when something has changed, at a pace that suits the cluster's size.
//!
//! A review stores one kind of step, and the next waits until those are stored. So each sees all that was decided.

mod census;
mod journal;
mod orders;
mod period;
mod provider;
mod resizing;
mod templates;
mod upkeep;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_policy::autoscale::Policy;
use tender_protocol::messages::autoscale::Group;
use tender_protocol::{AgentId, FrameworkId, Name, Refusal, Time, Version, Waiting};
use tracing::info;

use super::{Core, Waiter};
use crate::leader::autoscale::period::Period;
use crate::state::{Command, Step};
use journal::Journal;
use orders::Orders;
use upkeep::Leaving;

pub use provider::{NewWorker, Order, Outcome, Provisioning};

/// Between reviews, and further for each agent and each task, so that they take a small part of the leader's time.
const LEAST_PAUSE: Duration = Duration::from_millis(20);
const PAUSE_PER_MEMBER: Duration = Duration::from_micros(20);
/// How often a busy cluster is sampled in one period, at most.
const SAMPLES: u32 = 120;
const STEPS_PER_COMMAND: usize = 1000;

type Steps = Vec<(Name, Step)>;

#[derive(Default)]
pub(super) struct Autoscaler {
    provisioning: Provisioning,
    policy: Option<Policy>,
    /// Why the stored policy, or a watched file, is not in force.
    unusable: Option<String>,
    pub(super) file_error: Option<String>,
    /// None while a resize is under way.
    period: Option<Period>,
    /// The workers that the last resize waits for.
    booting: Vec<Name>,
    /// The latest worker of each group to have reported since the policy was applied, and its version.
    latest_seen: [Option<(AgentId, Version)>; Group::ALL.len()],
    orders: Orders,
    pub(super) leaving: Leaving,
    prospects: BTreeMap<FrameworkId, Waiting>,
    journal: Journal,
    /// Commands that are on their way to the store.
    unstored: usize,
    /// The workers that those stop.
    condemned: BTreeSet<Name>,
    last_review: Time,
    /// The allocator's count of changes at that time.
    changes_seen: u64,
    /// Whether anything else has happened since.
    pub(super) is_stale: bool,
    /// The first timeout of any worker.
    alarm: Option<Time>,
}

impl Autoscaler {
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
}

impl Core {
    pub fn set_provisioning(&mut self, provisioning: Provisioning) {
        self.autoscaler.provisioning = provisioning;
    }

    pub(super) fn check_autoscale(&self, text: Option<String>) -> Result<Command, Refusal> {
        text.as_deref()
            .map(Policy::parse)
            .transpose()
            .map_err(|error| Refusal::Invalid(format!("{error:#}")))?;
        let random = self.drivers.seed.derive("workers").digest().to_string();
        Ok(Command::SetAutoscale(text, format!("worker-{}-", &random[..6])))
    }

    /// Takes up the stored policy, with a new period.
    pub(super) fn follow_autoscale(&mut self) {
        let parsed = self.registry.workers.policy.as_deref().map(Policy::parse).transpose();
        let scaler = &mut self.autoscaler;
        scaler.latest_seen = Default::default();
        scaler.unusable =
            parsed.as_ref().err().map(|error| format!("the stored policy cannot be used: {error:#}"));
        let policy = parsed.unwrap_or_default();
        if policy != scaler.policy {
            info!(
                "{}",
                if policy.is_some() { "an autoscaling policy is in force" } else { "autoscaling is off" }
            );
            scaler.orders.waiting.clear();
            (scaler.policy, scaler.period, scaler.is_stale) = (policy, None, true);
        }
    }

    pub(super) fn steps_stored(&mut self) {
        self.autoscaler.unstored = self.autoscaler.unstored.saturating_sub(1);
        if self.autoscaler.unstored == 0 {
            self.autoscaler.condemned.clear();
        }
    }

    /// A worker that came back just then would be given tasks, and lose them a moment later.
    pub(super) fn check_not_condemned(&self, name: &Name) -> Result<(), Refusal> {
        if self.autoscaler.condemned.contains(name) {
            return Err(Refusal::Unavailable(format!("the worker {name} is about to be stopped")));
        }
        Ok(())
    }

    pub(super) fn next_review(&self) -> Option<Time> {
        let scaler = &self.autoscaler;
        if !self.registry.workers.is_in_use() || scaler.unstored > 0 {
            return None;
        }
        let members = self.agents.len() as u32 + self.tasks.live_total() as u32;
        let earliest = scaler.last_review + LEAST_PAUSE.max(PAUSE_PER_MEMBER * members);
        let between_samples =
            scaler.policy.as_ref().map_or(Duration::ZERO, |policy| policy.cooldown / SAMPLES);
        let after_change =
            scaler.last_review + between_samples.clamp(5 * LEAST_PAUSE, Duration::from_secs(10));
        let reasons = [
            scaler.is_stale.then_some(earliest),
            self.has_changed_since_review().then_some(after_change.max(earliest)),
            scaler.alarm.map(|alarm| alarm.max(earliest)),
            scaler.period.as_ref().and_then(Period::end),
        ];
        reasons.into_iter().flatten().min()
    }

    fn has_policy_or_workers(&self) -> bool {
        self.autoscaler.policy.is_some() || !self.registry.workers.by_name.is_empty()
    }

    fn has_changed_since_review(&self) -> bool {
        self.has_policy_or_workers() && self.allocator.changes() != self.autoscaler.changes_seen
    }

    pub(super) fn tend_workers(&mut self) {
        // This keeps no deadline, so that a simulation comes to rest. A real leader is woken often enough.
        self.autoscaler.is_stale |= self.autoscaler.orders.is_time_for_rounds(self.now);
        let is_fresh = !self.autoscaler.is_stale && !self.has_changed_since_review();
        // In virtual time an instant takes several rounds, and only its last state counts.
        let is_same_instant = self.now == self.autoscaler.last_review && !is_fresh;
        if self.next_review().is_some_and(|due| due <= self.now || is_same_instant) {
            (self.autoscaler.is_stale, self.autoscaler.alarm) = (false, None);
            for steps in self.review_workers().chunks(STEPS_PER_COMMAND) {
                self.autoscaler.unstored += 1;
                let stops = steps.iter().filter(|(_, step)| matches!(step, Step::Stop { .. }));
                self.autoscaler.condemned.extend(stops.map(|(name, _)| name.clone()));
                self.store(Command::Scale(steps.into()), Waiter::Nobody);
            }
            (self.autoscaler.last_review, self.autoscaler.changes_seen) =
                (self.now, self.allocator.changes());
        }
    }

    fn review_workers(&mut self) -> Steps {
        self.autoscaler.orders.waiting.clear();
        let (mut census, potential) = (self.census(), self.potential());
        self.allocator.set_potential(potential);
        let mut sample = self.sample(&mut census);
        self.autoscaler.prospects = std::mem::take(&mut sample.forecast.prospects);
        let mut steps = self.keep_up(&mut census, &sample.forecast);
        if steps.is_empty() {
            steps = self.restore_minimums(&mut census);
        }
        match &mut self.autoscaler.period {
            Some(period) => period.note(sample, self.now),
            None if steps.is_empty() => self.begin_period(sample),
            None => {}
        }
        if steps.is_empty() { self.end_period(&mut census) } else { steps }
    }
}
