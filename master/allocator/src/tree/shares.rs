//! Fair shares: what each would hold if the cluster were one machine and tasks could be cut at will.
//!
//! Each pool divides what it gets among its children: first up to their minimums, in proportion if those do
//! not fit; then rank by rank, raising the shares of equals together. That stops when a resource runs out, so
//! it is repeated for those that can do without. The orders' own turns decide, so it works for any module.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smallvec::{SmallVec, smallvec};
use tender_protocol::{Amount, FrameworkId, Kind, Priority, Quantities};

use super::{Body, NodeId, ROOT, Tree};
use crate::amounts::{largest_fraction, plus, sum};
use crate::policy::{Rank, Ratio};

/// Each round leaves less; like shapes need one.
const ROUNDS: usize = 32;
/// Less than this, in units, is nothing. It is far below the smallest amount.
const EPSILON: f64 = 1e-6;

/// What a framework waits for.
pub(crate) struct WaitingDemand {
    pub(crate) wanted: Quantities,
    /// The shape of the framework's next task.
    pub(crate) next: Option<Quantities>,
}

/// The holdings, demand and fair share of each node that holds or wants anything.
#[derive(Clone, Default)]
pub(crate) struct Shares {
    total: Quantities,
    nodes: BTreeMap<NodeId, Entry>,
    nothing: Entry,
}

/// The holdings, demand and fair share of one node.
#[derive(Clone, Default)]
struct Entry {
    held: Quantities,
    demand: Quantities,
    share: Quantities,
    /// The most urgent framework in or below the node.
    head: Option<(Priority, FrameworkId)>,
}

impl Shares {
    pub(crate) fn held(&self, id: NodeId) -> &Quantities {
        &self.entry(id).held
    }

    pub(crate) fn demand(&self, id: NodeId) -> &Quantities {
        &self.entry(id).demand
    }

    pub(crate) fn share(&self, id: NodeId) -> &Quantities {
        &self.entry(id).share
    }

    pub(super) fn head(&self, id: NodeId) -> (Priority, FrameworkId) {
        self.entry(id).head.unwrap_or((Priority::VeryLow, FrameworkId(u64::MAX)))
    }

    /// The largest fraction of the cluster that `amounts` is, among the resources that `shape` uses.
    pub(crate) fn level(&self, amounts: &Quantities, shape: &Quantities) -> Ratio {
        largest_fraction(amounts, &self.total, shape)
    }

    /// How much of its share a node holds. With no share, that is more than any other's.
    pub(crate) fn fullness(&self, id: NodeId) -> Ratio {
        self.fullness_with(id, self.held(id))
    }

    pub(crate) fn fullness_with(&self, id: NodeId, held: &Quantities) -> Ratio {
        let share = self.share(id);
        if share.is_empty() { u64::MAX.into() } else { largest_fraction(held, share, share) }
    }

    /// Imagines a change in what a framework holds. The shares stay.
    pub(crate) fn suppose(&mut self, tree: &Tree, framework: NodeId, change: impl Fn(&mut Quantities)) {
        for id in tree.path(framework) {
            change(&mut self.nodes.entry(id).or_default().held);
        }
    }

    fn entry(&self, id: NodeId) -> &Entry {
        self.nodes.get(&id).unwrap_or(&self.nothing)
    }
}

/// An amount of each of the cluster's resources.
type Vector = SmallVec<[f64; 6]>;

/// A node that takes part in the division, with what it has got so far.
struct Claimant {
    node: NodeId,
    children: Vec<Claimant>,
    /// The most urgent framework in or below the node.
    head: (Priority, FrameworkId),
    demand: Quantities,
    next: Option<Quantities>,
    /// The node's minimum, or else those below it, as far as there is demand.
    floor: Vector,
    got: Vector,
    /// What more the node could take in this round.
    open: Vector,
}

/// How much of what is open a child takes as its pool is divided.
struct Claim {
    /// The part that brings the child up to its minimum; above 1 if even all does not.
    floor: f64,
    tier: (bool, Rank),
    /// The child's share with none of what is open, and with all.
    shares: (f64, f64),
    part: f64,
}

/// One computation of the fair shares.
struct Division<'a> {
    tree: &'a Tree,
    kinds: Vec<Kind>,
}

