//! The threads on which tasks run.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tender_sdk::executor::{Assignment, Events, Executor};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::{Process, TaskContext, next_task};
use crate::codec;
use crate::storage::lock;
use crate::wire::{Failure, Outcome, TaskDescription};

/// How often a running task is checked for a kill.
const KILL_CHECK: Duration = Duration::from_millis(50);
const THREAD_NAME: &str = "flint-task";
/// The stack of a task, to which each fused operator adds a frame. Only the pages that are used take memory.
const STACK_BYTES: usize = 256 << 20;
/// The most of a failure's message that goes to the driver.
const EXPLANATION_BYTES: usize = 4096;

thread_local! {
    static PANICKED_AT: Cell<Option<String>> = const { Cell::new(None) };
}

/// One thread for all the tasks of a slot. The allocator keeps memory by thread, so tasks that moved among the
/// threads of a pool would add up their peaks.
///
/// It takes its next task itself, since waking another thread takes longer than a short task does. Further tasks
/// stay in the SDK's queue, where a kill takes effect at once.
pub(super) struct Worker {
    process: &'static Process,
    executor: Executor,
    events: Arc<tokio::sync::Mutex<Events>>,
    /// The running task, which goes on while the sender lives.
    current: Mutex<Option<(Assignment, Option<watch::Sender<()>>)>>,
}

impl Worker {
    /// Starts the slot's thread, and passes kills on to its tasks. It returns only if the agent is lost.
    pub(super) async fn run(
        process: &'static Process,
        executor: Executor,
        events: Arc<tokio::sync::Mutex<Events>>,
    ) -> Result<()> {
        let worker = Arc::new(Worker { process, executor, events, current: Mutex::default() });
        let runtime = Handle::current();
        let own = worker.clone();
        let (report, mut end) = oneshot::channel();
        let thread = std::thread::Builder::new().name(THREAD_NAME.into()).stack_size(STACK_BYTES);
        thread.spawn(move || report.send(own.work(&runtime)))?;
        loop {
            if let Ok(end) = timeout(KILL_CHECK, &mut end).await {
                return end?;
            }
            // A killed task ends at its next record. It keeps its slot until then.
            if let Some((assignment, running)) = &mut *lock(&worker.current)
                && assignment.is_killed()
                && !lock(&process.spared).contains(&assignment.id())
            {
                *running = None;
            }
        }
    }

    fn work(&self, runtime: &Handle) -> Result<()> {
        loop {
            let assignment = runtime.block_on(async { next_task(&mut *self.events.lock().await).await })?;
            let description: TaskDescription = codec::decode(assignment.data())?;
            let (running, alive) = watch::channel(());
            if description.may_crash {
                runtime.block_on(self.executor.flush())?;
            }
            *lock(&self.current) = Some((assignment, Some(running)));
            let outcome = attempt(TaskContext::new(self.process, description, alive));
            if let Some((assignment, _)) = lock(&self.current).take() {
                assignment.finish(codec::message(&outcome));
            }
        }
    }
}

/// Runs a task, and turns a panic into a failure.
fn attempt(task: TaskContext) -> Outcome {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| task.run()));
    let outcome = outcome.unwrap_or_else(|payload| Err(Failure::Retryable(describe(&*payload))));
    // An input that failed looks short to the functions after it, and that is no fault of theirs.
    outcome.map_err(|failure| match task.space().check().err().unwrap_or(failure) {
        Failure::Retryable(why) => Failure::Retryable(shortened(why)),
        Failure::Fatal(why) => Failure::Fatal(shortened(why)),
        other => other,
    })
}

/// Has a task's panic noted with its location, and not printed, since it goes to the driver.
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
    let location = PANICKED_AT.take().map(|location| format!(" at {location}")).unwrap_or_default();
    format!("a panic{location}: {}", message.unwrap_or("it has no message"))
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(EXPLANATION_BYTES));
    text
}
