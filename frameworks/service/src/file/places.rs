//! Naming the key and the line of what is wrong in a file.

use std::fmt::Display;
use std::ops::Range;

use anyhow::{Error, anyhow};
use tender_framework_base::plain;
use tender_sdk::text::line_at;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// What is wrong with the value of a key, such as `volumes.0.size`.
pub(super) struct Flaw {
    key: String,
    why: String,
}

pub(super) fn at<E: Display>(key: impl Into<String>) -> impl FnOnce(E) -> Flaw {
    |why| Flaw { key: key.into(), why: format!("{why:#}") }
}

pub(super) fn require(is_met: bool, key: impl Into<String>, why: impl Display) -> Result<(), Flaw> {
    if is_met { Ok(()) } else { Err(at(key)(why)) }
}

impl Flaw {
    pub(super) fn explain(self, text: &str) -> Error {
        let place = places(text).into_iter().find(|(key, _)| *key == self.key);
        message(text, place.map(|(_, span)| span.start), Some(&self.key), &self.why)
    }
}

/// The parser's own display quotes the line, which may hold a secret.
pub(super) fn explain_error(text: &str, error: &toml::de::Error) -> Error {
    // What the file lacks as a whole has no place.
    let start = error.span().filter(|span| span.end > 0).map(|span| span.start);
    let holds_it = |(_, span): &(String, Range<usize>)| {
        start.is_some_and(|start| (span.start..=span.end).contains(&start))
    };
    let key = places(text).into_iter().rfind(holds_it).map(|(key, _)| key);
    message(text, start, key.as_deref(), error.message())
}

fn message(text: &str, offset: Option<usize>, key: Option<&str>, why: &str) -> Error {
    let line = offset.map(|offset| format!("line {}", line_at(text, offset)));
    let is_index = |part: &&str| part.parse::<usize>().is_ok();
    let key = key.map(|key| {
        format!("`{}`", key.split('.').filter(|part| !is_index(part)).collect::<Vec<_>>().join("."))
    });
    let place: Vec<_> = line.into_iter().chain(key).collect();
    anyhow!(plain(&if place.is_empty() { why.into() } else { format!("{}: {why}", place.join(", ")) }))
}

/// Every key with the text from its name to the end of its value, outer ones first, as far as the file can be parsed.
fn places(text: &str) -> Vec<(String, Range<usize>)> {
    let (table, mut places) = (DeTable::parse_recoverable(text).0, Vec::new());
    add_table(table.get_ref(), "", &mut places);
    places
}

fn add_table(table: &DeTable<'_>, prefix: &str, places: &mut Vec<(String, Range<usize>)>) {
    for (name, value) in table {
        add_value(format!("{prefix}{}", name.get_ref()), name.span().start, value, places);
    }
}

fn add_value(
    key: String,
    start: usize,
    value: &Spanned<DeValue<'_>>,
    places: &mut Vec<(String, Range<usize>)>,
) {
    places.push((key.clone(), start.min(value.span().start)..value.span().end));
    match value.get_ref() {
        DeValue::Table(table) => add_table(table, &format!("{key}."), places),
        DeValue::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                add_value(format!("{key}.{index}"), item.span().start, item, places);
            }
        }
        _ => {}
    }
}
