//! Telling a framework that the room is held for another, and with what time limit it could borrow that.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use tender_protocol::{AgentId, FrameworkId, Resources, Time, Waiting};

use super::Allocator;
use super::backfill::SHORT;
use super::contention::Hosts;
use super::held_capacity::HeldCapacity;
use super::units::DemandUnit;
use crate::amounts::{plus, sum};
use crate::shapes::Requirements;

/// The most by which a suggested time limit is below what is lent, which shrinks while the user submits again.
const MOST_MARGIN: Duration = Duration::from_secs(60);

impl Allocator {
    /// All that is held for other frameworks, each with whether it is lent. What preemption has cleared is not.
    fn held_for_others(&self, id: FrameworkId) -> impl Iterator<Item = (&HeldCapacity, bool)> {
        let holds = self.holds.held_capacity().map(|held| (held, true));
        let claims = self.preemptions.claims.iter().map(|held| (held, false));
        holds
            .chain(claims)
            .filter(move |(held, _)| held.is_active && held.framework != id && held.has_gathered())
    }

    /// The hold that keeps a unit out, if the unit would fit but for others' holds.
    pub(super) fn held_from_unit(&self, unit: &DemandUnit<'_>, now: Time) -> Option<Waiting> {
        let all = Vec::from_iter(self.held_for_others(unit.framework));
        if all.is_empty() {
            return None;
        }
        // A gang can have some of its members in room that is simply free.
        let free = if unit.is_gang { Hosts::sample(self.hosts(unit), unit).some } else { Vec::new() };
        let fits_with = |opened: &[&HeldCapacity]| {
            let mut more: BTreeMap<AgentId, Resources> =
                free.iter().map(|&(agent, _)| (agent, Resources::default())).collect();
            for place in opened.iter().flat_map(|held| &held.places) {
                *more.entry(place.agent).or_default() += &place.gathered;
            }
            let with_account = |(agent, more)| Some(((agent, self.ledger.account(agent)?), more));
            self.would_fit(unit, more.into_iter().filter_map(with_account))
        };
        if fits_with(&[]) || !fits_with(&Vec::from_iter(all.iter().map(|&(held, _)| held))) {
            return None;
        }

        // A task borrows from all who lend for as long as it runs, so the last that it needs sets its limit.
        let limit =
            |held, is_lent: bool| (is_lent && !unit.is_driver).then(|| self.limit_to_borrow(held, now));
        let mut ranked = Vec::from_iter(all.into_iter().map(|(held, is_lent)| (limit(held, is_lent), held)));
        ranked.sort_by_key(|&(limit, _)| Reverse(limit));
        let holds = Vec::from_iter(ranked.iter().map(|&(_, held)| held));
        let last = Vec::from_iter(0..holds.len()).partition_point(|&last| !fits_with(&holds[..=last]));
        let &(lends_for, held) = ranked.get(last)?;
        let mut hosts =
            held.places.iter().filter_map(|place| Some((place.agent, self.ledger.account(place.agent)?)));
        let (agent, _) = hosts.find(|&host| self.is_host(unit, host))?;
        self.held_for_another(held, agent, lends_for.filter(|limit| limit.as_secs() > 0))
    }

    /// The hold that keeps an open framework out. Its tasks' time limits are not known, so nothing is lent to it.
    pub(super) fn held_from_open(&self, id: FrameworkId, requirements: &Requirements) -> Option<Waiting> {
        let user = &self.frameworks[&id].spec.user;
        self.held_for_others(id).find_map(|(held, _)| {
            let place = held.places.iter().find(|place| {
                self.ledger.account(place.agent).is_some_and(|account| {
                    account.spec.serves(user)
                        && requirements.fits_when_idle(account)
                        && requirements
                            .is_within(&plus(requirements.available(account).quantities(), place.got()))
                })
            })?;
            self.held_for_another(held, place.agent, None)
        })
    }

    fn limit_to_borrow(&self, held: &HeldCapacity, now: Time) -> Duration {
        match self.expected_start(held.framework, &held.places, now).map(|start| start.since(now)) {
            Some(window) => window - (window / 10).min(MOST_MARGIN),
            None => SHORT,
        }
    }

    fn held_for_another(
        &self,
        held: &HeldCapacity,
        agent: AgentId,
        lends_for: Option<Duration>,
    ) -> Option<Waiting> {
        Some(Waiting::HeldForAnother {
            agent: self.ledger.account(agent)?.spec.name.clone(),
            framework: self.frameworks.get(&held.framework)?.spec.name.clone(),
            held: sum(held.places.iter().map(|place| place.gathered.quantities())),
            lends_for,
        })
    }
}
