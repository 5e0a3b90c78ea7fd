//! Who holds which stage's outputs and which cached partitions.

use std::collections::{BTreeMap, BTreeSet};

use tender_sdk::TaskId;

use crate::plan::{Caching, Node};
use crate::wire::{Endpoint, NodeId, OutputLayout, PartitionId};

/// The executor that has an output, or `None` for the driver.
pub(super) type Holder = Option<TaskId>;

/// Where every output and every cached partition is, like Spark's `MapOutputTracker`.
#[derive(Default)]
pub(super) struct Outputs {
    stages: BTreeMap<NodeId, StageOutputs>,
    cached: BTreeMap<PartitionId, BTreeSet<TaskId>>,
    /// The caches that are not to be filled again.
    uncached: BTreeSet<NodeId>,
    /// How many outputs and cached partitions each executor has.
    counts: BTreeMap<TaskId, usize>,
}

/// The holders of one stage's outputs, by partition.
#[derive(Default)]
struct StageOutputs {
    holders: BTreeMap<usize, Holder>,
    /// The partitions by holder. It is made once, and shared by the descriptions of all tasks that read the stage.
    layout: Option<OutputLayout>,
}

impl Outputs {
    pub(super) fn has(&self, part: PartitionId) -> bool {
        self.stages.get(&part.node).is_some_and(|stage| stage.holders.contains_key(&part.partition))
    }

    pub(super) fn is_held_by(&self, part: PartitionId, executor: TaskId) -> bool {
        self.stages.get(&part.node).and_then(|stage| stage.holders.get(&part.partition))
            == Some(&Some(executor))
    }

    /// Whether the stage has had outputs, and has not been released.
    pub(super) fn knows(&self, stage: NodeId) -> bool {
        self.stages.contains_key(&stage)
    }

    pub(super) fn is_complete(&self, stage: &Node) -> bool {
        self.stages.get(&stage.id).is_some_and(|outputs| outputs.holders.len() == stage.partitions)
    }

    /// How many outputs and cached partitions an executor has.
    pub(super) fn count(&self, executor: TaskId) -> usize {
        self.counts.get(&executor).copied().unwrap_or(0)
    }

    /// Notes who has an output, in place of any other holder.
    pub(super) fn put(&mut self, part: PartitionId, holder: Holder) {
        let stage = self.stages.entry(part.node).or_default();
        stage.layout = None;
        let old = stage.holders.insert(part.partition, holder);
        self.discount(old.flatten());
        if let Some(executor) = holder {
            *self.counts.entry(executor).or_default() += 1;
        }
    }

    /// The outputs that an executor has, the newest stage first.
    pub(super) fn held_by(&self, executor: TaskId) -> Vec<PartitionId> {
        let all = self.stages.iter().rev().flat_map(|(node, stage)| {
            stage.holders.iter().map(|(&partition, holder)| (node.part(partition), holder))
        });
        all.filter(|(_, holder)| **holder == Some(executor)).map(|(part, _)| part).collect()
    }

    pub(super) fn layout(&mut self, stage: NodeId, endpoint_of: impl Fn(Holder) -> Endpoint) -> OutputLayout {
        let StageOutputs { holders, layout } = self.stages.entry(stage).or_default();
        let make = || {
            let mut by_holder = BTreeMap::<_, Vec<_>>::new();
            for (&partition, &holder) in holders.iter() {
                by_holder.entry(holder).or_default().push(partition);
            }
            by_holder.into_iter().map(|(holder, partitions)| (endpoint_of(holder), partitions)).collect()
        };
        layout.get_or_insert_with(make).clone()
    }

    pub(super) fn put_cached(&mut self, part: PartitionId, executor: TaskId) {
        if !self.uncached.contains(&part.node) && self.cached.entry(part).or_default().insert(executor) {
            *self.counts.entry(executor).or_default() += 1;
        }
    }

    pub(super) fn cached_on(&self, part: PartitionId) -> impl Iterator<Item = TaskId> {
        self.cached.get(&part).into_iter().flatten().copied()
    }

    pub(super) fn caching(&self, part: PartitionId) -> Caching {
        if self.cached.contains_key(&part) {
            Caching::Done
        } else if self.uncached.contains(&part.node) {
            Caching::Off
        } else {
            Caching::Wanted
        }
    }

    pub(super) fn uncache(&mut self, node: NodeId) {
        self.release(node);
        self.uncached.insert(node);
    }

    pub(super) fn release(&mut self, node: NodeId) {
        self.discard(node);
        self.uncached.remove(&node);
        self.stages.remove(&node);
    }

    /// Forgets what the node has made so far.
    pub(super) fn discard(&mut self, node: NodeId) {
        let outputs =
            self.stages.get_mut(&node).map(std::mem::take).unwrap_or_default().holders.into_values();
        let cached: Vec<_> =
            self.cached.extract_if(node.parts(), |_, _| true).flat_map(|(_, on)| on).collect();
        for holder in outputs.chain(cached.into_iter().map(Some)) {
            self.discount(holder);
        }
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
