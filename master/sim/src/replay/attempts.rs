//! From the attempts that one framework has made to the work that it wanted done.
//!
//! What was preempted, lost or never started was asked for again, and the replay makes evictions of its own. So such an
//! attempt and its retry are one task: wanted when the first was, and as long as the last. The history does not say
//! what a task is a retry of, so it is taken to be one if it has the same shape and was wanted soon after that end.
//!
//! Replicas, executors and drivers are of use for as long as they run, so each of their attempts is a task by itself.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tender_protocol::messages::views::{FrameworkState, FrameworkView, TaskView};
use tender_protocol::{FrameworkId, PoolPath, Quantities, TaskId, TaskKind, TaskState, Time};

use super::RealFramework;
use crate::Waits;
use crate::plan::{Batch, JobPlan, Role};

/// How long after an interruption a scheduler may take to ask again.
const TIME_TO_RETRY: Duration = Duration::from_secs(300);

/// One launch, in the replay's time.
struct Attempt {
    shape: u32,
    role: Role,
    is_resumable: bool,
    wanted: Time,
    /// How much of the period the attempt has waited, if that is known.
    waited: Option<Duration>,
    launched: Time,
    ended: Time,
    state: TaskState,
}

/// What a single task or a gang has in common with its retry: the role and the shape of each member.
type Form = Vec<(Role, u32)>;

/// The plan of one framework, as its tasks come by rising ids.
pub(super) struct Attempts {
    framework: FrameworkView,
    period: Range<Time>,
    /// The index of each shape.
    shapes: BTreeMap<Quantities, u32>,
    batches: Vec<Batch>,
    /// The latest single task, or the members so far of the latest gang.
    unit: Vec<Attempt>,
    gang: Option<TaskId>,
    /// How long each unit has waited that has had no retry yet, by when it ended and by its first batch.
    interrupted: BTreeMap<Form, BTreeMap<(Time, usize), Option<Duration>>>,
    first_start: Option<Time>,
    last_end: Time,
}

impl Attempts {
    pub(super) fn new(framework: FrameworkView, period: Range<Time>) -> Self {
        Attempts {
            framework,
            period,
            shapes: BTreeMap::new(),
            batches: Vec::new(),
            unit: Vec::new(),
            gang: None,
            interrupted: BTreeMap::new(),
            first_start: None,
            last_end: Time(0),
        }
    }

    pub(super) fn framework(&self) -> FrameworkId {
        self.framework.id
    }

    pub(super) fn pool(&self) -> &PoolPath {
        &self.framework.pool
    }

    /// A real time as the replay has it. What lies outside the period is cut off.
    fn time(&self, real: Time) -> Time {
        Time(0) + real.min(self.period.end).since(self.period.start)
    }

    fn wanted(&self, task: &TaskView) -> Time {
        let as_driver = (task.id.driver_run() == Some(1)).then_some(self.framework.submitted);
        let wanted = task.wanted.or(as_driver).unwrap_or(task.launched).min(task.launched);
        let was_waiting = wanted < self.period.start && self.period.start < task.launched;
        // What was running at the start gets its room back before what was waiting asks.
        if was_waiting { Time(1) } else { self.time(wanted) }
    }

    /// Adds a task. `waits` are the real ones of the framework's pool.
    pub(super) fn add(&mut self, task: &TaskView, waits: &mut Waits) {
        if task.gang.is_none() || task.gang != self.gang {
            self.close_unit(waits);
        }
        self.gang = task.gang;
        let role = match task.gang {
            _ if task.id.is_driver() => Role::Driver,
            None => Role::Single,
            Some(_) => Role::GangRest,
        };
        let next_shape = self.shapes.len() as u32;
        let (wanted, launched) = (self.wanted(task), self.time(task.launched));
        let is_wait_known = task.wanted.is_some() || task.launched < self.period.start;
        let attempt = Attempt {
            shape: *self.shapes.entry(task.resources.clone()).or_insert(next_shape),
            role,
            is_resumable: role == Role::Driver
                || task.kind == TaskKind::Executor
                || self.framework.is_service,
            wanted,
            waited: is_wait_known.then(|| launched.since(wanted)),
            launched,
            ended: self.time(task.ended.unwrap_or(self.period.end)),
            state: task.state,
        };
        self.last_end = self.last_end.max(attempt.ended);
        if role != Role::Driver {
            self.first_start = Some(self.first_start.map_or(attempt.launched, |it| it.min(attempt.launched)));
            waits.preempted += u64::from(task.state == TaskState::Preempted);
        }
        self.unit.push(attempt);
    }

