//! The agents that can be offered, in the placement's order.
//!
//! It is a treap in which every node knows the most that any agent below it has free of each resource, so a
//! search passes over whole subtrees of agents that are too full. That alone would lead it to every agent of a full
//! cluster, where some have CPUs left and the others memory; so a node also knows how the two go together.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::ControlFlow;

use tender_protocol::{AgentId, Amount, Kind, Quantities};

use crate::policy::Rank;

/// Agents by rank, searchable by what they have free.
#[derive(Default)]
pub(crate) struct AgentIndex {
    root: Subtree,
    /// The agent that has changed last is kept out of the tree, since one's changes tend to come in a row.
    latest: Subtree,
    ranks: foldhash::HashMap<AgentId, Rank>,
}

/// Where a walk through the index goes after an agent.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    NextAgent,
    /// Past all other agents of the same rank.
    NextRank,
    Stop,
}

type Key = (Rank, AgentId);
type Subtree = Option<Box<Node>>;

const MILLI_CPUS: [u64; 8] = [0, 100, 500, 1000, 2000, 4000, 8000, 16_000];

/// For each of [`MILLI_CPUS`], the most MiB on an agent that has at least so many CPUs free.
#[derive(Clone, Copy, Default, PartialEq)]
struct MaxMemByCpu([u32; MILLI_CPUS.len()]);

impl MaxMemByCpu {
    fn of(amounts: &Quantities) -> Self {
        let mib = u32::try_from(amounts.get(&Kind::Mem).milli().div_ceil(1000)).unwrap_or(u32::MAX);
        let cpus = amounts.get(&Kind::Cpus).milli();
        MaxMemByCpu(MILLI_CPUS.map(|step| if step <= cpus { mib } else { 0 }))
    }

    fn raise_to(&mut self, other: &MaxMemByCpu) {
        self.0 = std::array::from_fn(|step| self.0[step].max(other.0[step]));
    }

    /// Whether there is at least as much memory as in `other` at every step.
    fn reach(&self, other: &MaxMemByCpu) -> bool {
        self.0.iter().zip(&other.0).all(|(own, other)| own >= other)
    }
}

/// One agent in the treap, with a summary of its subtree.
struct Node {
    key: Key,
    /// A hash of the id: as good as random for balance, and the same in every run.
    priority: u64,
    free: Quantities,
    most_free: Quantities,
    max_mem: MaxMemByCpu,
    before: Subtree,
    after: Subtree,
}

impl AgentIndex {
    /// Adds the agent, or moves it.
    pub(crate) fn insert(&mut self, agent: AgentId, rank: Rank, free: Quantities) {
        let old = self.ranks.insert(agent, rank.clone());
        if let Some(latest) = self.latest.as_mut().filter(|latest| latest.key.1 == agent) {
            (latest.key.0, latest.free) = (rank, free);
            return;
        }
        let node = match old.and_then(|old| remove(&mut self.root, &(old, agent))) {
            Some((mut node, _)) => {
                (node.key.0, node.free) = (rank, free);
                node
            }
            None => Node::new((rank, agent), free),
        };
        if let Some(earlier) = self.latest.replace(node) {
            insert(&mut self.root, earlier);
        }
    }

    pub(crate) fn remove(&mut self, agent: AgentId) {
        if let Some(rank) = self.ranks.remove(&agent)
            && self.latest.take_if(|latest| latest.key.1 == agent).is_none()
        {
            remove(&mut self.root, &(rank, agent));
        }
    }

    /// The agent's rank; nothing if it is not in the index.
    pub(crate) fn rank(&self, agent: AgentId) -> Option<&Rank> {
        self.ranks.get(&agent)
    }

    pub(crate) fn len(&self) -> usize {
        self.ranks.len()
    }

    /// The most of a resource that is free on any one agent.
    pub(crate) fn most_free(&self, kind: &Kind) -> Amount {
        let in_tree = self.root.as_ref().map(|root| root.most_free.get(kind));
        in_tree.max(self.latest.as_ref().map(|latest| latest.free.get(kind))).unwrap_or_default()
    }

