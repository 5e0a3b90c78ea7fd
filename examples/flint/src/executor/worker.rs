//! The threads on which tasks run.

use std::any::Any;
use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;

use bytes::Bytes;
use tender_sdk::executor::Assignment;
use tokio::sync::{oneshot, watch};

use super::{Process, Task};
use crate::codec;
use crate::wire::{Failure, Outcome};

const THREAD_NAME: &str = "flint-task";
/// Each fused step adds a frame. Only the pages that are used take memory.
const STACK_BYTES: usize = 256 << 20;
const EXPLANATION_BYTES: usize = 4096;

thread_local! {
    static PANICKED_AT: Cell<Option<String>> = const { Cell::new(None) };
}

/// One thread for all the tasks of a slot. The allocator keeps memory by thread, so tasks that moved among the
/// threads of a pool would add up their peaks.
pub(super) struct Worker(mpsc::Sender<(Bytes, watch::Receiver<()>, oneshot::Sender<Outcome>)>);

impl Worker {
    pub(super) fn start(process: &'static Process) -> io::Result<Self> {
        let (sender, orders) = mpsc::channel();
        let worker = Worker(sender);
        std::thread::Builder::new().name(THREAD_NAME.into()).stack_size(STACK_BYTES).spawn(move || {
            for (order, go_on, reply) in orders {
                let _ = reply.send(attempt(process, &order, go_on));
            }
        })?;
        Ok(worker)
    }

    /// A killed task ends at its next record. It keeps its slot until then.
    pub(super) async fn run(&self, assignment: Assignment) {
        // The agent must hear of the last task's end first, or a crash in this one would be blamed on that one.
        tokio::task::yield_now().await;
        let ((running, go_on), (reply, mut outcome)) = (watch::channel(()), oneshot::channel());
        let _ = self.0.send((assignment.data().clone(), go_on, reply));
        let outcome = tokio::select! {
            outcome = &mut outcome => outcome,
            () = assignment.killed() => {
                drop(running);
                outcome.await
            }
        };
        if let Ok(outcome) = outcome {
            assignment.finish(codec::message(&outcome));
        }
    }
}

fn attempt(process: &'static Process, order: &[u8], go_on: watch::Receiver<()>) -> Outcome {
    let task = Task::new(process, codec::decode(order)?, go_on);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| task.run()));
    let outcome = outcome.unwrap_or_else(|payload| Err(Failure::Retryable(describe(&*payload))));
    // An input that failed looks short to the functions after it, and that is no fault of theirs.
    outcome.map_err(|failure| match task.space().check().err().unwrap_or(failure) {
        Failure::Retryable(why) => Failure::Retryable(shortened(why)),
        Failure::Fatal(why) => Failure::Fatal(shortened(why)),
        other => other,
    })
}

/// A task's panic goes to the driver, with its place, and so need not be printed.
pub(super) fn note_panics() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| match std::thread::current().name() {
        Some(THREAD_NAME) if cfg!(panic = "unwind") => {
            PANICKED_AT.set(info.location().map(ToString::to_string));
        }
        _ => print(info),
    }));
}

fn describe(payload: &(dyn Any + Send)) -> String {
    let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    let place = PANICKED_AT.take().map(|place| format!(" at {place}")).unwrap_or_default();
    format!("a panic{place}: {}", message.unwrap_or("it has no message"))
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(EXPLANATION_BYTES));
    text
}
