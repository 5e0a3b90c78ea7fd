//! Reading a table as a spreadsheet saves it or a person types it. Its values stay text.

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

use super::Cells;

/// The separators that are tried. Of two that fit alike, the later wins.
const SEPARATORS: [u8; 4] = [b'|', b';', b',', b'\t'];
/// How many rows are looked at to find the separator, and how many of those can be a title.
const SAMPLE_ROWS: usize = 200;
const TITLE_ROWS: usize = 10;
/// A last line that no file has. If the parser does not find it, a quotation mark has swallowed it.
const SENTINEL: &str = "\0";

pub(super) struct Table {
    /// The header's cells. A column can be without a name, as the first is in a file from pandas.
    pub(super) columns: Vec<String>,
    pub(super) cells: Cells,
    /// Says what was passed over as a title, if there is a doubt about that.
    pub(super) note: Option<String>,
}

/// One way to read a file.
#[derive(Clone, Copy)]
struct Dialect {
    separator: u8,
    /// How many rows that are not empty come before the header.
    title_rows: usize,
    /// Whether the header has the columns that the command names.
    has_wanted: bool,
    /// Whether the title is narrower than the header, and set off from it by an empty line or by empty cells.
    is_title_certain: bool,
    /// Whether the cells have spaces around them, as in `lr, name`.
    is_padded: bool,
}

/// The column of this name, in another case if none has it exactly.
pub(super) fn find(columns: &[impl AsRef<str>], name: &str) -> Option<usize> {
    let name = Some(name.trim()).filter(|name| !name.is_empty())?;
    let names = || columns.iter().map(|column| column.as_ref().trim());
    names().position(|column| column == name).or_else(|| {
        let mut alike =
            names().enumerate().filter(|(_, column)| column.to_lowercase() == name.to_lowercase());
        alike.next().filter(|_| alike.next().is_none()).map(|(position, _)| position)
    })
}

/// Reads a table, whose header is expected to have the `wanted` columns.
pub(super) fn read(text: &str, wanted: &[&str]) -> Result<Table> {
    // Excel reads and some programs write a first line that names the separator.
    let declared = text.strip_prefix("sep=").and_then(|rest| match rest.as_bytes() {
        [separator, b'\r' | b'\n', ..] if separator.is_ascii() => Some(([*separator], &rest[1..])),
        _ => None,
    });
    let (separators, text) = declared.as_ref().map_or((&SEPARATORS[..], text), |(only, rest)| (only, rest));
    let candidates = separators.iter().filter_map(|&separator| try_dialect(text, separator, wanted));
    let (dialect, _) = candidates.max_by_key(|&(_, fit)| fit).context("it is empty")?;

    let whole = format!("{text}\n{SENTINEL}");
    let mut rows = rows(&whole, dialect.separator, dialect.is_padded).skip(dialect.title_rows);
    let header = rows.next().context("it is empty")?;
    ensure!(
        dialect.title_rows == 0 || dialect.has_wanted || dialect.is_title_certain,
        "its header may be its first line, or line {} below a title; put an empty line after a title, or name a column \
         in the command",
        line_of(&header, text)
    );
    let columns =
        Vec::from_iter(header.iter().take(filled_width(&header)).map(|name| name.trim().to_owned()));
    let mut names = std::collections::HashSet::new();
    if let Some(name) = columns.iter().find(|name| !name.is_empty() && !names.insert(*name)) {
        bail!("two of its columns are named {name:?}");
    }
    let (mut cells, width) = (Cells::default(), columns.len());
    for row in rows.take_while(|row| !row.iter().eq([SENTINEL])) {
        let line = || line_of(&row, text);
        ensure!(!row.as_slice().contains(SENTINEL), "a quotation mark on line {} is never closed", line());
        ensure!(
            row.len() >= width,
            "line {} has too few cells: {}, where the header has {width}",
            line(),
            row.len()
        );
        ensure!(
            filled_width(&row) <= width,
            "line {} has too many cells: {}, where the header has {width}; put a value in quotes if it holds {:?}",
            line(),
            filled_width(&row),
            char::from(dialect.separator)
        );
        row.iter().take(width).try_for_each(|cell| cells.push(cell))?;
    }
    ensure!(!header.as_slice().contains(SENTINEL), "a quotation mark in its header is never closed");
    ensure!(!cells.ends.is_empty(), "it has no rows below its header");
    let note = (dialect.title_rows > 0 && !dialect.is_title_certain).then(|| {
        format!("line {} is read as the header, and the lines above it as a title", line_of(&header, text))
    });
    Ok(Table { columns, cells, note })
}

