//! Which demand more workers could meet.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tender_protocol::{Amount, FrameworkId, Kind, Quantities, Time, User, Waiting};

use super::Forecast;
use super::bins::Item;
use super::growth::Growth;
use crate::Allocator;
use crate::allocator::asks::{Ask, Members};
use crate::amounts::add_tasks;

use crate::shapes::Requirements;
use crate::tree::NodeId;

/// What has been counted so far for each pool, and for each user of one.
type Planned = BTreeMap<(NodeId, Option<User>), Quantities>;

/// Tasks of one demand, or a whole gang.
pub(super) struct PendingDemand<'a> {
    pub(super) framework: FrameworkId,
    pub(super) members: Vec<(Item<'a>, u64)>,
    pub(super) is_gang: bool,
}

impl Allocator {
    /// The hardest to place come first. The forecast has what they add up to, and what was left out.
    pub(super) fn wishes(&self, growth: &Growth<'_>, now: Time) -> (Vec<PendingDemand<'_>>, Forecast) {
        let (mut wishes, mut forecast, mut planned) = (Vec::new(), Forecast::default(), BTreeMap::new());
        for (&id, framework) in self.frameworks.iter() {
            for ask in framework.asks().filter_map(|(demand, _)| Some(self.ask(id, demand?))) {
                let times = self.times_wanted(&ask);
                let leave_out = |tally: &mut u64, times: u64| {
                    *tally = tally.saturating_add(times.saturating_mul(ask.size()));
                };
                let members = ask.members.iter().map(|&Members { resources, need, count, .. }| {
                    (Item { shape: resources, need, owner: &framework.spec }, count)
                });
                let mut wish =
                    PendingDemand { framework: id, members: members.collect(), is_gang: ask.is_gang };
                if !framework.is_admitted {
                    leave_out(&mut forecast.blocked, times);
                } else if !framework.is_waiting(now) {
                    // It is turning room down.
                } else if !growth.could_hold(&wish) {
                    leave_out(&mut forecast.unfit, times);
                    if times > 0 {
                        forecast.prospects.insert(id, Waiting::NoWorkerFits);
                    }
                } else {
                    let allowed = self.times_allowed(&ask, &framework.spec.user, times, &mut planned);
                    leave_out(&mut forecast.blocked, times - allowed);
                    add_tasks(&mut forecast.pending, &ask.total, allowed);
                    for (_, count) in &mut wish.members {
                        *count *= allowed;
                    }
                    if allowed > 0 {
                        wishes.push(wish);
                    }
                }
            }
        }
        wishes.sort_by_cached_key(|wish| {
            let (hardest, _) = wish.members[0];
            let Requirements { version, constraints, .. } = hardest.need;
            Reverse((wish.is_gang, *version, !constraints.is_empty(), growth.size_of(hardest)))
        });
        (wishes, forecast)
    }

    /// How often the limits let the ask be granted, beside what is `planned`. That is added to.
    fn times_allowed(&self, ask: &Ask<'_>, user: &User, wanted: u64, planned: &mut Planned) -> u64 {
        let each = |kind: &Kind| ask.total.get(kind).milli();
        let of_user = self.tree.pools_above(ask.node).next().map(|pool| (pool, Some(user.clone())));
        let promised = |key: &_, kind: &Kind| planned.get(key).map_or(Amount::ZERO, |it| it.get(kind));
        let mut allowed = wanted;
        for (kind, room) in self.tree.fixed_user_room(ask.node).filter(|(kind, _)| each(kind) > 0) {
            // A user below the limit may take one more task, however large.
            let room = of_user.as_ref().map_or(room, |key| room - promised(key, &kind));
            allowed = allowed.min(room.milli().div_ceil(each(&kind)));
        }
        for pool in self.tree.pools_above(ask.node) {
            let times = |(kind, max): &(Kind, Amount)| {
                let left = *max - self.tree.held(pool).get(kind) - promised(&(pool, None), kind);
                left.milli().checked_div(each(kind))
            };
            allowed = self.tree.max(pool).iter().filter_map(times).fold(allowed, u64::min);
        }
        for key in self.tree.pools_above(ask.node).map(|pool| (pool, None)).chain(of_user) {
            add_tasks(planned.entry(key).or_default(), &ask.total, allowed);
        }
        allowed
    }
}