impl Tree {
    pub(crate) fn shares(&self, demand_of: &impl Fn(FrameworkId) -> WaitingDemand) -> Shares {
        let division = Division { tree: self, kinds: self.total.iter().map(|(kind, _)| kind).collect() };
        let mut shares = Shares { total: self.total.clone(), ..Shares::default() };
        let Some(mut root) = division.claimant(ROOT, demand_of) else { return shares };
        let total = division.vector(&self.total);
        for _ in 0..ROUNDS {
            let left = zip_with(&total, &root.got, |total, got| total - got);
            division.open_up(&mut root, &left);
            if root.open.iter().all(|&open| open < EPSILON) {
                break;
            }
            division.give(&mut root, &left, &left);
        }
        division.record(root, &mut shares);
        shares
    }
}

fn zip_with(one: &Vector, other: &Vector, combine: impl Fn(f64, f64) -> f64) -> Vector {
    one.iter().zip(other).map(|(&one, &other)| combine(one, other)).collect()
}

fn add(sum: &mut Vector, factor: f64, vector: &Vector) {
    for (sum, amount) in sum.iter_mut().zip(vector) {
        *sum += factor * amount;
    }
}

/// The largest multiple of `vector` that is within `available`, going by the resources that `counts`.
fn multiple_within(vector: &Vector, available: &Vector, counts: impl Fn(usize) -> bool) -> Option<f64> {
    let used = (0..vector.len()).filter(|&kind| vector[kind] > EPSILON && counts(kind));
    used.map(|kind| if available[kind] < EPSILON { 0.0 } else { available[kind] / vector[kind] })
        .reduce(f64::min)
}

impl Division<'_> {
    fn vector(&self, amounts: &Quantities) -> Vector {
        self.kinds.iter().map(|kind| amounts.get(kind).as_f64()).collect()
    }

    fn quantities(&self, vector: &Vector) -> Quantities {
        let amounts = vector.iter().map(|units| Amount::from_milli((units * 1000.0).round() as u64));
        self.kinds.iter().cloned().zip(amounts).collect()
    }

    fn zero(&self) -> Vector {
        smallvec![0.0; self.kinds.len()]
    }

    /// The node and all below it, before anything is divided; nothing if it neither holds nor wants anything.
    fn claimant(&self, node: NodeId, demand_of: &impl Fn(FrameworkId) -> WaitingDemand) -> Option<Claimant> {
        let (mut floor, got, open) = (self.zero(), self.zero(), self.zero());
        let group = match &self.tree.nodes[node.0].body {
            Body::Group(group) => group,
            Body::Leaf(leaf) => {
                let WaitingDemand { wanted, next } = demand_of(leaf.id);
                let head = (leaf.priority, leaf.id);
                let demand = plus(self.tree.held(node), &wanted);
                let claimant = Claimant { node, children: Vec::new(), head, demand, next, floor, got, open };
                return Some(claimant).filter(|claimant| !claimant.demand.is_empty());
            }
        };
        let children: Vec<_> = group.children.iter().filter_map(|&id| self.claimant(id, demand_of)).collect();
        let head =
            children.iter().map(|child| child.head).min_by_key(|&(priority, id)| (Reverse(priority), id))?;
        let demand = sum(children.iter().map(|child| &child.demand));
        if group.settings.min.is_some() {
            floor = zip_with(&self.vector(&group.bounds.min), &self.vector(&demand), f64::min);
        } else {
            let pools = children.iter().filter(|child| !child.children.is_empty());
            for child in pools.filter(|child| self.tree.is_firm(child.node)) {
                add(&mut floor, 1.0, &child.floor);
            }
        }
        Some(Claimant { node, children, head, demand, next: None, floor, got, open })
    }

    /// Works out what the claimant and all below it could take of `available`.
    fn open_up(&self, claimant: &mut Claimant, available: &Vector) {
        let mut available = available.clone();
        if claimant.children.is_empty() {
            claimant.open = zip_with(&self.vector(&claimant.demand), &claimant.got, |demand, got| {
                (demand - got).max(0.0)
            });
        } else {
            for (kind, max) in self.tree.max(claimant.node) {
                if let Some(kind) = self.kinds.iter().position(|other| other == kind) {
                    available[kind] = available[kind].min(max.as_f64() - claimant.got[kind]);
                }
            }
            claimant.open = self.zero();
            for child in &mut claimant.children {
                self.open_up(child, &available);
                add(&mut claimant.open, 1.0, &child.open);
            }
        }
        let part = multiple_within(&claimant.open, &available, |_| true).unwrap_or(0.0).min(1.0);
        for open in &mut claimant.open {
            *open *= part;
        }
    }

    /// Divides `grant` below the claimant, and returns what is taken. `left` is what the cluster had to give.
    fn give(&self, claimant: &mut Claimant, grant: &Vector, left: &Vector) -> Vector {
        let mut taken = if claimant.children.is_empty() { grant.clone() } else { self.zero() };
        let mut claims: Vec<_> = claimant.children.iter().map(|child| self.claim(child, left)).collect();
        divide(&mut claims, &claimant.children, grant.clone());
        for (child, claim) in claimant.children.iter_mut().zip(claims).filter(|(_, claim)| claim.part > 0.0) {
            let grant = child.open.iter().map(|open| open * claim.part).collect();
            add(&mut taken, 1.0, &self.give(child, &grant, left));
        }
        add(&mut claimant.got, 1.0, &taken);
        taken
    }

    /// Asks the parent's order where a child stands, before and after it takes all that is open to it.
    fn claim(&self, child: &Claimant, left: &Vector) -> Claim {
        let node = &self.tree.nodes[child.node.0];
        let settings = if let Body::Group(group) = &node.body { Some(&group.settings) } else { None };
        let ignores_exhausted = self.tree.is_evened(node);
        let turn = |usage: &Vector| {
            let usage = zip_with(
                usage,
                left,
                |used, left| if ignores_exhausted && left < EPSILON { 0.0 } else { used },
            );
            let usage = self.tree.with_handicap(child.node, &self.quantities(&usage));
            let seen = self.tree.child(node, &usage, (&child.demand, child.next.as_ref()), child.head);
            self.tree.settings(node.parent).order.rank(&seen, &self.tree.total)
        };
        let (before, after) =
            (turn(&child.got), turn(&zip_with(&child.got, &child.open, |got, open| got + open)));
        let lacking = zip_with(&child.floor, &child.got, |floor, got| floor - got);
        let least = before.share.as_f64();
        Claim {
            floor: multiple_within(&child.open, &lacking, |kind| child.floor[kind] > 0.0).unwrap_or(0.0),
            tier: (settings.is_some_and(|settings| settings.weight == Amount::ZERO), before.rank),
            // Equals in a strict order have no shares to tell them apart, and rise together.
            shares: (least, after.share.as_f64().max(least + least * 1e-9 + 1e-30)),
            part: 0.0,
        }
    }

    fn record(&self, claimant: Claimant, shares: &mut Shares) {
        let (held, share) = (self.tree.held(claimant.node).clone(), self.quantities(&claimant.got));
        shares
            .nodes
            .insert(claimant.node, Entry { held, demand: claimant.demand, share, head: Some(claimant.head) });
        for child in claimant.children {
            self.record(child, shares);
        }
    }
}

