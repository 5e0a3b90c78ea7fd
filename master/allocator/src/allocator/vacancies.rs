//! Finding places for a whole gang in what is free.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::{AgentId, Amount, DemandId, FrameworkId, Kind, Topology};

use super::Allocator;
use super::held_capacity::{Place, tasks_in};
use super::packing::{Budget, Vacancy, could_fit, pack};
use super::units::{DemandUnit, Members};
use crate::index::Step;

/// A gang that has looked at more agents than this in vain rests for so long for each further one. Every task's end
/// would otherwise have it look again.
const FEW_AGENTS: usize = 256;
const REST_PER_AGENT: Duration = Duration::from_micros(50);

impl Allocator {
    /// Places in what is free for as many of the gang's members as are found to fit, and how long to rest if
    /// that is not all.
    pub(super) fn free_places(&mut self, id: FrameworkId, gang: DemandId) -> (Vec<Place>, Duration) {
        let is_plain = self.frameworks[&id].gangs[&gang].topology == Topology::ANY;
        let places = if is_plain { self.place_one_by_one(id, gang) } else { Vec::new() };
        let unit = self.unit(id, gang);
        if is_plain && !unit.is_worth_a_search(&places) {
            return (places, Duration::ZERO);
        }
        let declared = |members: &Members<'_>| &self.frameworks[&id].demands[&Some(members.demand)];
        let preferred =
            Vec::from_iter(unit.members.iter().flat_map(|members| self.preferred(declared(members))));
        let vacancies = self.vacancies(&unit, &preferred);
        let rest = REST_PER_AGENT * vacancies.len().saturating_sub(FEW_AGENTS) as u32;
        let packed = self.pack_tightest_domain(&unit, vacancies, &preferred);
        (std::cmp::max_by_key(places, packed, |places| tasks_in(places)), rest)
    }

    /// Places each member as a task of its own would be, by the placement and the demand's preferences.
    fn place_one_by_one(&mut self, id: FrameworkId, gang: DemandId) -> Vec<Place> {
        let kinds =
            Vec::from_iter(self.unit(id, gang).members.iter().map(|members| (members.demand, members.count)));
        let mut taken = Vec::new();
        for (demand, count) in kinds {
            for _ in 0..count {
                let declared = &self.frameworks[&id].demands[&Some(demand)];
                let Some((agent, request)) = self.agent_for(id, Some(demand), declared) else { break };
                taken.push((agent, demand, self.ledger.set_aside(id, agent, &request)));
                self.reindex(agent);
            }
        }
        let mut places = BTreeMap::new();
        for (agent, demand, resources) in &taken {
            self.ledger.put_back(id, *agent, resources);
            places.entry(*agent).or_insert_with(|| Place::new(*agent)).members.push(*demand);
        }
        for &agent in places.keys() {
            self.reindex(agent);
        }
        places.into_values().collect()
    }

    /// Packs the gang into the domain with the least room that will do; or if none will, into that with the most.
    fn pack_tightest_domain(
        &self,
        unit: &DemandUnit<'_>,
        vacancies: Vec<Vacancy<'_>>,
        preferred: &[AgentId],
    ) -> Vec<Place> {
        let mut domains = self.by_domain(unit, vacancies, |vacancy| vacancy.agent);
        let slots = |domain: &Vec<Vacancy<'_>>| {
            domain.iter().map(|vacancy| vacancy.slots(unit, unit.members[0].resources)).sum::<u64>()
        };
        let has_gpus = |vacancy: &Vacancy<'_>| {
            self.ledger
                .account(vacancy.agent)
                .is_some_and(|account| account.spec.total.get(&Kind::Gpus) > Amount::ZERO)
        };
        // Preferred agents come first in a domain, and those with GPUs last.
        domains.sort_by_cached_key(|domain| {
            let wastes_gpus = unit.total.get(&Kind::Gpus) == Amount::ZERO && has_gpus(&domain[0]);
            (Reverse(preferred.contains(&domain[0].agent)), wastes_gpus, slots(domain))
        });
        let mut budget = Budget::default();
        let hopeful = domains.iter().filter(|domain| could_fit(unit, domain));
        let whole = hopeful
            .map(|domain| pack(unit, domain, &mut budget))
            .find(|places| tasks_in(places) == unit.size());
        let roomiest = || {
            domains.iter().max_by_key(|domain| slots(domain)).map(|domain| pack(unit, domain, &mut budget))
        };
        whole.or_else(roomiest).unwrap_or_default()
    }

    /// The agents that could be offered for some member now: the preferred ones, and then in the placement's order.
    fn vacancies(&self, unit: &DemandUnit<'_>, preferred: &[AgentId]) -> Vec<Vacancy<'_>> {
        let suits = |members: &Members<'_>, agent| {
            let may_offer = |account| {
                self.may_offer((unit.framework, Some(members.demand), agent), members.requirements, account)
            };
            self.account_if_fits(agent, members.requirements).is_some_and(may_offer)
        };
        // A kind of member needs no more agents to choose from than the gang has members.
        let most = if unit.topology.same.is_some() { u64::MAX } else { unit.size() };
        let mut agents = preferred.to_vec();
        for members in &unit.members {
            for index in self.indexes_for(members.requirements.scope.as_ref()) {
                let before = agents.len();
                self.walk(index, self.shapes.get(members.shape), |agent| {
                    agents.extend(suits(members, agent).then_some(agent));
                    if ((agents.len() - before) as u64) < most { Step::NextAgent } else { Step::Stop }
                });
            }
        }
        let mut seen = BTreeSet::new();
        agents
            .retain(|&agent| seen.insert(agent) && unit.members.iter().any(|members| suits(members, agent)));
        let vacancy = |agent| {
            let room = Cow::Borrowed(self.ledger.available(unit.framework, agent)?);
            Some(Vacancy::new(unit, agent, room, |members| suits(members, agent)))
        };
        agents.into_iter().filter_map(vacancy).collect()
    }
}
