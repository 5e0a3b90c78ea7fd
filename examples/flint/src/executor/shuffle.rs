//! Reading one block of each of a stage's outputs, in an order that does not depend on who holds them.
//!
//! So a task that runs again gives the same result, down to the last bit of a sum of floats, and those who have read
//! the first need not run again.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use crate::codec;
use crate::wire::{Failure, Layout, Place};

/// Each holder that is asked may send a megabyte before it is read. With too few at once, a read takes many round trips.
pub(super) fn holders_at_once(memory_of_task: usize) -> usize {
    (memory_of_task / (16 << 20)).clamp(8, 256)
}

pub(super) type Chunks = Box<dyn Iterator<Item = Result<Bytes, Failure>>>;

pub(super) struct Reader<Ask> {
    layout: Layout,
    holders_at_once: usize,
    /// Makes a [`Request::Blocks`](crate::wire::Request) of a holder, for these partitions.
    ask: Ask,
    /// The partitions that have yet to be asked for, each with its holder's place in the layout.
    unasked: VecDeque<(usize, usize)>,
    /// The holder of each partition that has been asked for and not begun.
    asked: VecDeque<usize>,
    answers: BTreeMap<usize, Answer>,
    /// Whose partition is being read, and how many chunks it has left.
    present: (usize, usize),
}

struct Answer {
    chunks: Chunks,
    /// How many each of its partitions has, once that has been read.
    counts: Option<std::vec::IntoIter<usize>>,
}

impl<Ask: Fn(&Place, Vec<usize>) -> Result<Chunks, Failure>> Reader<Ask> {
    pub(super) fn new(layout: Layout, block: usize, holders_at_once: usize, ask: Ask) -> Self {
        let held =
            layout.iter().enumerate().flat_map(|(holder, (_, all))| all.iter().map(move |&it| (it, holder)));
        let mut unasked: VecDeque<_> = itertools::sorted(held).collect();
        // Each reader begins elsewhere, so that not all ask the same holder at once.
        unasked.rotate_left(block.checked_rem(unasked.len()).unwrap_or(0));
        Reader {
            layout,
            holders_at_once,
            ask,
            unasked,
            asked: VecDeque::new(),
            answers: BTreeMap::new(),
            present: (0, 0),
        }
    }

    pub(super) fn chunks(mut self) -> impl Iterator<Item = Result<Bytes, Failure>> {
        std::iter::from_fn(move || self.read().transpose())
    }

    fn read(&mut self) -> Result<Option<Bytes>, Failure> {
        while self.present.1 == 0 {
            if self.asked.is_empty() {
                self.ask_for_more()?;
            }
            let Some(holder) = self.asked.pop_front() else { return Ok(None) };
            self.present = (holder, self.answer_of(holder).next_count()?);
        }
        self.present.1 -= 1;
        self.answer_of(self.present.0).next_chunk().map(Some)
    }

    /// Asks for as many of the next partitions as a few holders have.
    fn ask_for_more(&mut self) -> Result<(), Failure> {
        // A sender whose verdict is not read would take that for a failure.
        std::mem::take(&mut self.answers)
            .into_values()
            .try_for_each(|mut it| it.chunks.next().transpose().map(drop))?;
        let mut wanted = BTreeMap::<_, Vec<_>>::new();
        while let Some((partition, holder)) = self
            .unasked
            .pop_front_if(|(_, holder)| wanted.len() < self.holders_at_once || wanted.contains_key(holder))
        {
            wanted.entry(holder).or_default().push(partition);
            self.asked.push_back(holder);
        }
        for (holder, partitions) in wanted {
            let chunks = (self.ask)(&self.layout[holder].0, partitions)?;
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
        let held =
            |holder| (Place::Driver, (0..40).filter(|&it| holder_of(it) % holders == holder).collect());
        let ask = |_: &Place, partitions: Vec<usize>| {
            let counts = codec::message(&partitions.iter().map(|it| it % 3).collect::<Vec<_>>());
            let chunks = partitions.into_iter().flat_map(|it| vec![Bytes::from(vec![it as u8]); it % 3]);
            Ok(Box::new([counts].into_iter().chain(chunks).map(Ok)) as Chunks)
        };
        Reader::new((0..holders).map(held).collect(), 45, 8, ask).chunks().flat_map(Result::unwrap).collect()
    }

    #[test]
    fn the_order_is_the_same_whoever_holds_the_outputs() {
        let expected: Vec<_> = (5..40).chain(0..5).flat_map(|it| vec![it; usize::from(it % 3)]).collect();
        assert_eq!(
            [read(1, |it| it), read(3, |it| it / 7), read(20, |it| it * 7)],
            [(); 3].map(|()| expected.clone())
        );
    }
}
