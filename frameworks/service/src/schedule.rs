//! The service's scheduler: it tells the plan what happens, and carries out its steps.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use tender_sdk::{Event, Events, Health, Inheritance, Reason, Scheduler, Status, TaskState, Waiting};

use super::placing::{Placed, Placer, copy_name, index_and_version};
use super::plan::{Condition, Copy, Plan, Target, Trial};
use super::report::{self, Report};
use super::say;
use super::spec::{ServiceSpec, Terms};
use super::versions::{Version, VersionState, Versions};

/// A decision looks at every copy, so events that come in a burst share one.
const DECISION_DELAY: Duration = Duration::from_millis(20);
/// How soon, and later how often, the master is asked why copies wait.
const REVIEW_INTERVALS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_millis(500));

struct Run {
    scheduler: Scheduler,
    events: Events,
    terms: Terms,
    versions: Versions,
    plan: Plan,
    placer: Placer,
    /// Agents keep the ends of copies until there has been a checkpoint.
    has_unsaved: bool,
    last_failure: Option<String>,
    report: Option<Report>,
}

/// It returns only when the framework is no longer this scheduler's, or cannot be.
pub(super) async fn run(
    mut service: ServiceSpec,
    mut files: Vec<PathBuf>,
    (scheduler, mut events, inheritance): (Scheduler, Events, Inheritance),
) -> Result<()> {
    files.sort_by(|one, other| one.file_name().cmp(&other.file_name()));
    for path in files {
        service.template.files.push(scheduler.ship(path).await?);
    }
    let running =
        inheritance.tasks.iter().filter(|task| task.state == TaskState::Running && task.health.is_good());
    let indexes: BTreeSet<_> =
        running.filter_map(|task| Some(index_and_version(task.name.as_ref()?.as_str())?.0)).collect();
    let versions = Versions::apply(
        inheritance.checkpoint.as_deref(),
        service.template,
        service.retry,
        indexes.len() as u32,
    )?;
    keep_files(&scheduler, &versions).await;
    // Copies are named by their version, so that must be known to any successor first.
    events.checkpoint(versions.encode())?;
    events.checkpointed().await?;

    let mut plan = Plan::new(service.terms, target_of(versions.target()), Instant::now());
    for task in inheritance.tasks {
        let Some((index, version)) = task.name.and_then(|name| index_and_version(name.as_str())) else {
            scheduler.kill(task.id);
            continue;
        };
        let condition = condition_of(task.state, task.health);
        plan.add(
            task.id,
            Copy {
                index,
                version,
                agent: task.agent,
                has_volumes: !task.resources.volumes().is_empty(),
                launched: Instant::now(),
                condition,
            },
        );
    }
    let placer = Placer::new(scheduler.clone(), service.spread, versions.target())?;
    let (terms, last_failure, report) = (service.terms, None, None);
    Run { scheduler, events, terms, versions, plan, placer, has_unsaved: false, last_failure, report }
        .serve()
        .await
}

