use std::cmp::Reverse;
use std::iter::once;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use flint::{Dataset, Flint};

use super::input::{Input, fields, quoted};
use super::output::Output;
use super::word::Word;

type Node = Word;

#[derive(Args)]
pub(super) struct Job {
    #[command(flatten)]
    pub(super) input: Input,

    /// How many times ranks flow along the edges
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    iterations: u32,

    #[command(flatten)]
    output: Output,
}

impl Job {
    pub(super) fn run(&self, flint: &Flint) -> Result<()> {
        let edges = self.input.text(flint)?.parse(edge);
        if let [first, second] = &edges.take(2)?[..]
            && is_header(first, second)
        {
            eprintln!(
                "flint: \"{} {}\" counts as an edge; if it is a header, put # before it",
                first.0, first.1
            );
        }
        let links = edges.group_by_key().map_values(Arc::<[Node]>::from).cache();
        let mut ranks = links.map_values(|_| 1.0);
        for _ in 0..self.iterations {
            ranks = inflow(&links, &ranks).map_values(|inflow| 0.15 + 0.85 * inflow);
        }
        if self.iterations == 0 {
            // Only a flow finds the nodes that have no edge out.
            ranks = inflow(&links, &ranks).map_values(|_| 1.0);
        }
        // The bits of positive numbers are in the same order as the numbers.
        let ranked = ranks
            .map(|(node, rank)| ((Reverse(rounded(rank).to_bits()), node.to_string()), ()))
            .cache()
            .sort_by_key();
        let lines = ranked.map(|((Reverse(bits), node), ())| format!("{node}\t{:.9}", f64::from_bits(bits)));
        self.output.write(flint, &lines)
    }
}

/// Both sides are partitioned by node, so only the shares are shuffled.
fn inflow(links: &Dataset<(Node, Arc<[Node]>)>, ranks: &Dataset<(Node, f64)>) -> Dataset<(Node, f64)> {
    let shares = links.join(ranks).flat_map(|(node, (targets, rank))| {
        let share = rank / targets.len() as f64;
        // A node that nothing leads to has a rank too.
        once((node, 0.0)).chain((0..targets.len()).map(move |index| (targets[index].clone(), share)))
    });
    shares.reduce_by_key(|a, b| a + b)
}

fn edge(line: &str) -> Result<Option<(Node, Node)>, String> {
    let mut fields = fields(line);
    match (fields.next(), fields.next(), fields.next()) {
        (None, ..) => Ok(None),
        (Some(source), Some(target), None) if !source.is_empty() && !target.is_empty() => {
            Ok(Some((source.into(), target.into())))
        }
        _ => Err(format!(
            "expected a source and a target, between spaces, tabs or a comma, and found {}",
            quoted(line)
        )),
    }
}

/// Only a guess, since a node may have any name.
fn is_header(first: &(Node, Node), second: &(Node, Node)) -> bool {
    let numbers = |(source, target): &(Node, Node)| {
        [source, target].map(|node| node.to_string().parse::<u64>().is_ok())
    };
    (numbers(first), numbers(second)) == ([false; 2], [true; 2])
}

/// To what is printed. Sums differ in their last bits from run to run, which would shuffle equal ranks.
fn rounded(rank: f64) -> f64 {
    (rank * 1e9).round() / 1e9
}
