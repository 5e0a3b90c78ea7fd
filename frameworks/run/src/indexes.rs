//! Sets of tasks' indexes, as `--indexes` writes them.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

/// A set of indexes, such as `7,23,30-39`. It takes space for each range, and not for each index.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Indexes(RangeSet<u64>);

impl Indexes {
    /// All the indexes of a job of so many tasks.
    pub(crate) fn up_to(count: u64) -> Self {
        Indexes(Some(0..count).filter(|all| !all.is_empty()).into_iter().collect())
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub(crate) fn first(&self) -> Option<u64> {
        self.0.first().map(|range| range.start)
    }

    /// The number that follows the highest index.
    pub(crate) fn end(&self) -> u64 {
        self.0.last().map_or(0, |range| range.end)
    }

    /// Takes the lowest index out, if it is within `range`.
    pub(crate) fn pop_within(&mut self, range: Range<u64>) -> Option<u64> {
        let first = self.first().filter(|first| range.contains(first))?;
        self.0.remove(first..first + 1);
        Some(first)
    }

    /// Adds an index, and says whether that is all that it has added. Where the set would have more than `most` ranges,
    /// the gap to a neighbour is filled too.
    fn insert_within(&mut self, index: u64, most: usize) -> bool {
        self.0.insert(index..index + 1);
        if self.0.len() <= most {
            return true;
        }
        let neighbour = self.0.overlapping(0..index).next_back().map(|before| before.start..index);
        let gap = neighbour.or_else(|| self.0.iter().nth(1).map(|after| index..after.end));
        self.0.extend(gap);
        false
    }
}

/// The indexes that a user would run again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reruns {
    pub(crate) indexes: Indexes,
    /// Whether they were so scattered that others are among them.
    pub(crate) has_others: bool,
}

impl Reruns {
    /// How many ranges they can have, so that they fit in a checkpoint and on a command line.
    const RANGES: usize = 4096;

    pub(crate) fn insert(&mut self, index: u64) {
        self.has_others |= !self.indexes.insert_within(index, Self::RANGES);
    }

    pub(crate) fn union(&self, other: &Reruns) -> Reruns {
        let indexes = Indexes(&self.indexes.0 | &other.indexes.0);
        Reruns { indexes, has_others: self.has_others || other.has_others }
    }
}

impl FromStr for Indexes {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.trim().parse::<u64>().ok()?, last.trim().parse::<u64>().ok()?);
            (first <= last).then_some(first..last.checked_add(1)?)
        };
        let parts = text.split(',').filter(|part| !part.trim().is_empty());
        let ranges = parts.map(|part| {
            range(part)
                .with_context(|| format!("{part:?} is not an index or a range; write them as in 7,23,30-39"))
        });
        let indexes = Indexes(ranges.collect::<Result<_>>()?);
        ensure!(!indexes.0.is_empty(), "it names no index");
        Ok(indexes)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Range { start, end }) in self.0.iter().enumerate() {
            write!(f, "{}{start}", if position == 0 { "" } else { "," })?;
            if end - start > 1 {
                write!(f, "-{}", end - 1)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_sorted_and_merged() {
        let indexes: Indexes = "30-39, 7,23,8,35,".parse().unwrap();
        assert_eq!((indexes.to_string().as_str(), indexes.count(), indexes.end()), ("7-8,23,30-39", 13, 40));
        for bad in ["", "a", "3-1", "-1", "1-2-3", "18446744073709551615"] {
            assert!(bad.parse::<Indexes>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_set_with_too_many_ranges_grows_and_loses_nothing() {
        let mut indexes = Indexes::default();
        let exact = [5, 9, 10, 20, 1].map(|index| indexes.insert_within(index, 2));
        assert_eq!((exact, indexes.to_string().as_str()), ([true, true, true, false, false], "1-5,9-20"));
    }
}
