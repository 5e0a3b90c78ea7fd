//! Choosing what to end on one agent so that one task fits.

use std::collections::BTreeMap;
use std::rc::Rc;

use tender_protocol::{AgentId, Amount, OfferId, PoolPath, Quantities, Resources, TaskId, Time};

use super::TaskGroup;
use crate::amounts::{coverage, least, minus, scale, sum};
use crate::tree::{NodeId, Shares, Tree, below_minimum};

/// What can be taken from a framework.
#[derive(Clone)]
pub(super) enum Holding {
    Offer(OfferId),
    Tasks(TaskGroup),
}

/// Names a [`Candidate`]. Later ones are higher.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Tasks(Time, TaskId),
    Offer(OfferId),
}

/// Something on an agent that could be ended.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) key: Key,
    pub(super) holding: Holding,
    pub(super) node: NodeId,
    pub(super) pool: PoolPath,
    /// What ending the candidate would free on each agent.
    pub(super) frees: Vec<(AgentId, Resources)>,
    /// What ending the candidate would free on the agent that is being weighed.
    pub(super) here: Quantities,
    pub(super) total: Quantities,
    pub(super) is_warned: bool,
}

impl Candidate {
    /// The candidate without what would only return to its pool's reservation on the agent, and so is no gain to the taker.
    pub(super) fn beyond(self: &Rc<Self>, agent: AgentId, reserved: &Quantities) -> Rc<Self> {
        if reserved.is_empty() {
            return self.clone();
        }
        let mut rest = Candidate { here: minus(&self.here, reserved), ..(**self).clone() };
        let mut owed = reserved.clone();
        for (_, freed) in rest.frees.iter_mut().filter(|(on, _)| *on == agent) {
            let part = least(&owed, freed.quantities());
            owed -= &part;
            freed.take(&part.into());
        }
        Rc::new(rest)
    }

    /// The part of what the candidate has on this agent that counts against its pool's reservations.
    pub(super) fn counted(&self) -> Quantities {
        match &self.holding {
            Holding::Tasks(group) => minus(&self.here, &group.exempt),
            Holding::Offer(_) => self.here.clone(),
        }
    }

    pub(super) fn kills(&self) -> u64 {
        if let Holding::Tasks(group) = &self.holding { group.tasks.len() as u64 } else { 0 }
    }
}

/// What is missing for one task, and who may be made to give it.
pub(super) struct Search<'a> {
    pub(super) tree: &'a Tree,
    pub(super) shares: &'a Shares,
    /// The starved pool. It would gain nothing from its own tasks.
    pub(super) taker: NodeId,
    /// The task is for a pool below a firm minimum. Only then can minimums that do not all fit be at odds.
    pub(super) is_needy: bool,
    pub(super) lacking: Quantities,
    /// What all the tasks that are to be claimed lack here. One large victim may do for many.
    pub(super) lacking_for_all: Quantities,
    /// The pool whose maximum is in the way, and which must therefore give from within.
    pub(super) within: Option<NodeId>,
}

impl Search<'_> {
    /// Chooses the victims: offers first; then as few tasks as it can find, and of equals the newest.
    pub(super) fn choose(&self, mut candidates: Vec<Rc<Candidate>>) -> Option<Vec<Rc<Candidate>>> {
        let mut chosen = Vec::new();
        let mut given = BTreeMap::new();
        let mut lacking = self.lacking.clone();
        // Ranking is the costly part, so it is repeated only when what is lacking has changed much.
        while !lacking.is_empty() {
            candidates.retain(|candidate| coverage(&candidate.here, &lacking) > 0);
            candidates.sort_by_cached_key(|candidate| self.merit(candidate, &lacking));
            let half = scale(&lacking, |_| 0.5);
            loop {
                // Giving only lowers holdings, so those that are passed over stay out.
                let best =
                    std::iter::from_fn(|| candidates.pop()).find(|next| self.may_give(next, &given))?;
                for node in self.tree.path(best.node) {
                    *given.entry(node).or_default() += &best.total;
                }
                lacking -= &best.here;
                let is_like_next = candidates.last().is_some_and(|next| next.here == best.here);
                chosen.push(best);
                if !(is_like_next && lacking.contains(&half)) || lacking.is_empty() {
                    break;
                }
            }
        }
        // A later choice may have made an earlier one needless.
        let mut freed = sum(chosen.iter().map(|candidate| &candidate.here));
        chosen.retain(|candidate| {
            let without = minus(&freed, &candidate.here);
            let is_needed = !without.contains(&self.lacking);
            if !is_needed {
                freed = without;
            }
            is_needed
        });
        Some(chosen)
    }

    /// How good a victim the candidate is. Higher is better.
    fn merit(&self, candidate: &Candidate, lacking: &Quantities) -> impl Ord + use<> {
        let per_kill = |whole| coverage(&candidate.here, whole) / candidate.kills().max(1);
        let is_offer = candidate.kills() == 0;
        (is_offer, candidate.is_warned, per_kill(lacking), per_kill(&self.lacking_for_all), candidate.key)
    }

    /// No pool on the victim's side may fall below its share: neither on the whole, nor in what is fought over.
    /// An offer runs nothing, and may be taken from any pool that is above.
    fn may_give(&self, candidate: &Candidate, given: &BTreeMap<NodeId, Quantities>) -> bool {
        let keeps_share = |node: NodeId| {
            let before = minus(self.shares.held(node), given.get(&node).unwrap_or(&Quantities::default()));
            let (after, share) = (minus(&before, &candidate.total), self.shares.share(node));
            let level = |amounts: &Quantities| self.shares.level(amounts, &candidate.total);
            let mut contested =
                self.lacking.iter().filter(|(kind, _)| candidate.total.get(kind) > Amount::ZERO);
            match candidate.holding {
                Holding::Offer(_) => contested.any(|(kind, _)| before.get(&kind) > share.get(&kind)),
                Holding::Tasks(_) => {
                    self.tree.settings(node).preemptible
                        && (self.is_needy || !below_minimum(&after, self.tree.min(node), &candidate.total))
                        && level(&after) >= level(share)
                        && contested.all(|(kind, _)| after.get(&kind) >= share.get(&kind))
                }
            }
        };
        let is_in = |pool| self.tree.path(candidate.node).any(|node| node == pool);
        !is_in(self.taker)
            && self.within.is_none_or(is_in)
            && self.tree.branch(candidate.node, self.taker).skip(1).all(keeps_share)
    }
}
