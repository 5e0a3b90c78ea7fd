//! The tree of pools and frameworks, which answers one question: whose turn is it?
//!
//! Each group keeps the children that want something in a queue, by rank. A change marks a node stale, and
//! the next question ranks the stale nodes and their ancestors again, so a grant costs O(depth × log n).

mod balance;
mod trial;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slab::Slab;
use tender_protocol::{Amount, FrameworkId, Kind, Name, PoolPath, Quantities};

use crate::policy::{Child, Order, Policy, PoolPolicy, Rank};
use balance::{Balance, Contribution};

pub(crate) use trial::Trial;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeId(usize);

const ROOT: NodeId = NodeId(0);

pub(crate) struct Tree {
    nodes: Slab<Node>,
    groups: BTreeMap<Label, NodeId>,
    /// The deepest first, since a group's rank depends on its children's.
    stale: BTreeSet<(Reverse<usize>, NodeId)>,
    /// What the ranks were computed against.
    total: Quantities,
    exhausted: Vec<Kind>,
}

/// Names a node, and breaks ties between siblings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Root,
    /// A pool's own frameworks, which together compete as one child beside its sub-pools.
    FrameworksOf(PoolPath),
    Pool(PoolPath),
    Framework(Name, FrameworkId),
}

struct Node {
    label: Label,
    parent: NodeId,
    depth: usize,
    weight: Amount,
    held: Quantities,
    grants: u64,
    /// Its entry in its parent, for as long as it wants something.
    standing: Option<(Rank, Contribution)>,
    body: Body,
}

enum Body {
    Framework { id: FrameworkId, contends: bool },
    Group(Box<Group>),
}

struct Group {
    order: Arc<dyn Order>,
    children: BTreeSet<NodeId>,
    queue: BTreeMap<(Rank, Label), NodeId>,
    balance: Balance,
}

impl Node {
    fn new(label: Label, parent: NodeId, depth: usize, weight: Amount, body: Body) -> Self {
        Node { label, parent, depth, weight, held: Quantities::default(), grants: 0, standing: None, body }
    }
}

impl Body {
    fn group(order: Arc<dyn Order>) -> Self {
        Body::Group(Box::new(Group {
            order,
            children: BTreeSet::new(),
            queue: BTreeMap::new(),
            balance: Balance::default(),
        }))
    }
}

impl Tree {
    pub(crate) fn new(policy: &Policy) -> Self {
        let mut nodes = Slab::new();
        nodes.insert(Node::new(Label::Root, ROOT, 0, Amount::whole(1), Body::group(policy.order.clone())));
        let (groups, stale, total, exhausted) = Default::default();
        Tree { nodes, groups, stale, total, exhausted }
    }

    /// Adds a framework, and whichever of its pools do not exist yet.
    pub(crate) fn add(&mut self, id: FrameworkId, name: Name, pool: &PoolPath, policy: &Policy) -> NodeId {
        let mut parent = ROOT;
        for path in pool.lineage() {
            let settings = policy.pools.get(&path).cloned().unwrap_or_default();
            parent = self.group_under(parent, Label::Pool(path), settings);
        }
        parent = self.group_under(parent, Label::FrameworksOf(pool.clone()), PoolPolicy::default());
        self.attach(
            parent,
            Label::Framework(name, id),
            Amount::whole(1),
            Body::Framework { id, contends: false },
        )
    }

    /// Removes a framework that holds nothing, and the pools that are empty without it.
    pub(crate) fn remove(&mut self, mut id: NodeId) {
        loop {
            self.withdraw(id);
            let node = self.nodes.remove(id.0);
            self.stale.remove(&(Reverse(node.depth), id));
            self.groups.remove(&node.label);
            self.group_mut(node.parent).children.remove(&id);
            id = node.parent;
            if id == ROOT || !self.group(id).children.is_empty() {
                return self.touch(id);
            }
        }
    }

    pub(crate) fn set_contending(&mut self, id: NodeId, contending: bool) {
        if let Body::Framework { contends, .. } = &mut self.nodes[id.0].body
            && std::mem::replace(contends, contending) != contending
        {
            self.touch(id);
        }
    }

    pub(crate) fn held(&self, id: NodeId) -> &Quantities {
        &self.nodes[id.0].held
    }

    /// Like [`Tree::add_held`], and counts as a turn.
    pub(crate) fn grant(&mut self, id: NodeId, amounts: &Quantities) {
        self.update_path(id, |node| {
            node.held += amounts;
            node.grants += 1;
        });
    }

    pub(crate) fn add_held(&mut self, id: NodeId, amounts: &Quantities) {
        self.update_path(id, |node| node.held += amounts);
    }

    pub(crate) fn subtract(&mut self, id: NodeId, amounts: &Quantities) {
        self.update_path(id, |node| node.held -= amounts);
    }

