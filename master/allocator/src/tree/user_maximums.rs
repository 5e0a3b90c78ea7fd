//! The most that one user may hold, over all pools.

use std::collections::BTreeMap;

use tender_protocol::{Amount, Kind, Quantities, User, Waiting};

use super::bounds::{Limit, Limiter};
use super::{Body, NodeId, Tree};
use crate::policy::Bound;

/// The users that have a maximum and a framework.
pub(super) type UserMaximums = BTreeMap<User, UserMaximum>;

pub(super) struct UserMaximum {
    bound: Bound,
    amounts: Vec<(Kind, Amount)>,
    held: Quantities,
    frameworks: usize,
}

impl Tree {
    pub(crate) fn user_of(&self, framework: NodeId) -> &User {
        match &self.nodes[framework.0].body {
            Body::Leaf(leaf) => &leaf.user,
            Body::Group(_) => unreachable!("a framework's node is a leaf"),
        }
    }

    fn maximum_of(&self, framework: NodeId) -> Option<&UserMaximum> {
        if self.user_maximums.is_empty() { None } else { self.user_maximums.get(self.user_of(framework)) }
    }

    /// Counts a framework, with what it holds, against its user's maximum.
    pub(super) fn join_user(&mut self, framework: NodeId) {
        let (user, held) = (self.user_of(framework).clone(), self.held(framework).clone());
        let Some(bound) = self.rules.user_maximum(&user) else { return };
        let largest = self.largest(&self.total);
        let amounts = bound.resolve(&largest, &largest);
        let new = UserMaximum { bound, amounts, held: Quantities::default(), frameworks: 0 };
        let maximum = self.user_maximums.entry(user).or_insert(new);
        maximum.held += &held;
        maximum.frameworks += 1;
    }

    /// Undoes [`Tree::join_user`] for a framework that holds nothing.
    pub(super) fn leave_user(&mut self, framework: NodeId) {
        let user = self.user_of(framework).clone();
        if let Some(maximum) = self.user_maximums.get_mut(&user) {
            maximum.frameworks -= 1;
            if maximum.frameworks == 0 {
                self.user_maximums.remove(&user);
            }
        }
    }

    pub(super) fn update_held_by_user(&mut self, framework: NodeId, update: impl Fn(&mut Quantities)) {
        if let Body::Leaf(leaf) = &self.nodes[framework.0].body
            && let Some(maximum) = self.user_maximums.get_mut(&leaf.user)
        {
            update(&mut maximum.held);
        }
    }

    /// Follows a change in the size of the cluster.
    pub(super) fn resolve_user_maximums(&mut self) {
        let largest = self.largest(&self.total);
        for maximum in self.user_maximums.values_mut() {
            maximum.amounts = maximum.bound.resolve(&largest, &largest);
        }
    }

    /// The maximum of the framework's user, as amounts.
    pub(crate) fn user_maximum(&self, framework: NodeId) -> &[(Kind, Amount)] {
        self.maximum_of(framework).map_or(&[], |maximum| &maximum.amounts)
    }

    /// Whether the framework's user holds more than their maximum.
    pub(super) fn is_beyond_user_maximum(&self, framework: NodeId) -> bool {
        self.maximum_of(framework)
            .is_some_and(|maximum| maximum.amounts.iter().any(|(kind, most)| maximum.held.get(kind) > *most))
    }

    /// What the framework's user may still take of each resource that has a maximum.
    pub(crate) fn user_headroom(&self, framework: NodeId) -> impl Iterator<Item = (Kind, Amount)> {
        self.maximum_of(framework).into_iter().flat_map(|maximum| {
            maximum.amounts.iter().map(|(kind, most)| (kind.clone(), *most - maximum.held.get(kind)))
        })
    }

    /// The maximum of the framework's user, if `request` would pass it now.
    pub(crate) fn user_maximum_in_the_way(&self, framework: NodeId, request: &Quantities) -> Option<Limit> {
        self.passes_user_maximum(framework, request, &self.maximum_of(framework)?.held)
    }

    /// The maximum of the framework's user, if `request` would pass it beside `held`.
    pub(super) fn passes_user_maximum(
        &self,
        framework: NodeId,
        request: &Quantities,
        held: &Quantities,
    ) -> Option<Limit> {
        let mut amounts = self.user_maximum(framework).iter().cloned();
        let (kind, maximum) = amounts.find(|(kind, most)| request.get(kind) > *most - held.get(kind))?;
        let (user, pool) = (self.user_of(framework).clone(), self.pool_path(framework).clone());
        let (held, needed) = (held.get(&kind), request.get(&kind));
        Some(Limit {
            by: Limiter::User(user.clone()),
            why: Waiting::AtUserMaximum { user, pool, kind, held, needed, maximum },
        })
    }
}
