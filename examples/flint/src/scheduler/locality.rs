//! Delay scheduling: a free slot is first left to tasks whose data is near it, and goes to farther ones as it
//! waits.
//!
//! Spark times the wait by stage, and so never uses an idle executor if the stages are short. Here the wait belongs
//! to the slot, and carries over from one stage to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_sdk::{Name, TaskId};

/// How far a task is from its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Locality {
    Executor,
    Agent,
    Rack,
    Anywhere,
}

impl Locality {
    pub(super) const ALL: [Self; 4] = [Self::Executor, Self::Agent, Self::Rack, Self::Anywhere];
}

/// Somewhere that a task can run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Location {
    Executor(TaskId),
    /// The location of a task that has no preference. It never waits, but gets a slot after the tasks whose data is
    /// there.
    Unbound,
    Agent(Name),
    Rack(Name),
    Anywhere,
}

impl Location {
    fn agent(&self) -> Option<&Name> {
        if let Location::Agent(name) = self { Some(name) } else { None }
    }

    /// The locality of a task that runs here.
    fn locality(&self) -> Locality {
        match self {
            Location::Executor(_) => Locality::Executor,
            Location::Agent(_) | Location::Unbound => Locality::Agent,
            Location::Rack(_) => Locality::Rack,
            Location::Anywhere => Locality::Anywhere,
        }
    }
}

/// A stage's partitions that wait for a slot.
#[derive(Default)]
pub(super) struct Queue {
    locations: BTreeMap<usize, Vec<Location>>,
    by_location: BTreeMap<Location, BTreeSet<usize>>,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.locations.len()
    }

    pub(super) fn push(&mut self, partition: usize, locations: Vec<Location>) {
        self.remove(partition);
        for location in &locations {
            self.by_location.entry(location.clone()).or_default().insert(partition);
        }
        self.locations.insert(partition, locations);
    }

    pub(super) fn remove(&mut self, partition: usize) {
        for location in self.locations.remove(&partition).into_iter().flatten() {
            let waiting = self.by_location.get_mut(&location);
            if waiting.is_some_and(|waiting| waiting.remove(&partition) && waiting.is_empty()) {
                self.by_location.remove(&location);
            }
        }
    }

    /// The farthest locality for a slot that has waited so long. A locality that no task has costs no wait.
    pub(super) fn reach(&self, waited: Duration, wait: Duration) -> Locality {
        let bound = self.by_location.keys().filter(|location| **location != Location::Unbound);
        let mut localities = itertools::Itertools::dedup(bound.map(Location::locality));
        let widenings = waited.as_nanos().checked_div(wait.as_nanos()).unwrap_or(u128::MAX);
        localities.nth(widenings.min(Locality::ALL.len() as u128) as usize).unwrap_or(Locality::Anywhere)
    }

    /// The nearest task within `reach` of a slot that is at all of `locations`, which are in order, and its
    /// locality.
    pub(super) fn nearest(&self, locations: &[Location], reach: Locality) -> Option<(usize, Locality)> {
        let is_in_reach = |at: &&Location| **at == Location::Unbound || at.locality() <= reach;
        let first_task = |at: &Location| Some((*self.by_location.get(at)?.first()?, at.locality()));
        locations.iter().filter(is_in_reach).find_map(first_task)
    }

    /// For each task that can run only on certain agents, those agents.
    pub(super) fn confined(&self) -> impl Iterator<Item = Vec<Name>> {
        let count = |location| self.by_location.get(&location).map_or(0, BTreeSet::len);
        let is_any = self.len() > count(Location::Unbound) + count(Location::Anywhere);
        let agents =
            |locations: &Vec<Location>| locations.iter().map(|location| location.agent().cloned()).collect();
        self.locations.values().take_while(move |_| is_any).filter_map(agents)
    }

    /// The agents on which waiting tasks have their data.
    pub(super) fn agents(&self) -> impl Iterator<Item = &Name> {
        self.by_location.keys().filter_map(Location::agent)
    }
}
