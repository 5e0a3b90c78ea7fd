//! `agents`, `frameworks`, `tasks` and `inspect`.

pub(crate) mod agents;
pub(crate) mod frameworks;
pub(crate) mod tasks;

use std::time::Duration;

use anyhow::Result;
use tender_api::when::{TimeZone, When};
use tender_sdk::client::{Client, Time};
use tender_sdk::{Cost, Name};
use tender_sys::Clock;

use crate::print::{self, Format, or_unknown};

pub(crate) async fn inspect(client: &Client, target: Name, format: Format) -> Result<()> {
    match target.as_str().parse() {
        Ok(task) => tasks::inspect(client, task, format).await,
        Err(_) => frameworks::inspect(client, target, format).await,
    }
}

/// The time that `--since` stands for.
fn start_of(since: &When) -> Time {
    since.start(Clock::start().now(), &TimeZone::system())
}

fn cpu_time(cost: Cost) -> String {
    or_unknown(cost.cpu_seconds.map(|seconds| print::duration(Duration::from_millis(seconds.milli()))))
}

fn peak_memory(cost: Cost) -> String {
    or_unknown(cost.peak_mem.map(print::size))
}
