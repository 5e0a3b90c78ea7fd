//! The leading master's logic, as a state machine without sockets, files, clocks or randomness.
//!
//! The event loop gives it [`Event`]s with [`Core::handle`], calls [`Core::advance`] after each batch and at
//! [`Core::next_deadline`], and carries out [`Core::take_effects`] in order. A change to the registry goes out
//! as [`Effect::Store`], and takes effect only when it comes back as [`Event::Stored`].
//!
//! Each of these modules uses only those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | [`history`] | The batches in which the past is recorded, and the arithmetic of accounting |
//! | [`state`] | The replicated state, and the commands that change it |
//! | `cluster` | What only the leader knows: sessions, agents, frameworks and tasks, and a read-only view of it all |
//! | `controllers` | Drivers, drains, autoscaling and recording, which read that view and propose actions |
//! | `query`, `admission`, `compat` | Functions of the view: listings, checks of requests, and what Mesos needs |
//! | `leader` | The [`Core`], which handles events and makes every change |

pub mod history;
pub mod state;

mod admission;
mod cluster;
mod compat;
mod controllers;
mod events;
mod leader;
mod metrics;
mod query;

pub use admission::hide_commands;
pub use cluster::SessionId;
pub use controllers::{Archiving, NewWorker, ProviderCall, ProviderResult, Provisioning};
pub use events::{Effect, Event, LeaderRequest, RequestAction, RequestId, Waiter};
pub use history::SAMPLE_INTERVAL;
pub use leader::{Core, Keys, Timeouts};
pub use metrics::register;
pub use query::{Seeker, find_framework};
