//! Whose turn is it?
//!
//! Each group keeps the children that want something in a queue. A change marks a node stale, and the next
//! question ranks the stale nodes and their ancestors again, so a grant costs O(depth × log n).

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use tender_protocol::{Amount, FrameworkId, Kind, Priority, Quantities, Time};

use super::balance::{Balance, Contribution};
use super::bounds::part_of_minimum;
use super::{Body, Label, Node, NodeId, ROOT, Tree};
use crate::Tally;
use crate::amounts::{least, plus, times_within};
use crate::policy::{Child, ChildKind, PoolPolicy, Rank, Ratio};

/// What a framework wants, or what a pool does, as its children that want something add up.
#[derive(Clone, PartialEq)]
pub(crate) struct SubtreeDemand {
    pub(crate) wanted: Quantities,
    /// The shape of the task that would be next; nothing for an open framework.
    pub(crate) next: Option<Quantities>,
    /// The least that any of the waiting tasks needs.
    pub(crate) least: Quantities,
    /// Since when the next task has waited.
    pub(crate) since: Time,
    /// The capacity that has been gathered for the next task. Those that it came from hold less for that, and would soon be
    /// ahead and take it back; so the waiter counts as holding as much less.
    pub(crate) gathered: Quantities,
}

/// What puts a child ahead of or behind its siblings, whatever the order says. The first variant goes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    /// Below its minimum, with the fraction of that which the child holds.
    BelowMinimum(Ratio),
    /// Below a minimum that is a part of its parent's fair share, with the fraction of that which the child holds.
    BelowPartOfShare(Ratio),
    Ordinary,
    Weightless,
}

/// A child's place in its parent's queue. The fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    class: Class,
    rank: Rank,
    share: Ratio,
    has_gathered_nothing: bool,
    since: Time,
    tie: u64,
    label: Label,
}

/// A child in its parent's queue. It is large, so the node and the queue share it. Two are compared by their keys.
pub(super) struct QueueEntry {
    key: Key,
    pending: SubtreeDemand,
    /// The framework whose turn it is within the child.
    head: (Priority, FrameworkId),
    /// How much the child holds of a minimum that it is below, if that counts for a parent that has none.
    lends_shortfall: Option<Ratio>,
    contribution: Option<Contribution>,
}

impl Ord for QueueEntry {
    fn cmp(&self, other: &Self) -> Ordering {
        // Taking one out ends in a comparison with itself, which would go through the whole key.
        if std::ptr::eq(self, other) { Ordering::Equal } else { self.key.cmp(&other.key) }
    }
}

impl PartialOrd for QueueEntry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for QueueEntry {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for QueueEntry {}

/// A group's children that want something.
#[derive(Default)]
pub(super) struct Queue {
    children: BTreeSet<Arc<QueueEntry>>,
    wanted: Quantities,
    /// How many children have each [`SubtreeDemand::least`].
    least_needs: Tally<Quantities>,
    balance: Balance,
}

impl Queue {
    fn insert(&mut self, entry: &Arc<QueueEntry>) {
        self.children.insert(entry.clone());
        self.wanted += &entry.pending.wanted;
        self.least_needs.add(entry.pending.least.clone());
        if let Some(part) = &entry.contribution {
            self.balance.add(part);
        }
    }

    fn remove(&mut self, entry: &QueueEntry) {
        self.children.remove(entry);
        self.wanted -= &entry.pending.wanted;
        self.least_needs.remove(entry.pending.least.clone());
        if let Some(part) = &entry.contribution {
            self.balance.remove(part);
        }
    }

    fn least_need(&self) -> Quantities {
        self.least_needs.keys().cloned().reduce(|one, other| least(&one, &other)).unwrap_or_default()
    }

    pub(super) fn is_sum_of<'a>(&self, entries: impl Iterator<Item = &'a Arc<QueueEntry>>) -> bool {
        let mut sum = Queue::default();
        for entry in entries {
            sum.insert(entry);
        }
        sum.children == self.children
            && sum.wanted == self.wanted
            && sum.least_needs == self.least_needs
            && sum.balance == self.balance
    }
}

impl Tree {
    /// Says what a framework waits for. With nothing, it is out of the order.
    pub(crate) fn set_demand(&mut self, id: NodeId, pending: Option<SubtreeDemand>) {
        let leaf = self.leaf_mut(id);
        if leaf.pending != pending {
            leaf.pending = pending;
            self.touch(id);
        }
    }

    /// The framework whose turn it is.
    pub(crate) fn next(&mut self, exhausted: Vec<Kind>) -> Option<FrameworkId> {
        if exhausted != self.exhausted {
            self.exhausted = exhausted;
            let queued = self.groups.values().filter(|id| self.nodes[id.0].entry.is_some());
            for id in queued.copied().collect::<Vec<_>>() {
                self.touch(id);
            }
        }
        while let Some((_, id)) = self.stale.pop_last() {
            self.nodes[id.0].is_stale = false;
            if id != ROOT {
                self.rank(id);
            }
        }
        Some(self.group(ROOT).queue.children.first()?.head.1)
    }

    /// Gives a node a new entry in its parent's queue.
    fn rank(&mut self, id: NodeId) {
        let was_queued = self.withdraw(id);
        let parent = self.nodes[id.0].parent;
        let entry = self.queue_entry(id);
        if was_queued || entry.is_some() {
            self.touch(parent);
        }
        if let Some(entry) = &entry {
            self.group_mut(parent).queue.insert(entry);
        }
        self.nodes[id.0].entry = entry;
    }

