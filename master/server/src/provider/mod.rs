//! Providers, which start and stop the autoscaler's workers: an operator's program, or a private cluster itself.
//!
//! The core decides what to ask of them, and keeps the workers' books.

mod options;
mod program;

use std::time::Duration;

use tender_core::{ProviderCall, ProviderResult};
use tokio::sync::{mpsc, oneshot};

use program::Program;

pub use options::Options;

/// An order for a provider inside this program.
pub type Call = (ProviderCall, oneshot::Sender<ProviderResult>);

pub(crate) enum Provider {
    Program(Program),
    Host(mpsc::Sender<Call>),
}

impl Provider {
    pub(crate) async fn carry_out(&self, order: &ProviderCall, timeout: Duration) -> ProviderResult {
        let outcome = async {
            match self {
                Provider::Program(program) => program.call(order).await.map_err(|error| format!("{error:#}")),
                Provider::Host(calls) => {
                    let (sender, outcome) = oneshot::channel();
                    let _ = calls.send((order.clone(), sender)).await;
                    match outcome.await {
                        Ok(outcome) => outcome,
                        // The cluster is stopping.
                        Err(_) => std::future::pending().await,
                    }
                }
            }
        };
        let late = |_| {
            Err(format!("it took longer than --provider-timeout {}", humantime::format_duration(timeout)))
        };
        tokio::time::timeout(timeout, outcome).await.unwrap_or_else(late)
    }
}
