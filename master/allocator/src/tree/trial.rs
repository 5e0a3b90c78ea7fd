//! What the order would be if some resources changed hands.

use std::collections::BTreeMap;

use tender_protocol::{FrameworkId, Quantities};

use super::{Body, NodeId, ROOT, Tree};
use crate::policy::{Child, Rank};

/// A tree with imagined changes to what its nodes hold.
pub(crate) struct Trial<'a> {
    tree: &'a Tree,
    total: &'a Quantities,
    changed: BTreeMap<NodeId, Quantities>,
}

impl<'a> Trial<'a> {
    pub(crate) fn new(tree: &'a Tree, total: &'a Quantities) -> Self {
        Trial { tree, total, changed: BTreeMap::new() }
    }

    /// The ranks of a node's pools from the top down, and then its own.
    pub(crate) fn standing(&self, id: NodeId) -> Vec<Rank> {
        self.path(id).into_iter().map(|id| self.rank(id, self.held(id))).collect()
    }

    /// The frameworks that hold something and whose turn comes after that of `waiter`, the last first.
    ///
    /// Each node that is looked at takes one from `steps`.
    pub(crate) fn behind(&self, waiter: NodeId, steps: &mut usize) -> Vec<FrameworkId> {
        let mut found = Vec::new();
        for own in self.path(waiter) {
            let own_rank = self.rank(own, self.held(own));
            let mut stack = self.holders_in(self.tree.nodes[own.0].parent, steps);
            stack.retain(|(rank, _)| *rank > own_rank);
            while let Some((_, id)) = stack.pop() {
                match self.tree.nodes[id.0].body {
                    Body::Framework { id, .. } => found.push(id),
                    Body::Group(_) => stack.append(&mut self.holders_in(id, steps)),
                }
            }
        }
        found
    }

    /// Makes the exchange unless it would put the holder ahead of the waiter, which could then be asked to undo it.
    pub(crate) fn exchange(
        &mut self,
        (holder, given): (NodeId, &Quantities),
        (waiter, taken): (NodeId, &Quantities),
    ) -> bool {
        let after = |id: NodeId, change: &dyn Fn(&mut Quantities)| {
            let mut held = self.held(id).clone();
            change(&mut held);
            held
        };
        let mut rivals = self.path(holder).into_iter().zip(self.path(waiter));
        let is_fair = rivals.find(|(giver, taker)| giver != taker).is_some_and(|(giver, taker)| {
            self.rank(giver, &after(giver, &|held| *held -= given))
                >= self.rank(taker, &after(taker, &|held| *held += taken))
        });
        if is_fair {
            self.change(holder, |held| *held -= given);
            self.change(waiter, |held| *held += taken);
        }
        is_fair
    }

    /// The last in turn at the end.
    fn holders_in(&self, group: NodeId, steps: &mut usize) -> Vec<(Rank, NodeId)> {
        let children = &self.tree.group(group).children;
        *steps = steps.saturating_sub(children.len());
        let holders = children.iter().filter(|&&id| !self.held(id).is_empty());
        let mut ranked: Vec<_> = holders.map(|&id| (self.rank(id, self.held(id)), id)).collect();
        ranked.sort_unstable();
        ranked
    }

    fn change(&mut self, id: NodeId, change: impl Fn(&mut Quantities)) {
        for id in self.path(id) {
            change(self.changed.entry(id).or_insert_with(|| self.tree.held(id).clone()));
        }
    }

    fn held(&self, id: NodeId) -> &Quantities {
        self.changed.get(&id).unwrap_or_else(|| self.tree.held(id))
    }

    /// Past grants break ties between turns, and are no reason to give anything back.
    fn rank(&self, id: NodeId, usage: &Quantities) -> Rank {
        let node = &self.tree.nodes[id.0];
        self.tree.group(node.parent).order.rank(&Child { usage, weight: node.weight, grants: 0 }, self.total)
    }

    fn path(&self, id: NodeId) -> Vec<NodeId> {
        let parent = |id: &NodeId| Some(self.tree.nodes[id.0].parent).filter(|&parent| parent != ROOT);
        let mut path: Vec<_> = std::iter::successors(Some(id), parent).collect();
        path.reverse();
        path
    }
}
