//! The master's IO: everything around its core, which is in `tender-core`.
//!
//! [`Master`] opens a data directory and runs the parts. `rpc` serves QUIC connections, and `raft` agrees with the
//! other masters on a log, which `store` keeps on disk. While this master leads, `event_loop` feeds the core what
//! arrives and carries out its effects. `past` keeps what has ended.
//! The gateways for HTTP and for Mesos are crates of their own, which see
//! [`Shared`].

pub mod backup;
pub mod past;
pub mod provider;
pub mod security;

mod access_files;
mod audit_log;
mod data_dir;
mod event_loop;
mod master;
mod options;
mod policy_watch;
mod raft;
mod rpc;
mod store;
mod thread;

pub use access_files::AccessFiles;
pub use master::Master;
pub use options::{Gateways, MesosOptions, Options};
pub use raft::{Consensus, RELEASE, REMOVED};
pub use rpc::{Permits, Shared};
pub use thread::Running;
