//! Joining the output of a driver's runs, each of which may print again what an earlier one has.

use std::collections::VecDeque;

/// How much of what has been printed is kept, to recognise it when it comes again.
const REMEMBERED_BYTES: usize = 8 << 20;

/// Decides which of each run's bytes are printed. Its offsets count from the start of the joined output.
#[derive(Default)]
pub(super) struct Splice {
    /// Where the present run's next byte belongs.
    position: u64,
    /// Where a later run is known to take over.
    limit: Option<u64>,
    /// Where the printed output ends. That is beyond `position` while a run repeats what was printed before anybody
    /// knew that it would.
    printed: u64,
    last_printed: VecDeque<u8>,
    /// How many bytes were skipped, because no run has them any more.
    missing: u64,
    /// How many printed bytes a later run has written differently.
    replaced: u64,
}

impl Splice {
    pub(super) fn set_limit(&mut self, limit: Option<u64>) {
        self.limit = limit;
    }

    /// Moves to where the next bytes belong, and returns how many bytes that leaves missing.
    pub(super) fn seek(&mut self, position: u64) -> u64 {
        self.position = position;
        let gap = position.min(self.limit.unwrap_or(u64::MAX)).saturating_sub(self.printed);
        if gap > 0 {
            self.printed += gap;
            self.missing += gap;
            self.last_printed.clear();
        }
        gap
    }

    /// Passes over bytes that the present run's log lacks, and returns how many of them are missing from the output.
    pub(super) fn skip(&mut self, bytes: u64) -> u64 {
        self.seek(self.position.saturating_add(bytes))
    }

    /// Whether a later run gives all that the present one has left.
    pub(super) fn is_at_limit(&self) -> bool {
        self.limit.is_some_and(|limit| limit <= self.position)
    }

    /// The part of the present run's next bytes that is to be printed.
    pub(super) fn take<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let wanted = self.limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.position));
        let bytes = &bytes[..wanted.min(bytes.len() as u64) as usize];
        let behind = self.printed.saturating_sub(self.position) as usize;
        let mut repeated = behind.min(bytes.len());
        let is_same_at =
            |start: usize| self.last_printed.range(start..start + repeated).eq(&bytes[..repeated]);
        if repeated > 0 && !self.last_printed.len().checked_sub(behind).is_some_and(is_same_at) {
            self.replaced += behind as u64;
            self.printed = self.position;
            repeated = 0;
            self.last_printed.clear();
        }
        let new = &bytes[repeated..];
        self.position += bytes.len() as u64;
        self.printed += new.len() as u64;
        self.last_printed.extend(new);
        self.last_printed.drain(..self.last_printed.len().saturating_sub(REMEMBERED_BYTES));
        new
    }

    pub(super) fn missing(&self) -> u64 {
        self.missing
    }

    /// How many printed bytes a later run has replaced with others, or with none.
    pub(super) fn replaced(&self) -> u64 {
        self.replaced + self.printed.saturating_sub(self.position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run is its start, its limit and its output. Gives what is printed, and how much is missing and replaced.
    fn splice(runs: &[(u64, Option<u64>, &str)]) -> (String, u64, u64) {
        let mut splice = Splice::default();
        let mut printed = Vec::new();
        for &(start, limit, output) in runs {
            splice.set_limit(limit);
            splice.seek(start);
            for piece in output.as_bytes().chunks(2) {
                printed.extend(splice.take(piece));
            }
        }
        (String::from_utf8(printed).unwrap(), splice.missing(), splice.replaced())
    }

    #[test]
    fn what_a_later_run_replaces_is_left_out() {
        assert_eq!(splice(&[(0, Some(3), "abcxy"), (3, None, "def")]), ("abcdef".into(), 0, 0));
        assert_eq!(splice(&[(0, Some(0), "xy"), (2, Some(0), "z"), (0, None, "abc")]), ("abc".into(), 0, 0));
    }

    #[test]
    fn a_follower_prints_a_repeat_once_and_counts_what_was_replaced() {
        assert_eq!(splice(&[(0, None, "abcde"), (1, None, "bcdefg")]), ("abcdefg".into(), 0, 0));
        assert_eq!(splice(&[(0, None, "abcxy"), (3, None, "def")]), ("abcxydef".into(), 0, 2));
        assert_eq!(splice(&[(0, None, "abcxy"), (3, None, "")]), ("abcxy".into(), 0, 2));
    }

    #[test]
    fn a_run_that_ends_short_of_the_next_leaves_a_gap() {
        assert_eq!(splice(&[(0, Some(5), "abc"), (5, None, "fg")]), ("abcfg".into(), 2, 0));
    }
}
