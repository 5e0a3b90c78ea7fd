//! Reading labelled points: `label value...`, or as LIBSVM has them, `label index:value...`.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use flint::{Dataset, Head, Records, Text};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::super::input::{agreed, header_error, quoted};

/// The highest index of a feature. The driver holds about 200 bytes for each index up to the input's highest.
const MAX_INDEX: u32 = 2_000_000;
/// How many points decide what shape all must have. The first alone could be the bad one.
const SAMPLE_POINTS: usize = 25;

/// One row of the input.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Point {
    pub(super) is_positive: bool,
    values: Vec<f64>,
    /// The values' indexes, in order, unless those are 1, 2, 3 and so on.
    indexes: Option<Vec<u32>>,
}

/// How a row gives its features.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Shape {
    /// So many values.
    Dense(usize),
    /// Values with their indexes, where those that are 0 may be left out.
    Sparse,
}

/// Counts and bounds of some points.
#[derive(Serialize, Deserialize)]
pub(super) struct Census {
    pub(super) points: u64,
    pub(super) positives: u64,
    /// For each index from 0, how far its feature gets from 0.
    pub(super) extents: Vec<f64>,
}

/// The points. With `is_checked`, a row that looks like a header is refused.
pub(super) fn read(text: &Text, is_checked: bool) -> Result<Dataset<Point>> {
    let heads = text.heads(|fields| point(0, fields)).filter(|head| !head.rows.is_empty());
    let layouts = heads
        .map_with(is_checked, |&is_checked, head| Ok((head.file.clone(), label_column(&head, is_checked)?)));
    let layouts =
        layouts.collect()?.into_iter().collect::<Result<_, String>>().map_err(anyhow::Error::msg)?;
    let column = agreed(layouts)?.unwrap_or(0);
    let shapes =
        text.parse_rows_with(column, |&column, fields| point(column, fields).map(|point| point.shape()));
    let shapes = shapes.take(SAMPLE_POINTS)?;
    // A label alone is a sparse point whose features are all 0.
    let votes =
        |shape: Shape| shapes.iter().filter(|&&other| other == shape && other != Shape::Dense(0)).count();
    let shape = shapes
        .iter()
        .copied()
        .min_by_key(|&shape| Reverse(votes(shape)))
        .context("the input has no points")?;
    let shape = if shape == Shape::Dense(0) { Shape::Sparse } else { shape };
    Ok(text
        .parse_rows_with((column, shape), |&(column, shape), fields| point(column, fields)?.of_shape(shape)))
}

impl Point {
    /// The features that are not 0, with their indexes.
    pub(super) fn features(&self) -> impl Iterator<Item = (usize, f64)> {
        let features = self.values.iter().enumerate().filter(|(_, value)| **value != 0.0);
        features.map(|(place, &value)| (self.index_at(place), value))
    }

    fn index_at(&self, place: usize) -> usize {
        self.indexes.as_ref().map_or(place + 1, |indexes| indexes[place] as usize)
    }

    fn shape(&self) -> Shape {
        if self.indexes.is_some() { Shape::Sparse } else { Shape::Dense(self.values.len()) }
    }

    fn of_shape(self, usual: Shape) -> Result<Self, String> {
        match (self.shape(), usual) {
            (Shape::Dense(own), Shape::Dense(usual)) if own != usual => {
                Err(format!("its number of features is {own}, and other points have {usual}"))
            }
            (Shape::Dense(1..), Shape::Sparse) => {
                Err("it has plain numbers, and other points have index:value".into())
            }
            (Shape::Sparse, Shape::Dense(_)) => {
                Err("it has index:value, and other points have plain numbers".into())
            }
            _ => Ok(self),
        }
    }
}

impl Census {
    pub(super) fn of(points: &Dataset<Point>) -> Result<Self> {
        let total = points.map_partitions(|points| [Census::new(points)]).reduce(Census::add)?;
        Ok(total.expect("every partition gives a census"))
    }

    fn new(points: Records<Point>) -> Self {
        let mut census = Census { points: 0, positives: 0, extents: vec![0.0] };
        for point in points {
            census.points += 1;
            census.positives += u64::from(point.is_positive);
            let last = point.values.len().checked_sub(1).map_or(0, |place| point.index_at(place));
            census.extents.resize(census.extents.len().max(last + 1), 0.0);
            for (index, value) in point.features() {
                census.extents[index] = census.extents[index].max(value.abs());
            }
        }
        census
    }

    fn add(self, other: Census) -> Census {
        let extents =
            self.extents.into_iter().zip_longest(other.extents).map(|both| both.reduce(f64::max)).collect();
        Census { points: self.points + other.points, positives: self.positives + other.positives, extents }
    }
}

