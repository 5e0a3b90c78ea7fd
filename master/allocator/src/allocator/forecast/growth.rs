//! Finding room for pending tasks: on the agents that there are, on draining workers, and then on new ones.

use std::cmp::Reverse;

use tender_protocol::Quantities;
use tender_protocol::messages::autoscale::Group;

use super::bins::{Bin, Bins, Item};
use super::wishes::Wish;
use super::{Forecast, WorkerGroup};
use crate::account::Account;
use crate::amounts::{add_tasks, largest_fraction};
use crate::policy::Ratio;

pub(super) struct Growth<'a> {
    groups: &'a [WorkerGroup; 2],
    templates: &'a [Option<Account>; 2],
    bins: Bins<'a>,
    draining: Vec<Bin<'a>>,
    added: [u64; 2],
}

impl<'a> Growth<'a> {
    pub(super) fn new(
        groups: &'a [WorkerGroup; 2],
        templates: &'a [Option<Account>; 2],
        bins: Bins<'a>,
        mut draining: Vec<Bin<'a>>,
    ) -> Self {
        // They are taken back from the end, and the busiest have the most to lose.
        draining.sort_by(|one, other| one.used.cmp(&other.used));
        Growth { groups, templates, bins, draining, added: [0; 2] }
    }

    pub(super) fn into_bins(self) -> Bins<'a> {
        self.bins
    }

    fn templates(&self) -> impl Iterator<Item = (Group, &'a Account)> + use<'a> {
        Group::ALL.into_iter().zip(self.templates).filter_map(|(group, it)| Some((group, it.as_ref()?)))
    }

    /// How much of a worker one task fills.
    pub(super) fn size_of(&self, item: Item<'_>) -> Option<Ratio> {
        let shape = item.shape.quantities();
        self.templates().map(|(_, it)| largest_fraction(shape, it.spec.total.quantities(), shape)).min()
    }

    /// Whether a worker could hold such a task. A gang must fit whole in the cluster at its largest.
    pub(super) fn could_hold(&self, wish: &Wish<'_>) -> bool {
        let suits_a_worker =
            |&(item, _): &(Item<'_>, u64)| self.templates().any(|(_, it)| item.capacity_of(it) > 0);
        wish.members.iter().any(suits_a_worker) && (!wish.is_gang || self.could_hold_whole(wish))
    }

    fn could_hold_whole(&self, gang: &Wish<'_>) -> bool {
        let agents = || {
            let new = self.templates().map(|(group, it)| (it, self.groups[group as usize].addable));
            new.chain(self.bins.all.iter().chain(&self.draining).map(|bin| (bin.account, 1)))
        };
        let has_places = |&(item, count): &(Item<'_>, u64)| {
            let mut places = 0u64;
            agents().any(|(account, many)| {
                places = places.saturating_add(item.capacity_of(account).saturating_mul(many));
                places >= count
            })
        };
        let (mut needed, mut total) = (Quantities::default(), Quantities::default());
        gang.members.iter().for_each(|(item, count)| add_tasks(&mut needed, item.shape.quantities(), *count));
        gang.members.iter().all(has_places)
            && agents().any(|(account, many)| {
                add_tasks(&mut total, account.spec.total.quantities(), many);
                total.contains(&needed)
            })
    }

    pub(super) fn make_room(&mut self, wish: &Wish<'_>, forecast: &mut Forecast) {
        for &(item, count) in &wish.members {
            let mut left = self.bins.fill(item, count, |_| true);
            while left > 0 && !self.bins.is_exhausted() {
                let Some(mut bin) = self.recall(item, forecast).or_else(|| self.add(item, forecast)) else {
                    let most =
                        self.templates().map(|(_, it)| item.capacity_of(it)).max().filter(|&most| most > 0);
                    forecast.lacking =
                        forecast.lacking.saturating_add(most.map_or(0, |most| left.div_ceil(most)));
                    break;
                };
                left -= bin.fill(item, left);
                self.bins.all.push(bin);
            }
        }
        if wish.is_gang && forecast.for_gang == 0 {
            forecast.for_gang = forecast.additions.len() as u64;
        }
    }

    fn recall(&mut self, item: Item<'_>, forecast: &mut Forecast) -> Option<Bin<'a>> {
        let index = self.draining.iter().rposition(|bin| item.capacity_of(bin.account) > 0)?;
        let bin = self.draining.remove(index);
        forecast.recalled.extend(bin.agent);
        Some(bin)
    }

    /// Of the groups that suit and have room, it takes the one that is furthest behind its weight.
    fn add(&mut self, item: Item<'_>, forecast: &mut Forecast) -> Option<Bin<'a>> {
        let is_open = |&(group, template): &(Group, &Account)| {
            self.added[group as usize] < self.groups[group as usize].addable && item.capacity_of(template) > 0
        };
        // Counting half of the new worker rounds each group's part to the nearest whole one.
        let claim = |&(group, _): &(Group, &Account)| {
            let WorkerGroup { weight, count, .. } = self.groups[group as usize];
            (Ratio::new(weight.into(), (2 * (count + self.added[group as usize]) + 1).into()), Reverse(group))
        };
        let (group, template) = self.templates().filter(is_open).max_by_key(claim)?;
        self.added[group as usize] += 1;
        forecast.additions.push(group);
        forecast.lacking = forecast.lacking.saturating_add(1);
        Some(Bin::empty(template))
    }
}
