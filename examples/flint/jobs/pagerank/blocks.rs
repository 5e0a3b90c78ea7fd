//! A graph in blocks of nodes, which send each other messages.
//!
//! A block's first message to another names the nodes there that its edges lead to. Each later one has only a
//! number for each of those, in the same order, so an iteration looks up no name. Every order here comes from
//! sorting, since a block that is lost and computed again must agree with those that were not.

use std::hash::BuildHasher;
use std::iter::once;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub(super) use super::super::word::Word as Node;

/// The bytes of input for each block. A block is held whole, and its ranks should fit in a core's cache.
const BLOCK_BYTES: u64 = 512 << 10;
/// The fewest bytes of input for the average message. Beyond 1 GiB blocks grow, or there would be a message for
/// every edge.
const MESSAGE_BYTES: u64 = 256;

/// The number of a block.
pub(super) type Block = u32;
/// A message with its sender. The one without is about the block's own sources, which have ranks though nothing may
/// lead to them.
type Message<T> = (Option<Block>, Vec<T>);

/// The number of blocks.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Blocks(u32);

/// An edge, with the block of its target.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Edge {
    source: Node,
    target: (Block, Node),
}

impl Blocks {
    pub(super) fn for_input(bytes: u64, partitions: usize) -> Self {
        Blocks((bytes / BLOCK_BYTES).min((bytes / MESSAGE_BYTES).isqrt()).max(partitions as u64) as u32)
    }

    /// Puts an edge in the block of its source.
    pub(super) fn place(self, source: Node, target: Node) -> (Block, Edge) {
        let block_of = |node: &Node| (FixedState::default().hash_one(node) % u64::from(self.0)) as Block;
        (block_of(&source), Edge { source, target: (block_of(&target), target) })
    }
}

/// A block's first messages, each with its receiver.
pub(super) fn introduce(block: Block, edges: Vec<Edge>) -> Vec<(Block, Message<Node>)> {
    let (sources, targets): (Vec<_>, Vec<_>) =
        edges.into_iter().map(|edge| (edge.source, edge.target)).unzip();
    let by_receiver = distinct(targets).chunk_by(|(receiver, _)| *receiver);
    let messages = by_receiver
        .into_iter()
        .map(|(receiver, targets)| (receiver, (Some(block), targets.map(|(_, node)| node).collect())));
    once((block, (None, distinct(sources).collect()))).chain(messages).collect()
}

fn distinct<T: Ord>(mut items: Vec<T>) -> impl Iterator<Item = T> {
    items.sort_unstable();
    items.into_iter().dedup()
}

/// The edges that leave a block.
#[derive(Serialize, Deserialize)]
pub(super) struct Outflow {
    /// How many edges leave each source.
    degrees: Vec<u32>,
    /// For each receiver, the number of each edge's source and its target's place in the message, by place.
    routes: Vec<(Block, Vec<(u32, u32)>)>,
}

impl Outflow {
    pub(super) fn new(mut edges: Vec<Edge>) -> Self {
        edges.sort_unstable_by(|a, b| a.source.cmp(&b.source));
        let degrees = Vec::from_iter(edges.chunk_by(|a, b| a.source == b.source).map(|run| run.len() as u32));
        let sources = (0..).zip(&degrees).flat_map(|(source, &degree)| (0..degree).map(move |_| source));
        let mut edges: Vec<(_, u32)> = edges.into_iter().map(|edge| edge.target).zip(sources).collect();
        edges.sort_unstable();

        let routes = edges.chunk_by(|(a, _), (b, _)| a.0 == b.0).map(|edges| {
            let ((receiver, _), _) = edges[0];
            let by_target = edges.chunk_by(|(a, _), (b, _)| a == b).zip(0..);
            let route = by_target.flat_map(|(run, place)| run.iter().map(move |edge| (edge.1, place)));
            (receiver, route.collect())
        });
        Outflow { routes: routes.collect(), degrees }
    }

