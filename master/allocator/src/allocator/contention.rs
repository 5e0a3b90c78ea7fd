//! What stands between a framework and capacity that some agent could give it: who has that, who goes first, and until
//! when.
//!
//! Every waiting framework asks again and again, so only some of the agents and of the rivals are compared. What those
//! do not settle is [`Contention::Unknown`].

use std::borrow::Cow;

use tender_protocol::{Contention, DemandId, FrameworkId, Quantities, Resources, Standing, Time};

use super::held_capacity::tasks_in;
use super::packing::{Budget, Vacancy, pack};
use super::units::{DemandUnit, Host, Members, Strategy};
use super::{Allocator, Query};
use crate::account::Account;
use crate::amounts::{add_tasks, least, minus, reduced, sum, times_within};
use crate::tree::{LineUp, Waiter};

/// How many other frameworks are looked at for one that wants the same.
const MOST_RIVALS: usize = 64;
/// How many agents are looked at, beyond one for each member of a gang.
const SPARE_HOSTS: usize = 64;

/// Some of the agents that could hold a unit's tasks.
pub(super) struct Hosts<'a> {
    pub(super) some: Vec<Host<'a>>,
    are_all: bool,
}

impl<'a> Hosts<'a> {
    pub(super) fn sample(all: impl Iterator<Item = Host<'a>>, unit: &DemandUnit<'_>) -> Self {
        let most = SPARE_HOSTS.saturating_add(unit.size() as usize);
        let some = Vec::from_iter(all.take(most));
        Hosts { are_all: some.len() < most, some }
    }
}

/// Who among some waiting frameworks wants the same as a unit.
enum Rival<'a> {
    First(DemandUnit<'a>),
    Nobody,
    Unknown,
}

impl Query<'_> {
    /// How a framework stands whose demand has found no capacity.
    pub(super) fn standing(&mut self, id: FrameworkId, demand: Option<DemandId>, now: Time) -> Box<Standing> {
        self.0.refresh_shares_for_reader(now);
        if self.known_shares.line_up.is_none() {
            self.0.known_shares.line_up = Some(self.line_up_all(now));
        }
        let framework = &self.frameworks[&id];
        let numbers = |node| (self.tree.held(node).clone(), self.known_shares.shares.share(node).clone());
        let pool = self.tree.pools_above(framework.node).next().expect("a framework is in a pool");
        let mut standing = Standing::new(framework.spec.pool.clone(), numbers(pool), numbers(framework.node));
        if let Some(demand) = demand {
            self.add_contention(&mut standing, &self.unit(id, demand), now);
        }
        Box::new(standing)
    }
}

impl Allocator {
    pub(super) fn waiter(&self, unit: &DemandUnit<'_>) -> Waiter {
        let since = self.frameworks[&unit.framework].demands[&Some(unit.demand)].since;
        Waiter { node: unit.node, next: unit.total.clone(), since }
    }

    /// Whether the agent could hold one of the unit's tasks if it were idle.
    pub(super) fn is_host(&self, unit: &DemandUnit<'_>, (agent, account): Host<'_>) -> bool {
        unit.members.iter().any(|members| self.could_host(members, agent, account))
    }

