//! On what grounds a starved pool may take from another.

use std::collections::BTreeMap;

use tender_protocol::{Amount, Quantities};

use super::victims::{Candidate, Holding};
use crate::amounts::{least, minus, plus};
use crate::policy::Ratio;
use crate::tree::{NodeId, Shares, Tree, below_minimum};

/// What the victims so far give up, for each node above any of them.
pub(super) type Given = BTreeMap<NodeId, Quantities>;

/// A starved pool's claim to one more unit, against the cluster as it would be after the plan so far.
pub(super) struct Entitlement<'a> {
    pub(super) tree: &'a Tree,
    pub(super) shares: &'a Shares,
    pub(super) taker: NodeId,
    /// What the unit has yet to be given.
    pub(super) wanted: &'a Quantities,
    /// Whether the pool claims its minimum, and not only its fair share.
    pub(super) is_for_minimum: bool,
    /// The unit is for a pool below a firm minimum. Only then can minimums that do not all fit be at odds.
    pub(super) is_needy: bool,
    /// The pool whose maximum is in the way, and which must therefore give from within.
    pub(super) within: Option<NodeId>,
}

impl Entitlement<'_> {
    fn is_in(&self, candidate: &Candidate, pool: NodeId) -> bool {
        self.tree.path(candidate.node).any(|node| node == pool)
    }

    /// The groups that the candidate is in and the taker is not, the highest last.
    fn side_of(&self, candidate: &Candidate) -> impl Iterator<Item = NodeId> {
        self.tree.branch(candidate.node, self.taker).skip(1)
    }

    fn held_without(&self, node: NodeId, given: &Given) -> Quantities {
        minus(self.shares.held(node), given.get(&node).unwrap_or(&Quantities::default()))
    }

    /// Whether the candidate may be ended at all, even if only to start again elsewhere.
    pub(super) fn may_touch(&self, candidate: &Candidate) -> bool {
        matches!(candidate.holding, Holding::Offer(_))
            || self.side_of(candidate).all(|node| self.tree.settings(node).preemptible)
    }

    /// Whether the taker would gain by the candidate's loss, and every minimum on that side would still be met.
    fn may_lose(&self, candidate: &Candidate, given: &Given) -> bool {
        let keeps_minimum = |node: NodeId| {
            let after = minus(&self.held_without(node, given), &candidate.total);
            let (min, share) = (self.tree.min(node), self.shares.share(node));
            match (self.is_needy, self.tree.is_firm(node)) {
                (false, _) => !below_minimum(&after, min, &candidate.total),
                // Minimums that do not all fit are scaled down, as the shares are.
                (true, true) => !below_minimum(&after, &least(min, share), &candidate.total),
                (true, false) => true,
            }
        };
        !self.is_in(candidate, self.taker)
            && self.within.is_none_or(|pool| self.is_in(candidate, pool))
            && (matches!(candidate.holding, Holding::Offer(_))
                || (self.side_of(candidate).all(keeps_minimum)
                    && !self.is_owed_only_to_past_use(candidate, given)))
    }

    /// Past use turns round as tasks run on, so kills on that ground alone would go back and forth for ever.
    fn is_owed_only_to_past_use(&self, candidate: &Candidate, given: &Given) -> bool {
        !self.is_for_minimum
            && self.side_of(candidate).last().is_some_and(|giver| self.tree.is_ranked_by_past(giver))
            && !self.ends_no_higher(candidate, given, false)
    }

    /// Whether the candidate is beyond its pools' fair shares, on the whole and in what is `lacking`. An offer runs
    /// nothing, and may be taken from any pool that is above.
    pub(super) fn is_surplus(&self, candidate: &Candidate, given: &Given, lacking: &Quantities) -> bool {
        let keeps_share = |node: NodeId| {
            let (before, share) = (self.held_without(node, given), self.shares.share(node));
            let after = minus(&before, &candidate.total);
            let level = |amounts: &Quantities| self.shares.level(amounts, &candidate.total);
            let mut contested = lacking.iter().filter(|(kind, _)| candidate.total.get(kind) > Amount::ZERO);
            match candidate.holding {
                Holding::Offer(_) => contested.any(|(kind, _)| before.get(&kind) > share.get(&kind)),
                Holding::Tasks(_) => {
                    level(&after) >= level(share)
                        && contested.all(|(kind, _)| after.get(&kind) >= share.get(&kind))
                }
            }
        };
        self.stays_within_share()
            && self.may_lose(candidate, given)
            && self.side_of(candidate).all(keeps_share)
    }

    fn stays_within_share(&self) -> bool {
        let level = |amounts: &Quantities| self.shares.level(amounts, self.wanted);
        level(&plus(self.shares.held(self.taker), self.wanted)) <= level(self.shares.share(self.taker))
    }

    /// Whether the candidate may be taken although its pool falls below its fair share: for a minimum, or if the
    /// taker's side ends up no higher in the order than the candidate's.
    pub(super) fn is_owed(&self, candidate: &Candidate, given: &Given) -> bool {
        self.may_lose(candidate, given)
            && (self.is_bound_by_minimum(candidate) || self.ends_no_higher(candidate, given, true))
    }

    /// A minimum that is a part of its parent's fair share is a promise only against its siblings.
    fn is_bound_by_minimum(&self, candidate: &Candidate) -> bool {
        let is_sibling =
            || self.tree.path(self.taker).nth(1).is_some_and(|parent| self.is_in(candidate, parent));
        self.is_for_minimum && self.stays_within_share() && (self.tree.is_firm(self.taker) || is_sibling())
    }

    fn ends_no_higher(&self, candidate: &Candidate, given: &Given, counts_past: bool) -> bool {
        let (tree, shares) = (self.tree, self.shares);
        let Some((giver, taker)) =
            self.side_of(candidate).last().zip(tree.branch(self.taker, candidate.node).last())
        else {
            return false;
        };
        let left = minus(&self.held_without(giver, given), &candidate.total);
        tree.position(shares, taker, &plus(shares.held(taker), self.wanted), self.wanted, counts_past)
            <= tree.position(shares, giver, &left, &candidate.total, counts_past)
    }

    /// How much of their shares the candidate's pools would be left with, from the highest down.
    pub(super) fn left_with(&self, candidate: &Candidate) -> Vec<Ratio> {
        let fullness =
            |node| self.shares.fullness_with(node, &minus(self.shares.held(node), &candidate.total));
        let mut left = Vec::from_iter(self.side_of(candidate).map(fullness));
        left.reverse();
        left
    }
}