    /// Puts the latest unit into the plan, in the place of the one that it is a retry of if there is any.
    fn close_unit(&mut self, waits: &mut Waits) {
        use TaskState::{Invalid, Lost, NeverStarted, Preempted};

        let mut unit = std::mem::take(&mut self.unit);
        let Some(&Attempt { wanted, waited, ended, .. }) = unit.first() else { return };
        // A gang's retry may have its members in another order.
        unit.sort_by_key(|member| member.shape);
        if unit[0].role == Role::GangRest {
            unit[0].role = Role::GangHead;
        }
        let form: Form = unit.iter().map(|member| (member.role, member.shape)).collect();
        let starts_over = !unit.iter().all(|member| member.is_resumable);
        let earlier = if starts_over { self.take_interrupted(&form, wanted) } else { None };
        let (first, waited_before) =
            earlier.unwrap_or_else(|| (self.reserve(&unit, wanted), Some(Duration::ZERO)));
        let waited = waited_before.zip(waited).map(|(before, now)| before + now);

        if unit.iter().any(|member| !matches!(member.state, NeverStarted | Invalid)) {
            for (batch, member) in self.batches[first..].iter_mut().zip(&unit) {
                (batch.count, batch.length) = (1, Some(member.ended.since(member.launched)));
            }
        }
        if starts_over && unit.iter().any(|member| matches!(member.state, Preempted | Lost | NeverStarted)) {
            let ended = unit.iter().map(|member| member.ended).fold(ended, Time::max);
            self.interrupted.entry(form).or_default().insert((ended, first), waited);
        } else {
            count_wait(&self.batches[first..first + unit.len()], waited, waits);
        }
    }

    /// Adds a batch for each member, which has no task until an attempt has run, and gives the index of the first.
    fn reserve(&mut self, unit: &[Attempt], wanted: Time) -> usize {
        let first = self.batches.len();
        for &Attempt { shape, role, is_resumable, .. } in unit {
            self.batches.push(Batch { wanted, count: 0, length: None, shape, role, is_resumable });
        }
        first
    }

    /// Takes the unit that one which was wanted at this time is a retry of, and gives its first batch and its wait.
    fn take_interrupted(&mut self, form: &Form, wanted: Time) -> Option<(usize, Option<Duration>)> {
        let units = self.interrupted.get_mut(form)?;
        let earliest = Time(wanted.0.saturating_sub(TIME_TO_RETRY.as_micros() as u64));
        let (&(ended, first), _) = units.range((earliest, 0)..=(wanted, usize::MAX)).next()?;
        Some((first, units.remove(&(ended, first))?))
    }

    pub(super) fn conclude(mut self, waits: &mut Waits) -> (JobPlan, RealFramework) {
        self.close_unit(waits);
        // Nothing has taken the place of these, so what they held is all that is known of their work.
        for (form, units) in &self.interrupted {
            for (&(_, first), &waited) in units {
                count_wait(&self.batches[first..first + form.len()], waited, waits);
            }
        }
        self.batches.retain(|batch| batch.count > 0);
        // The sort is stable, so the members of a gang stay together.
        self.batches.sort_by_key(|batch| batch.wanted);
        self.batches.shrink_to_fit();

        let submitted = self.time(self.framework.submitted);
        let FrameworkView { id, name, user, pool, priority, state, .. } = self.framework;
        let shapes: BTreeMap<_, _> = self.shapes.into_iter().map(|(shape, index)| (index, shape)).collect();
        let job = JobPlan {
            name,
            user,
            groups: Vec::new(),
            pool: Some(pool),
            priority,
            labels: Default::default(),
            constraints: Vec::new(),
            gang_timeout: None,
            topology: Default::default(),
            max_time: None,
            start: self.batches.first().map_or(submitted, |first| first.wanted.min(submitted)),
            shapes: shapes.into_values().map(Into::into).collect(),
            batches: self.batches,
        };
        let real = RealFramework {
            id,
            first_start: self.first_start.map(|at| at.since(Time(0))),
            end: matches!(state, FrameworkState::Ended(_)).then(|| self.last_end.since(Time(0))),
        };
        (job, real)
    }
}

/// Counts a unit's wait for each of its members that the replay will count.
fn count_wait(members: &[Batch], waited: Option<Duration>, waits: &mut Waits) {
    for member in members {
        if member.count > 0 && member.role != Role::Driver {
            match waited {
                Some(waited) => waits.add(waited),
                None => waits.add_unknown(),
            }
        }
    }
}
