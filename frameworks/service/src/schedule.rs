//! The service's scheduler: it tells the plan what happens, and carries out its actions.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use tender_framework_base::say;
use tender_sdk::{Event, Events, Health, Inheritance, Reason, Scheduler, Status, TaskState};

use super::placement::{Placed, Placer, index_and_version, replica_name};
use super::plan::{Condition, Plan, Replica, Target, Trial};
use super::report::{self, Report};
use super::spec::ServiceSpec;
use super::versions::{Version, VersionState, Versions};

/// How long a decision waits after an event. A decision looks at every replica, so events that come in a burst share
/// one.
const DECISION_DELAY: Duration = Duration::from_millis(20);
/// How soon the master is asked why replicas wait, while no cause is known.
const FIRST_REVIEW: Duration = Duration::from_millis(50);
/// How often the master is asked again once a cause is known.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// How often the master is asked whether a secret has changed.
const SECRETS_INTERVAL: Duration = Duration::from_secs(2);

/// A service in progress, with its connection.
struct ServiceScheduler {
    scheduler: Scheduler,
    events: Events,
    versions: Versions,
    plan: Plan,
    placer: Placer,
    /// Whether a checkpoint is due. Agents keep the ends of replicas until there has been one.
    has_unsaved: bool,
    /// Why a replica of the target last failed, for the report.
    last_failure: Option<String>,
    /// The report that was published last.
    report: Option<Report>,
}

/// Runs a service. It returns only when the framework is no longer this scheduler's, or cannot be.
pub(super) async fn run(
    mut service: ServiceSpec,
    mut files: Vec<PathBuf>,
    (scheduler, mut events, inheritance): (Scheduler, Events, Inheritance),
) -> Result<()> {
    files.sort_by(|one, other| one.file_name().cmp(&other.file_name()));
    for path in files {
        service.template.files.push(scheduler.ship(path).await?);
    }
    if !service.template.secrets.is_empty() {
        // They may have changed since the file was applied.
        service.template.follow_secrets(&scheduler.secrets().await?);
    }
    let running =
        inheritance.tasks.iter().filter(|task| task.state == TaskState::Running && task.health.is_good());
    let indexes: BTreeSet<_> =
        running.filter_map(|task| Some(index_and_version(task.name.as_ref()?.as_str())?.0)).collect();
    let checkpoint = inheritance.checkpoint.as_deref();
    let versions = Versions::apply(checkpoint, service.template, service.retry, indexes.len() as u32)?;
    if let Err(error) = scheduler.keep(versions.files()).await {
        say(format_args!("a later update may be unable to roll back, as the files cannot be kept: {error}"));
    }
    // Replicas are named by their version, so that must be known to any successor first.
    events.checkpoint(versions.encode())?;
    events.checkpointed().await?;

    let mut plan = Plan::new(service.rollout, target_of(versions.target()), Instant::now());
    for task in inheritance.tasks {
        let Some((index, version)) = task.name.and_then(|name| index_and_version(name.as_str())) else {
            scheduler.kill(task.id);
            continue;
        };
        let condition = condition_of(task.state, task.health);
        let has_volumes = !task.resources.volumes().is_empty();
        let launched = Instant::now();
        plan.add(task.id, Replica { index, version, agent: task.agent, has_volumes, launched, condition });
    }
    let placer = Placer::new(scheduler.clone(), service.spread, versions.target())?;
    let run = ServiceScheduler {
        scheduler,
        events,
        versions,
        plan,
        placer,
        has_unsaved: false,
        last_failure: None,
        report: None,
    };
    run.serve().await
}

fn target_of(version: &Version) -> Target {
    Target {
        version: version.number,
        has_volumes: !version.template.volumes.is_empty(),
        predecessors: version.predecessors,
    }
}

fn condition_of(state: TaskState, health: Health) -> Condition {
    match (state, health) {
        (_, Health::Stopping) => Condition::Stopping,
        (TaskState::Running, health) if health.is_good() => Condition::Healthy(Instant::now()),
        _ => Condition::Unready,
    }
}

/// Sleeps until the deadline, or for ever if there is none.
async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

