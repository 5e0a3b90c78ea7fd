//! What the frameworks behind `tender run`, `tender service`, Python's executor and the engines share.
//!
//! [`detach`] hands a framework to the cluster, [`images`] makes a command of an image as a user names it, [`secrets`]
//! checks those that a user names, [`environment`] passes the user's on, [`lines`] cuts tasks' output for printing,
//! and [`workers`] says why one has ended.
//! The command line uses the rest too: [`stdin`], exit statuses and printing safely.

pub mod detach;
pub mod environment;
pub mod images;
pub mod lines;
pub mod secrets;
pub mod stdin;
pub mod workers;

use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use tender_sdk::{Constraint, Framework, Name, PoolPath, User, limits};

/// If a task can be started on none of so many agents, the fault is its own and not theirs.
pub const MAX_EXCLUDED_AGENTS: usize = 16;
const SIGPIPE: u8 = 13;

/// Describes a framework, leaving its pool and its user to the master unless they are given.
pub fn framework(name: &str, pool: Option<&PoolPath>, user: Option<&User>) -> Framework {
    let mut framework = Framework::new(name);
    if let Some(pool) = pool {
        framework = framework.pool(pool.as_str());
    }
    if let Some(user) = user {
        framework = framework.user(user.as_str());
    }
    framework
}

/// The constraint that keeps a demand off the agents with these names.
pub fn excluding(agents: Vec<Name>) -> Constraint {
    Constraint::IsNot("name".parse().expect("that is a name"), agents)
}

/// The status that a shell reports for a process that this signal has ended.
pub fn signal_status(signal: u8) -> ExitCode {
    (128 + signal).into()
}

/// The status that a shell reports for a child that has ended in this way.
pub fn shell_status(status: ExitStatus) -> u8 {
    let number = status.code().or(status.signal().map(|signal| 128 + signal));
    number.and_then(|number| number.try_into().ok()).unwrap_or(1)
}

/// A name for a framework, out of text that may be too long or hold anything.
pub fn fit_for_name(text: &str) -> String {
    let name: String = text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    name[..name.floor_char_boundary(limits::NAME_BYTES)].trim().into()
}

/// Turns a broken pipe into a quiet exit: it is no error that a reader such as `head` has had enough.
pub fn unless_pipe_closed(error: anyhow::Error) -> Result<ExitCode> {
    match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(signal_status(SIGPIPE)),
        _ => Err(error),
    }
}

/// Escapes the characters with which text from others could steer the terminal.
pub fn plain(text: &str) -> String {
    // These would turn the rest of a row around, or break it.
    let rearranges = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| if c.is_control() || rearranges(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// Prints a note on standard error, in one write.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("tender: {}\n", plain(&message.to_string())).as_bytes());
}
