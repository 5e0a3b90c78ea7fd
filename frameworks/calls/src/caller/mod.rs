//! The caller's side: the handle that submits calls, and the state that it shares with the tasks on the runtime.
//!
//! Whoever has news for the dispatcher locks it and carries out its effects. So a call reaches a worker's connection
//! without a hop through the `supervisor`, which only looks after the worker group.

mod link;
mod output;
mod supervisor;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;

use tender_sdk::peer::Key;
use tender_sdk::program::lock;
use tender_sdk::workers::WorkerGroup;
use tender_sdk::{Bytes, Command, Demand, Error, Events, Output, Scheduler, Task, TaskId};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::dispatch::{Dispatcher, Effect, Limits, Outcome};
use crate::functions::{Function, Functions};
use crate::wire::{CallId, ToWorker, Value};
use supervisor::{News, Supervisor};

/// What a caller's workers are.
pub struct Settings {
    /// The shape of a worker and where it may run, as a demand for no tasks.
    pub demand: Demand,
    /// A command that calls [`Worker::connect`](crate::Worker::connect).
    pub command: Command,
    /// What each worker is given before any call.
    pub setup: Value,
    pub limits: Limits,
}

/// What a caller hears.
pub enum Report {
    Finished(CallId, Outcome),
    /// What a worker has written, in whole lines unless it pauses within one. Workers wait while too many of these are held.
    Output(Output, Vec<u8>, OwnedSemaphorePermit),
    /// A worker waits for an [answer](Caller::answer).
    Question(TaskId, Value),
    /// Something that the user should know.
    Note(String),
    /// The last report, with the reason if calls may be left unfinished.
    Ended(Option<String>),
}

/// Submits calls. Its methods never wait, and work from any thread.
pub struct Caller(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    key: Key,
    setup: Value,
    reports: mpsc::Sender<Report>,
    news: UnboundedSender<News>,
}

struct State {
    dispatcher: Dispatcher,
    functions: Functions,
    /// The way to each worker that has been called.
    outboxes: HashMap<TaskId, UnboundedSender<(ToWorker, Value)>>,
}

impl Caller {
    /// Takes a framework over, in tasks on the present Tokio runtime.
    pub fn start(
        scheduler: Scheduler,
        events: Events,
        Settings { demand, command, setup, limits }: Settings,
    ) -> Result<(Caller, mpsc::Receiver<Report>), Error> {
        let command = command.announce_output();
        let demand = demand.to_run(&command);
        let task = Task::executor(command).name("worker");
        let group = WorkerGroup::new(scheduler, events, demand, move |_| task.clone())?;
        let ((reports, to_user), (news, to_supervisor)) = (mpsc::channel(), unbounded_channel());
        let state = State {
            dispatcher: Dispatcher::new(limits),
            functions: Functions::default(),
            outboxes: HashMap::new(),
        };
        let shared =
            Arc::new(Shared { state: Mutex::new(state), key: Key::generate(), setup, reports, news });
        tokio::spawn(Supervisor::new(shared.clone(), group).run(to_supervisor));
        Ok((Caller(shared), to_user))
    }

    /// The function with this code. Equal code is kept and sent only once.
    pub fn function(&self, code: Bytes) -> Function {
        lock(&self.0.state).functions.intern(code)
    }

    /// Adds a call, under an id that has not been used.
    pub fn submit(&self, id: CallId, function: Function, arguments: Value) {
        self.0.dispatch(|dispatcher, _| dispatcher.submit(id, function, arguments));
    }

    /// Whether a call is certain not to have started.
    pub fn is_pending(&self, id: CallId) -> bool {
        lock(&self.0.state).dispatcher.is_pending(id)
    }

    /// Drops a call if it is pending, and says whether it was.
    pub fn withdraw(&self, id: CallId) -> bool {
        self.0.dispatch(|dispatcher, _| dispatcher.withdraw(id))
    }

    /// Drops every call that is pending, and says which they were.
    pub fn withdraw_all(&self) -> Vec<CallId> {
        self.0.dispatch(|dispatcher, _| dispatcher.withdraw_all())
    }

    /// Answers a worker's [question](Report::Question).
    pub fn answer(&self, worker: TaskId, answer: Value) {
        lock(&self.0.state).send(worker, ToWorker::Answer, answer);
    }

    /// Ends the framework once the calls that it has are done.
    pub fn close(&self) {
        self.0.tell(News::Close);
    }

    /// Kills the workers, and ends the framework now.
    pub fn abort(&self) {
        self.0.tell(News::Abort);
    }
}

impl Shared {
    /// Tells the dispatcher something, and carries out what follows.
    fn dispatch<T>(&self, tell: impl FnOnce(&mut Dispatcher, Instant) -> T) -> T {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let outcome = tell(&mut state.dispatcher, now);
        for effect in state.dispatcher.advance(now) {
            match effect {
                Effect::Send(worker, message, value) => state.send(worker, message, value),
                Effect::Finish(call, outcome) => self.report(Report::Finished(call, outcome)),
                Effect::Steer(steering) => self.tell(News::Steer(steering)),
            }
        }
        outcome
    }

    /// Passes on a report, unless the user has stopped listening.
    fn report(&self, report: Report) {
        let _ = self.reports.send(report);
    }

    /// Tells the supervisor, unless it has ended.
    fn tell(&self, news: News) {
        let _ = self.news.send(news);
    }
}

impl State {
    /// Sends a worker a message. If its connection has ended, the supervisor is about to hear of that.
    fn send(&self, worker: TaskId, message: ToWorker, value: Value) {
        if let Some(outbox) = self.outboxes.get(&worker) {
            let _ = outbox.send((message, value));
        }
    }
}
