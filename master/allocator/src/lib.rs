//! Decides which framework is offered what.
//!
//! The [`Allocator`] keeps the cluster's only ledger. It does no IO and reads no clock: its owner tells it
//! what changed and what time it is, and asks for offers. The choices of whose turn it is and of which agent
//! comes first belong to [`policy`] modules, which only rank; the ledger checks every grant.

#![warn(missing_docs)]

pub mod policy;

mod account;
mod allocator;
mod amounts;
mod filters;
mod framework;
mod id_map;
mod index;
mod ledger;
mod pace;
mod reservations;
mod shapes;
mod tally;
#[cfg(test)]
mod tests;
mod tree;

pub use account::AgentSpec;
pub use allocator::{
    Allocator, Availability, Decisions, DemandChange, Fleet, Forecast, FrameworkReport, GangEnd, PoolReport,
    Preemption, Query, Removability, StaleOffer, Surplus, TaskGroup, WorkerGroup,
};
pub use framework::FrameworkSpec;
pub use id_map::{IdMap, IdSets};
pub use ledger::{Offer, Shortfall};
pub use reservations::Reservations;
pub use tally::Tally;
pub use tree::PastUse;
