//! The part of a cluster that drivers may hold, and its division among users.
//!
//! While there is room anybody's driver gets a place. Once there is none, a user below an even share is let in
//! anyway. When that too has reached its bound, the idle drivers of users above theirs give their places up.

use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::{Amount, FrameworkId, Kind, PoolPath, Quantities, User, Waiting};

use crate::cluster::View;

/// The multiple of their part that drivers may hold, however many users there are. A lone driver can be larger.
const MOST_OVERSHOOT: u64 = 2;

/// A pool with those below it, or the cluster.
type Scope = Option<PoolPath>;

/// Names the limit on one resource in one scope.
pub(super) type Limit = (Scope, Kind);

struct Place {
    pool: PoolPath,
    user: User,
    amounts: Quantities,
}

/// What drivers hold in one scope.
#[derive(Default)]
struct Holdings {
    all: Quantities,
    by_user: BTreeMap<User, Quantities>,
}

/// The drivers that have a place.
#[derive(Default)]
pub(super) struct Places {
    each: BTreeMap<FrameworkId, Place>,
    held: BTreeMap<Scope, Holdings>,
}

/// The most that drivers may hold of one resource in one scope, with what they do hold.
struct Part {
    pool: Scope,
    kind: Kind,
    limit: Amount,
    /// What all other drivers hold, and of that the same user's.
    held: Amount,
    held_by_user: Amount,
    /// `held`, without what any one user has beyond the limit. Only a driver that came first can be so large.
    held_within_limit: Amount,
    /// Whether there is no other driver in the scope.
    is_alone: bool,
    /// The limit divided among the users, this one included.
    even_share: Amount,
}

impl Part {
    fn is_within_share(&self, needed: Amount) -> bool {
        self.held_by_user == Amount::ZERO || self.held_by_user + needed <= self.even_share
    }

    fn admits(&self, needed: Amount) -> bool {
        let fits = if self.is_within_share(needed) {
            (self.held_within_limit + needed).milli() <= MOST_OVERSHOOT * self.limit.milli()
        } else {
            self.held + needed <= self.limit
        };
        // Where there is no other, one is let in whatever its size.
        needed == Amount::ZERO || self.is_alone || fits
    }

    fn owes(&self, needed: Amount) -> bool {
        self.is_within_share(needed) && needed.milli() <= MOST_OVERSHOOT * self.limit.milli()
    }

    fn is_overdrawn_by(&self, held: Amount) -> bool {
        self.held + held > self.limit
            && self.held_by_user > Amount::ZERO
            && self.held_by_user + held > self.even_share
    }
}

impl Places {
    pub(super) fn of(&self, id: FrameworkId) -> Option<&Quantities> {
        self.each.get(&id).map(|place| &place.amounts)
    }

    /// The frameworks with places, the newest first.
    pub(super) fn holders(&self) -> impl Iterator<Item = FrameworkId> {
        self.each.keys().rev().copied()
    }

    pub(super) fn add(&mut self, id: FrameworkId, pool: PoolPath, user: User, amounts: Quantities) {
        let place = Place { pool, user, amounts };
        self.change_held(&place, |held| *held += &place.amounts);
        self.each.insert(id, place);
    }

    pub(super) fn remove(&mut self, id: FrameworkId) {
        if let Some(place) = self.each.remove(&id) {
            self.change_held(&place, |held| *held -= &place.amounts);
        }
    }

    fn change_held(&mut self, Place { pool, user, .. }: &Place, change: impl Fn(&mut Quantities)) {
        for scope in pool.lineage().map(Some).chain([None]) {
            let mut holdings = self.held.remove(&scope).unwrap_or_default();
            let mut of_user = holdings.by_user.remove(user).unwrap_or_default();
            change(&mut holdings.all);
            change(&mut of_user);
            if !of_user.is_empty() {
                holdings.by_user.insert(user.clone(), of_user);
            }
            if !holdings.all.is_empty() {
                self.held.insert(scope, holdings);
            }
        }
    }

