//! The calls that one worker has been sent.
//!
//! A worker runs one call at a time. It is sent short ones ahead, since it would otherwise spend most of its time
//! waiting for the next.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Call;
use crate::functions::Known;
use crate::wire::{CallId, ToWorker, Value};

/// How much work a worker is sent ahead: in time, judged by its last call, in calls, and in bytes of arguments.
const AHEAD: Duration = Duration::from_millis(5);
pub(super) const MAX_WINDOW: usize = 64;
const AHEAD_BYTES: usize = 1 << 20;

pub(super) struct Lane {
    /// The calls that have not ended, in the order in which the worker runs them.
    calls: VecDeque<Call>,
    /// The size of their arguments.
    bytes: usize,
    /// How many calls the worker may have.
    window: usize,
    known: Known,
    /// When the worker last went from idle to busy, or back.
    touched: Instant,
}

impl Lane {
    pub(super) fn new(now: Instant) -> Self {
        Lane { calls: VecDeque::new(), bytes: 0, window: 1, known: Known::default(), touched: now }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    pub(super) fn accepts(&self, call: &Call) -> bool {
        let Some(first) = self.calls.front() else { return true };
        let has_room = self.calls.len() < self.window && self.bytes + call.arguments.bytes() <= AHEAD_BYTES;
        has_room && !first.is_suspect && !call.is_suspect
    }

    pub(super) fn touch(&mut self, now: Instant) {
        self.touched = now;
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        self.is_idle().then_some(self.touched)
    }

    /// Takes a call, and gives the messages that have the worker run it.
    pub(super) fn start(&mut self, call: Call) -> Vec<(ToWorker, Value)> {
        let mut messages = self.known.teach(&call.function);
        messages.push((ToWorker::Call(call.id, call.function.id()), call.arguments.clone()));
        self.bytes += call.arguments.bytes();
        self.calls.push_back(call);
        messages
    }

    pub(super) fn finish(&mut self, id: CallId, took: Duration) -> Option<Call> {
        let fitting = (AHEAD.as_micros() / took.as_micros().max(1)) as usize;
        // It grows step by step, as one short call says little of the next.
        self.window = fitting.clamp(1, MAX_WINDOW.min(self.window + 1));
        self.remove(id)
    }

    pub(super) fn take_back(&mut self, ids: &[CallId]) -> Vec<Call> {
        self.window = 1;
        ids.iter().filter_map(|&id| self.remove(id)).collect()
    }

    pub(super) fn into_calls(self) -> VecDeque<Call> {
        self.calls
    }

    fn remove(&mut self, id: CallId) -> Option<Call> {
        let call = self.calls.remove(self.calls.iter().position(|call| call.id == id)?)?;
        self.bytes -= call.arguments.bytes();
        Some(call)
    }
}
