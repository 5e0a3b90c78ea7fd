//! The batches that have been cut and are not yet stored. One for which the log has no room is tried again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tender_protocol::{AgentId, TaskId, Time, codec};

use crate::history::Batch;

/// How long after a batch has found no room it is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Ends that their agents keep until they are told that these are stored.
pub(super) type Kept = Vec<(AgentId, TaskId)>;

struct Parcel {
    batch: Arc<Batch>,
    kept: Kept,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Outbox {
    /// The batches that are yet to be proposed, by the order in which they were cut.
    waiting: BTreeMap<u64, Parcel>,
    in_flight: VecDeque<(u64, Parcel)>,
    cut: u64,
    bytes: usize,
    /// Why the log has refused the last batch, and when to try again.
    refusal: Option<(String, Time)>,
}

impl Outbox {
    pub(super) fn push(&mut self, batch: Batch, kept: Kept) {
        let bytes = codec::encoded_len(&batch);
        self.bytes += bytes;
        self.cut += 1;
        self.waiting.insert(self.cut, Parcel { batch: Arc::new(batch), kept, bytes });
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.in_flight.is_empty()
    }

    pub(super) fn refusal(&self) -> Option<&str> {
        self.refusal.as_ref().map(|(why, _)| why.as_str())
    }

    /// When a batch that was refused is to be tried again.
    pub(super) fn next_try(&self) -> Option<Time> {
        self.refusal.as_ref().map(|(_, retry)| *retry).filter(|_| self.in_flight.is_empty())
    }

    /// A batch to propose now. After a refusal only one is in flight, until there has been room for it.
    pub(super) fn take_due(&mut self, now: Time) -> Option<Arc<Batch>> {
        if self.refusal.is_some() && self.next_try().is_none_or(|retry| now < retry) {
            return None;
        }
        let (number, parcel) = self.waiting.pop_first()?;
        let batch = parcel.batch.clone();
        self.in_flight.push_back((number, parcel));
        Some(batch)
    }

    /// Forgets the oldest batch in flight, which has been stored.
    pub(super) fn stored(&mut self) -> Kept {
        let Some((_, parcel)) = self.in_flight.pop_front() else { return Kept::new() };
        self.bytes -= parcel.bytes;
        self.refusal = None;
        parcel.kept
    }

    /// Takes back the oldest batch in flight, which has been refused.
    pub(super) fn refused(&mut self, why: String, now: Time) {
        if let Some((number, parcel)) = self.in_flight.pop_front() {
            self.waiting.insert(number, parcel);
            self.refusal = Some((why, now + RETRY_DELAY));
        }
    }

    pub(super) fn batches(&self) -> impl Iterator<Item = &Batch> {
        let parcels = self.in_flight.iter().map(|(_, parcel)| parcel).chain(self.waiting.values());
        parcels.map(|parcel| &*parcel.batch)
    }
}