/// Sets each claim's part.
fn divide(claims: &mut [Claim], children: &[Claimant], mut available: Vector) {
    let mut rising: Vec<_> = claims.iter_mut().zip(children.iter().map(|child| &child.open)).collect();
    rising.retain(|(_, open)| open.iter().any(|&open| open > 0.0));
    rising.sort_by(|(one, _), (other, _)| one.tier.cmp(&other.tier));
    if !raise(&mut rising, &mut available, 1.0, |claim, level| claim.floor * level) {
        return;
    }
    for tier in rising.chunk_by_mut(|(one, _), (other, _)| one.tier == other.tier) {
        let top = tier.iter().map(|(claim, _)| claim.shares.1).fold(0.0, f64::max);
        let part = |claim: &Claim, level: f64| (level - claim.shares.0) / (claim.shares.1 - claim.shares.0);
        if !raise(tier, &mut available, top, part) {
            return;
        }
    }
}

/// Finds the highest level, up to `top`, at which the parts fit in `available`, and takes them out of it. Says
/// whether that was the top.
fn raise(
    claims: &mut [(&mut Claim, &Vector)],
    available: &mut Vector,
    top: f64,
    part: impl Fn(&Claim, f64) -> f64,
) -> bool {
    let rise = |claim: &Claim, level| (part(claim, level).min(1.0) - claim.part).max(0.0);
    let fits = |level: f64| {
        let mut left = available.clone();
        for (claim, open) in claims.iter() {
            add(&mut left, -rise(claim, level), open);
        }
        left.iter().zip(&*available).all(|(left, available)| *left >= -1e-12 * available.abs().max(1.0))
    };
    // Positive floats are in the order of their bits, so this ends on the exact one, however small it is.
    let (mut low, mut high) = (if fits(top) { top.to_bits() } else { 0 }, top.to_bits());
    while high - low > 1 {
        let middle = low.midpoint(high);
        if fits(f64::from_bits(middle)) {
            low = middle;
        } else {
            high = middle;
        }
    }
    for (claim, open) in claims {
        let rise = rise(claim, f64::from_bits(low));
        add(available, -rise, open);
        claim.part += rise;
    }
    for amount in available {
        *amount = amount.max(0.0);
    }
    low == top.to_bits()
}
