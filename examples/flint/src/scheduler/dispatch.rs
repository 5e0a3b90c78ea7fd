//! Choosing an executor for each task, and writing its order.

use std::cmp::Reverse;
use std::time::Duration;

use itertools::Itertools;
use tender_sdk::TaskId;

use super::executors::Executor;
use super::locality::{Level, Spot};
use super::outputs::Holder;
use super::stages::TaskSet;
use super::{Agent, Core};
use crate::plan::{Caching, FileHosts, Part, Step};
use crate::wire::{Address, Order, Place};

/// An executor's queue holds about this much work, which hides the round trip to the driver.
const QUEUED_WORK: Duration = Duration::from_millis(10);
const FEWEST_QUEUED: usize = 2;
const MOST_QUEUED: usize = 128;

/// Gives an executor an order, which also reads these blocks of the driver's, and returns the attempt's id.
pub(crate) trait Assign: FnMut(TaskId, Order, &[Part]) -> Option<TaskId> {}

impl<F: FnMut(TaskId, Order, &[Part]) -> Option<TaskId>> Assign for F {}

impl Core {
    /// Gives out tasks: to free slots, the nearest first; then copies of stragglers; then to executors' queues.
    pub(crate) fn dispatch(&mut self, now: std::time::Instant, mut assign: impl Assign) {
        self.now = now;
        let slots = self.settings.slots;
        for level in Level::ALL {
            self.deal(&mut assign, |core, executor, set| {
                core.nearest(executor, set, level).filter(|_| executor.attempts.len() < slots)
            });
        }
        self.deal(&mut assign, |core, executor, set| {
            Some((
                core.straggler_for(executor, set).filter(|_| executor.attempts.len() < slots)?,
                Level::Anywhere,
            ))
        });
        // The last tasks are kept back, for whichever executor is free first.
        let all_slots = self.executors.len() * slots;
        self.deal(&mut assign, |core, executor, set| {
            let has_room = set.queue.len() > all_slots && executor.attempts.len() < slots + queue_length(set);
            has_room.then(|| core.nearest(executor, set, Level::Anywhere))?
        });
    }

    /// One task at a time to each executor, the least busy first, while `choose` finds any.
    fn deal(
        &mut self,
        assign: &mut impl Assign,
        choose: impl Fn(&Core, &Executor, &TaskSet) -> Option<(usize, Level)>,
    ) {
        if self.pending() == 0 {
            return;
        }
        let ready = self.executors.values().filter(|executor| executor.takes_tasks());
        // Of idle ones, the one that holds most goes first, so that the others can be given back.
        let by_load =
            |executor: &&Executor| (executor.attempts.len(), Reverse(self.outputs.count(executor.id)));
        let mut takers: Vec<_> = ready.sorted_by_cached_key(by_load).map(|executor| executor.id).collect();
        while !takers.is_empty() {
            takers.retain(|id| {
                let choice = |set: &TaskSet| Some((set.stage.id, choose(self, &self.executors[id], set)?));
                let choice = self.runnable_sets().find_map(choice);
                choice.is_some_and(|(stage, (partition, level))| {
                    self.launch(*id, stage.part(partition), level, assign)
                })
            });
        }
    }

    fn nearest(&self, executor: &Executor, set: &TaskSet, farthest: Level) -> Option<(usize, Level)> {
        let reach = set.queue.reach(executor.waited, self.settings.locality_wait);
        set.queue.nearest(&executor.spots, reach).filter(|&(_, level)| level <= farthest)
    }

    /// A copy goes to another agent, unless all executors are on one.
    fn straggler_for(&self, executor: &Executor, set: &TaskSet) -> Option<usize> {
        set.stragglers.iter().copied().find(|&partition| {
            let is_apart = |attempt: &TaskId| {
                let first = &self.executors[&self.attempts[attempt].executor];
                let is_alone = || self.executors.values().all(|other| other.agent.id == first.agent.id);
                first.id != executor.id && (first.agent.id != executor.agent.id || is_alone())
            };
            let can_run =
                || self.spots_for(&set.stage, partition).iter().any(|spot| executor.spots.contains(spot));
            set.attempts.get(&partition).into_iter().flatten().all(is_apart) && can_run()
        })
    }

    fn launch(&mut self, executor: TaskId, part: Part, level: Level, assign: &mut impl Assign) -> bool {
        let stage = self.sets[&part.step].stage.clone();
        let (order, given) = self.order(&stage, part.partition, executor);
        let Some(attempt) = assign(executor, order, &given) else { return false };
        let set = self.sets.get_mut(&part.step).expect("it was just read");
        let is_nearest = level <= set.queue.reach(Duration::ZERO, Duration::MAX);
        set.queue.remove(part.partition);
        set.stragglers.remove(&part.partition);
        set.attempts.entry(part.partition).or_default().push(attempt);
        self.add_attempt(attempt, stage, part.partition, executor);
        if is_nearest && let Some(executor) = self.executors.get_mut(&executor) {
            executor.waited = Duration::ZERO;
        }
        true
    }

