//! Sending each task's updates: in order, one at a time, and until the scheduler acknowledges them.
//!
//! An agent keeps a status until that acknowledgement reaches it, so nothing here needs to outlive a subscription.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use tender_mesos::scheduler::Event;
use tender_mesos::values::{Data, Id};
use tender_protocol::{Digest, TaskId, Time, codec};

use super::Bridge;
use super::tasks::Queued;

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// The largest update that is sent at once. Others wait until the scheduler has read what came before, since one
/// small call could release many.
const PROMPT_BYTES: usize = 1 << 10;

/// An event that waits until the stream has capacity.
pub(super) enum Deferred {
    FirstUpdateOf(TaskId),
    Event(Event),
}

impl Bridge {
    /// When [`Bridge::send_next`] has something to send.
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        if self.deferred.is_empty() && self.unreconciled.is_none() {
            self.retries.in_order.first().map(|(at, _)| *at)
        } else {
            Some(Time(0))
        }
    }

    /// Sends a little of what has waited. Call it only while the stream has capacity.
    pub(crate) fn send_next(&mut self, now: Time) {
        self.now = now;
        self.reconcile_some();
        match self.deferred.pop_front() {
            Some(Deferred::FirstUpdateOf(id)) => self.transmit(id),
            Some(Deferred::Event(event)) => self.emit(event),
            None => match self.retries.take_due(now) {
                Some(Unacknowledged::Update(id)) if let Some(first) = self.first_queued(id) => {
                    self.send_update(first.update.clone());
                }
                Some(Unacknowledged::Operation(id)) if let Some(status) = self.operations.get(&id) => {
                    self.emit(Event::UpdateOperationStatus { status: status.clone() });
                }
                _ => {}
            },
        }
    }

    fn first_queued(&self, id: TaskId) -> Option<&Queued> {
        self.tasks.get(&id)?.queue.front()
    }

    /// Sends a task's first queued update, or defers it if it is large.
    pub(super) fn send_first(&mut self, id: TaskId) {
        match self.first_queued(id) {
            Some(first) if first.bytes > PROMPT_BYTES => self.deferred.push_back(Deferred::FirstUpdateOf(id)),
            Some(_) => self.transmit(id),
            None => {}
        }
    }

    fn transmit(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let Some(update) = task.queue.front().map(|first| first.update.clone()) else { return };
        task.state = Some(update.state);
        task.healthy = update.healthy.or(task.healthy);
        let key = update.uuid.clone().map(|uuid| (task.note.id.clone(), uuid));
        self.send_update(update);
        if let Some(key) = key {
            self.in_flight.insert(key, id);
            self.retries.start(Unacknowledged::Update(id), self.now);
        } else {
            self.drop_first(id);
            self.send_first(id);
        }
    }

    pub(super) fn acknowledge(&mut self, task_id: Id, uuid: Data) {
        if let Some(id) = self.in_flight.remove(&(task_id, uuid)) {
            self.retries.stop(Unacknowledged::Update(id));
            self.drop_first(id);
            self.send_first(id);
        }
    }

    /// Removes a task's first update once it is delivered, and passes the acknowledgement on to the agent.
    fn drop_first(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let Some(Queued { sequence, bytes, .. }) = task.queue.pop_front() else { return };
        task.acknowledged = task.acknowledged.max(sequence);
        let agent = task.agent;
        let is_done = task.has_ended && task.queue.is_empty();
        self.queued_bytes -= bytes;
        if sequence > 0 {
            self.acknowledge_to_agent(id, agent, sequence);
        }
        if is_done {
            self.forget(id);
        }
    }
}

/// An event that is sent again until the scheduler acknowledges it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unacknowledged {
    Update(TaskId),
    Operation(Id),
}

/// When each unacknowledged event is to be sent again, with exponential backoff.
#[derive(Default)]
pub(super) struct Retries {
    /// Each event's next time, and the pause before that.
    due: BTreeMap<Unacknowledged, (Time, Duration)>,
    in_order: BTreeSet<(Time, Unacknowledged)>,
}

impl Retries {
    pub(super) fn start(&mut self, what: Unacknowledged, now: Time) {
        self.set(what, now, FIRST_PAUSE);
    }

    pub(super) fn stop(&mut self, what: Unacknowledged) {
        if let Some((at, _)) = self.due.remove(&what) {
            self.in_order.remove(&(at, what));
        }
    }

    /// Gives an event that is due, and schedules its next retry.
    fn take_due(&mut self, now: Time) -> Option<Unacknowledged> {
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

/// The uuid by which the scheduler acknowledges something. Every master derives the same one.
pub(super) fn uuid_of(thing: &impl serde::Serialize) -> Data {
    let random = Digest::of(&codec::fixed::encode(thing)).0.first_chunk().copied().unwrap_or_default();
    Data(Bytes::copy_from_slice(uuid::Builder::from_random_bytes(random).as_uuid().as_bytes()))
}
