//! Sending each task's updates: in order, one at a time, and until the scheduler acknowledges them.
//!
//! An agent keeps a status until that acknowledgement reaches it, so nothing here needs to outlive a subscription.

use tender_mesos::scheduler::Event;
use tender_mesos::values::{Data, Id};
use tender_protocol::{TaskId, Time};

use super::retries::Unacknowledged;
use super::tasks::{Queued, Task};
use super::{Bridge, Effect};

/// A larger update waits until the scheduler has read what came before. One small call could release many.
const PROMPT_BYTES: usize = 1 << 10;

/// What waits for room in the stream.
pub(super) enum Deferred {
    FirstUpdateOf(TaskId),
    Event(Event),
}

impl Bridge {
    /// When [`Bridge::send_next`] has something to send.
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        if self.deferred.is_empty() && self.unreconciled.is_none() {
            self.retries.next_deadline()
        } else {
            Some(Time(0))
        }
    }

    /// Sends a little of what can wait, for which the scheduler has room now.
    pub(crate) fn send_next(&mut self, now: Time) {
        self.now = now;
        self.reconcile_some();
        let event = match self.deferred.pop_front() {
            Some(Deferred::FirstUpdateOf(id)) => return self.transmit(id),
            Some(Deferred::Event(event)) => Some(event),
            None => match self.retries.take_due(now) {
                Some(Unacknowledged::Update(id)) => self.tasks.get(&id).and_then(Task::first_update),
                Some(Unacknowledged::Operation(id)) => {
                    self.operations.get(&id).cloned().map(|status| Event::UpdateOperationStatus { status })
                }
                None => None,
            },
        };
        self.effects.extend(event.map(Effect::Event));
    }

    pub(super) fn send_first(&mut self, id: TaskId) {
        match self.tasks.get(&id).and_then(|task| task.queue.front()) {
            Some(first) if first.bytes > PROMPT_BYTES => self.deferred.push_back(Deferred::FirstUpdateOf(id)),
            Some(_) => self.transmit(id),
            None => {}
        }
    }

    fn transmit(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let Some(Queued { update, .. }) = task.queue.front() else { return };
        (task.state, task.healthy) = (Some(update.state), update.healthy.or(task.healthy));
        self.effects.extend(task.first_update().map(Effect::Event));
        if let Some(uuid) = update.uuid.clone() {
            self.in_flight.insert((task.note.id.clone(), uuid), id);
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

    fn drop_first(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let Some(Queued { sequence, bytes, .. }) = task.queue.pop_front() else { return };
        task.acknowledged = task.acknowledged.max(sequence);
        let (agent, is_done) = (task.agent, task.has_ended && task.queue.is_empty());
        self.queued_bytes -= bytes;
        if sequence > 0 {
            self.settle(id, agent, sequence);
        }
        if is_done {
            self.forget(id);
        }
    }
}
