//! What Tender's programs share: how they read flags, log and exit.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use bytesize::ByteSize;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::Kind;

/// Parses the value of an `--env` flag.
pub fn variable(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

/// Parses a flag's size, which as in a list of resources is in MiB unless it has a unit.
pub fn size(text: &str) -> Result<ByteSize, &'static str> {
    let mib = Kind::Disk.parse_amount(text).map_err(|_| "write a size, as in 512 (MiB) or 8GiB")?;
    Ok(ByteSize(mib.mib_as_bytes()))
}

/// Runs a program's work on this thread, and reports a failure as one message.
///
/// It logs to standard error. `TENDER_LOG` overrides the level, as in `debug` or `info,quinn=trace`.
pub fn run<E: Display + From<io::Error>>(
    level: LevelFilter,
    work: impl Future<Output = Result<ExitCode, E>>,
) -> ExitCode {
    let log = start_log(level);
    let outcome = crate::io::runtime().map_err(E::from).and_then(|runtime| {
        let outcome = runtime.block_on(work);
        // A write to a full pipe must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    drop(log);
    outcome.unwrap_or_else(|error| fail(error, 1))
}

/// Lines are written by another thread, and dropped if it falls far behind: a full pipe must not stop the
/// program. Dropping the guard writes the last ones.
fn start_log(level: LevelFilter) -> WorkerGuard {
    let chosen = std::env::var("TENDER_LOG").ok().and_then(|text| text.parse::<Targets>().ok());
    // QUIC's own warnings are about what strangers send, and about errors that the callers report.
    let filter = chosen.unwrap_or_else(|| Targets::new().with_target("tender", level));
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(8192).finish(io::stderr());
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
    guard
}

/// Reports an error, and gives the status to exit with.
pub fn fail(error: impl Display, status: u8) -> ExitCode {
    let _ = writeln!(io::stderr(), "error: {error:#}");
    status.into()
}
