//! Reading one block of each of a stage's outputs, in an order that does not depend on who holds them.
//!
//! So a task that runs again reads the same records in the same order, and as a rule gives the same result, down to the
//! last bit of a sum of floats. Those who have read the first then need not run again.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use crate::codec;
use crate::storage::Chunks;
use crate::wire::{Endpoint, Failure, OutputLayout};

/// How many holders a task fetches from at once. Each may send a megabyte before it is read, but with too few a
/// read takes many round trips.
pub(super) fn holders_at_once(memory_of_task: usize) -> usize {
    (memory_of_task / (16 << 20)).clamp(8, 256)
}

/// Reads one block of each of a stage's outputs, in the order of their partitions.
pub(super) struct Reader<Fetch> {
    layout: OutputLayout,
    holders_at_once: usize,
    /// Makes a [`Request::Blocks`](crate::wire::Request) of a holder, for these partitions.
    fetch: Fetch,
    /// The partitions that have yet to be requested, each with its holder's index in the layout.
    unrequested: VecDeque<(usize, usize)>,
    /// The holder of each partition that has been requested and not begun.
    requested: VecDeque<usize>,
    answers: BTreeMap<usize, Answer>,
    /// The holder of the partition that is being read, and how many chunks that has left.
    current: (usize, usize),
}

/// One holder's answer to a request for several partitions.
struct Answer {
    chunks: Chunks,
    /// How many chunks each of those partitions has, once that has been read.
    counts: Option<std::vec::IntoIter<usize>>,
}

impl<Fetch: Fn(&Endpoint, Vec<usize>) -> Result<Chunks, Failure>> Reader<Fetch> {
    pub(super) fn new(layout: OutputLayout, block: usize, holders_at_once: usize, fetch: Fetch) -> Self {
        let held = layout.iter().enumerate().flat_map(|(holder, (_, partitions))| {
            partitions.iter().map(move |&partition| (partition, holder))
        });
        let mut unrequested: VecDeque<_> = itertools::sorted(held).collect();
        // Each reader begins elsewhere, so that not all ask the same holder at once.
        unrequested.rotate_left(block.checked_rem(unrequested.len()).unwrap_or(0));
        Reader {
            layout,
            holders_at_once,
            fetch,
            unrequested,
            requested: VecDeque::new(),
            answers: BTreeMap::new(),
            current: (0, 0),
        }
    }

    pub(super) fn chunks(mut self) -> impl Iterator<Item = Result<Bytes, Failure>> {
        std::iter::from_fn(move || self.read().transpose())
    }

    fn read(&mut self) -> Result<Option<Bytes>, Failure> {
        while self.current.1 == 0 {
            if self.requested.is_empty() {
                self.request_more()?;
            }
            let Some(holder) = self.requested.pop_front() else { return Ok(None) };
            self.current = (holder, self.answer_of(holder).next_count()?);
        }
        self.current.1 -= 1;
        self.answer_of(self.current.0).next_chunk().map(Some)
    }

    /// Requests as many of the next partitions as a few holders have.
    fn request_more(&mut self) -> Result<(), Failure> {
        // A sender whose status is not read would take that for a failure.
        for mut answer in std::mem::take(&mut self.answers).into_values() {
            answer.chunks.next().transpose()?;
        }
        let mut wanted = BTreeMap::<_, Vec<_>>::new();
        while let Some((partition, holder)) = self
            .unrequested
            .pop_front_if(|(_, holder)| wanted.len() < self.holders_at_once || wanted.contains_key(holder))
        {
            wanted.entry(holder).or_default().push(partition);
            self.requested.push_back(holder);
        }
        for (holder, partitions) in wanted {
            let chunks = (self.fetch)(&self.layout[holder].0, partitions)?;
            self.answers.insert(holder, Answer { chunks, counts: None });
        }
        Ok(())
    }

    fn answer_of(&mut self, holder: usize) -> &mut Answer {
        self.answers.get_mut(&holder).expect("a holder is read only once it has been asked")
    }
}

impl Answer {
    fn next_count(&mut self) -> Result<usize, Failure> {
        if self.counts.is_none() {
            self.counts = Some(codec::decode::<Vec<usize>>(&self.next_chunk()?)?.into_iter());
        }
        self.counts.as_mut().and_then(Iterator::next).ok_or_else(cut_short)
    }

    fn next_chunk(&mut self) -> Result<Bytes, Failure> {
        self.chunks.next().ok_or_else(cut_short)?
    }
}

fn cut_short() -> Failure {
    Failure::Retryable("an executor has sent less of its outputs than it announced".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A partition has as many chunks as its number's remainder by three, and each is that number.
    fn read(holders: usize, holder_of: fn(usize) -> usize) -> Vec<u8> {
        let held = |holder| {
            (Endpoint::Driver, (0..40).filter(|&number| holder_of(number) % holders == holder).collect())
        };
        let fetch = |_: &Endpoint, partitions: Vec<usize>| {
            let counts = codec::message(&partitions.iter().map(|number| number % 3).collect::<Vec<_>>());
            let chunks =
                partitions.into_iter().flat_map(|number| vec![Bytes::from(vec![number as u8]); number % 3]);
            Ok(Box::new([counts].into_iter().chain(chunks).map(Ok)) as Chunks)
        };
        Reader::new((0..holders).map(held).collect(), 45, 8, fetch)
            .chunks()
            .flat_map(Result::unwrap)
            .collect()
    }

    #[test]
    fn the_order_is_the_same_whoever_holds_the_outputs() {
        let expected: Vec<_> =
            (5..40).chain(0..5).flat_map(|number| vec![number; usize::from(number % 3)]).collect();
        assert_eq!(
            [read(1, |number| number), read(3, |number| number / 7), read(20, |number| number * 7)],
            [(); 3].map(|()| expected.clone())
        );
    }
}
