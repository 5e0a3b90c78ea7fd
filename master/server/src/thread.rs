//! Work that has a thread and a runtime of its own.

use std::convert::Infallible;
use std::thread::JoinHandle;

use anyhow::{Error, Result, anyhow};
use tender_sys::runtime;
use tokio::sync::oneshot;

/// Dropping it stops the thread.
pub struct Running {
    name: &'static str,
    ended: oneshot::Receiver<Error>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    pub fn start(
        name: &'static str,
        work: impl Future<Output = Result<Infallible>> + Send + 'static,
    ) -> Result<Self> {
        let ((mut end, ended), runtime) = (oneshot::channel(), runtime()?);
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            let failure = runtime.block_on(async {
                tokio::select! {
                    Err(error) = work => Some(error),
                    () = end.closed() => None,
                }
            });
            failure.map(|error| end.send(error));
        })?;
        Ok(Running { name, ended, thread: Some(thread) })
    }

    pub(crate) async fn failure(&mut self) -> Error {
        (&mut self.ended).await.unwrap_or_else(|_| anyhow!("the thread {} has panicked", self.name))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.ended.close();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
