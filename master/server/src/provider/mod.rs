//! Providers, which start and stop the autoscaler's workers: an operator's program, or a private cluster itself.
//!
//! The core decides what to ask of them, and keeps track of the workers.

mod options;
mod program;

use std::time::Duration;

use tender_core::{ProviderCall, ProviderResult};
use tokio::sync::{mpsc, oneshot};

use program::Program;

pub use options::Options;

/// A call to a provider inside this program, and where its result goes.
pub type Call = (ProviderCall, oneshot::Sender<ProviderResult>);

/// What starts, stops and lists this master's workers.
pub(crate) enum Provider {
    Program(Program),
    /// The program that hosts this master, as that of a private cluster does.
    Host(mpsc::Sender<Call>),
}

impl Provider {
    /// Makes one call, which fails if it takes longer than `timeout`.
    pub(crate) async fn call(&self, call: &ProviderCall, timeout: Duration) -> ProviderResult {
        let outcome = async {
            match self {
                Provider::Program(program) => program.call(call).await.map_err(|error| format!("{error:#}")),
                Provider::Host(calls) => {
                    let (sender, outcome) = oneshot::channel();
                    let _ = calls.send((call.clone(), sender)).await;
                    // The host drops a call only when the cluster is stopping.
                    let Ok(outcome) = outcome.await else { return std::future::pending().await };
                    outcome
                }
            }
        };
        let late = |_| {
            Err(format!("it took longer than --provider-timeout {}", humantime::format_duration(timeout)))
        };
        tokio::time::timeout(timeout, outcome).await.unwrap_or_else(late)
    }
}
