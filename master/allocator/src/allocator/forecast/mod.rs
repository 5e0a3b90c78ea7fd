//! How many workers the demand needs, and which could go. It is worked out by packing tasks, on trial, into
//! copies of the agents' capacity and into workers that do not exist yet.

mod bins;
mod gangs;
mod growth;
mod pending;
mod shrinking;

use std::collections::BTreeMap;

use tender_protocol::messages::autoscale::Group;
use tender_protocol::{AgentId, FrameworkId, Quantities, Resources, Time, Waiting};

use super::Query;
use crate::AgentSpec;
use crate::account::Account;

use bins::{Bin, Bins};
use growth::{Growth, Supply};

/// The workers that there are, and those that there could be.
pub struct Fleet {
    /// The groups, in the order of [`Group::ALL`].
    pub groups: [WorkerGroup; 2],
    /// The workers that have joined. Any other agent stays whatever happens.
    pub workers: BTreeMap<AgentId, (Group, Removability)>,
    /// Whether a worker is spare only if it is idle, and not already if its tasks would fit elsewhere.
    pub removes_only_idle: bool,
}

/// Workers of one size.
pub struct WorkerGroup {
    /// What a new worker would be; nothing if the group can have none.
    pub template: Option<AgentSpec>,
    /// The group's part of the workers. With none, it gets only those that the other group cannot.
    pub weight: u64,
    /// How many workers are up or starting.
    pub count: u64,
    /// How many workers are starting.
    pub starting: u64,
    /// How many workers the group may have.
    pub maximum: u64,
    /// How many more workers the group may start.
    pub addable: u64,
    /// How many workers the group may lose.
    pub removable: u64,
}

/// Whether a worker may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removability {
    /// The worker may be removed.
    Removable,
    /// The worker must stay.
    Pinned,
    /// The worker is going, but can be taken back.
    Draining,
}

/// What the demand of one moment calls for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    /// The demand that counts.
    pub pending: Quantities,
    /// How many tasks do not count, because a limit holds them back.
    pub blocked: u64,
    /// How many tasks do not count, because no worker could hold them.
    pub unfit: u64,
    /// What the frameworks whose tasks the present agents have no room for can expect.
    pub prospects: BTreeMap<FrameworkId, Waiting>,
    /// The frameworks that only the maximums deny a worker, each with the most workers that the groups which suit it
    /// may have.
    pub capped: BTreeMap<FrameworkId, u64>,
    /// How many of each group's starting workers the demand has a use for.
    pub needed_starts: [u64; 2],
    /// The draining workers that are needed again.
    pub recalled: Vec<AgentId>,
    /// How many workers are lacking beside the recalled ones, of groups that may add at least one.
    pub lacking: u64,
    /// How many more workers are lacking, which the maximums rule out altogether.
    pub out_of_reach: u64,
    /// The groups of the lacking workers that the maximums allow, the most urgent first.
    pub additions: Vec<Group>,
    /// How many of the first additions one gang needs, which has no use for fewer.
    pub for_gang: u64,
    /// How many workers are not needed, whatever the minimums.
    pub spare: u64,
    /// The spare workers that the minimums let go, the first to go first.
    pub removals: Vec<AgentId>,
}

impl Query<'_> {
    /// Works out which workers the demand calls for, in a time that grows with the agents and their tasks.
    ///
    /// `tasks_on` gives the live tasks of a worker.
    pub fn forecast<'a, Tasks: Iterator<Item = (FrameworkId, &'a Resources)>>(
        &mut self,
        fleet: &Fleet,
        tasks_on: impl Fn(AgentId) -> Tasks,
        now: Time,
    ) -> Forecast {
        self.0.follow_total();
        let mut supplies = Vec::new();
        for (group, settings) in Group::ALL.into_iter().zip(&fleet.groups) {
            let Some(spec) = settings.template.clone() else { continue };
            let mut template = Account::new(spec);
            template.update_views(&[], &BTreeMap::new());
            supplies.push(Supply { group, settings, template });
        }
        let (mut bins, mut draining) = (Vec::new(), Vec::new());
        for (agent, account) in self.ledger.accounts() {
            if self.is_listed(agent) {
                bins.push(self.bin(agent, account, now));
            } else if let Some((_, Removability::Draining)) = fleet.workers.get(&agent) {
                draining.push(self.bin(agent, account, now));
            }
        }
        // What is packed goes first to those that would be the last to go.
        bins.sort_by_cached_key(|bin| std::cmp::Reverse(shrinking::turn_to_go(bin, fleet)));
        let mut starting = Vec::new();
        for supply in &supplies {
            for _ in 0..supply.settings.starting {
                starting.push((bins.len(), supply.group));
                bins.push(Bin::empty(&supply.template));
            }
        }

        let growth = Growth::new(&supplies, Bins::new(bins), draining);
        let (demands, mut forecast) = self.pending_demands(&growth, now);
        let mut bins = Bins::new(growth.meet(&demands, &mut forecast));
        for (index, group) in starting {
            forecast.needed_starts[group as usize] += u64::from(bins.all[index].is_claimed);
        }
        self.find_spare(&mut bins, fleet, tasks_on, &mut forecast);
        forecast
    }

    /// Capacity that is held for a waiting task is free, as that task is packed too. So is capacity that is offered to a
    /// framework which gives no sign of wanting it.
    fn bin<'a>(&self, agent: AgentId, account: &'a Account, now: Time) -> Bin<'a> {
        let mut bin = Bin { agent: Some(agent), used: account.total_used(), ..Bin::empty(account) };
        for held in account.set_aside.values() {
            bin.free += held;
        }
        for offer in self.ledger.offers_on(agent) {
            if offer.cut.is_some() && self.frameworks[&offer.framework].is_waiting(now) {
                bin.is_claimed = true;
            } else {
                bin.free += &self.ledger.freed_by(offer.framework, &offer.resources);
            }
        }

        bin
    }
}
