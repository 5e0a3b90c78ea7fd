//! Tables and JSON on standard output.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use comfy_table::{Table, presets};
use serde::Serialize;
use tender_sdk::client::Time;
use tender_sdk::{Amount, Kind};

pub(crate) use tender_framework_base::plain;

/// A table's column: its header, and how its cell is made from a row.
pub(crate) type Column<T> = (&'static str, fn(&T) -> String);

/// The choice between text for people and JSON for programs.
#[derive(Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    /// Prints the rows as a table, or as a JSON array.
    pub(crate) fn list<'a, T, J: Serialize>(
        self,
        rows: &'a [T],
        columns: &[Column<T>],
        to_json: impl Fn(&'a T) -> J,
    ) -> Result<()> {
        if self.json { json(&Vec::from_iter(rows.iter().map(to_json))) } else { table(rows, columns) }
    }
}

/// Prints the rows under the columns' headers.
pub(crate) fn table<T>(rows: &[T], columns: &[Column<T>]) -> Result<()> {
    let header = columns.iter().map(|(header, _)| header.to_string()).collect();
    let cells = |row| columns.iter().map(|(_, cell)| cell(row)).collect();
    aligned(std::iter::once(header).chain(rows.iter().map(cells)))
}

/// Prints rows of cells, aligned and without borders.
pub(crate) fn aligned(rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(row.iter().map(|cell| plain(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    Ok(writeln!(io::stdout(), "{}", table.trim_fmt())?)
}

pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// Prints each warning on a line of its own.
pub(crate) fn warnings(mut out: impl Write, warnings: impl IntoIterator<Item: Display>) -> Result<()> {
    for warning in warnings {
        writeln!(out, "warning: {warning}")?;
    }
    Ok(())
}

/// A list that is short enough for a table: `cpus:4;mem:8.0GiB`, without disk and ports unless there is no more.
pub(crate) fn resources(amounts: impl Iterator<Item = (Kind, Amount)>) -> String {
    let (minor, major): (Vec<_>, Vec<_>) =
        amounts.partition(|(kind, _)| matches!(kind, Kind::Disk | Kind::Ports));
    let entry = |(kind, value)| format!("{kind}:{}", amount(&kind, value).replace(' ', ""));
    let entries: Vec<_> = if major.is_empty() { minor } else { major }.into_iter().map(entry).collect();
    if entries.is_empty() { "-".into() } else { entries.join(";") }
}

/// An amount as a person would say it, which for memory and disk is with a unit.
pub(crate) fn amount(kind: &Kind, amount: Amount) -> String {
    match kind {
        Kind::Mem | Kind::Disk if amount > Amount::ZERO => size(amount),
        _ => amount.to_string(),
    }
}

pub(crate) fn size(mib: Amount) -> String {
    ByteSize(mib.mib_as_bytes()).to_string()
}

/// How long ago a time was, in the two largest units.
pub(crate) fn age(time: Time) -> String {
    let seconds = SystemTime::from(time).elapsed().unwrap_or_default().as_secs();
    let units = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    units.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// The cell for a value that may be absent.
pub(crate) fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(plain("naïve \x1b[2J\n"), "naïve \\u{1b}[2J\\n");
        assert_eq!(plain("a\u{202e}b"), "a\\u{202e}b");
    }
}
