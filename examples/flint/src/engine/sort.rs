//! Sorting within a partition, and choosing the keys that divide partitions.

use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;

use super::Workspace;
use crate::storage::{FULL_BYTES, heap_bytes};
use crate::wire::Failure;
use crate::{Data, Records};

/// Sorts as much as fits in memory at a time, and merges those runs from disk.
pub(crate) fn sort<K: Data + Ord, V: Data>(
    space: &Workspace,
    records: Records<(K, V)>,
) -> Result<Records<(K, V)>, Failure> {
    let by_key = |a: &(K, V), b: &(K, V)| a.0.cmp(&b.0);
    let mut lease = space.memory.lease();
    let mut run = Vec::new();
    let mut runs = VecDeque::new();
    let mut largest_record = 0;
    let mut capacity = 0;
    let store = space.store.for_spills();
    let write = |run: &mut dyn Iterator<Item = (K, V)>| {
        let mut writer = store.writer();
        for record in run {
            writer.push(0, &record)?;
        }
        space.check()?;
        Ok::<_, Failure>(space.read(writer.finish()?.chunks(0)))
    };
    for record in records {
        let bytes = 2 * size_of::<(K, V)>() + heap_bytes(&record);
        largest_record = largest_record.max(bytes);
        run.push(record);
        if !lease.grow(bytes) {
            run.sort_unstable_by(by_key);
            runs.push_back(write(&mut run.drain(..))?);
            capacity = capacity.max(lease.bytes());
            lease.shrink_to(0);
        }
    }
    space.check()?;
    run.sort_unstable_by(by_key);
    let mut sorted = run.into_iter();
    let last_run: Records<_> = Box::new(std::iter::from_fn(move || {
        // The memory stays leased until the iterator is dropped.
        let _held = &lease;
        sorted.next()
    }));
    if runs.is_empty() {
        return Ok(last_run);
    }
    // Each run that is being merged holds a record, and the chunk that it came from.
    let width = (capacity / (2 * largest_record + FULL_BYTES)).max(2);
    let is_before = |a: &(K, V), b: &(K, V)| a.0 < b.0;
    while runs.len() > width {
        let merged = write(&mut runs.drain(..width).kmerge_by(is_before))?;
        runs.push_back(merged);
    }
    Ok(Box::new(runs.into_iter().chain([last_run]).kmerge_by(is_before)))
}

/// Up to `size` keys at random, each with the number of keys that it stands for. They take at most `max_bytes`,
/// unless there is only one.
pub(crate) fn sample<K: Data>(keys: impl Iterator<Item = K>, size: usize, max_bytes: usize) -> Vec<(K, f64)> {
    let weigh = |key: &K| size_of::<(K, f64)>() + heap_bytes(key);
    // Each key draws a ticket, and those with the lowest stay.
    let mut tickets = fastrand::Rng::with_seed(0);
    let mut chosen = BTreeMap::new();
    let mut seen = 0u64;
    let mut bytes = 0;
    let mut lowest_rejected = u64::MAX;
    for key in keys {
        seen += 1;
        let ticket = tickets.u64(..);
        if ticket >= lowest_rejected {
            continue;
        }
        bytes += weigh(&key);
        chosen.insert(ticket, key);
        while (chosen.len() > size || (chosen.len() > 1 && bytes > max_bytes))
            && let Some((ticket, key)) = chosen.pop_last()
        {
            lowest_rejected = ticket;
            bytes -= weigh(&key);
        }
    }
    let weight = seen as f64 / chosen.len() as f64;
    chosen.into_values().map(|key| (key, weight)).collect()
}

/// The largest key of every partition but the last, such that all are about equally large.
pub(crate) fn bounds<K: Ord>(mut samples: Vec<(K, f64)>, partitions: usize) -> Vec<K> {
    samples.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let share = samples.iter().map(|(_, weight)| weight).sum::<f64>() / partitions as f64;
    let mut bounds = Vec::new();
    let mut below = 0.0;
    for (key, weight) in samples {
        below += weight;
        let is_due = bounds.len() + 1 < partitions && below >= share * (bounds.len() + 1) as f64;
        if is_due && bounds.last() != Some(&key) {
            bounds.push(key);
        }
    }
    bounds
}
