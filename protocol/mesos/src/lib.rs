//! Version 1 of Apache Mesos's HTTP protocol: its messages, its JSON and its way of serving them.
//!
//! The master's gateway serves [`scheduler`] calls with it, and the agent's serves [`executor`] calls. What the two
//! tell each other crosses the cores as opaque bytes, in the formats of [`payloads`]. The fields of the messages have
//! the names and meanings of Mesos's `mesos.proto`, `scheduler.proto` and `executor.proto`.
//!
//! This crate is internal to Tender, and may change in any release.

pub mod executor;
pub mod http;
pub mod json;
pub mod limits;
pub mod payloads;
pub mod resources;
pub mod scheduler;
pub mod status;
pub mod task;
pub mod values;

/// The release of Mesos whose behaviour is followed. Clients parse it, so it has only digits and dots.
pub const VERSION: &str = "1.11.0";