impl ServiceScheduler {
    /// The event loop, which also keeps the times of the next decision and of the next review of a wait.
    async fn serve(mut self) -> Result<()> {
        let mut decision = Some(Instant::now() + DECISION_DELAY);
        let mut review = None;
        let mut secrets_due = self.versions.has_secrets().then(|| Instant::now() + SECRETS_INTERVAL);
        loop {
            let soon = |decision: Option<Instant>| {
                let latest = Instant::now() + DECISION_DELAY;
                Some(decision.map_or(latest, |decision| decision.min(latest)))
            };
            tokio::select! {
                event = self.events.next() => {
                    if self.handle(event?).await? {
                        review = None;
                    }
                    decision = soon(decision);
                }
                () = sleep_until(decision) => decision = self.decide().await?,
                () = sleep_until(secrets_due) => {
                    if self.follow_secrets().await? {
                        decision = soon(decision);
                    }
                    secrets_due = Some(Instant::now() + SECRETS_INTERVAL);
                }
                () = sleep_until(review.filter(|_| self.placer.is_waiting())) => {
                    self.placer.review(self.versions.target()).await?;
                    decision = soon(decision);
                    review = None;
                }
            }
            let interval = if self.placer.cause_of_wait().is_none() { FIRST_REVIEW } else { REVIEW_INTERVAL };
            review = self.placer.is_waiting().then(|| review.unwrap_or(Instant::now() + interval));
        }
    }

    /// Begins an update if a secret has a new value, and says whether it has.
    async fn follow_secrets(&mut self) -> Result<bool> {
        let healthy =
            self.plan.replicas().filter(|replica| replica.is_healthy()).map(|replica| replica.index);
        let running = BTreeSet::from_iter(healthy).len() as u32;
        if !self.versions.follow_secrets(&self.scheduler.secrets().await?, running) {
            return Ok(false);
        }
        say("a secret has changed");
        self.events.checkpoint(self.versions.encode())?;
        self.events.checkpointed().await?;
        self.plan.retarget(target_of(self.versions.target()), Instant::now());
        self.last_failure = None;
        Ok(true)
    }

    /// Handles an event, and says whether it was an offer that the placer used.
    async fn handle(&mut self, event: Event) -> Result<bool> {
        match event {
            Event::Offer(offer) => {
                if let Some(placed) = self.placer.handle_offer(offer, self.versions.target()).await? {
                    self.record(placed);
                    return Ok(true);
                }
            }
            Event::Status(status) => self.update(&status),
            Event::Draining { agent, deadline, .. } => {
                let left = deadline.duration_since(SystemTime::now()).unwrap_or_default();
                self.plan.set_drain(agent, Some(Instant::now() + left));
            }
            Event::DrainUndone(agent) => self.plan.set_drain(agent, None),
            _ => {}
        }
        Ok(false)
    }

    /// Tells the plan what the placer has done.
    fn record(&mut self, placed: Vec<Placed>) {
        let now = Instant::now();
        for outcome in placed {
            match outcome {
                Placed::Launched(index, task, agent) => self.plan.launched(task, index, agent, now),
                Placed::Failed(index, error) => {
                    self.last_failure = Some(format!("{error:#}"));
                    self.plan.back_off(index, now);
                }
            }
        }
    }

    /// Takes in the status of a replica.
    fn update(&mut self, status: &Status) {
        self.has_unsaved |= status.state.is_terminal();
        let Some(&replica) = self.plan.get(status.task) else { return };
        let is_target = replica.version == self.versions.target().number;
        let health = status.reason.as_ref().and_then(Health::after);
        if replica.condition != Condition::Stopping
            && (status.state.is_terminal() || health == Some(Health::Unhealthy))
        {
            say(format_args!("replica {}: {status}", replica_name(replica.index, replica.version)));
        }
        if status.state.is_terminal() {
            let is_failure =
                matches!(status.state, TaskState::Failed | TaskState::Finished | TaskState::Invalid);
            if is_failure && is_target && replica.condition != Condition::Stopping {
                self.last_failure =
                    status.reason.as_ref().map(|reason| format!("{} ended: {reason}", status.task));
            }
            let is_excused = is_target
                && matches!(status.reason, Some(Reason::CannotStart(_)))
                && self.placer.excuse(replica.agent, self.versions.target());
            return self.plan.remove(status.task, is_failure && !is_excused, Instant::now());
        }
        // A replica that has no check is healthy as soon as it runs.
        let is_unchecked =
            self.versions.get(replica.version).is_some_and(|version| version.template.health.is_none());
        if let Some(health) = health.or(is_unchecked.then_some(Health::Unchecked)) {
            self.plan.set_condition(status.task, condition_of(status.state, health));
        }
    }

