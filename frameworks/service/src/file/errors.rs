//! Naming the key and the line of what is wrong in a file.

use std::fmt::Display;
use std::ops::Range;

use anyhow::{Error, anyhow};
use tender_framework_base::plain;
use tender_sdk::text::line_at;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// What is wrong with the value of a key, such as `volumes.0.size`.
pub(super) struct KeyError {
    key: String,
    why: String,
}

/// Makes a function that blames an error on a key, for `map_err`.
pub(super) fn at<E: Display>(key: impl Into<String>) -> impl FnOnce(E) -> KeyError {
    |why| KeyError { key: key.into(), why: format!("{why:#}") }
}

/// Blames `key` unless the condition holds.
pub(super) fn require(condition: bool, key: impl Into<String>, why: impl Display) -> Result<(), KeyError> {
    if condition { Ok(()) } else { Err(at(key)(why)) }
}

impl KeyError {
    /// The error for the user, with the line of the key in the file's `text`.
    pub(super) fn explain(self, text: &str) -> Error {
        let location = key_spans(text).into_iter().find(|(key, _)| *key == self.key);
        message(text, location.map(|(_, span)| span.start), Some(&self.key), &self.why)
    }
}

/// Names the key and the line of a parser's error. The parser's own display quotes the line, which may hold a secret.
pub(super) fn explain_syntax_error(text: &str, error: &toml::de::Error) -> Error {
    // What the file lacks as a whole has no line.
    let start = error.span().filter(|span| span.end > 0).map(|span| span.start);
    let contains_error = |(_, span): &(String, Range<usize>)| {
        start.is_some_and(|start| (span.start..=span.end).contains(&start))
    };
    let key = key_spans(text).into_iter().rfind(contains_error).map(|(key, _)| key);
    message(text, start, key.as_deref(), error.message())
}

/// Formats ``line 3, `count`: why``, with as much of the location as is known.
fn message(text: &str, offset: Option<usize>, key: Option<&str>, why: &str) -> Error {
    let line = offset.map(|offset| format!("line {}", line_at(text, offset)));
    let is_index = |part: &&str| part.parse::<usize>().is_ok();
    let key = key.map(|key| {
        format!("`{}`", key.split('.').filter(|part| !is_index(part)).collect::<Vec<_>>().join("."))
    });
    let location: Vec<_> = line.into_iter().chain(key).collect();
    anyhow!(plain(&if location.is_empty() { why.into() } else { format!("{}: {why}", location.join(", ")) }))
}

/// Every key with the text from its name to the end of its value, outer ones first, as far as the file can be parsed.
fn key_spans(text: &str) -> Vec<(String, Range<usize>)> {
    let table = DeTable::parse_recoverable(text).0;
    let mut spans = Vec::new();
    add_table(table.get_ref(), "", &mut spans);
    spans
}

fn add_table(table: &DeTable<'_>, prefix: &str, spans: &mut Vec<(String, Range<usize>)>) {
    for (name, value) in table {
        add_value(format!("{prefix}{}", name.get_ref()), name.span().start, value, spans);
    }
}

fn add_value(
    key: String,
    start: usize,
    value: &Spanned<DeValue<'_>>,
    spans: &mut Vec<(String, Range<usize>)>,
) {
    spans.push((key.clone(), start.min(value.span().start)..value.span().end));
    match value.get_ref() {
        DeValue::Table(table) => add_table(table, &format!("{key}."), spans),
        DeValue::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                add_value(format!("{key}.{index}"), item.span().start, item, spans);
            }
        }
        _ => {}
    }
}
