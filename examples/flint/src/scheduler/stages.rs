//! Which stages a job still needs, and in what order they can run.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;
use std::time::{Duration, Instant};

use tender_sdk::TaskId;

use super::locality::Queue;
use super::{Core, Effect, Progress};
use crate::plan::{Caching, Node};
use crate::wire::{NodeId, PartitionId};

/// A request for the first so many partitions of a stage.
#[derive(Clone)]
pub(super) struct Job {
    stage: Arc<Node>,
    partitions: usize,
}

/// The work that is left of one stage.
pub(super) struct TaskSet {
    pub(super) stage: Arc<Node>,
    /// How many of the stage's partitions are wanted.
    pub(super) size: usize,
    pub(super) unfinished: BTreeSet<usize>,
    /// The incomplete stages that this one reads.
    pub(super) blocked_on: BTreeSet<NodeId>,
    /// The unfinished partitions without an attempt. It is empty while the stage is blocked.
    pub(super) queue: Queue,
    pub(super) attempts: BTreeMap<usize, Vec<TaskId>>,
    /// The partitions that should get a second attempt.
    pub(super) stragglers: BTreeSet<usize>,
    /// How long each successful attempt took.
    pub(super) durations: Vec<Duration>,
    /// Each partition's failures, by weight.
    pub(super) failures: BTreeMap<usize, u32>,
    /// When each round of failed fetches began.
    pub(super) fetch_failures: Vec<Instant>,
}

impl TaskSet {
    fn new(stage: Arc<Node>) -> Self {
        TaskSet {
            stage,
            size: 0,
            unfinished: BTreeSet::new(),
            blocked_on: BTreeSet::new(),
            queue: Queue::default(),
            attempts: BTreeMap::new(),
            stragglers: BTreeSet::new(),
            durations: Vec::new(),
            failures: BTreeMap::new(),
            fetch_failures: Vec::new(),
        }
    }

    fn progress(&self) -> Effect {
        let done = self.size - self.unfinished.len();
        Effect::Progress(Progress { stage: self.stage.id, name: self.stage.name(), done, tasks: self.size })
    }
}

impl Core {
    /// Starts a job for the first `partitions` of a stage, which must be at least one.
    pub(crate) fn submit(&mut self, stage: Arc<Node>, partitions: usize) {
        self.jobs.insert(stage.id, Job { stage, partitions });
        self.plan();
        self.ramp_up();
    }

    /// Works out afresh, from the jobs and the outputs that exist, what has to run. So after a loss, just what was
    /// lost and is still needed runs again, and with it whatever would not fit together with that.
    pub(super) fn plan(&mut self) {
        self.plan_from_outputs();
        while let Some(node) = self.outdated_and_incomplete() {
            self.generations.begin_anew(node);
            self.outputs.discard(node);
            if let Some(set) = self.sets.get_mut(&node) {
                set.stragglers.clear();
                let attempts = std::mem::take(&mut set.attempts).into_values().flatten();
                self.effects.extend(attempts.map(Effect::Kill));
            }
            self.plan_from_outputs();
        }
    }

    /// A stage or a cache of which some partition is to be made, from other inputs than the rest were.
    fn outdated_and_incomplete(&self) -> Option<NodeId> {
        let outdated: BTreeSet<_> = self.generations.outdated().collect();
        self.sets.iter().filter(|_| !outdated.is_empty()).find_map(|(id, set)| {
            let caching = |part| self.outputs.caching(part);
            let cached =
                set.unfinished.iter().flat_map(|&partition| set.stage.needs(partition, caching).cached);
            let to_fill = cached.filter(|&part| caching(part) == Caching::Wanted).map(|part| part.node);
            std::iter::once(*id).chain(to_fill).find(|node| outdated.contains(node))
        })
    }

