//! Folding the values of each key into one.

use super::table::{Table, spill};
use super::{FAN_OUT, Workspace};
use crate::storage::{Blocks, Chunk};
use crate::wire::Failure;
use crate::{Data, Key, Records};

/// The most rounds of splitting. A bucket that is still too large is one key's, and no split will help.
const MAX_LEVEL: u64 = 4;

/// Folds as much as fits in memory at a time, so a key may come out more than once.
pub(crate) fn combine<K: Key, V: Data, A: Data>(
    space: &Workspace,
    mut records: Records<(K, V)>,
    fold: impl Fn(Option<A>, V) -> A + 'static,
) -> Records<(K, A)> {
    let space = space.clone();
    let mut has_more = true;
    let next_table = move || {
        has_more.then(|| {
            let mut table = Table::new(&space);
            has_more = table.fill(&mut records, &fold);
            table.into_entries()
        })
    };
    Box::new(std::iter::from_fn(next_table).flatten())
}

/// Gives each key once. If the keys do not fit, they are split into buckets on disk, and `merge` folds together
/// what was written of each.
pub(crate) fn aggregate<K: Key, V: Data, A: Data>(
    space: &Workspace,
    records: Records<(K, V)>,
    fold: impl Fn(Option<A>, V) -> A,
    merge: impl Fn(Option<A>, A) -> A + 'static,
) -> Result<Records<(K, A)>, Failure> {
    let mut buckets = match fit(space, records, 1, fold)? {
        Fit::Whole(table) => return Ok(Box::new(table.into_entries())),
        Fit::Split(blocks) => buckets_of(&blocks, 2),
    };
    let own = space.clone();
    let next_table = move || {
        while let Some((chunks, level)) = buckets.pop() {
            match fit(&own, own.read::<(K, A)>(chunks), level, &merge)? {
                Fit::Whole(table) => return Ok(Some(table.into_entries())),
                Fit::Split(blocks) => buckets.append(&mut buckets_of(&blocks, level + 1)),
            }
        }
        Ok(None)
    };
    Ok(Box::new(space.guard(next_table).flatten()))
}

/// Folded records: all in one table, or else in buckets on disk.
enum Fit<K, A> {
    Whole(Table<K, A>),
    Split(Blocks),
}

/// Folds all the records, and spills a table at a time if they do not fit in one.
fn fit<K: Key, V: Data, A: Data>(
    space: &Workspace,
    mut records: Records<(K, V)>,
    level: u64,
    fold: impl Fn(Option<A>, V) -> A,
) -> Result<Fit<K, A>, Failure> {
    let mut table = if level > MAX_LEVEL { Table::unlimited() } else { Table::new(space) };
    if !table.fill(&mut records, &fold) {
        return space.check().map(|()| Fit::Whole(table));
    }
    let mut writer = space.store.for_spills().writer();
    let mut has_more = true;
    spill(table.into_entries(), level, &mut writer)?;
    while has_more {
        let mut table = Table::new(space);
        has_more = table.fill(&mut records, &fold);
        spill(table.into_entries(), level, &mut writer)?;
    }
    space.check()?;
    Ok(Fit::Split(writer.finish()?))
}

/// The chunks of each bucket, with the level at which it is split if it does not fit either.
fn buckets_of(blocks: &Blocks, level: u64) -> Vec<(Vec<Chunk>, u64)> {
    (0..FAN_OUT).map(|bucket| (blocks.chunks(bucket), level)).collect()
}
