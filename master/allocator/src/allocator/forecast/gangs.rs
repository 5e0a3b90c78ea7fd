//! Whether the cluster at its largest could hold a gang, and in which domain it needs the fewest new workers.

use std::collections::BTreeMap;

use tender_protocol::Quantities;

use super::bins::Item;
use super::pending::PendingDemand;
use crate::account::Account;
use crate::amounts::add_tasks;

/// What an account stands for.
#[derive(Clone, Copy)]
pub(super) enum Source {
    /// An agent or a worker that is coming, with room now for so many of the gang's first kind of member.
    InService(u64),
    Draining,
    /// The workers that a group may add, and how many of them the forecast has yet to.
    New(u64, u64),
}

/// The agents and future workers of each domain.
#[derive(Default)]
pub(super) struct Domains<'a>(BTreeMap<&'a str, Vec<(&'a Account, Source)>>);

impl<'a> Domains<'a> {
    pub(super) fn add(&mut self, gang: &PendingDemand<'_>, account: &'a Account, source: Source) {
        let topology = gang.members[0].0.topology;
        let Some(domain) = account.spec.domain(topology) else { return };
        // New workers share their attributes, but not their name.
        let is_by_name =
            topology.same.as_ref().is_some_and(|key| account.spec.attributes.get(key.as_str()).is_none());
        let source = match source {
            Source::New(all, left) if is_by_name => Source::New(all.min(1), left.min(1)),
            source => source,
        };
        self.0.entry(domain).or_default().push((account, source));
    }

    /// Of the domains that could hold the gang, one where workers can make up for what it lacks, and it lacks the least.
    pub(super) fn best_for(&self, gang: &PendingDemand<'_>) -> Option<&'a str> {
        let size: u64 = gang.members.iter().map(|(_, count)| count).sum();
        let shortfall = |agents: &[(&Account, Source)]| {
            let (mut lacking, mut obtainable) = (size, 0u64);
            for &(account, source) in agents {
                let slots = |workers: u64| gang.members[0].0.capacity_of(account).saturating_mul(workers);
                match source {
                    Source::InService(free) => lacking = lacking.saturating_sub(free),
                    Source::Draining => obtainable = obtainable.saturating_add(slots(1)),
                    Source::New(_, left) => obtainable = obtainable.saturating_add(slots(left)),
                }
            }
            (lacking > obtainable, lacking)
        };
        let possible = self.0.iter().filter(|(_, agents)| could_hold(gang, size, agents));
        possible.min_by_key(|(_, agents)| shortfall(agents)).map(|(&domain, _)| domain)
    }
}

fn could_hold(gang: &PendingDemand<'_>, size: u64, agents: &[(&Account, Source)]) -> bool {
    let agents = || {
        agents
            .iter()
            .map(|&(account, source)| (account, if let Source::New(all, _) = source { all } else { 1 }))
    };
    let has_places = |places_on: &dyn Fn(&Account) -> u64, count: u64| {
        let mut places = 0u64;
        agents().any(|(account, many)| {
            places = places.saturating_add(places_on(account).saturating_mul(many));
            places >= count
        })
    };
    let suits_any =
        |account: &Account| gang.members.iter().any(|(item, _)| item.capacity_of(account) > 0).into();
    let (mut needed, mut total) = (Quantities::default(), Quantities::default());
    for (item, count) in &gang.members {
        add_tasks(&mut needed, item.shape.quantities(), *count);
    }
    gang.members
        .iter()
        .all(|&(item, count): &(Item<'_>, u64)| has_places(&|account| item.capacity_of(account), count))
        && (!gang.members[0].0.topology.one_per_agent || has_places(&suits_any, size))
        && agents().any(|(account, many)| {
            add_tasks(&mut total, account.spec.total.quantities(), many);
            total.contains(&needed)
        })
}
