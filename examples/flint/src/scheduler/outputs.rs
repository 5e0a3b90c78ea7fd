//! Who holds which stage's outputs and which cached partitions.

use std::collections::{BTreeMap, BTreeSet};

use tender_sdk::TaskId;

use crate::plan::{Caching, Part, Step, StepId};
use crate::wire::{Layout, Place};

/// An executor, or the driver.
pub(super) type Holder = Option<TaskId>;

#[derive(Default)]
pub(super) struct Outputs {
    stages: BTreeMap<StepId, StageOutputs>,
    cached: BTreeMap<Part, BTreeSet<TaskId>>,
    uncached: BTreeSet<StepId>,
    /// How many outputs and cached partitions each executor has.
    counts: BTreeMap<TaskId, usize>,
}

#[derive(Default)]
struct StageOutputs {
    holders: BTreeMap<usize, Holder>,
    /// Made once, and shared by the orders of all who read the stage.
    layout: Option<Layout>,
}

impl Outputs {
    pub(super) fn has(&self, part: Part) -> bool {
        self.stages.get(&part.step).is_some_and(|stage| stage.holders.contains_key(&part.partition))
    }

    pub(super) fn is_held_by(&self, part: Part, executor: TaskId) -> bool {
        self.stages.get(&part.step).and_then(|stage| stage.holders.get(&part.partition))
            == Some(&Some(executor))
    }

    /// Whether the stage has had outputs, and has not been released.
    pub(super) fn knows(&self, stage: StepId) -> bool {
        self.stages.contains_key(&stage)
    }

    pub(super) fn is_complete(&self, stage: &Step) -> bool {
        self.stages.get(&stage.id).is_some_and(|outputs| outputs.holders.len() == stage.partitions)
    }

    pub(super) fn count(&self, executor: TaskId) -> usize {
        self.counts.get(&executor).copied().unwrap_or(0)
    }

    /// In place of any other holder.
    pub(super) fn put(&mut self, part: Part, holder: Holder) {
        let stage = self.stages.entry(part.step).or_default();
        stage.layout = None;
        let old = stage.holders.insert(part.partition, holder);
        self.discount(old.flatten());
        if let Some(executor) = holder {
            *self.counts.entry(executor).or_default() += 1;
        }
    }

    /// The newest first.
    pub(super) fn held_by(&self, executor: TaskId) -> Vec<Part> {
        let all = self.stages.iter().rev().flat_map(|(step, stage)| {
            stage.holders.iter().map(|(&partition, holder)| (step.part(partition), holder))
        });
        all.filter(|(_, holder)| **holder == Some(executor)).map(|(part, _)| part).collect()
    }

    pub(super) fn layout(&mut self, stage: StepId, place_of: impl Fn(Holder) -> Place) -> Layout {
        let StageOutputs { holders, layout } = self.stages.entry(stage).or_default();
        let make = || {
            let mut by_holder = BTreeMap::<_, Vec<_>>::new();
            holders
                .iter()
                .for_each(|(&partition, &holder)| by_holder.entry(holder).or_default().push(partition));
            by_holder.into_iter().map(|(holder, partitions)| (place_of(holder), partitions)).collect()
        };
        layout.get_or_insert_with(make).clone()
    }

    pub(super) fn put_cached(&mut self, part: Part, executor: TaskId) {
        if !self.uncached.contains(&part.step) && self.cached.entry(part).or_default().insert(executor) {
            *self.counts.entry(executor).or_default() += 1;
        }
    }

    pub(super) fn cached_on(&self, part: Part) -> impl Iterator<Item = TaskId> {
        self.cached.get(&part).into_iter().flatten().copied()
    }

    pub(super) fn caching(&self, part: Part) -> Caching {
        match self.cached.contains_key(&part) {
            true => Caching::Done,
            false if self.uncached.contains(&part.step) => Caching::Off,
            false => Caching::Wanted,
        }
    }

    pub(super) fn uncache(&mut self, step: StepId) {
        self.release(step);
        self.uncached.insert(step);
    }

    pub(super) fn release(&mut self, step: StepId) {
        self.discard(step);
        self.uncached.remove(&step);
        self.stages.remove(&step);
    }

    /// Forgets what the step has made so far.
    pub(super) fn discard(&mut self, step: StepId) {
        let outputs =
            self.stages.get_mut(&step).map(std::mem::take).unwrap_or_default().holders.into_values();
        let cached: Vec<_> =
            self.cached.extract_if(step.parts(), |_, _| true).flat_map(|(_, on)| on).collect();
        outputs.chain(cached.into_iter().map(Some)).for_each(|holder| self.discount(holder));
    }

    /// Forgets all that the executor held.
    pub(super) fn lose(&mut self, executor: TaskId) {
        if self.counts.remove(&executor) > Some(0) {
            for stage in self.stages.values_mut() {
                stage.holders.retain(|_, holder| *holder != Some(executor));
                stage.layout = None;
            }
            self.cached.retain(|_, holders| {
                holders.remove(&executor);
                !holders.is_empty()
            });
        }
    }

    fn discount(&mut self, holder: Holder) {
        if let Some(count) = holder.and_then(|executor| self.counts.get_mut(&executor)) {
            *count -= 1;
        }
    }
}
