//! `flint logistic`: logistic regression by gradient descent, a job that loops on its own results.

use std::iter::{once, zip};

use anyhow::{Context, Result, ensure};
use clap::Args;
use flint::{Flint, Records};
use serde::{Deserialize, Serialize};

use super::input::{Input, fields, quoted};
use super::output::print;

#[derive(Args)]
pub(super) struct Job {
    #[command(flatten)]
    pub(super) input: Input,

    /// Steps of gradient descent
    #[arg(long, value_name = "N", default_value_t = 100)]
    iterations: u32,

    /// The size of each step, which suits features of about 1
    #[arg(long, default_value_t = 1.0)]
    rate: f64,
}

/// One line of the input.
#[derive(Clone, Serialize, Deserialize)]
struct Point {
    is_positive: bool,
    /// The features, after a constant 1 whose weight is the intercept.
    features: Vec<f64>,
}

/// Sums over some points, for one set of weights.
#[derive(Serialize, Deserialize)]
struct Fit {
    points: u64,
    right: u64,
    gradient: Vec<f64>,
}

impl Job {
    pub(super) fn run(&self, flint: &Flint) -> Result<()> {
        ensure!(self.rate > 0.0 && self.rate.is_finite(), "--rate must be a number above 0");
        let text = self.input.text(flint)?;
        let width = text.parse(point).take(1)?.first().context("the input has no points")?.features.len();
        let points = text.parse_with(width, point_of_width).cache();
        let measure = |weights: &[f64]| {
            let fits = points.map_partitions_with(flint.broadcast(weights.to_vec()), |weights, points| {
                [Fit::new(weights, points)]
            });
            anyhow::Ok(fits.reduce(Fit::add)?.expect("every partition gives a fit"))
        };

        let mut weights = vec![0.0; width];
        for _ in 0..self.iterations {
            let Fit { points, gradient, .. } = measure(&weights)?;
            for (weight, slope) in zip(&mut weights, gradient) {
                *weight -= self.rate * slope / points as f64;
            }
            ensure!(
                weights.iter().all(|weight| weight.is_finite()),
                "the weights have overflowed; lower --rate"
            );
        }
        let Fit { points, right, .. } = measure(&weights)?;
        let names = once("intercept".into()).chain((1..).map(|index| format!("w{index}")));
        let rows = zip(names, weights).chain([("accuracy".into(), right as f64 / points as f64)]);
        print(rows.map(|(name, value): (String, _)| Ok(format!("{name}\t{value:.9}"))))
    }
}

impl Fit {
    fn new(weights: &[f64], points: Records<Point>) -> Self {
        let mut fit = Fit { points: 0, right: 0, gradient: vec![0.0; weights.len()] };
        for Point { is_positive, features } in points {
            let score: f64 = zip(weights, &features).map(|(weight, feature)| weight * feature).sum();
            let error = 1.0 / (1.0 + (-score).exp()) - f64::from(is_positive);
            for (slope, feature) in zip(&mut fit.gradient, features) {
                *slope += error * feature;
            }
            fit.points += 1;
            fit.right += u64::from((score > 0.0) == is_positive);
        }
        fit
    }

    fn add(self, other: Fit) -> Fit {
        let gradient = zip(self.gradient, other.gradient).map(|(a, b)| a + b).collect();
        Fit { points: self.points + other.points, right: self.right + other.right, gradient }
    }
}

/// Parses a line, unless it is blank or a comment.
fn point(line: &str) -> Result<Option<Point>, String> {
    let number = |field: &str| {
        let number = field.parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| {
            format!("expected a number, and found {}; a header needs # before it", quoted(field))
        })
    };
    let mut features = fields(line).map(number).collect::<Result<Vec<_>, _>>()?;
    if !features.is_empty() && line.split_once(',').is_some_and(|(first, _)| fields(first).count() > 1) {
        return Err(
            "it has commas after white space has separated fields; write decimals with a point".into()
        );
    }
    let Some(label) = features.first_mut().map(|first| std::mem::replace(first, 1.0)) else {
        return Ok(None);
    };
    match label {
        1.0 | 0.0 | -1.0 => Ok(Some(Point { is_positive: label > 0.0, features })),
        _ => Err(format!("the label is {label}, and must be 1, 0 or -1")),
    }
}

/// Like [`point`], and refuses a point with another number of features.
fn point_of_width(&width: &usize, line: &str) -> Result<Option<Point>, String> {
    match point(line)? {
        Some(Point { features, .. }) if features.len() != width => Err(format!(
            "its number of features is {}, and the first point's is {}",
            features.len() - 1,
            width - 1
        )),
        point => Ok(point),
    }
}
