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
    /// Each node that is or has a waiter.
    placed: BTreeMap<NodeId, Placed>,
}

/// A node's position, with what that was worked out from.
struct Placed {
    position: Position,
    demand: Quantities,
    next: Quantities,
    /// The priority and the id of the first framework that waits in it.
    head: (Priority, FrameworkId),
}

/// A child with all who wait in it, the first of whom it goes by.
struct Branch<'a> {
    first: &'a Waiter,
    frameworks: Vec<FrameworkId>,
    lends_shortfall: Option<Ratio>,
}

impl Tree {
    /// Where a node would stand if it held `held`, and a task like `next` were its next; with its past use, or without.
    pub(crate) fn position(
        &self,
        shares: &Shares,
        id: NodeId,
        held: &Quantities,
        next: &Quantities,
        counts_past: bool,
    ) -> Position {
        let (class, ..) = self.class(&self.nodes[id.0], held, shares.demand(id), Some(next), None);
        let usage = if counts_past { self.with_handicap(id, held) } else { held.clone() };
        self.position_in(class, id, &usage, (shares.demand(id), next), shares.head(id))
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
            placed: BTreeMap::new(),
        };
        let frameworks = sorter.branch(ROOT).map(|branch| branch.frameworks).unwrap_or_default();
        LineUp { frameworks, placed: sorter.placed }
    }

    /// Why one framework of a line-up is ahead of another, and among the children of which pool.
    pub(crate) fn precedence(
        &self,
        line_up: &LineUp,
        ahead: NodeId,
        behind: NodeId,
    ) -> Option<(Option<NodeId>, Precedence)> {
        let (first, second) = (self.branch(ahead, behind).last()?, self.branch(behind, ahead).last()?);
        let (winner, loser) = (line_up.placed.get(&first)?, line_up.placed.get(&second)?);
        let (one, other) = (&winner.position, &loser.position);
        let present_share = |id, placed: &Placed| self.without_past(id, placed, placed.head).share;
        let parent = self.nodes[first.0].parent;
        let why = match (&one.class, &other.class) {
            (Class::BelowMinimum(_) | Class::BelowPartOfShare(_), _) if one.class != other.class => {
                let has_minimum = |pool: &NodeId| self.settings(*pool).min.is_some();
                let pool = self.branch(ahead, behind).skip(1).filter(has_minimum).last()?;
                Precedence::Minimum(self.pool_path(pool).clone())
            }
            _ if one.class != other.class => Precedence::NoWeight(self.pool_path(second).clone()),
            _ if one.rank != other.rank => Precedence::Order(self.deciding_order(winner, second, loser)),
            _ if one.share == other.share => Precedence::Tie,
            _ if present_share(first, winner) >= present_share(second, loser) => Precedence::PastUse,
            _ => Precedence::Share,
        };
        Some(((parent != ROOT).then_some(parent), why))
    }

    /// Where a placed node would stand by what it holds now alone, if this were the first that waited in it.
    fn without_past(&self, id: NodeId, placed: &Placed, head: (Priority, FrameworkId)) -> Position {
        let class = placed.position.class.clone();
        self.position_in(class, id, &self.nodes[id.0].held, (&placed.demand, &placed.next), head)
    }

    /// The rule that ranks a node behind a sibling. An order can have several, as `capacity` queues frameworks by
    /// priority and then by arrival, so this tries which of the sibling's would change the rank.
    fn deciding_order(&self, winner: &Placed, id: NodeId, loser: &Placed) -> String {
        let rank_with = |head| self.without_past(id, loser, head).rank;
        if rank_with((winner.head.0, loser.head.1)) < rank_with(loser.head) {
            "priority".into()
        } else if rank_with((loser.head.0, winner.head.1)) < rank_with(loser.head) {
            "fifo".into()
        } else {
            self.settings(self.nodes[id.0].parent).order_name.to_string()
        }
    }
}

/// One computation of a [`LineUp`].
struct Sorter<'a> {
    tree: &'a Tree,
    waiters: BTreeMap<NodeId, &'a Waiter>,
    /// The children of each group that are or have a waiter.
    children: BTreeMap<NodeId, Vec<NodeId>>,
    placed: BTreeMap<NodeId, Placed>,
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
        let head = (head.priority, head.id);
        let position =
            tree.position_in(class, id, &tree.with_handicap(id, &node.held), (&demand, next), head);
        self.placed.insert(id, Placed { position: position.clone(), demand, next: next.clone(), head });
        position
    }
}
