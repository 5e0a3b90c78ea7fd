//! The keeper: a small, long-lived process that is the parent of an agent's tasks.
//!
//! Spawning from a small process is cheap. And as the keeper holds the tasks' pipes and exit codes, the agent
//! can crash or be upgraded while they run. It decides nothing: it does as it is told, and remembers what
//! happened to each task until it is told to forget.

mod attach;
mod client;
mod cost;
mod groups;
mod guest;
mod health;
mod inherit;
#[doc(hidden)]
mod messages;
mod pipe;
mod probe;
mod process;
mod server;
mod spares;
mod start;
mod stdio;
mod supervise;

pub(crate) use attach::Attachment;
pub(crate) use client::{Keeper, KeeperMode};
pub(crate) use groups::kill_orphans;
pub use messages::{Inventory, Progress, Report};
pub(crate) use messages::{KeeperCommand, Spawn};
pub(crate) use server::serve;