    /// Visits, in order, the agents that have `enough` free. More must never be less than enough, and nothing is
    /// enough that lacks `least`.
    pub(crate) fn walk(
        &self,
        least: Option<&Quantities>,
        enough: impl Fn(&Quantities) -> bool,
        visit: impl FnMut(AgentId) -> Step,
    ) {
        let latest = self.latest.as_ref().filter(|node| enough(&node.free)).map(|node| &node.key);
        let least = least.map(MaxMemByCpu::of).unwrap_or_default();
        let mut walk = Walk { least, enough, visit, latest, passed: None };
        if walk.subtree(&self.root).is_continue()
            && let Some(latest) = walk.latest
        {
            let _ = walk.agent(latest);
        }
    }

    /// The first agent of a [walk](AgentIndex::walk) that `suits`.
    pub(crate) fn first(
        &self,
        least: Option<&Quantities>,
        enough: &impl Fn(&Quantities) -> bool,
        suits: &impl Fn(AgentId) -> bool,
    ) -> Option<AgentId> {
        let mut found = None;
        self.walk(least, enough, |agent| {
            found = suits(agent).then_some(agent);
            if found.is_some() { Step::Stop } else { Step::NextAgent }
        });
        found
    }
}

impl Node {
    fn new(key: Key, free: Quantities) -> Box<Self> {
        let mut hasher = DefaultHasher::new();
        key.1.hash(&mut hasher);
        let (most_free, max_mem) = (free.clone(), MaxMemByCpu::of(&free));
        Box::new(Node { key, priority: hasher.finish(), free, most_free, max_mem, before: None, after: None })
    }

    /// Works out the subtree's summary from the children's, and says whether it has changed.
    fn summarise(&mut self) -> bool {
        let (mut most_free, mut max_mem) = (self.free.clone(), MaxMemByCpu::of(&self.free));
        for child in [&self.before, &self.after].into_iter().flatten() {
            most_free.raise_to(&child.most_free);
            max_mem.raise_to(&child.max_mem);
        }
        let has_changed = max_mem != self.max_mem || most_free != self.most_free;
        (self.most_free, self.max_mem) = (most_free, max_mem);
        has_changed
    }
}

struct Walk<'a, Enough, Visit> {
    least: MaxMemByCpu,
    enough: Enough,
    visit: Visit,
    /// The agent that is kept out of the tree, until its turn has come.
    latest: Option<&'a Key>,
    /// The rank whose other agents are passed over.
    passed: Option<&'a Rank>,
}

impl<'a, Enough: Fn(&Quantities) -> bool, Visit: FnMut(AgentId) -> Step> Walk<'a, Enough, Visit> {
    fn subtree(&mut self, tree: &'a Subtree) -> ControlFlow<()> {
        let is_promising = |node: &&Node| node.max_mem.reach(&self.least) && (self.enough)(&node.most_free);
        let Some(node) = tree.as_deref().filter(is_promising) else { return ControlFlow::Continue(()) };
        // All that lies between two agents of one rank has that rank too.
        if self.passed != Some(&node.key.0) {
            self.subtree(&node.before)?;
            if (self.enough)(&node.free) {
                if let Some(latest) = self.latest.take_if(|latest| **latest < node.key) {
                    self.agent(latest)?;
                }
                self.agent(&node.key)?;
            }
        }
        self.subtree(&node.after)
    }

    fn agent(&mut self, (rank, agent): &'a Key) -> ControlFlow<()> {
        if self.passed != Some(rank) {
            match (self.visit)(*agent) {
                Step::NextAgent => {}
                Step::NextRank => self.passed = Some(rank),
                Step::Stop => return ControlFlow::Break(()),
            }
        }
        ControlFlow::Continue(())
    }
}

fn insert(tree: &mut Subtree, mut new: Box<Node>) {
    match tree {
        Some(node) if node.priority >= new.priority => {
            node.most_free.raise_to(&new.free);
            node.max_mem.raise_to(&MaxMemByCpu::of(&new.free));
            insert(if new.key < node.key { &mut node.before } else { &mut node.after }, new);
        }
        _ => {
            (new.before, new.after) = split(tree.take(), &new.key);
            new.summarise();
            *tree = Some(new);
        }
    }
}

