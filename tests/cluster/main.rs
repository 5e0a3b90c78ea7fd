//! Real processes over real QUIC, on loopback; and the fault simulation.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod autoscale;
mod bad_peers;
mod cli;
mod damage;
mod dashboard;
mod deploying;
mod detached;
mod disk;
mod drivers;
mod executors;
mod failover;
mod fetching;
mod flint;
mod folders;
mod gangs;
mod harness;
mod health;
mod history;
mod http;
mod isolation;
mod leaks;
mod logs;
mod maintenance;
mod masters;
mod mesos;
mod namespaces;
mod overload;
mod partitions;
mod policy;
mod replay;
mod reservations;
mod restarts;
mod root;
mod run;
mod schedulers;
mod sdk;
mod services;
mod several;
mod simulation;
mod start_up;
mod time_limits;
mod upgrades;
mod web;