/// Finds the header under this separator, and says how well the rows then fit. A greater fit is better.
fn try_dialect(text: &str, separator: u8, wanted: &[&str]) -> Option<(Dialect, impl Ord + Copy + use<>)> {
    let sample = Vec::from_iter(rows(text, separator, false).take(SAMPLE_ROWS));
    let has_wanted = |row: &StringRecord| {
        let cells = Vec::from_iter(row);
        !wanted.is_empty() && wanted.iter().all(|name| find(&cells, name).is_some())
    };
    // A title has one cell. A row of numbers is no header, though: those are decimal commas in a single column.
    let is_header = |row: &StringRecord| {
        let filled = Vec::from_iter(row.iter().filter(|cell| !cell.trim().is_empty()));
        filled.len() > 1 && !filled.iter().all(|cell| cell.trim().parse::<f64>().is_ok())
    };
    let fitting = |position: usize| {
        let width = filled_width(&sample[position]);
        sample[position + 1..].iter().filter(|row| row.len() >= width && filled_width(row) <= width).count()
    };
    let top = 0..sample.len().min(TITLE_ROWS);
    let named = top.clone().find(|&position| has_wanted(&sample[position]));
    // A title can have two cells as well, but then most rows do not fit it.
    let suits_most = |position: usize| 2 * fitting(position) >= sample.len() - position;
    let guessed = top.into_iter().find(|&position| is_header(&sample[position]) && suits_most(position));
    // Rows that are narrower than one above them lack cells, and have no header of their own.
    let is_mistake = |&position: &usize| {
        (0..position).any(|above| filled_width(&sample[above]) >= filled_width(&sample[position]))
    };
    let title_rows = named.or(guessed.filter(|position| !is_mistake(position))).unwrap_or(0);
    let header = sample.get(title_rows)?;
    let is_padded = header.len() > 1 && header.iter().skip(1).all(|name| name.starts_with(' '));
    let is_title_certain = sample[..title_rows].last().is_some_and(|title| {
        let is_set_off = title.len() >= header.len() || line_of(header, text) > line_of(title, text) + 1;
        filled_width(title) < filled_width(header) && is_set_off
    });
    let dialect = Dialect { separator, title_rows, has_wanted: named.is_some(), is_title_certain, is_padded };
    let is_table = filled_width(header) > 1;
    Some((dialect, (dialect.has_wanted, is_table, fitting(title_rows), header.len())))
}

/// The rows that are not empty.
fn rows(text: &str, separator: u8, is_padded: bool) -> impl Iterator<Item = StringRecord> {
    let trim = if is_padded { Trim::All } else { Trim::None };
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .trim(trim)
        .from_reader(text.as_bytes());
    // With text in memory and rows of any length, the parser has nothing to fail at.
    reader.into_records().map_while(Result::ok).filter(|row| filled_width(row) > 0)
}

/// How many cells a row has, without the empty ones at its end.
fn filled_width(row: &StringRecord) -> usize {
    row.len() - row.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

/// The line on which a row begins. The parser's own count is of where it began to look for it.
fn line_of(row: &StringRecord, text: &str) -> usize {
    let looked_from = row.position().map_or(0, |position| position.byte() as usize);
    let rest = text.get(looked_from..).unwrap_or_default().trim_start_matches(['\r', '\n']);
    text[..text.len() - rest.len()].matches('\n').count() + 1
}
