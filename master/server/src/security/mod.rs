//! The cluster's keys, and what is made with them: certificates, passes for browsers, and the ids of connections.

pub mod pass;

mod authority;
mod connection_ids;

pub use authority::{Authority, RENEWAL};