    /// Divides each source's rank among its edges.
    pub(super) fn spread(&self, block: Block, ranks: &[f64]) -> Vec<(Block, Message<f64>)> {
        let shares =
            Vec::from_iter(ranks.iter().zip(&self.degrees).map(|(rank, &degree)| rank / f64::from(degree)));
        let messages = self.routes.iter().map(|(receiver, edges)| {
            let mut sums = vec![0.0; edges.last().map_or(0, |&(_, place)| place as usize + 1)];
            for &(source, place) in edges {
                sums[place as usize] += shares[source as usize];
            }
            (*receiver, (Some(block), sums))
        });
        once((block, (None, Vec::new()))).chain(messages).collect()
    }
}

/// A block's nodes, and how to read the messages to it.
#[derive(Serialize, Deserialize)]
pub(super) struct Inflow {
    /// The nodes in the order of the block's ranks. The sources come first, as its [`Outflow`] numbers them.
    pub(super) nodes: Vec<Node>,
    /// For each message, by sender, the numbers of the nodes that it is about.
    subjects: Vec<Vec<u32>>,
}

impl Inflow {
    pub(super) fn new(messages: Vec<Message<Node>>) -> Self {
        let (mut nodes, mut numbers) = (Vec::new(), HashMap::default());
        let mut number = |node| {
            *numbers.entry(node).or_insert_with_key(|node: &Node| {
                nodes.push(node.clone());
                nodes.len() as u32 - 1
            })
        };
        let subjects =
            by_sender(messages).map(|names| names.iter().cloned().map(&mut number).collect()).collect();
        Inflow { nodes, subjects }
    }

    /// What flows into each node.
    pub(super) fn gather(&self, messages: Vec<Message<f64>>) -> Vec<f64> {
        let mut sums = vec![0.0; self.nodes.len()];
        for (nodes, shares) in self.subjects.iter().zip_eq(by_sender(messages)) {
            for (&node, share) in nodes.iter().zip(shares) {
                sums[node as usize] += share;
            }
        }
        sums
    }
}

fn by_sender<T>(messages: Vec<Message<T>>) -> impl Iterator<Item = Vec<T>> {
    messages.into_iter().sorted_unstable_by_key(|(sender, _)| *sender).map(|(_, contents)| contents)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn rank_of(node: &str) -> f64 {
        node.bytes().map(f64::from).sum()
    }

    fn by_block<T>(records: impl Iterator<Item = (Block, T)>) -> impl Iterator<Item = (Block, Vec<T>)> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (block, record) in records {
            groups.entry(block).or_default().push(record);
        }
        groups.into_iter()
    }

    proptest! {
        #[test]
        fn messages_carry_what_edges_would(graph in vec(("[a-f]|x{16}[ab]", "[c-k]|x{16}[bc]"), 1..60), count in 1..9u32) {
            let mut expected = BTreeMap::<String, f64>::new();
            for (source, target) in &graph {
                let degree = graph.iter().filter(|(other, _)| other == source).count();
                expected.entry(source.clone()).or_default();
                *expected.entry(target.clone()).or_default() += rank_of(source) / degree as f64;
            }

            let place = |(source, target): &(String, String)| Blocks(count).place(source[..].into(), target[..].into());
            let introductions = by_block(graph.iter().map(place)).flat_map(|(block, edges)| introduce(block, edges));
            let inflows = BTreeMap::from_iter(by_block(introductions).map(|(block, messages)| (block, Inflow::new(messages))));
            // As when it is computed again, its edges come in another order.
            let messages = by_block(graph.iter().rev().map(place)).flat_map(|(block, edges)| {
                let ranks = Vec::from_iter(inflows[&block].nodes.iter().map(|node| rank_of(&node.to_string())));
                Outflow::new(edges).spread(block, &ranks)
            });
            for (block, messages) in by_block(messages) {
                for (node, sum) in inflows[&block].nodes.iter().zip_eq(inflows[&block].gather(messages)) {
                    assert!((expected.remove(&node.to_string()).unwrap() - sum).abs() < 1e-9, "{node}");
                }
            }
            assert_eq!(expected, BTreeMap::new());
        }
    }
}
