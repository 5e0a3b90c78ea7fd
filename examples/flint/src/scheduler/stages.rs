//! Which stages a job still needs, and in what order they can run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tender_sdk::TaskId;

use super::locality::Queue;
use super::{Core, Effect, Progress};
use crate::plan::{Caching, Part, Step, StepId};

pub(super) struct Job {
    stage: Arc<Step>,
    partitions: Range<usize>,
}

/// The work that is left of one stage.
pub(super) struct TaskSet {
    pub(super) stage: Arc<Step>,
    /// How many of its partitions are wanted.
    pub(super) size: usize,
    pub(super) unfinished: BTreeSet<usize>,
    pub(super) blocked_on: BTreeSet<StepId>,
    /// The unfinished partitions without an attempt, unless it is blocked.
    pub(super) queue: Queue,
    pub(super) attempts: BTreeMap<usize, Vec<TaskId>>,
    /// The partitions that should get a second attempt.
    pub(super) stragglers: BTreeSet<usize>,
    /// Of the attempts that succeeded.
    pub(super) durations: Vec<Duration>,
    /// Each partition's failures, by weight.
    pub(super) blame: BTreeMap<usize, u32>,
    /// When each round of failed fetches began.
    pub(super) fetch_failures: Vec<Instant>,
}

impl TaskSet {
    fn new(stage: Arc<Step>) -> Self {
        TaskSet {
            stage,
            size: 0,
            unfinished: BTreeSet::new(),
            blocked_on: BTreeSet::new(),
            queue: Queue::default(),
            attempts: BTreeMap::new(),
            stragglers: BTreeSet::new(),
            durations: Vec::new(),
            blame: BTreeMap::new(),
            fetch_failures: Vec::new(),
        }
    }

    fn progress(&self) -> Effect {
        let (stage, name) = (self.stage.id, self.stage.name());
        Effect::Progress(Progress { stage, name, done: self.size - self.unfinished.len(), tasks: self.size })
    }
}

impl Core {
    /// `partitions` must not be empty.
    pub(crate) fn submit(&mut self, stage: Arc<Step>, partitions: Range<usize>) {
        self.jobs.insert(stage.id, Job { stage, partitions });
        self.plan();
        self.ramp_up();
    }

    /// Works out afresh, from the jobs and the outputs that exist, what has to run. So after a loss, just what was
    /// lost and is still needed runs again, and with it whatever would not fit together with that.
    pub(super) fn plan(&mut self) {
        self.plan_from_outputs();
        while let Some(step) = self.outdated_and_incomplete() {
            self.editions.begin_anew(step);
            self.outputs.discard(step);
            if let Some(set) = self.sets.get_mut(&step) {
                set.stragglers.clear();
                self.effects
                    .extend(std::mem::take(&mut set.attempts).into_values().flatten().map(Effect::Kill));
            }
            self.plan_from_outputs();
        }
    }

    /// A stage or a cache of which some partition is to be made, from other inputs than the rest were.
    fn outdated_and_incomplete(&self) -> Option<StepId> {
        let outdated: BTreeSet<_> = self.editions.outdated().collect();
        self.sets.iter().filter(|_| !outdated.is_empty()).find_map(|(id, set)| {
            let caching = |part| self.outputs.caching(part);
            let cached =
                set.unfinished.iter().flat_map(|&partition| set.stage.needs(partition, caching).cached);
            let to_fill = cached.filter(|&part| caching(part) == Caching::Wanted).map(|part| part.step);
            std::iter::once(*id).chain(to_fill).find(|step| outdated.contains(step))
        })
    }

