//! Noticing that a step's outputs were made from inputs that have changed since.
//!
//! A task that runs again usually writes the same bytes. It need not: a table may spill at another point, and so add
//! floats in another order. If a key depends on that, records go to other readers than before, and old outputs of those
//! readers together with new ones would have some twice and lack others. So such a step begins a new *edition*.

use std::collections::BTreeMap;

use crate::plan::{Edition, Part, StepId};

#[derive(Default)]
pub(super) struct Editions(BTreeMap<StepId, Record>);

/// Of a stage or a cache.
#[derive(Default)]
struct Record {
    edition: Edition,
    /// How often what it gives its readers has changed.
    changes: u32,
    /// The steps that tasks of this edition have read, each with its changes at the first such time.
    basis: BTreeMap<StepId, u32>,
    /// The hash of each partition's latest output, even if that is lost.
    fingerprints: BTreeMap<usize, u64>,
}

impl Editions {
    pub(super) fn of(&self, step: StepId) -> Edition {
        self.0.get(&step).map_or_else(Edition::default, |record| record.edition)
    }

    /// A task is about to make a partition of the step out of these.
    pub(super) fn note_reading(&mut self, step: StepId, inputs: impl Iterator<Item = StepId>) {
        for input in inputs {
            let changes = self.changes_of(input);
            self.0.entry(step).or_default().basis.entry(input).or_insert(changes);
        }
    }

    /// Says whether it differs from the output that the partition had before.
    pub(super) fn note_output(&mut self, part: Part, fingerprint: u64) -> bool {
        let record = self.0.entry(part.step).or_default();
        let differs =
            record.fingerprints.insert(part.partition, fingerprint).is_some_and(|old| old != fingerprint);
        record.changes += u32::from(differs);
        differs
    }

    /// The steps whose outputs agree with each other, but would not with any that were made now.
    pub(super) fn outdated(&self) -> impl Iterator<Item = StepId> {
        let is_outdated =
            |record: &Record| record.basis.iter().any(|(&input, &then)| self.changes_of(input) != then);
        self.0.iter().filter(move |(_, record)| is_outdated(record)).map(|(&step, _)| step)
    }

    pub(super) fn begin_anew(&mut self, step: StepId) {
        let record = self.0.entry(step).or_default();
        *record = Record { edition: record.edition.next(), changes: record.changes + 1, ..Record::default() };
    }

    /// Those who have read a cache will read its inputs from now on.
    pub(super) fn bypass(&mut self, cache: StepId) {
        let inherited = self.0.get(&cache).map(|record| record.basis.clone()).unwrap_or_default();
        for reader in self.0.values_mut().filter(|record| record.basis.contains_key(&cache)) {
            for (&input, &then) in &inherited {
                reader.basis.entry(input).and_modify(|own| *own = then.min(*own)).or_insert(then);
            }
        }
    }

    pub(super) fn release(&mut self, step: StepId) {
        self.0.remove(&step);
    }

    fn changes_of(&self, step: StepId) -> u32 {
        self.0.get(&step).map_or(0, |record| record.changes)
    }
}
