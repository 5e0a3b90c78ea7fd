//! Which demand more workers could meet.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tender_protocol::{Amount, Kind, Quantities, Time};

use super::Forecast;
use super::bins::Item;
use super::growth::Growth;
use crate::Allocator;
use crate::allocator::asks::Ask;
use crate::amounts::add_tasks;
use crate::tree::NodeId;

/// Tasks of one demand, or a whole gang.
pub(super) struct Wish<'a> {
    pub(super) members: Vec<(Item<'a>, u64)>,
    pub(super) is_gang: bool,
}

impl Allocator {
    /// The hardest to place come first. The forecast has what they add up to, and what was left out.
    pub(super) fn wishes(&self, growth: &Growth<'_>, now: Time) -> (Vec<Wish<'_>>, Forecast) {
        let (mut wishes, mut forecast, mut planned) = (Vec::new(), Forecast::default(), BTreeMap::new());
        for (&id, framework) in &self.frameworks {
            for ask in framework.asks().filter_map(|(demand, _)| Some(self.ask(id, demand?))) {
                let times = self.times_wanted(&ask);
                let leave_out = |tally: &mut u64, times: u64| {
                    *tally = tally.saturating_add(times.saturating_mul(ask.size()));
                };
                let members = ask.members.iter().map(|members| {
                    let (shape, constraints) = (members.resources, &members.need.constraints[..]);
                    (Item { shape, constraints, owner: &framework.spec }, members.count)
                });
                let mut wish = Wish { members: members.collect(), is_gang: ask.is_gang };
                if !framework.is_admitted {
                    leave_out(&mut forecast.blocked, times);
                } else if !framework.is_waiting(now) {
                    // It is turning room down.
                } else if !growth.could_hold(&wish) {
                    leave_out(&mut forecast.unfit, times);
                } else {
                    let allowed = self.times_allowed(&ask, times, &mut planned);
                    leave_out(&mut forecast.blocked, times - allowed);
                    add_tasks(&mut forecast.pending, &ask.total, allowed);
                    wish.members.iter_mut().for_each(|(_, count)| *count *= allowed);
                    wishes.extend((allowed > 0).then_some(wish));
                }
            }
        }
        wishes.sort_by_cached_key(|wish| {
            let (hardest, _) = wish.members[0];
            Reverse((wish.is_gang, !hardest.constraints.is_empty(), growth.size_of(hardest)))
        });
        (wishes, forecast)
    }

    /// How often the limits let the ask be granted, beside what is `planned` for each pool. That is added to.
    fn times_allowed(&self, ask: &Ask<'_>, wanted: u64, planned: &mut BTreeMap<NodeId, Quantities>) -> u64 {
        // A user's limit grows with the cluster, so it is the obstacle only where room is not.
        if self.tree.user_limit_in_the_way(ask.node, &ask.total, &Quantities::default()).is_some()
            && self.best_agent(self.shapes.get(ask.members[0].shape), |_, _| true).is_some()
        {
            return 0;
        }
        let mut allowed = wanted;
        for pool in self.tree.pools_above(ask.node) {
            let taken = |kind: &Kind| {
                self.tree.held(pool).get(kind) + planned.get(&pool).map_or(Amount::ZERO, |it| it.get(kind))
            };
            let times = |(kind, max): &(Kind, Amount)| {
                (*max - taken(kind)).milli().checked_div(ask.total.get(kind).milli())
            };
            allowed = self.tree.max(pool).iter().filter_map(times).fold(allowed, u64::min);
        }
        for pool in self.tree.pools_above(ask.node) {
            add_tasks(planned.entry(pool).or_default(), &ask.total, allowed);
        }
        allowed
    }
}
