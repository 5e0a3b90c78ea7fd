//! Whether the cluster at its largest could hold a gang, and in which domain it needs the fewest new workers.

use std::collections::BTreeMap;

use tender_protocol::Quantities;

use super::bins::{Bin, Item};
use super::pending::PendingDemand;
use crate::account::Account;
use crate::amounts::add_tasks;

/// What an account stands for.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    /// An agent, or a worker that is coming.
    InService(&'a Bin<'a>),
    Draining,
    /// The workers that a group may add, and how many of them the forecast has yet to.
    New(u64, u64),
}

/// An agent or a group's future workers.
pub(super) type Supplier<'a, 'b> = (&'a Account, Source<'b>);

/// Whether the suppliers could hold the gang, within one domain if it needs that.
pub(super) fn could_hold<'a, 'b>(
    gang: &PendingDemand<'_>,
    all: impl Iterator<Item = Supplier<'a, 'b>> + Clone,
) -> bool {
    match gang.topology().same {
        None => could_hold_together(gang, all),
        Some(_) => {
            domains(gang, all).values().any(|domain| could_hold_together(gang, domain.iter().copied()))
        }
    }
}

/// Of the domains that could hold the gang, one where workers can make up for what it lacks, and it lacks the least.
pub(super) fn best_domain<'a, 'b>(
    gang: &PendingDemand<'_>,
    all: impl Iterator<Item = Supplier<'a, 'b>>,
) -> Option<&'a str> {
    let (hardest, _) = gang.members[0];
    let shortfall = |domain: &[Supplier<'_, '_>]| {
        let (mut lacking, mut obtainable) = (gang.size(), 0u64);
        for &(account, source) in domain {
            let slots = |workers: u64| hardest.capacity_of(account).saturating_mul(workers);
            match source {
                Source::InService(bin) => lacking = lacking.saturating_sub(bin.free_slots(hardest)),
                Source::Draining => obtainable = obtainable.saturating_add(slots(1)),
                Source::New(_, left) => obtainable = obtainable.saturating_add(slots(left)),
            }
        }
        (lacking > obtainable, lacking)
    };
    let possible = domains(gang, all)
        .into_iter()
        .filter(|(_, domain)| could_hold_together(gang, domain.iter().copied()));
    possible.min_by_key(|(_, domain)| shortfall(domain)).map(|(value, _)| value)
}

fn domains<'a, 'b>(
    gang: &PendingDemand<'_>,
    all: impl Iterator<Item = Supplier<'a, 'b>>,
) -> BTreeMap<&'a str, Vec<Supplier<'a, 'b>>> {
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    for (account, source) in all {
        let Some(value) = account.spec.domain(gang.topology()) else { continue };
        let source = match source {
            // New workers share their attributes, but not their name.
            Source::New(all, left) if value == account.spec.name.as_str() => {
                Source::New(all.min(1), left.min(1))
            }
            source => source,
        };
        domains.entry(value).or_default().push((account, source));
    }
    domains
}

fn could_hold_together<'a, 'b>(
    gang: &PendingDemand<'_>,
    all: impl Iterator<Item = Supplier<'a, 'b>> + Clone,
) -> bool {
    let agents = || {
        all.clone().map(|(account, source)| (account, if let Source::New(all, _) = source { all } else { 1 }))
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
        && (!gang.topology().one_per_agent || has_places(&suits_any, gang.size()))
        && agents().any(|(account, many)| {
            add_tasks(&mut total, account.spec.total.quantities(), many);
            total.contains(&needed)
        })
}