    /// Carries out the plan's next decision, and says when to decide again if nothing happens.
    async fn decide(&mut self) -> Result<Option<Instant>> {
        let now = Instant::now();
        let mut actions = self.plan.decide(self.placer.lacks_capacity(), now);
        if self.judge() {
            // The plan has a new target, and so decides again. What it had stopped stays stopped.
            let next = self.plan.decide(false, Instant::now());
            actions.stop.extend(next.stop);
            actions.start = next.start;
        }
        for task in actions.stop {
            self.scheduler.kill(task);
        }
        let staying = self.plan.current().map(|replica| replica.agent).collect();
        let failures = self.placer.request(actions.start, staying, self.versions.target()).await?;
        self.record(failures);
        if std::mem::take(&mut self.has_unsaved) {
            self.events.checkpoint(self.versions.encode())?;
        }
        self.publish()?;
        // The deadline counts from the start of this decision, or what has fallen due meanwhile would be missed.
        Ok(self.plan.next_deadline(now))
    }

    /// Ends the trial of a new version, if that is decided. Says whether the target has changed.
    fn judge(&mut self) -> bool {
        let trial = match self.plan.trial(Instant::now()) {
            // Replicas have been stopped for this version, so it does not get the whole timeout.
            Trial::Open if self.plan.has_gaps() && self.placer.is_stuck() => Trial::Overdue,
            trial => trial,
        };
        if *self.versions.state() != VersionState::OnTrial || trial == Trial::Open {
            return false;
        }
        if trial == Trial::Passed {
            self.versions.prove();
        } else if self.versions.has_fallback() {
            self.versions.reject(&self.diagnose(trial).unwrap_or_default());
            self.plan.retarget(target_of(self.versions.target()), Instant::now());
        } else {
            return false;
        }
        self.has_unsaved = true;
        self.last_failure = None;
        trial != Trial::Passed
    }

    /// The best explanation of why the service is not running as it should.
    fn diagnose(&self, trial: Trial) -> Option<String> {
        let waiting = self.placer.cause_of_wait().map(|why| format!("{}{why}", report::WAITING));
        let timeout = humantime::format_duration(self.plan.rollout.timeout);
        let overdue = || format!("no new replica became healthy in {timeout}");
        let failure = self.last_failure.clone();
        match trial {
            Trial::Crashing => failure,
            Trial::Overdue => Some(waiting.or(failure).unwrap_or_else(overdue)),
            Trial::Open | Trial::Passed => waiting.or(failure),
        }
    }

    /// Prints and publishes the service's report, if that has changed.
    fn publish(&mut self) -> Result<()> {
        let healthy = self.plan.replicas().filter(|replica| replica.is_healthy()).count() as u32;
        let current = self.plan.current().filter(|replica| replica.is_healthy()).count() as u32;
        let count = self.plan.rollout.count;
        let trial = self.plan.trial(Instant::now());
        let (state, note) = match self.versions.state() {
            _ if let Some(cause) = self.versions.rollback() => (report::ROLLED_BACK, Some(cause.into())),
            _ if count == 0 && healthy == 0 => (report::RUNNING, None),
            VersionState::Proven if current == count && healthy == count => (report::RUNNING, None),
            VersionState::Proven if healthy < count => (report::DEGRADED, self.diagnose(Trial::Open)),
            VersionState::OnTrial if trial != Trial::Open => (report::FAILING, self.diagnose(trial)),
            VersionState::OnTrial if !self.versions.has_fallback() => {
                (report::STARTING, self.diagnose(trial))
            }
            _ => (report::UPDATING, self.diagnose(Trial::Open)),
        };
        if state == report::RUNNING {
            self.last_failure = None;
        }
        let version = self.versions.target().number;
        let report = Report { state: state.into(), version, count, healthy, current, note };
        if self.report.as_ref() != Some(&report) {
            say(&report);
            self.scheduler.publish(self.report.insert(report).facts())?;
        }
        Ok(())
    }
}
