//! Tables and JSON on standard output.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use comfy_table::{Cell, Color, ColumnConstraint, Table, Width, presets};
use serde::Serialize;
use tender_api::Tone;
use tender_sdk::client::Time;
use tender_sdk::{Amount, Kind};

pub(crate) use tender_framework_base::plain;

const COLUMN_GAP: u16 = 2;
/// The titles of the columns and facts that a terminal shows in the colour of their status.
const STATUS_TITLES: [&str; 4] = ["STATUS", "STATE", "Status", "State"];

/// A table's column: its header, and how its cell is made from a row.
pub(crate) type Column<T> = (&'static str, fn(&T) -> String);

/// The choice between text for people and JSON for programs.
#[derive(Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print JSON instead of text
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
    aligned(std::iter::once(header(columns)).chain(rows.iter().map(|row| cells(row, columns))))
}

pub(crate) fn header<T>(columns: &[Column<T>]) -> Vec<Cell> {
    columns.iter().map(|(title, _)| Cell::new(title)).collect()
}

pub(crate) fn cells<T>(row: &T, columns: &[Column<T>]) -> Vec<Cell> {
    columns.iter().map(|(title, text)| cell(title, &text(row))).collect()
}

/// The cell that shows a text under a title.
fn cell(title: &str, text: &str) -> Cell {
    let cell = Cell::new(plain(text));
    match STATUS_TITLES.contains(&title).then(|| tone_of(text)).flatten() {
        Some(Tone::Calm) => cell.fg(Color::DarkBlue),
        Some(Tone::Good) => cell.fg(Color::DarkGreen),
        Some(Tone::Wary) => cell.fg(Color::DarkYellow),
        Some(Tone::Bad) => cell.fg(Color::DarkRed),
        None => cell,
    }
}

/// The most urgent tone in a text such as `running, unhealthy` or `faulty (its disk is full)`.
fn tone_of(text: &str) -> Option<Tone> {
    let statuses = text.split_once(" (").map_or(text, |(statuses, _)| statuses);
    statuses.split(", ").filter_map(Tone::of).max()
}

/// Prints each fact that there is, after its label.
pub(crate) fn facts(facts: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Result<()> {
    aligned(facts.into_iter().filter_map(|(label, fact)| Some(vec![Cell::new(label), cell(label, &fact?)])))
}

/// Prints rows of cells, aligned and without borders.
fn aligned(rows: impl IntoIterator<Item = Vec<Cell>>) -> Result<()> {
    Aligner::default().print(io::stdout(), rows)
}

/// Prints a table in parts. A column keeps its width from one part to the next, unless a cell needs more.
#[derive(Default)]
pub(crate) struct Aligner {
    /// The width of each column so far, with the gap after it.
    widths: Vec<u16>,
}

impl Aligner {
    pub(crate) fn print(
        &mut self,
        mut out: impl Write,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Result<()> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).add_rows(rows).style_text_only();
        if table.is_empty() {
            return Ok(());
        }
        let needed = table.column_max_content_widths();
        self.widths.resize(needed.len(), 0);
        for ((column, width), needed) in table.column_iter_mut().zip(&mut self.widths).zip(needed) {
            *width = needed.saturating_add(COLUMN_GAP).max(*width);
            column
                .set_padding((0, COLUMN_GAP))
                .set_constraint(ColumnConstraint::Absolute(Width::Fixed(*width)));
        }
        Ok(writeln!(out, "{}", table.trim_fmt())?)
    }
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
    in_two_units(SystemTime::from(time).elapsed().unwrap_or_default())
}

/// A measured duration, with fractions of a second only while they matter.
pub(crate) fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()),
        _ => in_two_units(duration),
    }
}

fn in_two_units(duration: Duration) -> String {
    let units = humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string();
    units.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// Text of at most `width` characters as it is printed, with an ellipsis if it was cut.
pub(crate) fn shortened(text: &str, width: usize) -> String {
    let text = plain(text);
    if text.chars().count() <= width { text } else { text.chars().take(width - 1).chain(['…']).collect() }
}

/// The cell for a figure that may not be known.
pub(crate) fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "unknown".into(), |value| value.to_string())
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

    #[test]
    fn a_status_has_the_tone_of_its_worst_part_and_not_of_its_explanation() {
        let tones = ["running", "running, unhealthy", "draining (up, lost)", "killed"].map(tone_of);
        assert_eq!(tones, [Some(Tone::Good), Some(Tone::Bad), Some(Tone::Wary), None]);
    }

    #[test]
    fn a_later_part_of_a_table_keeps_the_widths_or_adds_to_them() {
        let (mut aligner, mut out) = (Aligner::default(), Vec::new());
        for part in [&["ID", "four"][..], &["1"], &[], &["longer"], &["2"]] {
            aligner.print(&mut out, part.iter().map(|id| vec![Cell::new(id), Cell::new("x")])).unwrap();
        }
        assert_eq!(String::from_utf8(out).unwrap(), "ID    x\nfour  x\n1     x\nlonger  x\n2       x\n");
    }

    #[test]
    fn durations_and_long_text_fit_a_column() {
        let durations = [35, 1300, 3_725_900].map(|millis| duration(Duration::from_millis(millis)));
        assert_eq!(durations, ["35ms", "1.3s", "1h 2m"]);
        assert_eq!(["ééé", "ééééé", "a\nbc"].map(|text| shortened(text, 4)), ["ééé", "ééé…", "a\\n…"]);
    }
}
