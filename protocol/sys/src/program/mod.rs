//! What Tender's programs share: how they read flags, log and exit.

pub mod help;
mod log;
mod settings;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use sd_notify::NotifyState;
use tender_protocol::text::parse_duration;
use tender_protocol::{Kind, limits};

pub use clap_complete::Shell;
pub use log::Log;
pub use settings::{parse_with_settings, parse_with_settings_of};

/// The exit status, as clap's, after which starting again unchanged is of no use.
pub const EXIT_USAGE: u8 = 2;
/// How long a daemon's start waits for its cluster. It allows for an election, and for a token to be refused.
const CLUSTER_WAIT: Duration = Duration::from_secs(3);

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
pub fn run<E: Display + From<io::Error>>(
    log: Log,
    work: impl Future<Output = Result<ExitCode, E>>,
) -> ExitCode {
    let log = log.start();
    let outcome = crate::runtime().map_err(E::from).and_then(|runtime| {
        let outcome = runtime.block_on(work);
        // A write to a full pipe must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    // A message in plain text is to be the last line, and one in JSON goes through the log.
    let _log = log::is_json().then_some(log);
    outcome.unwrap_or_else(|error| fail(error, 1))
}

/// Tells systemd, if that has started this program, that the start is over.
pub fn announce_readiness() {
    notify(NotifyState::Ready);
}

/// Announces readiness once the daemon is in its cluster, or after a few seconds without. The machine's boot waits for
/// that, and must not wait for other machines.
pub async fn announce_readiness_soon(in_cluster: impl Future) {
    let mut in_cluster = std::pin::pin!(in_cluster);
    let is_late = tokio::time::timeout(CLUSTER_WAIT, &mut in_cluster).await.is_err();
    announce_readiness();
    if is_late {
        notify(NotifyState::Status("waiting for a leading master"));
        in_cluster.await;
        notify(NotifyState::Status(""));
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot tell systemd how this program is doing: {error}");
    }
}

/// Prints the script that makes a shell complete the program's commands and flags.
pub fn print_completions(shell: Shell, mut command: clap::Command) -> io::Result<()> {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    io::stdout().write_all(&script)
}

/// Reports an error, and gives the status to exit with.
pub fn fail(error: impl Display, status: u8) -> ExitCode {
    if log::is_json() {
        tracing::error!("{error:#}");
    } else {
        let _ = writeln!(io::stderr(), "error: {error:#}");
    }
    status.into()
}

/// Parses the value of a flag that sets a timeout.
pub fn timeout(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(duration) if duration.is_zero() || duration > limits::LONGEST_WAIT => {
            Err("it must be above zero, and at most a year".into())
        }
        other => other.map_err(|error| error.to_string()),
    }
}
