//! What the jobs read.

use std::path::PathBuf;

use clap::Args;
use flint::{Error, Flint, Text};

/// How much of a malformed line an error quotes.
const QUOTED_BYTES: usize = 60;

#[derive(Args)]
pub(super) struct Input {
    /// Text files, directories or globs
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The files are on this agent, and need not be on this machine; may be repeated if several have them
    #[arg(long = "on", value_name = "AGENT")]
    agents: Vec<String>,
}

impl Input {
    /// The patterns whose files a detached job must take along.
    pub(super) fn on_this_machine(&self) -> Vec<PathBuf> {
        if self.agents.is_empty() { self.files.clone() } else { Vec::new() }
    }

    pub(super) fn text(&self, flint: &Flint) -> Result<Text, Error> {
        if self.agents.is_empty() {
            flint.text(&self.files)
        } else {
            flint.text_on(&self.agents, &self.files)
        }
    }
}

/// The fields of a line, between white space or commas. A blank line or a `#` comment has none.
///
/// Two commas in a row, or one at an end, leave an empty field. Double quotes around a field are dropped.
pub(super) fn fields(line: &str) -> impl Iterator<Item = &str> {
    let line = Some(line.trim_ascii()).filter(|line| !line.is_empty() && !line.starts_with('#'));
    line.into_iter().flat_map(|line| line.split(',')).flat_map(|between_commas| {
        let mut words = between_commas.split_ascii_whitespace();
        std::iter::once(words.next().unwrap_or_default()).chain(words).map(unquoted)
    })
}

fn unquoted(field: &str) -> &str {
    field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(field)
}

/// The start of a text in quotes, for an error.
pub(super) fn quoted(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(QUOTED_BYTES)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