    /// Rebuilds the task sets, and kills the attempts of stages that are no longer needed.
    fn plan_from_outputs(&mut self) {
        let mut old = std::mem::take(&mut self.sets);
        self.runnable.clear();
        self.waiters.clear();
        let mut wanted = self.jobs.clone();
        // From the last back, so that all who wait for a stage come before it.
        while let Some((id, Job { stage, partitions })) = wanted.pop_last() {
            let mut set = old.remove(&id).unwrap_or_else(|| TaskSet::new(stage.clone()));
            set.size = partitions;
            set.queue = Queue::default();
            set.unfinished =
                (0..partitions).filter(|&partition| !self.outputs.has(id.part(partition))).collect();
            set.blocked_on.clear();
            for &partition in &set.unfinished {
                for input in stage.needs(partition, |part| self.outputs.caching(part)).stages {
                    if !self.outputs.is_complete(input) && set.blocked_on.insert(input.id) {
                        self.waiters.insert((input.id, id));
                        wanted.insert(input.id, Job { stage: input.clone(), partitions: input.partitions });
                    }
                }
            }
            self.sets.insert(id, set);
            self.open_if_unblocked(id);
        }
        let needless = old.into_values().flat_map(|set| set.attempts.into_values().flatten());
        self.effects.extend(needless.map(Effect::Kill));
    }

    /// Queues a stage's tasks, unless it waits for another stage.
    fn open_if_unblocked(&mut self, id: NodeId) {
        let Some(set) = self.sets.get(&id).filter(|set| set.blocked_on.is_empty()) else { return };
        self.runnable.insert(id);
        self.effects.push(set.progress());
        for partition in set.unfinished.clone() {
            self.enqueue(id.part(partition));
        }
    }

    /// Queues a task, unless it is done, is being attempted, or cannot run yet.
    pub(super) fn enqueue(&mut self, PartitionId { node, partition }: PartitionId) {
        if self.runnable.contains(&node)
            && let Some(set) = self.sets.get(&node)
            && set.unfinished.contains(&partition)
            && !set.attempts.contains_key(&partition)
        {
            let locations = self.locations_for(&set.stage, partition);
            self.sets.get_mut(&node).expect("it was just read").queue.push(partition, locations);
        }
    }

    /// Notes that a partition has an output, and goes on to what follows if its stage is complete.
    pub(super) fn finish(&mut self, PartitionId { node, partition }: PartitionId, took: Duration) {
        let Some(set) = self.sets.get_mut(&node) else { return };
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

        let was_blocked = !self.runnable.remove(&node);
        self.sets.remove(&node);
        if self.jobs.remove(&node).is_some() {
            self.effects.push(Effect::JobEnded(node, Ok(())));
        }
        if was_blocked {
            // Its last tasks had read their input before it was lost, so that need not be made again.
            return self.plan();
        }
        for waiter in self.waiters_of(node) {
            self.waiters.remove(&(node, waiter));
            if let Some(set) = self.sets.get_mut(&waiter) {
                set.blocked_on.remove(&node);
            }
            self.open_if_unblocked(waiter);
        }
    }

    /// Fails the jobs that need any of these stages.
    pub(super) fn abort(&mut self, mut stages: BTreeSet<NodeId>, why: &str) {
        while let Some(stage) = stages.pop_first() {
            stages.extend(self.waiters_of(stage));
            if self.jobs.remove(&stage).is_some() {
                self.effects.push(Effect::JobEnded(stage, Err(why.into())));
            }
        }
        self.plan();
    }

    fn waiters_of(&self, stage: NodeId) -> Vec<NodeId> {
        let from_here = self.waiters.range((stage, stage)..);
        from_here.take_while(|(awaited, _)| *awaited == stage).map(|&(_, waiter)| waiter).collect()
    }

    pub(super) fn runnable_sets(&self) -> impl Iterator<Item = &TaskSet> {
        self.runnable.iter().map(|id| &self.sets[id])
    }

    /// How many tasks could run if there were free slots.
    pub(super) fn pending(&self) -> usize {
        self.runnable_sets().map(|set| set.queue.len() + set.stragglers.len()).sum()
    }
}
