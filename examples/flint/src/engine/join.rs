//! A hash join: the right side goes into a table, and the left streams past it.

use std::iter::{from_fn, repeat_n};

use smallvec::SmallVec;

use super::table::{Table, spill};
use super::{FAN_OUT, Workspace};
use crate::storage::Chunk;
use crate::wire::Failure;
use crate::{Data, Key, Records};

/// The most rounds of splitting. A bucket that is still too large has a few large keys, and is joined a table at a
/// time.
const MAX_LEVEL: u64 = 2;

/// The right side's values for one key.
type Matches<W> = SmallVec<[W; 1]>;
/// Opens the left side. It is boxed, since [`join_at`] calls itself with another closure.
type Unopened<'a, K, V> = Box<dyn FnOnce() -> Result<Records<(K, V)>, Failure> + 'a>;
type Joined<K, V, W> = Records<(K, (V, W))>;

/// Joins two sides by key. The left is opened once the right has been read, so that what feeds them needs memory in
/// turn.
pub(crate) fn join<K: Key + Clone, V: Data + Clone, W: Data + Clone>(
    space: &Workspace,
    right: Records<(K, W)>,
    left: impl FnOnce() -> Result<Records<(K, V)>, Failure>,
) -> Result<Joined<K, V, W>, Failure> {
    join_at(space, right, Box::new(left), 1)
}

/// Joins in memory if the right side fits, and otherwise splits both sides into buckets on disk.
fn join_at<K: Key + Clone, V: Data + Clone, W: Data + Clone>(
    space: &Workspace,
    mut right: Records<(K, W)>,
    left: Unopened<'_, K, V>,
    level: u64,
) -> Result<Joined<K, V, W>, Failure> {
    let mut table = Table::new(space);
    if !table.fill(&mut right, push) {
        drop(right);
        space.check()?;
        return Ok(probe(left()?, table));
    }

    let (mut lefts, mut rights) = (space.store.for_spills().writer(), space.store.for_spills().writer());
    let held = table.into_entries().flat_map(|(key, values)| repeat_n(key, values.len()).zip(values));
    spill(held.chain(right), level, &mut rights)?;
    spill(left()?, level, &mut lefts)?;
    space.check()?;
    let lefts = lefts.finish()?;
    let rights = rights.finish()?;
    let own = space.clone();
    let mut buckets = 0..FAN_OUT;
    let next_bucket = move || {
        let Some(bucket) = buckets.next() else { return Ok(None) };
        let (left, right) = (lefts.chunks(bucket), own.read(rights.chunks(bucket)));
        Ok(Some(match level {
            MAX_LEVEL => join_in_turns(own.clone(), right, left),
            _ => join_at(&own, right, Box::new(|| Ok(own.read(left))), level + 1)?,
        }))
    };
    Ok(Box::new(space.guard(next_bucket).flatten()))
}

/// Reads the whole left side once for each tableful of the right.
fn join_in_turns<K: Key + Clone, V: Data + Clone, W: Data + Clone>(
    space: Workspace,
    mut right: Records<(K, W)>,
    left: Vec<Chunk>,
) -> Joined<K, V, W> {
    let next_turn = move || {
        let mut table = Table::new(&space);
        table.fill(&mut right, push);
        (!table.is_empty()).then(|| probe(space.read(left.clone()), table))
    };
    Box::new(from_fn(next_turn).flatten())
}

fn push<W>(matches: Option<Matches<W>>, value: W) -> Matches<W> {
    let mut matches = matches.unwrap_or_default();
    matches.push(value);
    matches
}

/// Pairs each record of the left side with each of its matches in the table.
fn probe<K: Key + Clone, V: Data + Clone, W: Data + Clone>(
    left: Records<(K, V)>,
    table: Table<K, Matches<W>>,
) -> Joined<K, V, W> {
    // The batch is in reverse, and `emitted` counts the matches of its last record that have been given out.
    let mut left = left.fuse();
    let mut batch = Vec::new();
    let mut emitted = 0;
    Box::new(from_fn(move || {
        loop {
            if batch.is_empty() {
                table.read_ahead(&mut left, &mut batch);
                batch.reverse();
            }
            let (lookup, record) = batch.last()?;
            let rest = table.get(*lookup, &record.0).map_or(&[][..], |matches| &matches[emitted..]);
            // The last match takes the record itself, and there is usually only one.
            let (key, value) = if rest.len() > 1 { record.clone() } else { batch.pop()?.1 };
            emitted = if rest.len() > 1 { emitted + 1 } else { 0 };
            if let Some(other) = rest.first() {
                return Some((key, (value, other.clone())));
            }
        }
    }))
}
