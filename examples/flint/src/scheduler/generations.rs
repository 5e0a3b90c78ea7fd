//! Noticing that a node's outputs were made from inputs that have changed since.
//!
//! A task that runs again usually writes the same bytes. It need not: a table may spill at another point, and so add
//! floats in another order. If a key depends on that, records go to other readers than before, and old outputs of those
//! readers together with new ones would have some twice and lack others. So such a node begins a new *generation*.

use std::collections::BTreeMap;

use crate::wire::{Generation, NodeId, OutputId, PartitionId};

/// The generation of each stage and cache, and what it was made from.
#[derive(Default)]
pub(super) struct Generations(BTreeMap<NodeId, Record>);

/// The history of one stage or cache.
#[derive(Default)]
struct Record {
    generation: Generation,
    /// How often what the node gives its readers has changed.
    changes: u32,
    /// The nodes that tasks of this generation have read, each with its changes at the first such time.
    basis: BTreeMap<NodeId, u32>,
    /// The hash of each partition's latest output, even if that is lost.
    fingerprints: BTreeMap<usize, u64>,
}

impl Generations {
    /// The name of a partition's output in its node's present generation.
    pub(super) fn current(&self, part: PartitionId) -> OutputId {
        let generation = self.0.get(&part.node).map(|record| record.generation).unwrap_or_default();
        OutputId { part, generation }
    }

    /// Notes that a task is about to make a partition of the node out of these inputs.
    pub(super) fn note_reading(&mut self, node: NodeId, inputs: impl Iterator<Item = NodeId>) {
        for input in inputs {
            let changes = self.changes_of(input);
            self.0.entry(node).or_default().basis.entry(input).or_insert(changes);
        }
    }

    /// Notes an output, and says whether it differs from the one that the partition had before.
    pub(super) fn note_output(&mut self, part: PartitionId, fingerprint: u64) -> bool {
        let record = self.0.entry(part.node).or_default();
        let differs =
            record.fingerprints.insert(part.partition, fingerprint).is_some_and(|old| old != fingerprint);
        record.changes += u32::from(differs);
        differs
    }

    /// The nodes whose outputs agree with each other, but would not with any that were made now.
    pub(super) fn outdated(&self) -> impl Iterator<Item = NodeId> {
        let is_outdated =
            |record: &Record| record.basis.iter().any(|(&input, &then)| self.changes_of(input) != then);
        self.0.iter().filter(move |(_, record)| is_outdated(record)).map(|(&node, _)| node)
    }

    /// Starts a node's next generation.
    pub(super) fn begin_anew(&mut self, node: NodeId) {
        let record = self.0.entry(node).or_default();
        *record =
            Record { generation: record.generation.next(), changes: record.changes + 1, ..Record::default() };
    }

    /// Passes a cache's inputs on to those who have read it, since they will read those instead.
    pub(super) fn bypass(&mut self, cache: NodeId) {
        let inherited = self.0.get(&cache).map(|record| record.basis.clone()).unwrap_or_default();
        for reader in self.0.values_mut().filter(|record| record.basis.contains_key(&cache)) {
            for (&input, &then) in &inherited {
                reader.basis.entry(input).and_modify(|own| *own = then.min(*own)).or_insert(then);
            }
        }
    }

    pub(super) fn release(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    fn changes_of(&self, node: NodeId) -> u32 {
        self.0.get(&node).map_or(0, |record| record.changes)
    }
}