    /// The limit that keeps the framework's driver from a place of this size, if any does.
    pub(super) fn limit_on(&self, view: &View<'_>, id: FrameworkId, needed: &Quantities) -> Option<Waiting> {
        let part = self.parts(view, id).into_iter().find(|part| !part.admits(needed.get(&part.kind)))?;
        Some(Waiting::DriverLimit { pool: part.pool, kind: part.kind, held: part.held, limit: part.limit })
    }

    /// The limits under which the framework's driver is owed room: a place of this size would keep its user within an
    /// even share, and would fit if others gave way.
    pub(super) fn owed_under(&self, view: &View<'_>, id: FrameworkId, needed: &Quantities) -> Vec<Limit> {
        let mut full = self.parts(view, id);
        full.retain(|part| !part.admits(needed.get(&part.kind)));
        if !full.iter().all(|part| part.owes(needed.get(&part.kind))) {
            return Vec::new();
        }
        full.into_iter().map(|part| (part.pool, part.kind)).collect()
    }

    /// Whether drivers hold more than one of these limits allows, and this one is beyond its user's even share of that.
    pub(super) fn is_in_excess(&self, view: &View<'_>, id: FrameworkId, limits: &BTreeSet<Limit>) -> bool {
        let Some(amounts) = self.of(id) else { return false };
        let is_overdrawn = |part: &Part| {
            amounts.get(&part.kind) > Amount::ZERO && part.is_overdrawn_by(amounts.get(&part.kind))
        };
        self.parts(view, id)
            .into_iter()
            .filter(is_overdrawn)
            .any(|part| limits.contains(&(part.pool, part.kind)))
    }

    /// Each limit that applies to the framework's driver: those of its pools' maximums, the cluster and its user's.
    fn parts(&self, view: &View<'_>, id: FrameworkId) -> Vec<Part> {
        let (user, total) = (&view.registry.frameworks[&id].user, view.allocator.largest_total());
        let of_pools =
            view.allocator.maximums_above(id).map(|(pool, max)| (Some(pool.clone()), max.to_vec(), false));
        let others =
            [(None, total.iter().collect(), false), (None, view.allocator.user_maximum(id).to_vec(), true)];
        let mut parts = Vec::new();
        for (pool, whole, is_users_own) in of_pools.chain(others).filter(|(_, whole, _)| !whole.is_empty()) {
            let Some(holdings) = self.held.get(&pool) else { continue };
            let limits = view.policy.max_drivers(&whole.iter().cloned().collect(), &total);
            let of_user = holdings.by_user.get(user);
            let users =
                if is_users_own { 1 } else { holdings.by_user.len() as u64 + u64::from(of_user.is_none()) };
            let nothing = Quantities::default();
            let in_scope = if is_users_own { of_user.unwrap_or(&nothing) } else { &holdings.all };
            let is_alone = in_scope == self.of(id).unwrap_or(&nothing);
            for (kind, _) in whole {
                let without_own = |held: Option<&Quantities>| {
                    let amount = |amounts: Option<&Quantities>| {
                        amounts.map_or(Amount::ZERO, |amounts| amounts.get(&kind))
                    };
                    amount(held) - amount(self.of(id))
                };
                let (held_by_user, limit) = (without_own(of_user), limits.get(&kind));
                let held = if is_users_own { held_by_user } else { without_own(Some(&holdings.all)) };
                let even_share = Amount::from_milli(limit.milli() / users);
                let others = holdings
                    .by_user
                    .iter()
                    .filter(|(other, _)| *other != user && !is_users_own && held > limit);
                let held_within_limit =
                    others.fold(held, |held, (_, theirs)| held - (theirs.get(&kind) - limit));
                parts.push(Part {
                    pool: pool.clone(),
                    kind,
                    limit,
                    held,
                    held_by_user,
                    held_within_limit,
                    is_alone,
                    even_share,
                });
            }
        }
        parts
    }
}
