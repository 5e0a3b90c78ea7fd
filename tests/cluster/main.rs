//! Real processes over real QUIC, on loopback.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod bad_peers;
mod cli;
mod executors;
mod flint;
mod gangs;
mod harness;
mod policy;
mod restarts;
mod root;
mod run;
mod schedulers;
mod sdk;
mod simulation;
mod start_up;
