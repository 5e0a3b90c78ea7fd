//! The thread on which an object's connections live. No Python runs there, so no Python can starve them.

use std::pin::pin;
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::time::timeout;

/// How often a wait looks for signals such as Ctrl-C's.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

/// A Tokio runtime on a thread of its own, which ends when this is dropped.
pub(crate) struct Background {
    runtime: Handle,
    /// A forked child has this object, and not the thread.
    process: u32,
    _stop: oneshot::Sender<()>,
}

impl Background {
    pub(crate) fn start() -> PyResult<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let background =
            Background { runtime: runtime.handle().clone(), process: std::process::id(), _stop: stop };
        std::thread::Builder::new().name("tender".into()).spawn(move || drop(runtime.block_on(stopped)))?;
        Ok(background)
    }

    /// Fails in any other process than the one that has the thread.
    pub(crate) fn check_process(&self) -> PyResult<()> {
        if self.process == std::process::id() {
            return Ok(());
        }
        Err(PyRuntimeError::new_err(
            "this object was created before the process was forked; create a new one in this process",
        ))
    }

    /// Runs a future without holding up other Python threads. A signal's exception drops it.
    pub(crate) fn wait<T: Send>(
        &self,
        py: Python<'_>,
        future: impl Future<Output = T> + Send,
    ) -> PyResult<T> {
        self.check_process()?;
        let mut future = pin!(future);
        loop {
            match py.detach(|| self.runtime.block_on(async { timeout(SIGNAL_INTERVAL, &mut future).await })) {
                Ok(output) => return Ok(output),
                Err(_) => py.check_signals()?,
            }
        }
    }
}
