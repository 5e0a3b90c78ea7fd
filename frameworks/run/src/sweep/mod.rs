//! A sweep: one task for each line of a file, or for each row of a table.
//!
//! `table` reads the rows, and `placeholders` puts their values into the command. None of it has IO.

mod placeholders;
mod table;
#[cfg(test)]
mod tests;

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};

use placeholders::Part;

/// The largest file of items.
pub(crate) const FILE_BYTES: u64 = 256 << 20;
const VARIABLE: &str = "TENDER_ITEM";

/// The values of each task, and the command that they go into.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Sweep {
    words: Vec<Vec<Part<usize>>>,
    /// The name of each column's variable, if it can have one.
    variables: Vec<Option<String>>,
    cells: Cells,
}

/// Many short texts in one, so that a million rows take little more than their file.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Cells {
    text: String,
    ends: Vec<u32>,
}

impl Cells {
    fn push(&mut self, cell: &str) -> Result<()> {
        self.text.push_str(cell);
        self.ends.push(self.text.len().try_into().context("it is too large")?);
        Ok(())
    }

    fn start_of(&self, position: usize) -> usize {
        position.checked_sub(1).map_or(0, |before| self.ends[before] as usize)
    }

    fn get(&self, position: usize) -> &str {
        &self.text[self.start_of(position)..self.start_of(position + 1)]
    }
}

/// The text of a file that is UTF-8, or says otherwise in its first bytes.
pub(crate) fn decode(file: &[u8]) -> Result<String> {
    let mut text = String::new();
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(file)
        .read_to_string(&mut text);
    ensure!(
        decoded.is_ok() && !text.contains('\0'),
        "it is not text in UTF-8; in a spreadsheet, save it as \"CSV UTF-8\""
    );
    Ok(text)
}

impl Sweep {
    /// One task for each line that is not blank.
    pub(crate) fn of_lines(text: &str, command: &[String]) -> Result<Self> {
        Self::of_items(text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()), command)
    }

    /// One task for each item, which takes the place of `{}`.
    pub(crate) fn of_items<'a>(items: impl IntoIterator<Item = &'a str>, command: &[String]) -> Result<Self> {
        let mut cells = Cells::default();
        items.into_iter().try_for_each(|item| cells.push(item))?;
        ensure!(!cells.ends.is_empty(), "it has no items");
        ensure!(!cells.text.contains('\0'), "an item holds a zero byte");
        let variables = vec![Some(VARIABLE.into())];
        let words = placeholders::bind(command, str::is_empty, |_| Ok(0), &variables)?;
        Ok(Sweep { words, variables, cells })
    }

    /// One task for each row of a table with a header. It also says which lines it has taken for a title, if any.
    pub(crate) fn of_rows(text: &str, command: &[String]) -> Result<(Self, Option<String>)> {
        let expanded = placeholders::variables_in(command);
        let wanted = [placeholders::names_in(command), expanded.clone()].concat();
        let table::Table { columns, cells, note } = table::read(text, &wanted)?;
        // A shell would put nothing in its place, and go on.
        if let Some(name) = expanded.iter().find(|&name| !columns.iter().any(|column| column == name)) {
            bail!("it has no column for ${VARIABLE}_{name}, but only {}", columns.join(", "));
        }
        let variable =
            |name: &String| (!name.is_empty() && !name.contains('=')).then(|| format!("{VARIABLE}_{name}"));
        let variables = Vec::from_iter(columns.iter().map(variable));
        let is_placeholder =
            |name: &str| placeholders::is_like_a_name(name) || table::find(&columns, name).is_some();
        let column_of = |name: &str| {
            table::find(&columns, name).with_context(|| {
                let known = Vec::from_iter(
                    columns.iter().filter(|name| !name.is_empty()).map(|name| format!("{{{name}}}")),
                );
                format!(
                    "it has no column for {{{name}}}, but only {}; to write a literal brace, double it",
                    known.join(", ")
                )
            })
        };
        let words = placeholders::bind(command, is_placeholder, column_of, &variables)?;
        Ok((Sweep { words, variables, cells }, note))
    }

    pub(crate) fn count(&self) -> u64 {
        (self.cells.ends.len() / self.variables.len()) as u64
    }

    /// The program and the arguments of the task with this index.
    pub(crate) fn words(&self, index: u64) -> Vec<String> {
        let word =
            |parts: &Vec<Part<usize>>| String::from_iter(parts.iter().map(|part| self.text(part, index)));
        self.words.iter().map(word).collect()
    }

    /// The variables of the task with this index.
    pub(crate) fn variables(&self, index: u64) -> impl Iterator<Item = (&str, &str)> {
        let named = self.variables.iter().enumerate();
        named.filter_map(move |(column, name)| Some((name.as_deref()?, self.cell(index, column))))
    }

    /// The indexes whose commands can run only if all can: that with the longest values, and that with the shortest
    /// name of a program.
    pub(crate) fn extremes(&self) -> impl Iterator<Item = u64> {
        let start = |index: u64| self.cells.start_of(index as usize * self.variables.len());
        let length_of_program = |&index: &u64| -> usize {
            self.words.iter().take(1).flatten().map(|part| self.text(part, index).len()).sum()
        };
        let longest = (0..self.count()).max_by_key(|&index| start(index + 1) - start(index));
        longest.into_iter().chain((0..self.count()).min_by_key(length_of_program))
    }

    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> u64 {
        (self.cells.text.len() + size_of_val(&self.cells.ends[..])) as u64
    }

    fn text<'a>(&'a self, part: &'a Part<usize>, index: u64) -> &'a str {
        match part {
            Part::Text(text) => text,
            Part::Placeholder(column) => self.cell(index, *column),
        }
    }

    fn cell(&self, index: u64, column: usize) -> &str {
        self.cells.get(index as usize * self.variables.len() + column)
    }
}
