//! `flint pagerank`: ranks the nodes of a graph. This file is the job, `edges` and `header` its input, and `blocks` the
//! arithmetic of one block of nodes.

mod blocks;
mod edges;
mod header;

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use flint::{Dataset, Flint};

use super::input::Table;
use super::output::Output;
use blocks::{Block, Blocks, Inflow, Node, Outflow};

/// The size of a partition. A task holds its edges at several times their size as text, so small ones are the
/// faster.
const SPLIT_BYTES: RangeInclusive<u64> = 8 << 20..=64 << 20;
/// Beyond so many partitions, the shuffles between each two cost more than their small size gains.
const MANY_PARTITIONS: u64 = 128;

#[derive(Args)]
pub(super) struct Job {
    #[command(flatten)]
    pub(super) table: Table,

    /// How many iterations of PageRank to run
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    iterations: u32,

    #[command(flatten)]
    pub(super) output: Output,
}

impl Job {
    pub(super) fn run(&self, flint: &Flint) -> Result<()> {
        let text = self.table.input.text(flint)?;
        let split = (text.bytes() / MANY_PARTITIONS).clamp(*SPLIT_BYTES.start(), *SPLIT_BYTES.end());
        let text = text.split_at(split);
        let edges = edges::read(&text, !self.table.no_header_check)?;
        let blocks = Blocks::for_input(text.bytes(), edges.partitions());
        let ranks = ranks(&edges, blocks, self.iterations);
        // The bits of positive numbers are in the same order as the numbers.
        let ranked = ranks
            .map(|(node, rank)| ((Reverse(rounded(rank).to_bits()), node.to_string()), ()))
            .cache()
            .sort_by_key();
        let lines = ranked.map(|((Reverse(bits), node), ())| format!("{node}\t{:.9}", f64::from_bits(bits)));
        self.output.write(flint, &lines)
    }
}

/// Each node's rank. Everything is partitioned by block, so an iteration shuffles only its messages.
fn ranks(edges: &Dataset<(Node, Node)>, blocks: Blocks, iterations: u32) -> Dataset<(Node, f64)> {
    let edges =
        edges.map_with(blocks, |blocks, (source, target)| blocks.place(source, target)).group_by_key();
    let introductions = edges.flat_map(|(block, edges)| blocks::introduce(block, edges)).group_by_key();
    let inflows = introductions.map_values(|messages| Arc::new(Inflow::new(messages))).cache();
    let outflows = edges.map_values(|edges| Arc::new(Outflow::new(edges))).cache();

    let mut ranks: Dataset<(Block, Vec<f64>)> = inflows.map_values(|inflow| vec![1.0; inflow.nodes.len()]);
    for _ in 0..iterations {
        let messages =
            outflows.join(&ranks).flat_map(|(block, (outflow, ranks))| outflow.spread(block, &ranks));
        ranks = inflows.join(&messages.group_by_key()).map_values(|(inflow, messages)| {
            inflow.gather(messages).into_iter().map(|sum| 0.15 + 0.85 * sum).collect()
        });
    }
    inflows.join(&ranks).flat_map(|(_, (inflow, ranks))| inflow.nodes.clone().into_iter().zip(ranks))
}

/// Rounds a rank to what is printed. Sums that should be equal differ in their last bits, which would shuffle equal
/// ranks.
fn rounded(rank: f64) -> f64 {
    (rank * 1e9).round() / 1e9
}
