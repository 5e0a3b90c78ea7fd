//! The signals that ask a program to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Starts to listen for SIGHUP, SIGINT and SIGTERM now. The future gives the number of the first to arrive.
///
/// From then on they no longer end the process. Call it on a Tokio runtime.
pub fn stop_signal() -> io::Result<impl Future<Output = u8>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Listening for it would undo `nohup`.
    let is_nohup = is_ignored(SignalKind::hangup().as_raw_value());
    let mut hangup = if is_nohup { None } else { Some(signal(SignalKind::hangup())?) };
    Ok(async move {
        tokio::select! {
            Some(()) = async { hangup.as_mut()?.recv().await } => 1,
            _ = interrupt.recv() => 2,
            _ = terminate.recv() => 15,
        }
    })
}

/// Whether this process ignores the signal, as it may have inherited.
pub fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| (mask >> (signal - 1)) & 1 != 0)
}
