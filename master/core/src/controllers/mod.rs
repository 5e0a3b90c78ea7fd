//! The parts that keep something true over time: drivers running, drains on schedule, and the cluster at its size.
//!
//! Each has private state, and reads the cluster through a [`View`](crate::cluster::View). It changes nothing itself,
//! but proposes [`Action`]s, which the leader carries out in order.

mod action;
mod autoscale;
mod drains;
mod drivers;

use tender_protocol::messages::Secret;

use autoscale::Autoscaler;
use drains::Drains;

pub(crate) use action::Action;
pub use autoscale::{NewWorker, ProviderCall, ProviderResult, Provisioning};
pub(crate) use drivers::Drivers;

pub(crate) struct Controllers {
    pub(crate) drivers: Drivers,
    pub(crate) drains: Drains,
    pub(crate) autoscaler: Autoscaler,
}

impl Controllers {
    /// `seed` must be new for each term, as drivers' tokens are derived from it.
    pub(crate) fn new(seed: Secret) -> Self {
        Controllers {
            autoscaler: Autoscaler::new(&seed),
            drivers: Drivers::new(seed),
            drains: Drains::default(),
        }
    }

    /// What the controllers have proposed since the last call.
    pub(crate) fn take_actions(&mut self) -> Vec<Action> {
        self.drains
            .take_actions()
            .chain(self.drivers.take_actions())
            .chain(self.autoscaler.take_actions())
            .collect()
    }
}
