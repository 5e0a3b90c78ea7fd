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

/// The heading of these flags in `--help`.
const HEADING: &str = "History";

/// How much of the past a master keeps.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[group(id = "past")]
pub struct Options {
    /// How long to keep the records of ended tasks and frameworks. Usage totals are kept permanently
    #[arg(long, value_name = "DURATION", default_value = "30days", value_parser = timeout, help_heading = HEADING)]
    pub history_age: Duration,

    /// How much disk space the history may take. Beyond this size, the user with the most records loses their oldest
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = size, help_heading = HEADING)]
    pub history_size: ByteSize,

    /// How long to keep tasks' logs and results from a worker machine that the autoscaler has stopped
    #[arg(long, value_name = "DURATION", default_value = "7days", value_parser = timeout, help_heading = HEADING)]
    pub output_age: Duration,

    /// How much disk space each user's logs and results from stopped workers may take. The autoscaler does not stop a
    /// worker whose output would not fit
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = size, help_heading = HEADING)]
    pub output_quota: ByteSize,
}

impl Options {
    pub(crate) fn retention(&self) -> Retention {
        Retention { age: self.history_age, bytes: self.history_size.as_u64() }
    }
}
