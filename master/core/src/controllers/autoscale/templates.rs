//! What a new worker would be.

use tender_allocator::{AgentSpec, Reservations};
use tender_policy::autoscale::Declaration;
use tender_protocol::messages::autoscale::Group;
use tender_protocol::{
    AgentId, Amount, Attributes, Constraint, ContainerSupport, Demand, Kind, Name, Offering, Quantities,
    Resources, Version,
};

use super::Autoscaler;
use super::provider::UNKNOWN;
use crate::cluster::View;
use crate::state::Model;

/// What a worker has said that it can run.
pub(crate) struct SeenWorker {
    pub(crate) agent: AgentId,
    pub(crate) version: Version,
    pub(crate) containers: ContainerSupport,
}

impl Autoscaler {
    /// What a new worker of the group is told to offer.
    pub(super) fn declaration(&self, group: Group) -> Declaration {
        let of_policy = self.policy.as_ref().map(|policy| policy.group(group).declaration.clone());
        let mut declaration = of_policy.unwrap_or_default();
        if declaration.resources.is_empty() {
            declaration.resources.clone_from(&self.provisioning.resources);
        }
        declaration
    }

    /// The last worker of the group to have joined, if it was declared as a new one would be.
    fn model<'a>(&self, view: &View<'a>, group: Group) -> Option<&'a Model> {
        let model = view.registry.workers.models[group as usize].as_ref();
        model.filter(|model| model.declaration == self.declaration(group).digest())
    }

    /// What a new worker of the group is expected to be. What was seen counts for more than what was declared, or
    /// workers that fall short would be added for ever.
    pub(super) fn template(&self, view: &View<'_>, group: Group) -> Option<AgentSpec> {
        let declaration = Some(self.declaration(group)).filter(|_| self.bounds(group).1 > 0)?;
        let (Offering { total, reserved }, attributes, only_user) = match self.model(view, group) {
            Some(Model { info, overrules: true, .. }) => {
                let offering = Offering { total: info.total.clone(), reserved: info.reserved.clone() };
                (offering, info.attributes.clone(), info.only_user.clone())
            }
            own => {
                let are_alike = self.declaration(Group::Primary).resources == declaration.resources;
                let like = own.or(self.model(view, Group::Primary).filter(|_| are_alike));
                let detected = like.map_or(&self.provisioning.detected, |model| &model.info.total);
                (Offering::new(detected.clone(), &declaration.resources).ok()?, declaration.attributes, None)
            }
        };
        let mut reservations = Reservations::default();
        for (pool, resources) in reserved {
            reservations.add(pool, resources);
        }
        let seen = self.latest_seen[group as usize].as_ref();
        Some(AgentSpec {
            name: view.registry.workers.new_name(0),
            total,
            attributes,
            only_user,
            version: seen.map_or(Version::NEWEST, |seen| seen.version),
            containers: seen.map_or_else(ContainerSupport::unlimited, |seen| seen.containers.clone()),
            reservations,
        })
    }

    /// Notes what an agent can run if it is a worker, since the provider is expected to go on starting such workers.
    pub(crate) fn note_worker(&mut self, view: &View<'_>, seen: SeenWorker) {
        if let Some((_, worker)) = view.registry.worker_on(seen.agent) {
            let latest = &mut self.latest_seen[worker.group as usize];
            *latest = latest.take().filter(|other| other.agent > seen.agent).or(Some(seen));
        }
    }

    /// The size of a new worker of the group, as far as it is known.
    pub(super) fn worker_size(&self, view: &View<'_>, group: Group) -> Quantities {
        let total = self.template(view, group).map(|template| template.total).unwrap_or_default();
        total.quantities().iter().filter(|(kind, amount)| *amount < UNKNOWN && *kind != Kind::Ports).collect()
    }

    /// Why a new worker of the group may not be what an operator expects.
    pub(super) fn template_warning(&self, view: &View<'_>, group: Group) -> Option<String> {
        let (template, declaration) = (self.template(view, group)?, self.declaration(group));
        if [Kind::Cpus, Kind::Mem].iter().any(|kind| template.total.get(kind) >= UNKNOWN) {
            return Some(format!(
                "a {group} worker's CPUs or memory are unknown until one joins, unless they are declared"
            ));
        }
        if template.version < view.registry.version() {
            return Some(format!(
                "the last {group} worker ran an older release than the masters; the autoscaler assumes the same of new workers until the policy is applied again"
            ));
        }
        let declared = declaration.resources.parse::<Offering>().ok()?.total;
        let has_attributes =
            declaration.attributes.iter().all(|(key, value)| template.attributes.get(key) == Some(value));
        (!(template.total.contains(&declared) && has_attributes)).then(|| format!(
            "the last {group} worker joined with less than was declared; the autoscaler assumes the same of new workers until the policy is applied again"
        ))
    }

    /// The cluster at its largest.
    pub(super) fn potential(&self, view: &View<'_>) -> Quantities {
        let mut potential = Quantities::default();
        if !self.acts() || self.policy.is_none() {
            return potential;
        }
        let is_fixed = |id: AgentId| view.registry.worker_on(id).is_none() && view.agents[&id].is_in_ledger;
        let fixed = view.registry.agents.iter().filter(|&(&id, agent)| agent.drain.is_none() && is_fixed(id));
        for (_, agent) in fixed {
            potential += agent.info.total.quantities();
        }
        for group in Group::ALL {
            let Some(template) = self.template(view, group) else { continue };
            for (kind, each) in template.total.quantities().iter() {
                let so_far = potential.get(&kind);
                let all = match so_far {
                    _ if each < UNKNOWN => so_far + Amount::from_milli(each.milli() * self.bounds(group).1),
                    // A part of nothing would keep out the worker that is to show the size.
                    Amount::ZERO => UNKNOWN,
                    _ => so_far,
                };
                potential.set(kind, all);
            }
        }
        potential
    }

    /// Keeps a driver off the secondaries, unless it says itself what it thinks of them or has no other home.
    pub(crate) fn off_secondaries(&self, view: &View<'_>, demand: Demand) -> Demand {
        let (rule, workers) = (Constraint::not_preemptible(), &view.registry.workers);
        let may_meet_one = self.bounds(Group::Secondary).1 > 0
            || workers.by_name.values().any(|worker| worker.group == Group::Secondary);
        if !may_meet_one || demand.constraints.iter().any(|own| own.key() == rule.key()) {
            return demand;
        }
        let mut strict = demand.clone();
        strict.constraints.push(rule);
        let suits = |name: &Name, total: &Resources, attributes: &Attributes| {
            total.quantities().contains(strict.shape.quantities())
                && strict.constraints.iter().all(|rule| rule.admits(name, attributes))
        };
        let mut agents =
            view.registry.agents.values().filter(|agent| agent.lost.is_none() && agent.drain.is_none());
        let primary = self.template(view, Group::Primary);
        let has_other_home = primary.is_some_and(|new| suits(&new.name, &new.total, &new.attributes))
            || agents.any(|agent| suits(&agent.info.name, &agent.info.total, &agent.info.attributes));
        if has_other_home && strict.check().is_ok() { strict } else { demand }
    }
}
