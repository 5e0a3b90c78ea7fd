//! Work that has a thread and a runtime of its own.

use std::convert::Infallible;
use std::thread::JoinHandle;

use anyhow::{Error, Result, anyhow};
use tender_sys::runtime;
use tokio::sync::oneshot;

/// A thread with a runtime of its own. Dropping this stops the thread, and waits for it.
pub struct Running {
    name: &'static str,
    ended: oneshot::Receiver<Error>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    /// Runs `work` on a new thread of this name.
    pub fn start(
        name: &'static str,
        work: impl Future<Output = Result<Infallible>> + Send + 'static,
    ) -> Result<Self> {
        let (mut end, ended) = oneshot::channel();
        let runtime = runtime()?;
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            let failure = runtime.block_on(async {
                tokio::select! {
                    Err(error) = work => Some(error),
                    () = end.closed() => None,
                }
            });
            if let Some(error) = failure {
                let _ = end.send(error);
            }
        })?;
        Ok(Running { name, ended, thread: Some(thread) })
    }

    /// Waits until the work has failed or panicked.
    pub(crate) async fn failure(&mut self) -> Error {
        (&mut self.ended).await.unwrap_or_else(|_| anyhow!("the thread {} has panicked", self.name))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.ended.close();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
