//! Finding the workers that are idle, or whose tasks would all fit on others.

use std::cmp::Reverse;

use tender_protocol::messages::autoscale::Group;
use tender_protocol::{AgentId, FrameworkId, Resources};

use super::bins::{Bin, Bins, Item};
use super::{Fleet, Forecast, Removability};
use crate::Allocator;
use crate::account::Account;
use crate::allocator::units::ANYWHERE;
use crate::amounts::largest_fraction;

/// A worker's place in the order of removal: the idle before the busy, secondaries before primaries, then the
/// emptiest and the newest.
pub(super) fn turn_to_go(bin: &Bin<'_>, fleet: &Fleet) -> impl Ord + use<> {
    let group = removable(bin, fleet).map(|(_, group)| group);
    let load = largest_fraction(&bin.used, bin.account.spec.total.quantities(), &bin.used);
    (group.is_none(), !bin.used.is_empty(), Reverse(group), load, Reverse(bin.agent))
}

fn removable(bin: &Bin<'_>, fleet: &Fleet) -> Option<(AgentId, Group)> {
    let &(group, removability) = fleet.workers.get(&bin.agent?)?;
    bin.agent.zip(Some(group)).filter(|_| removability == Removability::Removable)
}

impl Allocator {
    /// Adds the workers that could go to the forecast. The bins are in the reverse order of [`turn_to_go`].
    pub(super) fn find_spare<'a, Tasks: Iterator<Item = (FrameworkId, &'a Resources)>>(
        &self,
        bins: &mut Bins<'_>,
        fleet: &Fleet,
        tasks_on: impl Fn(AgentId) -> Tasks,
        forecast: &mut Forecast,
    ) {
        // While tasks wait, any capacity that moving others would use is better left to them.
        let may_move = !fleet.removes_only_idle
            && (forecast.lacking, forecast.out_of_reach) == (0, 0)
            && forecast.recalled.is_empty();
        let mut may_go = fleet.groups.each_ref().map(|group| group.removable);
        for index in (0..bins.all.len()).rev() {
            let bin = &mut bins.all[index];
            let Some((agent, group)) = removable(bin, fleet).filter(|_| !bin.is_claimed) else { continue };
            let (account, is_idle) = (bin.account, bin.used.is_empty());
            if may_go[group as usize] == 0 || !(is_idle || may_move) {
                continue;
            }
            let free = std::mem::take(&mut bin.free);
            // Those that have moved stay counted if a later one cannot, which errs towards keeping workers.
            if tasks_on(agent).all(|(id, held)| self.move_task(id, held, account, bins)) {
                may_go[group as usize] -= 1;
                forecast.removals.push(agent);
            } else {
                bins.all[index].free = free;
            }
        }
        let is_kept_idle = |bin: &&Bin<'_>| {
            removable(bin, fleet).is_some() && bin.used.is_empty() && !bin.is_claimed && !bin.free.is_empty()
        };
        forecast.spare = (forecast.removals.len() + bins.all.iter().filter(is_kept_idle).count()) as u64;
    }

    /// Packs a running task into another bin, and says whether it fits.
    fn move_task(&self, id: FrameworkId, held: &Resources, from: &Account, bins: &mut Bins<'_>) -> bool {
        let Some(framework) = self.frameworks.get(&id).filter(|_| !held.is_empty()) else { return true };
        let relocation = self.relocation(id, held, from);
        let requirements = &relocation.requirements;
        let shape = requirements.task.as_ref().unwrap_or(held);
        let item = Item { shape, requirements, owner: &framework.spec, topology: &ANYWHERE, domain: None };
        bins.fill(item, 1, |to| to.agent.is_some() && relocation.allows(to.account)) == 0
    }
}
