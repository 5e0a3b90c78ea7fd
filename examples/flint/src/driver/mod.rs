//! The driver's side: a thread that connects the scheduler's logic to the cluster and to the executors.

mod console;
mod demand;
mod holdings;
mod links;
mod runner;
mod signals;
mod start;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;

use crate::plan::{Role, Step, StepId};
use crate::storage::lock;
use crate::{Error, Options};
use holdings::Holdings;

pub(crate) use signals::TempFileGuard;

/// Not Tokio's, whose waiting would panic in a program that has a runtime of its own.
pub(crate) type Reply = mpsc::Sender<Result<(), Error>>;

pub(crate) enum Command {
    Run(Arc<Step>, Range<usize>, Reply),
    Uncache(StepId),
    Release(StepId),
}

/// Whether the program has succeeded, as far as is known.
type Outcome = Arc<AtomicBool>;

/// The program's threads' end of that thread. Dropping it ends the framework.
pub(crate) struct Driver {
    pub(crate) options: Options,
    pub(crate) holdings: Arc<Holdings>,
    commands: UnboundedSender<Command>,
    stop: CancellationToken,
    outcome: Outcome,
    thread: Mutex<Thread>,
}

enum Thread {
    Running(JoinHandle<Error>),
    Ended(Error),
}

impl Driver {
    pub(crate) fn start(options: Options) -> Result<Arc<Self>, Error> {
        let (holdings, stop) = (Arc::new(Holdings::new()), CancellationToken::new());
        let ((commands, inbox), (ready, is_ready)) = (unbounded_channel(), mpsc::channel());
        let stopped = Thread::Ended(start::stopped());
        let driver = Arc::new(Driver {
            options,
            holdings,
            commands,
            stop,
            outcome: Outcome::default(),
            thread: Mutex::new(stopped),
        });
        {
            // A signal must find either nothing to clean up, or the thread.
            let mut thread = lock(&driver.thread);
            if !(driver.options.leave_signals || driver.options.is_detached()) {
                signals::watch(&driver).map_err(Error::new)?;
            }
            let (options, holdings, stop) =
                (driver.options.clone(), driver.holdings.clone(), driver.stop.clone());
            let outcome = driver.outcome.clone();
            let run = move || start::run(options, holdings, inbox, ready, stop, &outcome);
            *thread = Thread::Running(
                std::thread::Builder::new().name("flint-driver".into()).spawn(run).map_err(Error::new)?,
            );
        }
        is_ready.recv().unwrap_or_else(|_| Err(driver.cause_of_end()))?;
        Ok(driver)
    }

    /// Makes a step one of this driver's, so that what it leaves behind goes with it.
    pub(crate) fn adopt(&self, mut step: Step) -> Arc<Step> {
        if !matches!(step.role, Role::Narrow | Role::Union | Role::Local(_)) {
            let commands = self.commands.clone();
            step.on_drop = Some(Box::new(move |id| drop(commands.send(Command::Release(id)))));
        }
        let step = Arc::new(step);
        if let Role::Stage(..) = step.role {
            self.holdings.add_stage(&step);
        }
        step
    }

    pub(crate) fn set_outcome(&self, has_succeeded: bool) {
        self.outcome.store(has_succeeded, Ordering::Relaxed);
    }

    pub(crate) fn tell(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    pub(crate) fn ask(&self, command: impl FnOnce(Reply) -> Command) -> Result<(), Error> {
        let (reply, answer) = mpsc::channel();
        self.tell(command(reply));
        let outcome = answer.recv().unwrap_or_else(|_| Err(self.cause_of_end()));
        self.set_outcome(outcome.is_ok());
        outcome
    }

    fn cause_of_end(&self) -> Error {
        signals::wait_if_exiting();
        self.join()
    }

    fn end(&self) {
        self.stop.cancel();
        self.join();
    }

    fn join(&self) -> Error {
        let mut thread = lock(&self.thread);
        let cause = match std::mem::replace(&mut *thread, Thread::Ended(start::stopped())) {
            Thread::Running(handle) => {
                handle.join().unwrap_or_else(|_| Error::new("Flint's thread has panicked"))
            }
            Thread::Ended(cause) => cause,
        };
        *thread = Thread::Ended(cause.clone());
        cause
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.set_outcome(false);
        }
        self.end();
    }
}
