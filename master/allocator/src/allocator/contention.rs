//! What stands between a framework and capacity that some agent could give it: who goes first, and until when.

use tender_protocol::{Contention, DemandId, FrameworkId, Standing, Time};

use super::units::{DemandUnit, Strategy};
use super::{Allocator, Query};
use crate::amounts::{least, minus};
use crate::tree::{LineUp, Waiter};

/// How many of the frameworks ahead are looked at for one that wants the same.
const MOST_RIVALS: usize = 64;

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
        if let Some(unit) = demand.map(|demand| self.unit(id, demand)) {
            standing.contention = self.contention(&unit, now);
            if standing.contention.is_first() {
                let places = self.plan_whole(&unit, Strategy::Earliest(now), |_| true).unwrap_or_default();
                standing.starts_in = self.expected_start(id, &places, now).map(|start| start.since(now));
            }
        }
        let pools = self.tree.pools_above(framework.node).map(|pool| self.tree.pool_path(pool));
        standing.preempts_in = pools.filter_map(|pool| self.preemptions.due_in(pool, now)).min();
        Box::new(standing)
    }
}

impl Allocator {
    pub(super) fn waiter(&self, unit: &DemandUnit<'_>) -> Waiter {
        let since = self.frameworks[&unit.framework].demands[&Some(unit.demand)].since;
        Waiter { node: unit.node, next: unit.total.clone(), since }
    }

    /// The framework's first unit that only capacity keeps waiting.
    fn next_unit(&self, id: FrameworkId, now: Time) -> Option<DemandUnit<'_>> {
        self.frameworks.get(&id)?;
        self.waiting_units(id, now).find(|unit| self.tree.limit_in_the_way(unit.node, &unit.total).is_none())
    }

    fn line_up_all(&self, now: Time) -> LineUp {
        let units = self.unsatisfied.iter().filter_map(|&id| self.next_unit(id, now));
        self.tree.line_up(&Vec::from_iter(units.map(|unit| self.waiter(&unit))))
    }

    fn contention(&self, unit: &DemandUnit<'_>, now: Time) -> Contention {
        if self.is_kept_out_only_by_itself(unit) {
            return Contention::OwnTasks;
        }
        let Some(line_up) = &self.known_shares.line_up else { return Contention::Unknown };
        let Some(place) = line_up.frameworks.iter().position(|&id| id == unit.framework) else {
            return Contention::Unknown;
        };
        let mut ahead =
            line_up.frameworks[..place].iter().take(MOST_RIVALS).filter_map(|&id| self.next_unit(id, now));
        let Some(rival) = ahead.find(|rival| self.contend(unit, rival)) else {
            return if place > MOST_RIVALS { Contention::Unknown } else { Contention::Next };
        };
        let Some((pool, why)) = self.tree.precedence(line_up, rival.node, unit.node) else {
            return Contention::Unknown;
        };
        let spec = &self.frameworks[&rival.framework].spec;
        let within = pool.map(|pool| self.tree.pool_path(pool).clone());
        Contention::Behind {
            framework: rival.framework,
            name: spec.name.clone(),
            user: spec.user.clone(),
            within,
            why,
        }
    }

    /// Whether no other framework holds anything that the unit needs, on the agents that could hold its tasks.
    fn is_kept_out_only_by_itself(&self, unit: &DemandUnit<'_>) -> bool {
        let mut hosts = self.ledger.accounts().filter(|&(agent, account)| {
            unit.members.iter().any(|members| self.could_host(members, agent, account))
        });
        hosts.all(|(agent, account)| {
            let offered = self.ledger.offers_on(agent).map(|offer| (&offer.framework, &offer.resources));
            let mut others = account
                .used
                .iter()
                .chain(&account.set_aside)
                .chain(offered)
                .filter(|(id, _)| **id != unit.framework);
            // A driver beside the framework's own tasks holds a little memory, which is not what is short.
            let idle = unit.members[0].requirements.available(account).quantities();
            let short = minus(&unit.total, idle);
            others.all(|(_, held)| least(held.quantities(), &short).is_empty())
        })
    }

    /// Whether some agent could hold tasks of both units, which need one of the same resources.
    fn contend(&self, one: &DemandUnit<'_>, other: &DemandUnit<'_>) -> bool {
        let hosts = |unit: &DemandUnit<'_>, agent, account| {
            unit.members.iter().any(|members| self.could_host(members, agent, account))
        };
        !least(&one.total, &other.total).is_empty()
            && self
                .ledger
                .accounts()
                .any(|(agent, account)| hosts(one, agent, account) && hosts(other, agent, account))
    }
}