    fn order(&mut self, stage: &Step, partition: usize, executor: TaskId) -> (Order, Vec<Part>) {
        let needs = stage.needs(partition, |part| self.outputs.caching(part));
        let inputs =
            || needs.stages.iter().map(|input| input.id).chain(needs.cached.iter().map(|part| part.step));
        self.editions.note_reading(stage.id, inputs());
        for part in needs.cached.iter().filter(|&&part| self.outputs.caching(part) == Caching::Wanted) {
            self.editions.note_reading(part.step, inputs().filter(|&input| input < part.step));
        }
        let executors = &self.executors;
        let address =
            |executor: TaskId| -> Address { executors[&executor].address().expect("a holder is reachable") };
        let place = |holder: Holder| holder.map(address).map_or(Place::Driver, Place::Executor);
        let agent = executors[&executor].agent.id;
        let closeness = |other: &TaskId| (*other != executor, executors[other].agent.id != agent);

        let server = needs.hosts.and_then(|hosts| self.servers(hosts).min_by_key(closeness));
        let cached = needs.cached.iter().map(|&part| {
            (
                part,
                self.editions.of(part.step),
                self.outputs.cached_on(part).min_by_key(closeness).map(address),
            )
        });
        let cached = cached.collect();
        let computed = needs.stages.iter().map(|input| (input.id, self.outputs.layout(input.id, place)));
        let given = needs.given.iter().map(|part| (part.step, [(Place::Driver, vec![0])].into()));
        let order = Order {
            part: stage.id.part(partition),
            edition: self.editions.of(stage.id),
            destination: stage.destination(),
            inputs: computed.chain(given).collect(),
            enclosed: Vec::new(),
            cached,
            files: place(server),
            may_crash: self.sets.values().any(|set| !set.blame.is_empty()),
        };
        (order, needs.given)
    }

    /// Where a task can run: with its cached partitions or else its files, and ever farther from them.
    pub(super) fn spots_for(&self, stage: &Step, partition: usize) -> Vec<Spot> {
        let needs = stage.needs(partition, |part| self.outputs.caching(part));
        let executors: Vec<_> = needs.cached.iter().flat_map(|&part| self.outputs.cached_on(part)).collect();
        let agents: Vec<_> = match needs.hosts {
            Some(hosts) if self.is_stranded(hosts) => {
                return hosts.agents.iter().cloned().map(Spot::Agent).collect();
            }
            Some(hosts) => hosts.agents.iter().collect(),
            None if executors.is_empty() => return vec![Spot::Unbound],
            None => executors.iter().map(|id| &self.executors[id].agent.name).collect(),
        };
        let racks = agents.iter().filter_map(|&agent| self.racks.get(agent)).cloned().map(Spot::Rack);
        let near = executors
            .iter()
            .copied()
            .map(Spot::Executor)
            .chain(agents.iter().copied().cloned().map(Spot::Agent));
        near.chain(racks).chain([Spot::Anywhere]).collect()
    }

    /// Whether tasks that read their files can run only on these agents.
    fn is_stranded(&self, hosts: &FileHosts) -> bool {
        !hosts.serve_others || self.servers(hosts).next().is_none()
    }

    fn servers(&self, hosts: &FileHosts) -> impl Iterator<Item = TaskId> {
        let serves = |executor: &&Executor| {
            executor.address().is_some() && hosts.agents.contains(&executor.agent.name)
        };
        self.executors.values().filter(serves).map(|executor| executor.id)
    }

    pub(super) fn note_waiting(&mut self, elapsed: Duration) {
        if self.jobs.is_empty() {
            self.offers_waited = Duration::ZERO;
        } else if self.runnable_sets().any(|set| set.queue.len() > 0) {
            self.offers_waited += elapsed;
            let with_room =
                self.executors.values_mut().filter(|executor| executor.attempts.len() < self.settings.slots);
            with_room
                .filter(|executor| executor.takes_tasks())
                .for_each(|executor| executor.waited += elapsed);
        }
    }
}

impl Agent {
    /// The spots at which any room on it is, the nearest first.
    pub(super) fn spots(&self) -> Vec<Spot> {
        let rack = self.rack.clone().map(Spot::Rack);
        [Spot::Agent(self.name.clone()), Spot::Unbound]
            .into_iter()
            .chain(rack)
            .chain([Spot::Anywhere])
            .collect()
    }
}

fn queue_length(set: &TaskSet) -> usize {
    let recent = set.durations.iter().rev().take(8).max();
    let tasks = recent.map_or(0, |longest| QUEUED_WORK.as_nanos() / longest.as_nanos().max(1));
    (tasks as usize).clamp(FEWEST_QUEUED, MOST_QUEUED)
}