    pub(super) fn hosts(&self, unit: &DemandUnit<'_>) -> impl Iterator<Item = Host<'_>> {
        self.ledger.accounts().filter(move |&host| self.is_host(unit, host))
    }

    /// Whether the unit would fit on these agents, if each had so much more free.
    pub(super) fn would_fit<'a>(
        &self,
        unit: &DemandUnit<'_>,
        more: impl Iterator<Item = (Host<'a>, Resources)>,
    ) -> bool {
        let scope = unit.members[0].requirements;
        let vacancies = more.map(|((agent, account), more)| {
            let mut room = scope.available(account).clone();
            room += &more;
            let room = reduced(&room, &minus(room.quantities(), scope.capacity(account).quantities()));
            Vacancy::new(unit, agent, Cow::Owned(room), |members| self.could_host(members, agent, account))
        });
        let domains = self.by_domain(unit, vacancies, |vacancy| vacancy.agent);
        let mut budget = Budget::default();
        domains.iter().any(|domain| tasks_in(&pack(unit, domain, &mut budget)) == unit.size())
    }

    /// The framework's first unit that only capacity keeps waiting.
    fn next_unit(&self, id: FrameworkId, now: Time) -> Option<DemandUnit<'_>> {
        self.frameworks.get(&id)?;
        // A hold counts against the limits, and so would seem to be in its own unit's way.
        let is_held = |unit: &DemandUnit<'_>| {
            self.holds.get(id, unit.demand).is_some_and(|hold| hold.capacity.is_active)
        };
        self.waiting_units(id, now)
            .find(|unit| is_held(unit) || self.tree.limit_in_the_way(unit.node, &unit.total).is_none())
    }

    fn line_up_all(&self, now: Time) -> LineUp {
        let units = self.unsatisfied.iter().filter_map(|&id| self.next_unit(id, now));
        self.tree.line_up(&Vec::from_iter(units.map(|unit| self.waiter(&unit))))
    }

    fn add_contention(&self, standing: &mut Standing, unit: &DemandUnit<'_>, now: Time) {
        let name = |id| self.frameworks.get(&id).map(|framework| framework.spec.name.clone());
        let mut rest = self.hosts(unit);
        let hosts = Hosts::sample(rest.by_ref(), unit);
        let occupant = hosts.some.iter().copied().chain(rest).find_map(|host| self.occupant(unit, host));
        standing.occupant = occupant.and_then(name);
        standing.contention = if let Some(other) = self.offeree(unit, &hosts).and_then(name) {
            Contention::Offered(other)
        } else if occupant.is_none() && !self.tree.held(unit.node).is_empty() {
            Contention::OwnTasks
        } else {
            self.place_in_line(unit, &hosts, now).unwrap_or_default()
        };
        // The line goes by present holdings. Where minimums leave no share, an occupant gets ahead whenever its task ends.
        if standing.contention == Contention::Next
            && least(&standing.share, &unit.total).is_empty()
            && matches!(self.rival(unit, &hosts, occupant.as_slice(), now), Rival::First(_))
        {
            standing.contention = Contention::Unknown;
        }
        // Whoever is ahead takes even the room that is held.
        if !matches!(standing.contention, Contention::Behind { .. }) {
            let start = self.latest_start(unit, &hosts, now).filter(|_| !self.has_limited_rival(unit, now));
            standing.starts_in = start.map(|start| start.since(now));
        }
        if standing.contention != Contention::OwnTasks {
            let pools = self.tree.pools_above(unit.node).map(|pool| self.tree.pool_path(pool));
            standing.preempts_in = pools.filter_map(|pool| self.preemptions.due_in(pool, now)).min();
        }
    }

    /// Whether another framework waits at a limit. It may get ahead of the unit as soon as its own tasks end.
    fn has_limited_rival(&self, unit: &DemandUnit<'_>, now: Time) -> bool {
        let others = self.unsatisfied.iter().filter(|&&id| id != unit.framework);
        others
            .flat_map(|&id| self.waiting_units(id, now))
            .any(|other| self.tree.limit_in_the_way(other.node, &other.total).is_some())
    }

    /// Another framework that has something on the agent of which the unit is short there.
    fn occupant(&self, unit: &DemandUnit<'_>, (agent, account): Host<'_>) -> Option<FrameworkId> {
        let members = unit.members.iter().filter(|members| self.could_host(members, agent, account));
        let short = sum(&Vec::from_iter(members.map(|members| shortfall(members, account))));
        let offered = self.ledger.offers_on(agent).map(|offer| (&offer.framework, &offer.resources));
        let mut all = account.used.iter().chain(&account.set_aside).chain(offered);
        all.find(|(id, held)| **id != unit.framework && !least(held.quantities(), &short).is_empty())
            .map(|(id, _)| *id)
    }

    /// Another framework with an open offer, if the unit would fit but for such offers.
    fn offeree(&self, unit: &DemandUnit<'_>, hosts: &Hosts<'_>) -> Option<FrameworkId> {
        let offers = |agent| self.ledger.offers_on(agent).filter(|offer| offer.framework != unit.framework);
        let first = hosts.some.iter().find_map(|&(agent, _)| offers(agent).next())?;
        let offered = |agent| self.ledger.freed_by_offers(offers(agent));
        self.would_fit(unit, hosts.some.iter().map(|&host| (host, offered(host.0))))
            .then_some(first.framework)
    }

    /// The frameworks that wait ahead of this one, and those behind it.
    fn line_around(&self, id: FrameworkId) -> Option<(&[FrameworkId], &[FrameworkId])> {
        let line = &self.known_shares.line_up.as_ref()?.frameworks;
        let place = line.iter().position(|&other| other == id)?;
        Some((&line[..place], &line[place + 1..]))
    }

    fn place_in_line(&self, unit: &DemandUnit<'_>, hosts: &Hosts<'_>, now: Time) -> Option<Contention> {
        let (ahead, _) = self.line_around(unit.framework)?;
        let rival = match self.rival(unit, hosts, ahead, now) {
            Rival::First(rival) => rival,
            Rival::Nobody => return Some(Contention::Next),
            Rival::Unknown => return None,
        };
        let (pool, why) = self.tree.precedence(self.known_shares.line_up.as_ref()?, rival.node, unit.node)?;
        let spec = &self.frameworks[&rival.framework].spec;
        Some(Contention::Behind {
            framework: rival.framework,
            name: spec.name.clone(),
            user: spec.user.clone(),
            within: pool.map(|pool| self.tree.pool_path(pool).clone()),
            why,
        })
    }

    /// The first of `others` that waits for one of the unit's resources, on an agent that could hold either.
    fn rival(
        &self,
        unit: &DemandUnit<'_>,
        hosts: &Hosts<'_>,
        others: &[FrameworkId],
        now: Time,
    ) -> Rival<'_> {
        let mut is_settled = others.len() <= MOST_RIVALS;
        for other in others.iter().take(MOST_RIVALS).filter_map(|&id| self.next_unit(id, now)) {
            if least(&unit.total, &other.total).is_empty() {
                continue;
            }
            if hosts.some.iter().any(|&host| self.is_host(&other, host)) {
                return Rival::First(other);
            }
            is_settled &= hosts.are_all;
        }
        if is_settled { Rival::Nobody } else { Rival::Unknown }
    }

    /// When the unit is sure to have room. That takes a hold or the absence of rivals, as one that is behind can
    /// otherwise take each part that is freed, or come to be ahead as its own tasks end.
    fn latest_start(&self, unit: &DemandUnit<'_>, hosts: &Hosts<'_>, now: Time) -> Option<Time> {
        let id = unit.framework;
        let hold = self.holds.get(id, unit.demand).map(|hold| &hold.capacity);
        if let Some(held) = hold.filter(|held| held.is_active && tasks_in(&held.places) == unit.size()) {
            return self.expected_start(id, &held.places, now);
        }
        // A plan looks at every agent, so it comes after all that can rule it out.
        if hosts.some.iter().all(|(_, account)| account.ends.is_empty()) {
            return None;
        }
        let (ahead, behind) = self.line_around(id)?;
        if ![ahead, behind].iter().all(|others| matches!(self.rival(unit, hosts, others, now), Rival::Nobody))
        {
            return None;
        }
        self.expected_start(id, &self.plan_whole(unit, Strategy::Earliest(now), |_| true)?, now)
    }
}

/// What the agent lacks for one more of these tasks than fit there now.
fn shortfall(members: &Members<'_>, account: &Account) -> Quantities {
    let shape = members.resources.quantities();
    let gathered = account.set_aside.get(&members.framework).map(|held| held.quantities());
    let room = sum(gathered.into_iter().chain([members.requirements.available(account).quantities()]));
    let fitting = times_within(shape, &room);
    if fitting >= members.count {
        // The amounts are there, so it lacks some very port or device, which anybody's task could have.
        return shape.clone();
    }
    let mut wanted = Quantities::default();
    add_tasks(&mut wanted, shape, fitting + 1);
    minus(&wanted, &room)
}
