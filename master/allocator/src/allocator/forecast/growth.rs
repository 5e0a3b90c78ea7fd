//! Finding capacity for pending tasks: on the agents that there are, on draining workers, and then on new ones.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use tender_protocol::Waiting;
use tender_protocol::messages::autoscale::Group;

use super::bins::{Bin, Bins, Item};
use super::gangs::{self, Source, Supplier};
use super::pending::PendingDemand;
use super::{Forecast, WorkerGroup};
use crate::account::Account;
use crate::amounts::{largest_fraction, least};
use crate::policy::Ratio;

/// A group that can have workers.
pub(super) struct Supply<'a> {
    pub(super) group: Group,
    pub(super) settings: &'a WorkerGroup,
    /// The account of a new worker.
    pub(super) template: Account,
}

/// The bins of one forecast, as workers are added to them.
pub(super) struct Growth<'a> {
    supplies: &'a [Supply<'a>],
    bins: Bins<'a>,
    /// How many of the first bins are agents that are in service.
    present: usize,
    draining: Vec<Bin<'a>>,
    /// How many workers this forecast has added to each group.
    added: [u64; 2],
    /// The workers that this forecast has added, each with the index of its bin, the most urgent first.
    additions: Vec<(usize, Group)>,
}

impl<'a> Growth<'a> {
    pub(super) fn new(supplies: &'a [Supply<'a>], bins: Bins<'a>, mut draining: Vec<Bin<'a>>) -> Self {
        // They are taken back from the end, and the busiest have the most to lose.
        draining.sort_by(|one, other| one.used.cmp(&other.used));
        let present = bins.all.partition_point(|bin| bin.agent.is_some());
        Growth { supplies, bins, present, draining, added: [0; 2], additions: Vec::new() }
    }

    /// Packs the demands, and returns the bins with the new ones at the end.
    pub(super) fn meet(mut self, demands: &[PendingDemand<'_>], forecast: &mut Forecast) -> Vec<Bin<'a>> {
        let members = demands.iter().flat_map(|demand| &demand.members);
        let shapes = members.map(|(item, _)| item.shape.quantities().clone());
        self.bins.pass_over_below(&shapes.reduce(|one, other| least(&one, &other)).unwrap_or_default());
        for demand in demands {
            self.make_room(demand, forecast);
        }
        forecast.additions = self.additions.iter().map(|&(_, group)| group).collect();
        self.bins.all
    }

    fn templates(&self) -> impl Iterator<Item = &Account> {
        self.supplies.iter().map(|supply| &supply.template)
    }

    /// How many more workers the group may start, beside those that this forecast has added.
    fn still_addable(&self, supply: &Supply<'_>) -> u64 {
        supply.settings.addable - self.added[supply.group as usize]
    }

    /// How much of a worker one task fills.
    pub(super) fn size_of(&self, item: Item<'_>) -> Option<Ratio> {
        let shape = item.shape.quantities();
        self.templates().map(|worker| largest_fraction(shape, worker.spec.total.quantities(), shape)).min()
    }

    /// The groups whose new workers could hold such a task.
    pub(super) fn suiting(&self, item: Item<'_>) -> impl Iterator<Item = &Supply<'a>> {
        self.supplies.iter().filter(move |supply| item.capacity_of(&supply.template) > 0)
    }

    /// Whether a worker could hold such a task. A gang must fit whole in the cluster at its largest.
    pub(super) fn could_hold(&self, demand: &PendingDemand<'_>) -> bool {
        let workers = || self.templates().chain(self.draining.iter().map(|bin| bin.account));
        let suits_a_worker =
            |&(item, _): &(Item<'_>, u64)| workers().any(|worker| item.capacity_of(worker) > 0);
        demand.members.iter().any(suits_a_worker)
            && (!demand.is_gang || gangs::could_hold(demand, self.suppliers()))
    }

    /// All that the cluster could come to have.
    fn suppliers(&self) -> impl Iterator<Item = Supplier<'a, '_>> + Clone {
        let new = |supply: &'a Supply<'a>| {
            (&supply.template, Source::New(supply.settings.addable, self.still_addable(supply)))
        };
        let in_service = self.bins.all.iter().map(|bin| (bin.account, Source::InService(bin)));
        self.supplies
            .iter()
            .map(new)
            .chain(in_service)
            .chain(self.draining.iter().map(|bin| (bin.account, Source::Draining)))
    }

    /// Packs one demand, adding workers as far as the maximums allow, and counts those that are lacking.
    fn make_room(&mut self, demand: &PendingDemand<'_>, forecast: &mut Forecast) {
        let mut domain = None;
        if demand.topology().same.is_some() && !self.bins.is_exhausted() {
            self.bins.count_a_look_at_each();
            domain = gangs::best_domain(demand, self.suppliers());
        }
        for &(item, count) in &demand.members {
            let item = Item { domain, ..item };
            let mut left = self.bins.fill(item, count, |_| true);
            // New workers would stand idle until other tasks had made room for the rest of the gang.
            let is_futile = demand.is_gang && left > self.obtainable_slots(item);
            while left > 0 && !is_futile && !self.bins.is_exhausted() {
                let Some((mut bin, places)) = self.next_bin(item, forecast) else { break };
                bin.fill(item, left);
                left -= places.min(left);
                self.bins.push(bin);
            }
            // Workers that others have filled here are shared out by the policy when they come.
            let may_grow = |supply: &Supply<'_>| supply.settings.addable + supply.settings.starting > 0;
            let has_prospect = self.bins.filled.iter().any(|&bin| bin >= self.present)
                || (left > 0 && self.suiting(item).any(may_grow));
            if has_prospect && !is_futile {
                forecast.prospects.insert(demand.framework, Waiting::ForWorkers);
            } else if left > 0
                && let Some(most) =
                    self.suiting(item).map(|it| it.settings.maximum).reduce(u64::saturating_add)
            {
                forecast.capped.insert(demand.framework, most);
            }
            let most = |could_grow: bool| {
                let supplies =
                    self.supplies.iter().filter(|supply| !could_grow || supply.settings.addable > 0);
                supplies.map(|supply| item.capacity_of(&supply.template)).max().filter(|&most| most > 0)
            };
            let (tally, most) = match most(true).filter(|_| !is_futile) {
                Some(most) => (&mut forecast.lacking, Some(most)),
                None => (&mut forecast.out_of_reach, most(false)),
            };
            *tally = tally.saturating_add(most.map_or(0, |most| left.div_ceil(most)));
        }
        let filled = std::mem::take(&mut self.bins.filled);
        if demand.is_gang && forecast.for_gang == 0 {
            forecast.for_gang = self.bring_forward(&filled);
        }
    }

    /// Makes the additions among these bins the most urgent, and says how many they are.
    fn bring_forward(&mut self, bins: &[usize]) -> u64 {
        let is_addition = |bin: &&usize| self.additions.binary_search_by_key(*bin, |&(bin, _)| bin).is_ok();
        let urgent: BTreeSet<_> = bins.iter().filter(is_addition).collect();
        if !urgent.is_empty() {
            self.additions.sort_by_key(|(bin, _)| !urgent.contains(bin));
        }
        urgent.len() as u64
    }

    /// How many such tasks fit on draining workers, and on those that can still be added.
    fn obtainable_slots(&self, item: Item<'_>) -> u64 {
        let slots = |supply| self.still_addable(supply).saturating_mul(item.capacity_of(&supply.template));
        let draining = self.draining.iter().map(|bin| item.capacity_of(bin.account));
        self.supplies.iter().map(slots).chain(draining).fold(0, u64::saturating_add)
    }

    /// Recalls or adds a worker, and says for how many of the tasks. A draining worker whose own tasks are in the way
    /// is the last resort.
    fn next_bin(&mut self, item: Item<'_>, forecast: &mut Forecast) -> Option<(Bin<'a>, u64)> {
        let with_slots = self.draining.iter().rposition(|bin| bin.free_slots(item) > 0);
        let ready = with_slots.map(|index| self.draining.remove(index)).or_else(|| self.add(item, forecast));
        let (places, bin) = match ready {
            Some(bin) => (bin.free_slots(item), bin),
            None => {
                let index = self.draining.iter().rposition(|bin| item.capacity_of(bin.account) > 0)?;
                (item.capacity_of(self.draining[index].account), self.draining.remove(index))
            }
        };
        if let Some(agent) = bin.agent {
            forecast.recalled.push(agent);
        }
        Some((bin, places.max(1)))
    }

    /// Adds a worker to the group that is furthest behind its weight, of those that suit and may grow.
    fn add(&mut self, item: Item<'_>, forecast: &mut Forecast) -> Option<Bin<'a>> {
        let is_open =
            |supply: &&Supply<'_>| self.still_addable(supply) > 0 && item.capacity_of(&supply.template) > 0;
        // Counting half of the new worker rounds each group's part to the nearest whole one.
        let claim = |&&Supply { group, settings, .. }: &&Supply<'_>| {
            let workers = settings.count + self.added[group as usize];
            (Ratio::new(settings.weight.into(), (2 * workers + 1).into()), Reverse(group))
        };
        let &Supply { group, ref template, .. } = self.supplies.iter().filter(is_open).max_by_key(claim)?;
        self.added[group as usize] += 1;
        self.additions.push((self.bins.all.len(), group));
        forecast.lacking = forecast.lacking.saturating_add(1);
        Some(Bin::empty(template))
    }
}
