//! The caller's logic: which call goes to which worker, how many workers to want, and what a lost worker means for its
//! calls. It has no IO.

mod lane;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tender_sdk::TaskId;

use crate::functions::Function;
use crate::wire::{CallId, ToWorker, Value};
use lane::Lane;

/// A call fails at so many strikes, which it gets as the only one on a worker that is lost. A death counts for three.
const STRIKES: u8 = 9;
/// How many workers may start before any is ready. Each that is ready allows one more, so that a burst of short calls
/// does not start hundreds for nothing.
const FIRST_WORKERS: usize = 8;

/// How far a caller's workers follow its backlog.
#[derive(Clone, Copy)]
pub struct Limits {
    pub max_workers: usize,
    /// How long a worker is kept without a call.
    pub idle_timeout: Duration,
}

/// How a call has ended.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Returned(Value),
    Raised(Value),
    /// It kept killing its worker, as this says.
    Crashed(String),
}

/// How a worker was lost, if its calls may be to blame. Each has the words for the user.
#[derive(Clone, Copy)]
pub(crate) enum Loss<'a> {
    /// It exited, crashed or broke a limit.
    Death(&'a str),
    /// Its connection broke, which is far more often the fault of a machine or the network.
    Silence(&'a str),
}

/// What the dispatcher wants done.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    Send(TaskId, ToWorker, Value),
    Finish(CallId, Outcome),
    Steer(Steering),
}

/// What the worker group is to be told.
#[derive(Debug, PartialEq)]
pub(crate) enum Steering {
    Want(usize),
    Ready(TaskId),
    Busy(TaskId, bool),
    /// The worker has been told to stop.
    Release(TaskId),
}

struct Call {
    id: CallId,
    function: Function,
    /// They are kept until the call has ended, as it may have to run again.
    arguments: Value,
    /// Whether it was on a worker that was lost. It can then no longer be withdrawn.
    may_have_run: bool,
    /// Whether it may have caused that. It then runs alone, so that the next loss tells who is to blame.
    is_suspect: bool,
    strikes: u8,
}

pub(crate) struct Dispatcher {
    limits: Limits,
    /// The calls that no worker has.
    queue: BTreeMap<CallId, Call>,
    unfinished: usize,
    /// The workers that are ready, and have not been released.
    lanes: BTreeMap<TaskId, Lane>,
    /// The workers that have no call. The others are sent more only when they report a result, so that calls which are
    /// submitted one by one still travel in batches.
    idle: BTreeSet<TaskId>,
    retiring: BTreeSet<TaskId>,
    wanted: usize,
    effects: Vec<Effect>,
}

impl Dispatcher {
    pub(crate) fn new(limits: Limits) -> Self {
        Dispatcher {
            limits,
            queue: BTreeMap::new(),
            unfinished: 0,
            lanes: BTreeMap::new(),
            idle: BTreeSet::new(),
            retiring: BTreeSet::new(),
            wanted: 0,
            effects: Vec::new(),
        }
    }

    pub(crate) fn submit(&mut self, id: CallId, function: Function, arguments: Value) {
        self.unfinished += 1;
        self.queue
            .insert(id, Call { id, function, arguments, may_have_run: false, is_suspect: false, strikes: 0 });
    }

    /// Whether a call is certain not to have started.
    pub(crate) fn is_pending(&self, id: CallId) -> bool {
        self.queue.get(&id).is_some_and(|call| !call.may_have_run)
    }

    /// Drops a call if it is pending.
    pub(crate) fn withdraw(&mut self, id: CallId) -> bool {
        let is_withdrawn = self.is_pending(id) && self.queue.remove(&id).is_some();
        self.unfinished -= usize::from(is_withdrawn);
        is_withdrawn
    }

    /// Drops all the calls that are pending.
    pub(crate) fn withdraw_all(&mut self) -> Vec<CallId> {
        let withdrawn = self.queue.extract_if(.., |_, call| !call.may_have_run).map(|(id, _)| id);
        let withdrawn: Vec<_> = withdrawn.collect();
        self.unfinished -= withdrawn.len();
        withdrawn
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.unfinished == 0
    }

    pub(crate) fn ready(&mut self, worker: TaskId, now: Instant) {
        self.lanes.insert(worker, Lane::new(now));
        self.idle.insert(worker);
        self.steer(Steering::Ready(worker));
    }

    pub(crate) fn done(
        &mut self,
        worker: TaskId,
        id: CallId,
        outcome: Outcome,
        took: Duration,
        now: Instant,
    ) {
        if self.change(worker, now, |lane| lane.finish(id, took)).flatten().is_some() {
            self.finish(id, outcome);
        }
    }

