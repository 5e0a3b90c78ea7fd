//! `secret`, which manages what the masters keep for a user's tasks.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use tender_api as json;
use tender_sdk::client::{Client, SecretView};
use tender_sdk::{SecretName, User, limits, stop_signal};
use tender_sys::blocking;

use crate::print::{Column, Format};

/// The flags of `tender secret`.
#[derive(Args)]
pub(crate) struct Options {
    /// For operators: the user whose secrets to manage [default: yourself]
    #[arg(long, global = true)]
    user: Option<User>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create or change a secret, reading its value from standard input
    Set {
        /// The secret's name, which is also the environment variable that tasks find it in
        name: SecretName,
    },
    /// List the secrets, without their values
    List(Format),
    /// Delete a secret
    Remove {
        /// The secret's name
        name: SecretName,
    },
}

const COLUMNS: &[Column<SecretView>] = &[
    ("NAME", |secret| secret.name.to_string()),
    ("USER", |secret| secret.user.to_string()),
    ("REVISION", |secret| secret.revision.to_string()),
    ("CHANGED", |secret| json::timestamp(secret.changed)),
];

pub(crate) async fn run(client: &Client, Options { user, command }: Options) -> Result<()> {
    match command {
        Command::Set { name } => {
            let value =
                if io::stdin().is_terminal() { ask(&name).await? } else { blocking(|| read(None)).await? };
            Ok(client.set_secret(user, name, without_line_end(value)).await?)
        }
        Command::List(format) => format.list(&client.secrets(user).await?, COLUMNS, json::Secret::from),
        Command::Remove { name } => Ok(client.remove_secret(user, name).await?),
    }
}

/// Reads one line from the terminal, without showing it.
async fn ask(name: &SecretName) -> Result<String> {
    let (before, signal) = (tcgetattr(io::stdin())?, stop_signal()?);
    let mut hidden = before.clone();
    hidden.local_modes -= LocalModes::ECHO;
    tcsetattr(io::stdin(), OptionalActions::Now, &hidden)?;
    let _ = write!(io::stderr(), "The value of {name}: ");
    let value = tokio::select! {
        value = blocking(|| read(Some(b'\n'))) => Some(value),
        _ = signal => None,
    };
    // The rest of a value of several lines would otherwise go to the shell.
    let has_more = rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0);
    tcsetattr(io::stdin(), OptionalActions::Flush, &before)?;
    writeln!(io::stderr())?;
    anyhow::ensure!(!has_more, "a value of several lines must come from a file or a pipe");
    value.context("interrupted")?
}

/// Reads to a delimiter or to the end, and stops a little beyond the limit.
fn read(delimiter: Option<u8>) -> Result<String> {
    let (mut source, mut value) = (io::stdin().lock().take(limits::SECRET_BYTES as u64 + 3), Vec::new());
    match delimiter {
        Some(delimiter) => source.read_until(delimiter, &mut value),
        None => source.read_to_end(&mut value),
    }?;
    String::from_utf8(value).ok().context("the value is not UTF-8, or is too long; encode it, as with base64")
}

/// Drops the end of a single line, as `echo` adds it. A value of several lines, such as a key, stays as it is.
fn without_line_end(value: String) -> String {
    let line = value.strip_suffix("\r\n").or(value.strip_suffix('\n'));
    line.filter(|line| !line.contains('\n')).unwrap_or(&value).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_line_loses_its_end() {
        let values = ["a", " a \n", "a\r\n", "a\nb\n", "a\n\n"].map(|value| without_line_end(value.into()));
        assert_eq!(values, ["a", " a ", "a", "a\nb\n", "a\n\n"]);
    }
}
