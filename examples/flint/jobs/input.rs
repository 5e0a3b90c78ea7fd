//! What the jobs read.

use std::path::PathBuf;

use clap::Args;
use flint::{Error, Flint, Head, Row, Text};
use itertools::Itertools;

/// How much of a field an error quotes, and how many fields.
const QUOTED_BYTES: usize = 60;
const LISTED_FIELDS: usize = 4;

#[derive(Args)]
pub(super) struct Input {
    /// Text files, directories or globs, or - for standard input; gzip and Zstandard files are decompressed
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Read the files on this agent's machine instead of this one; may be repeated if several agents have the files
    #[arg(long = "on", value_name = "AGENT")]
    agents: Vec<String>,

    /// Skip the first line of each file
    #[arg(long)]
    header: bool,
}

impl Input {
    /// The patterns whose files a detached job must take along.
    pub(super) fn on_this_machine(&self) -> Vec<PathBuf> {
        if self.agents.is_empty() { self.files.clone() } else { Vec::new() }
    }

    pub(super) fn text(&self, flint: &Flint) -> Result<Text, Error> {
        let text = if self.agents.is_empty() {
            flint.text(&self.files)?
        } else {
            flint.text_on(&self.agents, &self.files)?
        };
        Ok(if self.header { text.skip_headers() } else { text })
    }
}

/// The arguments of a job whose input is rows of fields.
#[derive(Args)]
pub(super) struct Table {
    #[command(flatten)]
    pub(super) input: Input,

    /// Treat a row as data even if it looks like a header
    #[arg(long)]
    pub(super) no_header_check: bool,
}

/// The error for a row that may be a header. Skipping it unasked would lose data whenever the guess is wrong.
pub(super) fn header_error(head: &Head, row: &Row) -> String {
    let remedy = if row.line == 1 {
        "skip each file's first line with --header"
    } else {
        "put # before it, as --header skips only a first line"
    };
    format!(
        "{}, line {}: {} looks like a header or a title; {remedy}",
        head.file,
        row.line,
        listed(&row.fields)
    )
}

/// The columns that the headers of all these files give.
pub(super) fn agreed<T: PartialEq>(mut layouts: Vec<(String, T)>) -> anyhow::Result<Option<T>> {
    if let Some(((one, _), (other, _))) = layouts.iter().tuple_windows().find(|(a, b)| a.1 != b.1) {
        anyhow::bail!("the headers of {one} and {other} name different columns");
    }
    Ok(layouts.pop().map(|(_, columns)| columns))
}

/// The first few fields of a row, for an error.
pub(super) fn listed(fields: &[impl AsRef<str>]) -> String {
    let start = fields.iter().take(LISTED_FIELDS).map(|field| quoted(field.as_ref())).join(", ");
    if fields.len() > LISTED_FIELDS { start + ", ..." } else { start }
}

/// The start of a text in quotes, for an error.
pub(super) fn quoted(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(QUOTED_BYTES)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
