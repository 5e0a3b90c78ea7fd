//! Tables and JSON on standard output.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use comfy_table::{Table, presets};
use serde::Serialize;
use tender_sdk::client::Time;
use tender_sdk::{Amount, Kind, Quantities};

pub(crate) use tender_framework_base::plain;

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = [header.map(String::from)].into_iter().chain(rows);
    columns(rows)
}

/// Aligned rows without a header.
pub(crate) fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    writeln!(io::stdout(), "{}", table.trim_fmt())
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

pub(crate) fn json_rows(rows: impl IntoIterator<Item: Serialize>) -> io::Result<()> {
    json(&Vec::from_iter(rows))
}

/// A list that is short enough for a table: `cpus:4;mem:8.0GiB`, without disk and ports unless there is no more.
pub(crate) fn resources(amounts: impl Iterator<Item = (Kind, Amount)>) -> String {
    let (minor, major): (Vec<_>, Vec<_>) =
        amounts.partition(|(kind, _)| matches!(kind, Kind::Disk | Kind::Ports));
    let entry = |entry: (Kind, Amount)| {
        format!("{}:{}", entry.0, amount(&vec![entry.clone()].into(), &entry.0).replace(' ', ""))
    };
    let entries: Vec<_> = if major.is_empty() { minor } else { major }.into_iter().map(entry).collect();
    if entries.is_empty() { "-".into() } else { entries.join(";") }
}

/// An amount as a person would say it.
pub(crate) fn amount(quantities: &Quantities, kind: &Kind) -> String {
    match (kind, quantities.get(kind)) {
        (Kind::Mem | Kind::Disk, mib) if mib > Amount::ZERO => size(mib),
        (_, amount) => amount.to_string(),
    }
}

pub(crate) fn size(mib: Amount) -> String {
    ByteSize(mib.mib_as_bytes()).to_string()
}

/// How long ago, in its two largest units.
pub(crate) fn age(time: Time) -> String {
    let seconds = SystemTime::from(time).elapsed().unwrap_or_default().as_secs();
    let units = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    units.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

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