    /// Takes the node out of its parent's queue, and says whether it was there.
    pub(super) fn withdraw(&mut self, id: NodeId) -> bool {
        let node = &mut self.nodes[id.0];
        let Some(entry) = node.entry.take() else { return false };
        let parent = node.parent;
        self.group_mut(parent).queue.remove(&entry);
        true
    }

    /// The node's entry; nothing if it wants nothing, or if its limits would turn every framework in it away.
    fn queue_entry(&self, id: NodeId) -> Option<Arc<QueueEntry>> {
        let node = &self.nodes[id.0];
        let (pending, head, usage, shortfall_below) = match &node.body {
            Body::Leaf(leaf) => (leaf.pending.clone()?, (leaf.priority, leaf.id), node.held.clone(), None),
            Body::Group(group) => {
                let first = group.queue.children.first()?;
                let least = group.queue.least_need();
                if self.is_full(node, &least) {
                    return None;
                }
                let (lowest, next) = (first.contribution.as_ref(), first.pending.next.as_ref());
                let usage = if self.is_evened(node) {
                    group.queue.balance.evened(&node.held, lowest, next, &self.total, &self.exhausted)
                } else {
                    node.held.clone()
                };
                let pending =
                    SubtreeDemand { wanted: group.queue.wanted.clone(), least, ..first.pending.clone() };
                (pending, first.head, usage, first.lends_shortfall)
            }
        };
        let demand = plus(&node.held, &pending.wanted);
        let (class, lends_shortfall, has_minimum) =
            self.class(node, &node.held, &demand, pending.next.as_ref(), shortfall_below);

        let order = &self.group(node.parent).settings.order;
        let child = self.child(node, &usage, (&demand, pending.next.as_ref()), head);
        let is_scaled = order.evens_shares() && !has_minimum && class == Class::Ordinary;
        let contribution = is_scaled.then(|| Contribution::new(&child, &node.held, &self.total));
        let mut ranked_by = self.with_handicap(id, &usage);
        ranked_by -= &pending.gathered;
        let turn = order.rank(&Child { usage: &ranked_by, ..child }, &self.total);
        let key = Key {
            class,
            rank: turn.rank,
            share: turn.share,
            has_gathered_nothing: pending.gathered.is_empty(),
            since: pending.since,
            tie: turn.tie,
            label: node.label.clone(),
        };
        Some(Arc::new(QueueEntry { key, pending, head, lends_shortfall, contribution }))
    }

    /// What the node is ranked as holding if it holds `usage`.
    pub(super) fn with_handicap(&self, id: NodeId, usage: &Quantities) -> Quantities {
        self.handicap(id).map_or_else(|| usage.clone(), |handicap| plus(usage, handicap))
    }

    /// Whether the node is a pool that is ranked by dominant shares, and ranks by them too. See [`super::balance`].
    pub(super) fn is_evened(&self, node: &Node) -> bool {
        matches!(&node.body, Body::Group(group) if group.settings.order.evens_shares())
            && self.settings(node.parent).order.evens_shares()
    }

    /// The node's class, the shortfall that it passes up to its parent, and whether it has a minimum.
    pub(super) fn class(
        &self,
        node: &Node,
        held: &Quantities,
        demand: &Quantities,
        next: Option<&Quantities>,
        shortfall_below: Option<Ratio>,
    ) -> (Class, Option<Ratio>, bool) {
        let Body::Group(group) = &node.body else { return (Class::Ordinary, None, false) };
        let has_minimum = group.settings.min.is_some();
        let shortfall = if has_minimum {
            part_of_minimum(held, &group.bounds.min, demand, next.unwrap_or(&self.total))
        } else {
            shortfall_below
        };
        let class = match shortfall {
            Some(part) if group.bounds.follows_parents_share => Class::BelowPartOfShare(part),
            Some(part) => Class::BelowMinimum(part),
            None if group.settings.weight == Amount::ZERO => Class::Weightless,
            None => Class::Ordinary,
        };
        (class, shortfall.filter(|_| !group.bounds.follows_parents_share), has_minimum)
    }

    /// The node as its parent's order sees it.
    pub(super) fn child<'a>(
        &'a self,
        node: &'a Node,
        usage: &'a Quantities,
        (demand, next): (&'a Quantities, Option<&Quantities>),
        (priority, id): (Priority, FrameworkId),
    ) -> Child<'a> {
        let (weight, kind) = match &node.body {
            Body::Leaf(leaf) => {
                let tasks = next.map_or(1, |shape| times_within(shape, demand));
                (Amount::from_milli(250 << leaf.priority as u32), ChildKind::Framework { tasks })
            }
            Body::Group(group) => {
                let guarantee = match group.settings.min {
                    Some(_) => &group.bounds.min,
                    None => &self.group(node.parent).bounds.unclaimed,
                };
                let PoolPolicy { weight, priority, .. } = group.settings;
                let weight = if weight == Amount::ZERO { Amount::whole(1) } else { weight };
                (weight, ChildKind::Pool { priority, guarantee })
            }
        };
        Child { usage, demand, weight, priority, arrival: id.0, grants: node.grants, kind }
    }
}