    fn plan_from_outputs(&mut self) {
        let mut old = std::mem::take(&mut self.sets);
        self.runnable.clear();
        self.waiters.clear();
        let job = |(&id, job): (&StepId, &Job)| (id, (job.stage.clone(), job.partitions.clone()));
        let mut wanted: BTreeMap<_, _> = self.jobs.iter().map(job).collect();
        // From the last back, so that all who wait for a stage come before it.
        while let Some((id, (stage, partitions))) = wanted.pop_last() {
            let mut set = old.remove(&id).unwrap_or_else(|| TaskSet::new(stage.clone()));
            (set.size, set.queue) = (partitions.len(), Queue::default());
            set.unfinished = partitions.filter(|&partition| !self.outputs.has(id.part(partition))).collect();
            set.blocked_on.clear();
            for &partition in &set.unfinished {
                for input in stage.needs(partition, |part| self.outputs.caching(part)).stages {
                    if !self.outputs.is_complete(input) && set.blocked_on.insert(input.id) {
                        self.waiters.insert((input.id, id));
                        wanted.insert(input.id, (input.clone(), 0..input.partitions));
                    }
                }
            }
            self.sets.insert(id, set);
            self.open_if_unblocked(id);
        }
        let needless = old.into_values().flat_map(|set| set.attempts.into_values().flatten());
        self.effects.extend(needless.map(Effect::Kill));
    }

    fn open_if_unblocked(&mut self, id: StepId) {
        let Some(set) = self.sets.get(&id).filter(|set| set.blocked_on.is_empty()) else { return };
        self.runnable.insert(id);
        self.effects.push(set.progress());
        for partition in set.unfinished.clone() {
            self.enqueue(id.part(partition));
        }
    }

    /// Unless it is done, is being attempted, or cannot run yet.
    pub(super) fn enqueue(&mut self, Part { step, partition }: Part) {
        let is_due =
            |set: &&TaskSet| set.unfinished.contains(&partition) && !set.attempts.contains_key(&partition);
        if let Some(set) = self.sets.get(&step).filter(|_| self.runnable.contains(&step)).filter(is_due) {
            let spots = self.spots_for(&set.stage, partition);
            if let Some(set) = self.sets.get_mut(&step) {
                set.queue.push(partition, spots);
            }
        }
    }

    /// The partition has an output now.
    pub(super) fn finish(&mut self, Part { step, partition }: Part, took: Duration) {
        let Some(set) = self.sets.get_mut(&step) else { return };
        if !set.unfinished.remove(&partition) {
            return;
        }
        set.queue.remove(partition);
        set.stragglers.remove(&partition);
        set.durations.push(took);
        self.effects.extend(set.attempts.remove(&partition).into_iter().flatten().map(Effect::Kill));
        self.effects.push(set.progress());
        if !set.unfinished.is_empty() {
            return;
        }

        let was_blocked = !self.runnable.remove(&step);
        self.sets.remove(&step);
        if self.jobs.remove(&step).is_some() {
            self.effects.push(Effect::JobEnded(step, Ok(())));
        }
        if was_blocked {
            // Its last tasks had read their input before it was lost, so that need not be made again.
            return self.plan();
        }
        for waiter in self.waiters_of(step) {
            self.waiters.remove(&(step, waiter));
            if let Some(set) = self.sets.get_mut(&waiter) {
                set.blocked_on.remove(&step);
            }
            self.open_if_unblocked(waiter);
        }
    }

    /// Fails the jobs that need any of these stages.
    pub(super) fn abort(&mut self, mut stages: BTreeSet<StepId>, why: &str) {
        while let Some(stage) = stages.pop_first() {
            stages.extend(self.waiters_of(stage));
            if self.jobs.remove(&stage).is_some() {
                self.effects.push(Effect::JobEnded(stage, Err(why.into())));
            }
        }
        self.plan();
    }

    fn waiters_of(&self, stage: StepId) -> Vec<StepId> {
        let from_here = self.waiters.range((stage, stage)..);
        from_here.take_while(|(awaited, _)| *awaited == stage).map(|&(_, waiter)| waiter).collect()
    }

    pub(super) fn runnable_sets(&self) -> impl Iterator<Item = &TaskSet> {
        self.runnable.iter().map(|id| &self.sets[id])
    }

    /// Tasks that could run if there were room.
    pub(super) fn pending(&self) -> usize {
        self.runnable_sets().map(|set| set.queue.len() + set.stragglers.len()).sum()
    }
}