/// Which field of a file's rows is the label, or why the file is refused.
fn label_column(head: &Head, is_checked: bool) -> Result<usize, String> {
    if head.header.first().is_some_and(String::is_empty) {
        let why = "its first column has no name, and may only number the rows; remove it, or name it";
        return Err(format!("{}, line 1: {why}", head.file));
    }
    match head.header.iter().position(|name| name.eq_ignore_ascii_case("label")) {
        Some(column @ 1..) => Ok(column),
        _ => stray_header(head).filter(|_| is_checked).map_or(Ok(0), Err),
    }
}

/// The error for a first row that looks like a header.
fn stray_header(head: &Head) -> Option<String> {
    let first = head.rows.first()?;
    let (name, others) = first.fields.split_first()?;
    let is_text = |field: &String| field.parse::<f64>().is_err() && label(field).is_err();
    let has_labels_below =
        head.rows.get(1).and_then(|row| row.fields.first()).is_some_and(|field| label(field).is_ok());
    let counts_up = || {
        others
            .iter()
            .map(|field| field.parse::<u32>().ok())
            .tuple_windows()
            .all(|pair| matches!(pair, (Some(a), Some(b)) if a.checked_add(1) == Some(b)))
    };
    if is_text(name) && others.iter().all(|field| is_text(field) && pair(field).is_err()) {
        Some(header_error(head, first))
    } else if is_text(name) && has_labels_below {
        Some(format!("{}; if it is a point, {}", header_error(head, first), label(name).err()?))
    } else if head.is_delimited
        && first.line == 1
        && name == "0"
        && others.len() > 2
        && others[0] == "1"
        && counts_up()
    {
        // This is what pandas writes for columns that have no names.
        Some(format!("{}; if it is a point, use --no-header-check", header_error(head, first)))
    } else {
        None
    }
}

fn point(label_column: usize, fields: &[&str]) -> Result<Point, String> {
    let is_positive = label(fields.get(label_column).unwrap_or(&""))?;
    let features = fields.iter().enumerate().filter(|&(column, _)| column != label_column);
    if !features.clone().next().is_some_and(|(_, field)| field.contains(':')) {
        let value = |(column, field): (usize, &&str)| {
            number(field).map_err(|why| format!("column {} {why}", column + 1))
        };
        let values = features.map(value).try_collect()?;
        return Ok(Point { is_positive, values, indexes: None });
    }
    // SVMlight adds the id of a query, and comments.
    let features = features
        .map(|(_, field)| field)
        .take_while(|field| !field.starts_with('#'))
        .filter(|field| !field.starts_with("qid:"));
    let mut pairs: Vec<(u32, f64)> = features.map(|field| pair(field)).try_collect()?;
    pairs.sort_unstable_by_key(|&(index, _)| index);
    if let Some(((index, _), _)) = pairs.iter().tuple_windows().find(|(a, b)| a.0 == b.0) {
        return Err(format!("it has the index {index} twice"));
    }
    let (indexes, values) = pairs.into_iter().unzip();
    Ok(Point { is_positive, values, indexes: Some(indexes) })
}

fn label(field: &str) -> Result<bool, String> {
    let wrong = |label: String| {
        format!(
            "the label is {label}, and must be 1, 0 or -1; it comes first, unless a header names it \"label\""
        )
    };
    match field.parse::<f64>() {
        Ok(1.0) => Ok(true),
        Ok(0.0 | -1.0) => Ok(false),
        Ok(label) => Err(wrong(label.to_string())),
        Err(_) if field.split_ascii_whitespace().next().is_some_and(|word| word.parse::<f64>().is_ok()) => {
            Err("it has both commas and white space between fields; write decimals with a point".into())
        }
        Err(_) => field.to_ascii_lowercase().parse().map_err(|_| wrong(quoted(field))),
    }
}

fn pair(field: &str) -> Result<(u32, f64), String> {
    let parts = field.split_once(':').and_then(|(index, value)| Some((index.parse::<u64>().ok()?, value)));
    let (index, value) = parts.ok_or_else(|| format!("expected index:value, and found {}", quoted(field)))?;
    if index > u64::from(MAX_INDEX) {
        return Err(format!("the index {index} is over the limit of {MAX_INDEX}"));
    }
    Ok((index as u32, number(value).map_err(|why| format!("the value at index {index} {why}"))?))
}

/// A feature's value, or the end of a sentence about it.
fn number(field: &str) -> Result<f64, String> {
    match field.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        Ok(_) => Err(format!("is {}, which is not a finite number", quoted(field))),
        Err(_) if field.is_empty() => Err("is empty, and a value cannot be missing".into()),
        Err(_) if field.contains(',') && field.contains(|c: char| c.is_ascii_digit()) => {
            Err(format!("is {}; write decimals with a point, and nothing between thousands", quoted(field)))
        }
        Err(_) => Err(format!("is {}, which is not a number", quoted(field))),
    }
}
