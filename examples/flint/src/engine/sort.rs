//! Sorting within a partition, and choosing the keys that divide partitions.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Workspace;
use crate::storage::heap_bytes;
use crate::wire::Failure;
use crate::{Data, Records};

/// Sorts as much as fits in memory at a time, and merges those runs from disk.
pub(crate) fn sort<K: Data + Ord, V: Data>(
    space: &Workspace,
    records: Records<(K, V)>,
) -> Result<Records<(K, V)>, Failure> {
    let by_key = |a: &(K, V), b: &(K, V)| a.0.cmp(&b.0);
    let (mut lease, mut writer) = (space.memory.lease(), space.store.spill_writer());
    let (mut run, mut runs) = (Vec::new(), 0);
    for record in records {
        let has_room = lease.grow(2 * size_of::<(K, V)>() + heap_bytes(&record));
        run.push(record);
        if !has_room {
            run.sort_unstable_by(by_key);
            run.drain(..).try_for_each(|record| writer.push(runs, &record))?;
            lease.shrink_to(0);
            runs += 1;
        }
    }
    space.check()?;
    run.sort_unstable_by(by_key);
    let last_run: Records<_> = Box::new(run.into_iter().inspect(move |_| _ = &lease));
    if runs == 0 {
        return Ok(last_run);
    }
    let blocks = writer.finish()?;
    let runs = (0..runs).map(|run| space.read(blocks.chunks(run))).chain([last_run]);
    Ok(Box::new(runs.kmerge_by(|a: &(K, V), b: &(K, V)| a.0 < b.0)))
}

/// Up to `size` keys at random, each with the number of keys that it stands for. They take at most `most_bytes`,
/// unless there is only one.
pub(crate) fn sample<K: Data>(
    keys: impl Iterator<Item = K>,
    size: usize,
    most_bytes: usize,
) -> Vec<(K, f64)> {
    let weigh = |key: &K| size_of::<(K, f64)>() + heap_bytes(key);
    // Each key draws a ticket, and those with the lowest stay.
    let (mut tickets, mut chosen) = (fastrand::Rng::with_seed(0), BTreeMap::new());
    let (mut seen, mut bytes, mut lowest_refused) = (0u64, 0, u64::MAX);
    for key in keys {
        seen += 1;
        let ticket = tickets.u64(..);
        if ticket >= lowest_refused {
            continue;
        }
        bytes += weigh(&key);
        chosen.insert(ticket, key);
        while (chosen.len() > size || (chosen.len() > 1 && bytes > most_bytes))
            && let Some((ticket, key)) = chosen.pop_last()
        {
            (lowest_refused, bytes) = (ticket, bytes - weigh(&key));
        }
    }
    let weight = seen as f64 / chosen.len() as f64;
    chosen.into_values().map(|key| (key, weight)).collect()
}

/// The largest key of every partition but the last, such that all are about equally large.
pub(crate) fn bounds<K: Ord>(mut samples: Vec<(K, f64)>, partitions: usize) -> Vec<K> {
    samples.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let share = samples.iter().map(|(_, weight)| weight).sum::<f64>() / partitions as f64;
    let (mut bounds, mut below) = (Vec::new(), 0.0);
    for (key, weight) in samples {
        below += weight;
        let is_due = bounds.len() + 1 < partitions && below >= share * (bounds.len() + 1) as f64;
        if is_due && bounds.last() != Some(&key) {
            bounds.push(key);
        }
    }
    bounds
}
