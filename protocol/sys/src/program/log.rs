//! A program's log, on standard error.

use std::io;
use std::sync::OnceLock;

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const HEADING: &str = "Logging";
const LEVEL_VARIABLE: &str = "TENDER_LOG";

/// The format of the log, once it has started.
static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct Log {
    /// How much to log: error, warn, info, debug or trace [default: $TENDER_LOG, or else info]
    #[arg(long = "log-level", id = "log_level", value_name = "LEVEL", help_heading = HEADING)]
    level: Option<LevelFilter>,

    /// Whether to log plain text, or one JSON object on each line
    #[arg(
        long = "log-format",
        id = "log_format",
        value_name = "FORMAT",
        value_enum,
        ignore_case = true,
        default_value = "text",
        help_heading = HEADING
    )]
    format: Format,

    #[arg(skip = LevelFilter::INFO)]
    usual_level: LevelFilter,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub(super) fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

impl Log {
    /// A log in text, at this level. `TENDER_LOG` overrides the level, as in `debug` or `info,quinn=trace`.
    pub fn at(usual_level: LevelFilter) -> Self {
        Log { level: None, format: Format::Text, usual_level }
    }

    /// Starts the log. Lines are written by another thread, and dropped if it falls far behind: a full pipe must not
    /// stop the program. Dropping the guard writes the last ones.
    pub(super) fn start(self) -> WorkerGuard {
        let Log { level, format, usual_level } = self;
        // QUIC's own warnings are about what unauthenticated peers send, and about errors that the callers report.
        let own = |level| Targets::new().with_target("tender", level);
        // A misspelt level reads as the name of a library, and must not silence the program.
        let is_of_tender = |targets: &Targets| {
            targets.default_level().is_some() || targets.iter().any(|(name, _)| name.starts_with("tender"))
        };
        let from_environment = || {
            let targets: Targets = std::env::var(LEVEL_VARIABLE).ok()?.parse().ok()?;
            Some(if is_of_tender(&targets) { targets } else { targets.with_target("tender", usual_level) })
        };
        let filter = level.map(own).or_else(from_environment).unwrap_or_else(|| own(usual_level));
        let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(8192).finish(io::stderr());
        let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
        let lines = match FORMAT.get_or_init(|| format) {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(filter).init();
        guard
    }
}