    pub(crate) fn handed_back(&mut self, worker: TaskId, ids: &[CallId], now: Instant) {
        let calls = self.change(worker, now, |lane| lane.take_back(ids)).into_iter().flatten();
        self.queue.extend(calls.map(|call| (call.id, call)));
    }

    /// Gives a ready worker no more calls, and releases it once it has none; or takes that back.
    pub(crate) fn set_retiring(&mut self, worker: TaskId, is_retiring: bool, now: Instant) {
        if is_retiring && self.lanes.contains_key(&worker) {
            self.retiring.insert(worker);
        } else {
            self.retiring.remove(&worker);
        }
        self.change(worker, now, |_| ());
    }

    /// Has a worker's calls run again. Without a `loss`, they are certain not to have caused that.
    pub(crate) fn lost(&mut self, worker: TaskId, loss: Option<Loss<'_>>) {
        let calls = self.remove(worker).map(Lane::into_calls).unwrap_or_default();
        let (strikes, how) = match loss {
            Some(Loss::Death(how)) if calls.len() == 1 => (3, how),
            Some(Loss::Silence(how)) if calls.len() == 1 => (1, how),
            _ => (0, ""),
        };
        for mut call in calls {
            call.may_have_run = true;
            call.is_suspect |= loss.is_some();
            call.strikes += strikes;
            if call.strikes >= STRIKES {
                let why = format!("the call keeps killing its workers, the last of them {how}");
                self.finish(call.id, Outcome::Crashed(why));
            } else {
                self.queue.insert(call.id, call);
            }
        }
    }

    /// When [`Dispatcher::release_idle`] has something to do.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let since = self.idle.iter().filter_map(|worker| self.lanes[worker].idle_since()).min()?;
        since.checked_add(self.limits.idle_timeout)
    }

    /// Releases the workers that have had no call for too long.
    pub(crate) fn release_idle(&mut self, now: Instant) {
        let timeout = self.limits.idle_timeout;
        self.release_where(|lane| lane.idle_since().is_some_and(|since| now - since >= timeout));
    }

    pub(crate) fn release_all(&mut self) {
        self.release_where(|_| true);
    }

    /// Hands calls to the workers that have none, and gives all that is to be done.
    pub(crate) fn advance(&mut self, now: Instant) -> Vec<Effect> {
        while let Some(&worker) = self.idle.first().filter(|_| !self.queue.is_empty()) {
            self.change(worker, now, |_| ());
        }
        // A worker that retires still counts, so that no more calls run at once than were allowed.
        let most = self.limits.max_workers.min(2 * self.lanes.len() + FIRST_WORKERS);
        let wanted = self.unfinished.min(most).saturating_sub(self.retiring.len());
        if std::mem::replace(&mut self.wanted, wanted) != wanted {
            self.steer(Steering::Want(wanted));
        }
        std::mem::take(&mut self.effects)
    }

    /// Changes a lane, fills it from the queue, and does what follows from its load.
    fn change<T>(&mut self, worker: TaskId, now: Instant, change: impl FnOnce(&mut Lane) -> T) -> Option<T> {
        let (lane, is_retiring) = (self.lanes.get_mut(&worker)?, self.retiring.contains(&worker));
        let was_idle = lane.is_idle();
        let outcome = change(lane);
        while let Some(first) =
            self.queue.first_entry().filter(|first| !is_retiring && lane.accepts(first.get()))
        {
            let messages = lane.start(first.remove()).into_iter();
            self.effects.extend(messages.map(|(message, value)| Effect::Send(worker, message, value)));
        }
        let is_idle = lane.is_idle();
        if is_idle && is_retiring {
            self.release(worker);
        } else if is_idle != was_idle {
            lane.touch(now);
            if is_idle {
                self.idle.insert(worker);
            } else {
                self.idle.remove(&worker);
            }
            self.steer(Steering::Busy(worker, !is_idle));
        }
        Some(outcome)
    }

    fn release_where(&mut self, goes: impl Fn(&Lane) -> bool) {
        let workers: Vec<_> = self.lanes.iter().filter(|(_, lane)| goes(lane)).map(|(&id, _)| id).collect();
        for worker in workers {
            self.release(worker);
        }
    }

    fn release(&mut self, worker: TaskId) {
        self.remove(worker);
        self.effects.push(Effect::Send(worker, ToWorker::Stop, Value::default()));
        self.steer(Steering::Release(worker));
    }

    fn remove(&mut self, worker: TaskId) -> Option<Lane> {
        self.idle.remove(&worker);
        self.retiring.remove(&worker);
        self.lanes.remove(&worker)
    }

    fn finish(&mut self, id: CallId, outcome: Outcome) {
        self.unfinished -= 1;
        self.effects.push(Effect::Finish(id, outcome));
    }

    fn steer(&mut self, steering: Steering) {
        self.effects.push(Effect::Steer(steering));
    }
}
