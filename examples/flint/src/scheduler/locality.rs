//! Delay scheduling: room is first left to tasks whose data is near it, and goes to farther ones as it waits.
//!
//! Spark times the wait by stage, and so never uses an idle executor if the stages are short. Here the wait
//! belongs to the room, and carries over from one stage to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_sdk::{Name, TaskId};

/// How far a task is from its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Executor,
    Agent,
    Rack,
    Anywhere,
}

impl Level {
    pub(super) const ALL: [Level; 4] = [Level::Executor, Level::Agent, Level::Rack, Level::Anywhere];
}

/// Somewhere that a task can run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Spot {
    Executor(TaskId),
    /// Of a task to which all places are alike. It never waits, but gets room after the tasks whose data is there.
    Unbound,
    Agent(Name),
    Rack(Name),
    Anywhere,
}

impl Spot {
    fn agent(&self) -> Option<&Name> {
        if let Spot::Agent(name) = self { Some(name) } else { None }
    }

    /// The level at which it is taken.
    fn level(&self) -> Level {
        match self {
            Spot::Executor(_) => Level::Executor,
            Spot::Agent(_) | Spot::Unbound => Level::Agent,
            Spot::Rack(_) => Level::Rack,
            Spot::Anywhere => Level::Anywhere,
        }
    }
}

/// A stage's partitions that wait for room.
#[derive(Default)]
pub(super) struct Queue {
    spots: BTreeMap<usize, Vec<Spot>>,
    by_spot: BTreeMap<Spot, BTreeSet<usize>>,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.spots.len()
    }

    pub(super) fn push(&mut self, partition: usize, spots: Vec<Spot>) {
        self.remove(partition);
        for spot in &spots {
            self.by_spot.entry(spot.clone()).or_default().insert(partition);
        }
        self.spots.insert(partition, spots);
    }

    pub(super) fn remove(&mut self, partition: usize) {
        for spot in self.spots.remove(&partition).into_iter().flatten() {
            if self
                .by_spot
                .get_mut(&spot)
                .is_some_and(|waiting| waiting.remove(&partition) && waiting.is_empty())
            {
                self.by_spot.remove(&spot);
            }
        }
    }

    /// The farthest level for room that has waited so long. A level at which no task is costs no wait.
    pub(super) fn reach(&self, waited: Duration, wait: Duration) -> Level {
        let bound = self.by_spot.keys().filter(|spot| **spot != Spot::Unbound);
        let mut levels = itertools::Itertools::dedup(bound.map(Spot::level));
        let widenings = waited.as_nanos().checked_div(wait.as_nanos()).unwrap_or(u128::MAX);
        levels.nth(widenings.min(Level::ALL.len() as u128) as usize).unwrap_or(Level::Anywhere)
    }

    /// The nearest task within `reach` of room that is at all of `spots`, which are in order, and its level.
    pub(super) fn nearest(&self, spots: &[Spot], reach: Level) -> Option<(usize, Level)> {
        let mut within_reach = spots.iter().filter(|spot| **spot == Spot::Unbound || spot.level() <= reach);
        within_reach.find_map(|spot| Some((*self.by_spot.get(spot)?.first()?, spot.level())))
    }

    /// For each task that can run only on certain agents, those agents.
    pub(super) fn confined(&self) -> impl Iterator<Item = Vec<Name>> {
        let is_any = self.spots.len()
            > [Spot::Unbound, Spot::Anywhere]
                .iter()
                .filter_map(|spot| self.by_spot.get(spot))
                .map(BTreeSet::len)
                .sum();
        let agents = |spots: &Vec<Spot>| spots.iter().map(|spot| spot.agent().cloned()).collect();
        self.spots.values().take_while(move |_| is_any).filter_map(agents)
    }

    pub(super) fn agents(&self) -> impl Iterator<Item = &Name> {
        self.by_spot.keys().filter_map(Spot::agent)
    }
}
