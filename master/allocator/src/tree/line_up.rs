//! Comparing frameworks that have no place in the queues, because they could not be served at their turns.

use std::collections::BTreeMap;

use tender_protocol::{Amount, FrameworkId, Precedence, Priority, Quantities, Time};

use super::turns::Class;
use super::{Body, NodeId, ROOT, Shares, Tree};
use crate::amounts::plus;
use crate::policy::{Rank, Ratio};

/// A framework that waits, with its next task or gang, and since when.
pub(crate) struct Waiter {
    pub(crate) node: NodeId,
    pub(crate) next: Quantities,
    pub(crate) since: Time,
}

/// Where a child stands among its siblings. The fields are compared in order, and lower is earlier.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    class: Class,
    rank: Rank,
    share: Ratio,
}

/// Some waiting frameworks in the order of their turns. It takes holdings as they are, and does not even them out as
/// [`super::balance`] does.
#[derive(Default)]
pub(crate) struct LineUp {
    pub(crate) frameworks: Vec<FrameworkId>,
    /// The position of each node that is or has a waiter, and what it would be without past use.
    positions: BTreeMap<NodeId, [Position; 2]>,
}

/// A child with all who wait in it, the first of whom it goes by.
struct Branch<'a> {
    first: &'a Waiter,
    frameworks: Vec<FrameworkId>,
    lends_shortfall: Option<Ratio>,
}

impl Tree {
    /// Where a node would stand if it held `held`, and a task like `next` were its next.
    pub(crate) fn position(
        &self,
        shares: &Shares,
        id: NodeId,
        held: &Quantities,
        next: &Quantities,
    ) -> Position {
        let (class, ..) = self.class(&self.nodes[id.0], held, shares.demand(id), Some(next), None);
        self.position_in(class, id, &self.with_handicap(id, held), (shares.demand(id), next), shares.head(id))
    }

    fn position_in(
        &self,
        class: Class,
        id: NodeId,
        usage: &Quantities,
        (demand, next): (&Quantities, &Quantities),
        head: (Priority, FrameworkId),
    ) -> Position {
        let node = &self.nodes[id.0];
        let child = self.child(node, usage, (demand, Some(next)), head);
        let turn = self.settings(node.parent).order.rank(&child, &self.total);
        Position { class, rank: turn.rank, share: turn.share }
    }

    pub(crate) fn line_up(&self, waiters: &[Waiter]) -> LineUp {
        let mut children = BTreeMap::<NodeId, Vec<NodeId>>::new();
        for waiter in waiters {
            for id in self.path(waiter.node) {
                let siblings = children.entry(self.nodes[id.0].parent).or_default();
                siblings.push(id);
                if siblings.len() > 1 {
                    break;
                }
            }
        }
        let mut sorter = Sorter {
            tree: self,
            waiters: waiters.iter().map(|waiter| (waiter.node, waiter)).collect(),
            children,
            positions: BTreeMap::new(),
        };
        let frameworks = sorter.branch(ROOT).map(|branch| branch.frameworks).unwrap_or_default();
        LineUp { frameworks, positions: sorter.positions }
    }

    /// Why one framework of a line-up is ahead of another, and among the children of which pool.
    pub(crate) fn precedence(
        &self,
        line_up: &LineUp,
        ahead: NodeId,
        behind: NodeId,
    ) -> Option<(Option<NodeId>, Precedence)> {
        let (first, second) = (self.branch(ahead, behind).last()?, self.branch(behind, ahead).last()?);
        let ([one, one_now], [other, other_now]) =
            (line_up.positions.get(&first)?, line_up.positions.get(&second)?);
        let parent = self.nodes[first.0].parent;
        let why = match (&one.class, &other.class) {
            (Class::BelowMinimum(_) | Class::BelowPartOfShare(_), _) if one.class != other.class => {
                let has_minimum = |pool: &NodeId| self.settings(*pool).min.is_some();
                let pool = self.branch(ahead, behind).skip(1).filter(has_minimum).last()?;
                Precedence::Minimum(self.pool_path(pool).clone())
            }
            _ if one.class != other.class => Precedence::NoWeight(self.pool_path(second).clone()),
            _ if one.rank != other.rank => Precedence::Order(self.settings(parent).order_name.to_string()),
            _ if one.share == other.share => Precedence::Tie,
            _ if one_now.share >= other_now.share => Precedence::PastUse,
            _ => Precedence::Share,
        };
        Some(((parent != ROOT).then_some(parent), why))
    }
}

/// One computation of a [`LineUp`].
struct Sorter<'a> {
    tree: &'a Tree,
    waiters: BTreeMap<NodeId, &'a Waiter>,
    /// The children of each group that are or have a waiter.
    children: BTreeMap<NodeId, Vec<NodeId>>,
    positions: BTreeMap<NodeId, [Position; 2]>,
}

impl<'a> Sorter<'a> {
    fn branch(&mut self, id: NodeId) -> Option<Branch<'a>> {
        if let Body::Leaf(leaf) = &self.tree.nodes[id.0].body {
            return Some(Branch {
                first: self.waiters.get(&id)?,
                frameworks: vec![leaf.id],
                lends_shortfall: None,
            });
        }
        let mut ranked = Vec::new();
        for child in self.children.remove(&id)? {
            let mut branch = self.branch(child)?;
            let position = self.place(child, &mut branch);
            ranked.push(((position, branch.first.since, branch.frameworks[0]), branch));
        }
        ranked.sort_by(|(one, _), (other, _)| one.cmp(other));
        ranked.into_iter().map(|(_, branch)| branch).reduce(|mut all, mut next| {
            all.frameworks.append(&mut next.frameworks);
            all
        })
    }

    /// Works out a child's position, and the shortfall that it passes up.
    fn place(&mut self, id: NodeId, branch: &mut Branch<'_>) -> Position {
        let (tree, next) = (self.tree, &branch.first.next);
        let node = &tree.nodes[id.0];
        let Body::Leaf(head) = &tree.nodes[branch.first.node.0].body else {
            unreachable!("a waiter is a framework")
        };
        // A minimum counts whole, as how much more is wanted is not known here.
        let mut demand = plus(&node.held, next);
        if let Body::Group(group) = &node.body {
            demand.raise_to(
                &group.bounds.min.iter().filter(|(kind, _)| next.get(kind) > Amount::ZERO).collect(),
            );
        }
        let (class, lends_shortfall, _) =
            tree.class(node, &node.held, &demand, Some(next), branch.lends_shortfall);
        branch.lends_shortfall = lends_shortfall;
        let position = |usage: &Quantities| {
            tree.position_in(class.clone(), id, usage, (&demand, next), (head.priority, head.id))
        };
        let positions = [position(&tree.with_handicap(id, &node.held)), position(&node.held)];
        self.positions.entry(id).or_insert(positions)[0].clone()
    }
}
