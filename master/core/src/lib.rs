//! The leading master's logic, as a state machine without sockets, files, clocks or randomness.

pub mod state;

mod leader;

pub use leader::*;