    /// The contending framework whose turn it is.
    pub(crate) fn next(&mut self, total: &Quantities, exhausted: Vec<Kind>) -> Option<FrameworkId> {
        if *total != self.total {
            self.total = total.clone();
            self.stale.extend(self.nodes.iter().map(|(index, node)| (Reverse(node.depth), NodeId(index))));
        }
        if exhausted != self.exhausted {
            self.exhausted = exhausted;
            self.stale.extend(self.groups.values().map(|&id| (Reverse(self.nodes[id.0].depth), id)));
        }
        while let Some((_, id)) = self.stale.pop_first() {
            if id != ROOT {
                self.rank(id);
            }
        }
        let mut id = ROOT;
        loop {
            match &self.nodes[id.0].body {
                Body::Framework { id, .. } => return Some(*id),
                Body::Group(group) => id = *group.queue.first_key_value()?.1,
            }
        }
    }

    fn rank(&mut self, id: NodeId) {
        let stood = self.withdraw(id);
        let node = &self.nodes[id.0];
        let (parent, usage) = (node.parent, self.usage(node));
        if let Some(usage) = &usage {
            let child = Child { usage, weight: node.weight, grants: node.grants };
            let rank = self.group(parent).order.rank(&child, &self.total);
            let contribution = Contribution::new(&child, &node.held, &self.total);
            let key = (rank.clone(), node.label.clone());
            let group = self.group_mut(parent);
            group.queue.insert(key, id);
            group.balance.add(&contribution);
            self.nodes[id.0].standing = Some((rank, contribution));
        }
        if stood || usage.is_some() {
            self.touch(parent);
        }
    }

    /// What the node counts as holding among its siblings; nothing if it wants nothing.
    fn usage(&self, node: &Node) -> Option<Quantities> {
        let group = match &node.body {
            Body::Framework { contends, .. } => return contends.then(|| node.held.clone()),
            Body::Group(group) => group,
        };
        let (_, first) = self.nodes[group.queue.first_key_value()?.1.0].standing.as_ref()?;
        Some(match group.order.evens_shares() {
            true => group.balance.evened(&node.held, first, &self.total, &self.exhausted),
            false => node.held.clone(),
        })
    }

    /// Takes the node out of its parent's queue, and says whether it was there.
    fn withdraw(&mut self, id: NodeId) -> bool {
        let node = &mut self.nodes[id.0];
        let Some((rank, contribution)) = node.standing.take() else { return false };
        let (key, parent) = ((rank, node.label.clone()), node.parent);
        let group = self.group_mut(parent);
        group.queue.remove(&key);
        group.balance.remove(&contribution);
        true
    }

    fn update_path(&mut self, mut id: NodeId, update: impl Fn(&mut Node)) {
        while id != ROOT {
            update(&mut self.nodes[id.0]);
            self.touch(id);
            id = self.nodes[id.0].parent;
        }
    }

    fn touch(&mut self, id: NodeId) {
        self.stale.insert((Reverse(self.nodes[id.0].depth), id));
    }

    fn group_under(&mut self, parent: NodeId, label: Label, settings: PoolPolicy) -> NodeId {
        if let Some(&id) = self.groups.get(&label) {
            return id;
        }
        let order = settings.order.unwrap_or_else(|| self.group(parent).order.clone());
        let id = self.attach(parent, label.clone(), settings.weight, Body::group(order));
        self.groups.insert(label, id);
        id
    }

    fn attach(&mut self, parent: NodeId, label: Label, weight: Amount, body: Body) -> NodeId {
        let depth = self.nodes[parent.0].depth + 1;
        let id = NodeId(self.nodes.insert(Node::new(label, parent, depth, weight, body)));
        self.group_mut(parent).children.insert(id);
        id
    }

    fn group(&self, id: NodeId) -> &Group {
        match &self.nodes[id.0].body {
            Body::Group(group) => group,
            Body::Framework { .. } => unreachable!("only groups have children"),
        }
    }

    fn group_mut(&mut self, id: NodeId) -> &mut Group {
        match &mut self.nodes[id.0].body {
            Body::Group(group) => group,
            Body::Framework { .. } => unreachable!("only groups have children"),
        }
    }

    /// Checks that each pool holds the sum of its children, and that none is empty.
    pub(crate) fn audit(&self) -> Result<(), String> {
        let mut sums = BTreeMap::<NodeId, (Quantities, Balance)>::new();
        for (_, node) in self.nodes.iter().skip(1) {
            let (held, balance) = sums.entry(node.parent).or_default();
            *held += &node.held;
            node.standing.iter().for_each(|(_, contribution)| balance.add(contribution));
        }
        for (label, &id) in &self.groups {
            let (held, balance) = sums.get(&id).ok_or_else(|| format!("{label:?} is empty"))?;
            if held != self.held(id) || *balance != self.group(id).balance {
                return Err(format!("{label:?} is not the sum of its children"));
            }
        }
        Ok(())
    }
}
