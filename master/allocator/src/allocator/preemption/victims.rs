//! Choosing what to end on one agent so that one task fits.

use std::rc::Rc;

use tender_protocol::{AgentId, OfferId, PoolPath, Quantities, Resources, TaskId, Time};

use super::TaskGroup;
use super::entitlement::{Entitlement, Given};
use crate::amounts::{coverage, least, minus, reduced, scale, sum};
use crate::tree::NodeId;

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
            *freed = reduced(freed, &part);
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

    /// What ending the candidate would free on one agent.
    pub(super) fn frees_on(&self, agent: AgentId) -> impl Iterator<Item = &Resources> {
        self.frees.iter().filter(move |(on, _)| *on == agent).map(|(_, freed)| freed)
    }

    pub(super) fn kills(&self) -> u64 {
        if let Holding::Tasks(group) = &self.holding { group.tasks.len() as u64 } else { 0 }
    }
}

/// A candidate that is to end, with the agent on which it can start again if it is only moved.
pub(super) type Choice = (Rc<Candidate>, Option<AgentId>);

/// How far a search may go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// To what is beyond its pools' fair shares, and what can start elsewhere at once.
    Harmless,
    /// To all that the taker is entitled to.
    Owed,
}

/// What is missing for one task, and who may be made to give it.
pub(super) struct Search<'a> {
    pub(super) entitlement: Entitlement<'a>,
    pub(super) lacking: Quantities,
    /// What all the tasks that are to be claimed lack here. One large victim may do for many.
    pub(super) lacking_for_all: Quantities,
    /// Gives another agent with room for a candidate, beside those that have been chosen.
    pub(super) refuge: &'a dyn Fn(&Candidate, &[Choice]) -> Option<AgentId>,
}

impl Search<'_> {
    /// Chooses the victims: offers first; then as few tasks as it can find, and of equals the newest.
    ///
    /// They come after those that are `settled` already, and free what is `needed` beside what those do.
    pub(super) fn choose(
        &self,
        mut candidates: Vec<Rc<Candidate>>,
        (settled, needed): (&[Choice], &Quantities),
        reach: Reach,
    ) -> Option<Vec<Choice>> {
        candidates.retain(|candidate| settled.iter().all(|(other, _)| other.key != candidate.key));
        let (mut chosen, mut given, mut lacking) = (settled.to_vec(), Given::new(), needed.clone());
        for choice in settled {
            self.give(&mut given, choice);
        }
        // Ranking is the costly part, so it is repeated only when what is lacking has changed much.
        while !lacking.is_empty() {
            candidates.retain(|candidate| coverage(&candidate.here, &lacking) > 0);
            candidates.sort_by_cached_key(|candidate| self.merit(candidate, &lacking, reach));
            let half = scale(&lacking, |_| 0.5);
            loop {
                // Giving only lowers holdings, so those that are passed over stay out.
                let mut rest = std::iter::from_fn(|| candidates.pop());
                let choice = rest.find_map(|next| self.consider(next, (&given, &chosen), reach))?;
                self.give(&mut given, &choice);
                let (best, moves_to) = choice;
                lacking -= &best.here;
                let is_like_next = candidates.last().is_some_and(|next| next.here == best.here);
                chosen.push((best, moves_to));
                if !(is_like_next && lacking.contains(&half)) || lacking.is_empty() {
                    break;
                }
            }
        }
        // A later choice may have made an earlier one needless.
        let mut new = chosen.split_off(settled.len());
        let mut freed = sum(new.iter().map(|(candidate, _)| &candidate.here));
        new.retain(|(candidate, _)| {
            let without = minus(&freed, &candidate.here);
            let is_needed = !without.contains(needed);
            if !is_needed {
                freed = without;
            }
            is_needed
        });
        chosen.append(&mut new);
        Some(chosen)
    }

    /// Counts what a victim's pools lose. One that only moves costs them nothing.
    fn give(&self, given: &mut Given, (victim, moves_to): &Choice) {
        for node in self.entitlement.tree.path(victim.node).filter(|_| moves_to.is_none()) {
            *given.entry(node).or_default() += &victim.total;
        }
    }

    /// How good a victim the candidate is. Higher is better.
    fn merit(&self, candidate: &Candidate, lacking: &Quantities, reach: Reach) -> impl Ord + use<> {
        let per_kill = |whole| coverage(&candidate.here, whole) / candidate.kills().max(1);
        let is_offer = candidate.kills() == 0;
        let left_with = (reach == Reach::Owed).then(|| self.entitlement.left_with(candidate));
        (
            is_offer,
            candidate.is_warned,
            per_kill(lacking),
            left_with,
            per_kill(&self.lacking_for_all),
            candidate.key,
        )
    }

    /// The candidate as a victim, if it may be one beside those so far.
    fn consider(
        &self,
        candidate: Rc<Candidate>,
        (given, chosen): (&Given, &[Choice]),
        reach: Reach,
    ) -> Option<Choice> {
        let entitlement = &self.entitlement;
        if !entitlement.may_touch(&candidate) {
            return None;
        }
        if entitlement.is_surplus(&candidate, given, &self.lacking) {
            return Some((candidate, None));
        }
        // A task that is moved counts against its maximums as before.
        let refuge = entitlement.within.is_none().then(|| (self.refuge)(&candidate, chosen)).flatten();
        let is_taken = refuge.is_some() || (reach == Reach::Owed && entitlement.is_owed(&candidate, given));
        is_taken.then_some((candidate, refuge))
    }
}
