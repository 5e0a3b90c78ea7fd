//! What the autoscaler asks of whoever has the machines.

use std::fmt;
use std::time::Duration;

use tender_protocol::Name;
use tender_protocol::messages::autoscale::Group;
use tokio::sync::{mpsc, oneshot};

use super::Declaration;
use super::program::Program;

/// Each must be harmless to repeat.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// Have a machine run an agent.
    Start(NewWorker),
    /// Remove whatever there is of this worker.
    Stop(Name),
    /// Name the workers that exist.
    List,
}

/// A worker to be started.
#[derive(Clone, Debug, PartialEq)]
pub struct NewWorker {
    /// Its agent must join under this name.
    pub name: Name,
    /// Which kind of machine it is to be.
    pub group: Group,
    /// What its agent is to offer.
    pub declaration: Declaration,
}

/// The names that [`Order::List`] found, or why an order has failed.
pub type Outcome = Result<Vec<Name>, String>;

/// An order for a provider inside this program.
pub type Call = (Order, oneshot::Sender<Outcome>);

impl Order {
    /// As a program gets it.
    pub(super) fn words(&self) -> Vec<String> {
        match self {
            Order::Start(worker) => vec!["start".into(), worker.name.to_string(), worker.group.to_string()],
            Order::Stop(name) => vec!["stop".into(), name.to_string()],
            Order::List => vec!["list".into()],
        }
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words().join(" "))
    }
}

pub(crate) enum Provider {
    Program(Program),
    Host(mpsc::Sender<Call>),
}

impl Provider {
    pub(crate) async fn carry_out(&self, order: &Order, timeout: Duration) -> Outcome {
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
