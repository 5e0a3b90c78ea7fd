//! What outlasts a leader and a worker: the history, and the output of workers that have been stopped.
//!
//! `upkeep` has this master's history written and aged. `packs` has the files that hold a worker's logs and results.
//! What serves these to peers, or takes them from an agent, is in `rpc`.

pub(crate) mod packs;

pub(crate) mod upkeep;

use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use tender_history::Retention;
use tender_sys::program::{size, timeout};

/// How much of the past a master keeps.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[group(id = "past")]
pub struct Options {
    /// How long the records of ended tasks and frameworks are kept. Totals of usage are kept for good
    #[arg(long, value_name = "DURATION", default_value = "30days", value_parser = timeout)]
    pub history_age: Duration,

    /// How much disk space those records may take. Beyond it, the oldest of whoever has the most are dropped
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = size)]
    pub history_size: ByteSize,

    /// How long the logs and results of a worker are kept after it has been stopped
    #[arg(long, value_name = "DURATION", default_value = "7days", value_parser = timeout)]
    pub output_age: Duration,

    /// How much disk space those may take for each user. A worker whose output does not fit is not stopped
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = size)]
    pub output_quota: ByteSize,
}

impl Options {
    pub(crate) fn retention(&self) -> Retention {
        Retention { age: self.history_age, bytes: self.history_size.as_u64() }
    }
}
