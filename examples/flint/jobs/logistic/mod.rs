//! `flint logistic`: logistic regression, a job that loops on its own results. This file is the job, `points` its
//! input, `scale` the units in which it searches, and `descent` the search.

mod descent;
mod points;
mod scale;

use std::iter::zip;

use anyhow::{Result, ensure};
use clap::Args;
use flint::{Dataset, Flint, Records};
use serde::{Deserialize, Serialize};

use super::input::Table;
use super::output::print;
use descent::{Descent, Slope};
use points::{Census, Point};
use scale::Scales;

/// The decimals to which a score can be computed from the printed weights.
const DECIMALS: usize = 9;
/// The mean loss at which the search ends if every point is on its right side. There is no best fit then: larger
/// weights always do better.
const SEPARATED_LOSS: f64 = 0.01;

#[derive(Args)]
pub(super) struct Job {
    #[command(flatten)]
    pub(super) table: Table,

    /// The maximum number of iterations
    #[arg(long, value_name = "N", default_value_t = 100)]
    iterations: u32,

    /// The size of the first step; later step sizes are chosen automatically
    #[arg(long, default_value_t = 1.0)]
    rate: f64,
}

/// Weights in the input's units.
#[derive(Clone, Serialize, Deserialize)]
struct Model {
    intercept: f64,
    weights: Vec<f64>,
}

/// Sums over some points, for one model.
#[derive(Serialize, Deserialize)]
struct Fit {
    right: u64,
    loss: f64,
    /// The loss's derivatives by the model's intercept and weights.
    gradient: Model,
}

impl Job {
    pub(super) fn run(&self, flint: &Flint, is_quiet: bool) -> Result<()> {
        ensure!(self.rate > 0.0 && self.rate.is_finite(), "--rate must be a number above 0");
        let points = points::read(&self.table.input.text(flint)?, !self.table.no_header_check)?.cache();
        let census = Census::of(&points)?;
        ensure!(
            (1..census.points).contains(&census.positives),
            "a fit needs points with the label 1 and points with 0 or -1, and {} of the {} have 1",
            census.positives,
            census.points
        );
        let scales = Scales::of(flint, &points, &census)?;
        let count = census.points as f64;
        let measure = |position: &[f64]| {
            let Fit { right, loss, gradient } = Fit::of(flint, &points, scales.model(position))?;
            let gradient = Vec::from_iter(scales.gradient(&gradient).map(|slope| slope / count));
            ensure!(
                loss.is_finite() && gradient.iter().all(|slope| slope.is_finite()),
                "the fit has overflowed, as some feature's values are too near 0 or too far from it; rescale them"
            );
            anyhow::Ok((Slope { height: loss / count, gradient }, right))
        };

        let is_separated = |descent: &Descent<u64>| *descent.detail() == census.points;
        let mut descent = Descent::new(1 + census.extents.len(), self.rate, &measure)?;
        for _ in 0..self.iterations {
            if (is_separated(&descent) && descent.height() < SEPARATED_LOSS) || !descent.step(&measure)? {
                break;
            }
        }
        if !is_quiet && is_separated(&descent) {
            eprintln!("flint: the weights separate the labels entirely, so only their ratios mean anything");
        } else if !is_quiet && !descent.has_settled() {
            eprintln!(
                "flint: the weights have not converged; raise --iterations, or centre a feature that barely varies"
            );
        }
        let model = scales.model(descent.position());
        let accuracy = *descent.detail() as f64 / count;
        print(model.lines(&census).chain([format!("accuracy\t{accuracy:.DECIMALS$}")]).map(Ok))
    }
}

impl Model {
    /// A line for each weight. The weight of a large feature is small, and needs more decimals.
    fn lines(&self, census: &Census) -> impl Iterator<Item = String> {
        let is_zero_based = census.extents[0] > 0.0;
        let weights = zip(&self.weights, &census.extents).enumerate().skip(usize::from(!is_zero_based));
        let weights = weights.map(|(index, (weight, extent))| {
            format!("w{index}\t{weight:.*}", DECIMALS + extent.log10().ceil().max(0.0) as usize)
        });
        std::iter::once(format!("intercept\t{:.DECIMALS$}", self.intercept)).chain(weights)
    }
}

impl Fit {
    fn of(flint: &Flint, points: &Dataset<Point>, model: Model) -> Result<Self> {
        let fits =
            points.map_partitions_with(flint.broadcast(model), |model, points| [Fit::new(model, points)]);
        Ok(fits.reduce(Fit::add)?.expect("every partition gives a fit"))
    }

    fn new(model: &Model, points: Records<Point>) -> Self {
        let gradient = Model { intercept: 0.0, weights: vec![0.0; model.weights.len()] };
        let mut fit = Fit { right: 0, loss: 0.0, gradient };
        for point in points {
            let score = model.intercept
                + point.features().map(|(index, value)| model.weights[index] * value).sum::<f64>();
            let error = 1.0 / (1.0 + (-score).exp()) - f64::from(point.is_positive);
            fit.gradient.intercept += error;
            for (index, value) in point.features() {
                fit.gradient.weights[index] += error * value;
            }
            // This is ln(1 + e^miss), in a form that cannot overflow.
            let miss = if point.is_positive { -score } else { score };
            fit.loss += miss.max(0.0) + (-miss.abs()).exp().ln_1p();
            fit.right += u64::from((score > 0.0) == point.is_positive);
        }
        fit
    }

    fn add(self, other: Fit) -> Fit {
        let gradient = Model {
            intercept: self.gradient.intercept + other.gradient.intercept,
            weights: zip(self.gradient.weights, other.gradient.weights).map(|(a, b)| a + b).collect(),
        };
        Fit { right: self.right + other.right, loss: self.loss + other.loss, gradient }
    }
}