/// Takes out the node with this key, and says whether the nodes above must be summarised again.
fn remove(tree: &mut Subtree, key: &Key) -> Option<(Box<Node>, bool)> {
    let node = tree.as_mut()?;
    if node.key.1 == key.1 {
        let rest = join(node.before.take(), node.after.take());
        return Some((std::mem::replace(tree, rest)?, true));
    }
    let (removed, is_felt) = remove(if *key < node.key { &mut node.before } else { &mut node.after }, key)?;
    Some((removed, is_felt && node.summarise()))
}

/// The nodes before `key`, and the rest.
fn split(tree: Subtree, key: &Key) -> (Subtree, Subtree) {
    let Some(mut node) = tree else { return (None, None) };
    if node.key < *key {
        let (before, after) = split(node.after.take(), key);
        node.after = before;
        node.summarise();
        (Some(node), after)
    } else {
        let (before, after) = split(node.before.take(), key);
        node.before = after;
        node.summarise();
        (before, Some(node))
    }
}

/// Merges two trees, of which the first has the lower keys.
fn join(before: Subtree, after: Subtree) -> Subtree {
    let mut top = match (before, after) {
        (Some(mut before), Some(after)) if before.priority >= after.priority => {
            before.after = join(before.after.take(), Some(after));
            before
        }
        (Some(before), Some(mut after)) => {
            after.before = join(Some(before), after.before.take());
            after
        }
        (only, None) | (None, only) => return only,
    };
    top.summarise();
    Some(top)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeMap;

    use super::*;

    fn quantities(cpus: u64, mem: u64) -> Quantities {
        [(Kind::Cpus, Amount::whole(cpus)), (Kind::Mem, Amount::whole(mem))].into_iter().collect()
    }

    #[test]
    fn it_finds_what_a_scan_finds() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut index, mut plain) = (AgentIndex::default(), BTreeMap::new());
        let mut agent = AgentId(0);
        for _ in 0..5000 {
            agent = if rng.bool() { agent } else { AgentId(rng.u64(..100)) };
            if rng.u8(..4) == 0 {
                index.remove(agent);
                plain.remove(&agent);
            } else {
                let (rank, free) = (rng.u64(..20), quantities(rng.u64(..10), rng.u64(..10)));
                index.insert(agent, Rank::by(rank), free.clone());
                plain.insert(agent, (rank, free));
            }
            let need = quantities(rng.u64(..11), rng.u64(..11));
            let suits = |agent: AgentId| !agent.0.is_multiple_of(3);
            let fitting = plain.iter().filter(|(agent, (_, free))| free.contains(&need) && suits(**agent));
            let expected = fitting.min_by_key(|(agent, (rank, _))| (*rank, **agent)).map(|(agent, _)| *agent);
            assert_eq!(index.first(Some(&need), &|free| free.contains(&need), &suits), expected);
            let most = plain.values().map(|(_, free)| free.get(&Kind::Mem)).max();
            assert_eq!(index.most_free(&Kind::Mem), most.unwrap_or_default());
        }
    }

    #[test]
    fn a_walk_passes_over_the_rest_of_a_rank_without_a_look_at_each() {
        let mut index = AgentIndex::default();
        for number in 0..10_000 {
            index.insert(AgentId(number), Rank::by(number % 3), quantities(1, 1));
        }
        let (looks, mut visited) = (Cell::new(0), Vec::new());
        let enough = |_: &_| looks.replace(looks.get() + 1) < u64::MAX;
        index.walk(None, enough, |agent| {
            visited.push(agent.0);
            if agent.0 == 1 { Step::NextAgent } else { Step::NextRank }
        });
        assert_eq!(visited, [0, 1, 4, 2]);
        assert!(looks.get() < 300, "{} looks", looks.get());
    }

    #[test]
    fn a_search_passes_over_agents_that_lack_either_cpus_or_memory() {
        let mut index = AgentIndex::default();
        for number in 0..10_000 {
            let free = if number >= 9000 { quantities(1, 1) } else { quantities(number % 2, 1 - number % 2) };
            index.insert(AgentId(number), Rank::by(number), free);
        }
        let looks = Cell::new(0);
        let enough = |free: &Quantities| {
            looks.set(looks.get() + 1);
            free.contains(&quantities(1, 1))
        };
        assert_eq!(index.first(Some(&quantities(1, 1)), &enough, &|_| true), Some(AgentId(9000)));
        assert!(looks.get() < 150, "{} looks", looks.get());
    }
}