async fn keep_files(scheduler: &Scheduler, versions: &Versions) {
    if let Err(error) = scheduler.keep(versions.files()).await {
        say(format_args!("a later update may be unable to roll back, as the files cannot be kept: {error}"));
    }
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

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

impl Run {
    async fn serve(mut self) -> Result<()> {
        let (mut decision, mut review) = (Some(Instant::now() + DECISION_DELAY), None);
        loop {
            let soon = |decision: Option<Instant>| {
                decision.into_iter().chain([Instant::now() + DECISION_DELAY]).min()
            };
            tokio::select! {
                event = self.events.next() => {
                    if self.handle(event?).await? {
                        review = None;
                    }
                    decision = soon(decision);
                }
                () = sleep_until(decision) => {
                    decision = self.decide().await?;
                }
                () = sleep_until(review.filter(|_| self.placer.is_waiting())) => {
                    self.placer.review(self.versions.target()).await?;
                    (decision, review) = (soon(decision), None);
                }
            }
            let interval =
                if self.placer.cause_of_wait().is_none() { REVIEW_INTERVALS.0 } else { REVIEW_INTERVALS.1 };
            review = self.placer.is_waiting().then(|| review.unwrap_or(Instant::now() + interval));
        }
    }

    /// Says whether a copy has been placed.
    async fn handle(&mut self, event: Event) -> Result<bool> {
        match event {
            Event::Offer(offer) => {
                let placed = self.placer.take(offer, self.versions.target()).await?;
                return Ok(placed.map(|placed| self.note(placed)).is_some());
            }
            Event::Status(status) => self.update(&status),
            Event::Draining { agent, .. } => self.plan.set_draining(agent, true),
            Event::DrainUndone(agent) => self.plan.set_draining(agent, false),
            _ => {}
        }
        Ok(false)
    }

    fn note(&mut self, placed: Vec<Placed>) {
        let (Target { version, has_volumes, .. }, now) = (target_of(self.versions.target()), Instant::now());
        for outcome in placed {
            match outcome {
                Placed::Launched(index, task, agent) => {
                    self.plan.add(
                        task,
                        Copy {
                            index,
                            version,
                            agent,
                            has_volumes,
                            launched: now,
                            condition: Condition::Unready,
                        },
                    );
                }
                Placed::Failed(index, error) => {
                    self.last_failure = Some(format!("{error:#}"));
                    self.plan.rest(index, now);
                }
            }
        }
    }

    fn update(&mut self, status: &Status) {
        self.has_unsaved |= status.state.is_terminal();
        let Some(&copy) = self.plan.get(status.task) else { return };
        let is_target = copy.version == self.versions.target().number;
        let health = status.reason.as_ref().and_then(Health::after);
        if copy.condition != Condition::Stopping
            && (status.state.is_terminal() || health == Some(Health::Unhealthy))
        {
            say(format_args!("copy {}: {status}", copy_name(copy.index, copy.version)));
        }
        if status.state.is_terminal() {
            let is_failure =
                matches!(status.state, TaskState::Failed | TaskState::Finished | TaskState::Invalid);
            if is_failure && is_target && copy.condition != Condition::Stopping {
                self.last_failure =
                    status.reason.as_ref().map(|reason| format!("{} ended: {reason}", status.task));
            }
            let is_excused = is_target
                && matches!(status.reason, Some(Reason::CannotStart(_)))
                && self.placer.excuse(copy.agent, self.versions.target());
            return self.plan.remove(status.task, is_failure && !is_excused, Instant::now());
        }
        // A copy that has no check is healthy as soon as it runs.
        let is_unchecked = self.versions.of(copy.version).is_some_and(|it| it.template.health.is_none());
        if let Some(health) = health.or(is_unchecked.then_some(Health::Unchecked)) {
            self.plan.set_condition(status.task, condition_of(status.state, health));
        }
    }

    /// Says when to decide again, if nothing happens.
    async fn decide(&mut self) -> Result<Option<Instant>> {
        let now = Instant::now();
        let mut steps = self.plan.decide(self.placer.lacks_room(), now);
        if self.judge() {
            steps.stop.iter().for_each(|&task| self.scheduler.kill(task));
            steps = self.plan.decide(false, Instant::now());
        }
        steps.stop.iter().for_each(|&task| self.scheduler.kill(task));
        let staying =
            self.plan.copies().filter(|copy| self.plan.is_current(copy)).map(|copy| copy.agent).collect();
        let failures = self.placer.want(steps.start, staying, self.versions.target()).await?;
        self.note(failures);
        if std::mem::take(&mut self.has_unsaved) {
            self.events.checkpoint(self.versions.encode())?;
        }
        // From when it began, or what has fallen due meanwhile would be missed.
        self.publish().map(|()| self.plan.next_deadline(now))
    }

    /// Ends the trial of a new version, if that is decided. Says whether the target has changed.
    fn judge(&mut self) -> bool {
        let trial = match self.plan.trial(Instant::now()) {
            // Copies are down for it, so it does not get the whole timeout.
            Trial::Open if self.plan.has_gaps() && self.placer.is_hopeless() => Trial::Overdue,
            trial => trial,
        };
        if *self.versions.standing() != VersionState::OnTrial || trial == Trial::Open {
            return false;
        }
        if trial == Trial::Passed {
            self.versions.prove();
        } else if self.versions.has_fallback() {
            self.versions.reject(&self.trouble(trial).unwrap_or_default());
            self.plan.retarget(target_of(self.versions.target()), Instant::now());
        } else {
            return false;
        }
        (self.has_unsaved, self.last_failure) = (true, None);
        trial != Trial::Passed
    }

    fn trouble(&self, trial: Trial) -> Option<String> {
        let waiting =
            self.placer.cause_of_wait().map(Waiting::to_string).map(|why| format!("waiting: {why}"));
        let overdue =
            || format!("no new copy became healthy in {}", humantime::format_duration(self.terms.timeout));
        let cause = if trial == Trial::Crashing {
            self.last_failure.clone()
        } else {
            waiting.or(self.last_failure.clone())
        };
        cause.or((trial == Trial::Overdue).then(overdue))
    }

    fn publish(&mut self) -> Result<()> {
        let healthy = self.plan.copies().filter(|copy| copy.is_healthy());
        let (healthy, current) = healthy
            .fold((0, 0), |(all, current), copy| (all + 1, current + u32::from(self.plan.is_current(copy))));
        let (trial, count) = (self.plan.trial(Instant::now()), self.terms.count);
        let (state, note) = match self.versions.standing() {
            VersionState::Rejected(cause) => (report::ROLLED_BACK, Some(cause.clone())),
            _ if count == 0 && healthy == 0 => (report::RUNNING, None),
            VersionState::Proven if current == count && healthy == count => (report::RUNNING, None),
            VersionState::Proven if healthy < count => (report::DEGRADED, self.trouble(Trial::Open)),
            VersionState::OnTrial if trial != Trial::Open => (report::FAILING, self.trouble(trial)),
            VersionState::OnTrial if !self.versions.has_fallback() => (report::STARTING, self.trouble(trial)),
            _ => (report::UPDATING, self.trouble(Trial::Open)),
        };
        if state == report::RUNNING {
            self.last_failure = None;
        }
        let report = Report {
            state: state.into(),
            version: self.versions.target().number,
            count,
            healthy,
            current,
            note,
        };
        if self.report.as_ref() != Some(&report) {
            say(format_args!("{report}"));
            self.scheduler.publish(self.report.insert(report).facts())?;
        }
        Ok(())
    }
}
