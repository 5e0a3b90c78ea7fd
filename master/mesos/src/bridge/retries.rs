//! When what the scheduler has not acknowledged is sent again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use tender_mesos::values::{Data, Id};
use tender_protocol::{Digest, TaskId, Time, codec};

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unacknowledged {
    Update(TaskId),
    Operation(Id),
}

#[derive(Default)]
pub(super) struct Retries {
    /// With the pause before that time.
    due: BTreeMap<Unacknowledged, (Time, Duration)>,
    in_order: BTreeSet<(Time, Unacknowledged)>,
}

impl Retries {
    pub(super) fn start(&mut self, what: Unacknowledged, now: Time) {
        self.set(what, now, FIRST_PAUSE);
    }

    pub(super) fn stop(&mut self, what: Unacknowledged) {
        self.due.remove(&what).map(|(at, _)| self.in_order.remove(&(at, what)));
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.in_order.first().map(|(at, _)| *at)
    }

    pub(super) fn take_due(&mut self, now: Time) -> Option<Unacknowledged> {
        let (_, what) = self.in_order.first().filter(|(at, _)| *at <= now)?.clone();
        self.set(what.clone(), now, (2 * self.due[&what].1).min(LONGEST_PAUSE));
        Some(what)
    }

    fn set(&mut self, what: Unacknowledged, now: Time, pause: Duration) {
        self.stop(what.clone());
        self.due.insert(what.clone(), (now + pause, pause));
        self.in_order.insert((now + pause, what));
    }
}

/// What the scheduler acknowledges a thing by. It is the same on any master.
pub(super) fn uuid_of(thing: &impl serde::Serialize) -> Data {
    let random = Digest::of(&codec::fixed::encode(thing)).0.first_chunk().copied().unwrap_or_default();
    Data(Bytes::copy_from_slice(uuid::Builder::from_random_bytes(random).as_uuid().as_bytes()))
}
