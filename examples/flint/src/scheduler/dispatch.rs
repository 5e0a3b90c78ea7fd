//! Choosing an executor for each task, and writing its description.

use std::cmp::Reverse;
use std::time::Duration;

use itertools::Itertools;
use tender_sdk::TaskId;

use super::Core;
use super::executors::Executor;
use super::locality::{Locality, Location};
use super::outputs::Holder;
use super::stages::TaskSet;
use crate::plan::{Caching, FileHosts, Node};
use crate::wire::{Address, Endpoint, PartitionId, TaskDescription};

/// An executor's queue holds about this much work, which hides the round trip to the driver.
const QUEUED_WORK: Duration = Duration::from_millis(10);
const MIN_QUEUED: usize = 2;
const MAX_QUEUED: usize = 128;

/// Gives an executor a task, which also reads these blocks of the driver's, and returns the attempt's id.
pub(crate) trait Assign: FnMut(TaskId, TaskDescription, &[PartitionId]) -> Option<TaskId> {}

impl<F: FnMut(TaskId, TaskDescription, &[PartitionId]) -> Option<TaskId>> Assign for F {}

impl Core {
    /// Gives out tasks: to free slots, the nearest first; then copies of stragglers; then to executors' queues.
    pub(crate) fn dispatch(&mut self, now: std::time::Instant, mut assign: impl Assign) {
        self.now = now;
        let slots = self.settings.slots;
        for locality in Locality::ALL {
            self.assign_round_robin(&mut assign, |core, executor, set| {
                core.nearest(executor, set, locality).filter(|_| executor.attempts.len() < slots)
            });
        }
        self.assign_round_robin(&mut assign, |core, executor, set| {
            let partition = core.straggler_for(executor, set)?;
            (executor.attempts.len() < slots).then_some((partition, Locality::Anywhere))
        });
        // The last tasks are kept back, for whichever executor is free first.
        let all_slots = self.executors.len() * slots;
        self.assign_round_robin(&mut assign, |core, executor, set| {
            let has_space =
                set.queue.len() > all_slots && executor.attempts.len() < slots + queue_length(set);
            has_space.then(|| core.nearest(executor, set, Locality::Anywhere))?
        });
    }

    /// Gives one task at a time to each executor, the least busy first, while `choose` finds any.
    fn assign_round_robin(
        &mut self,
        assign: &mut impl Assign,
        choose: impl Fn(&Core, &Executor, &TaskSet) -> Option<(usize, Locality)>,
    ) {
        if self.pending() == 0 {
            return;
        }
        let ready = self.executors.values().filter(|executor| executor.takes_tasks());
        // Of idle ones, the one that holds most goes first, so that the others can be given back.
        let by_load =
            |executor: &&Executor| (executor.attempts.len(), Reverse(self.outputs.count(executor.id)));
        let mut candidates: Vec<_> =
            ready.sorted_by_cached_key(by_load).map(|executor| executor.id).collect();
        while !candidates.is_empty() {
            candidates.retain(|id| {
                let choice = |set: &TaskSet| Some((set.stage.id, choose(self, &self.executors[id], set)?));
                let choice = self.runnable_sets().find_map(choice);
                choice.is_some_and(|(stage, (partition, locality))| {
                    self.launch(*id, stage.part(partition), locality, assign)
                })
            });
        }
    }

    /// The waiting task whose data is nearest to the executor, if the executor has waited long enough for it.
    fn nearest(&self, executor: &Executor, set: &TaskSet, farthest: Locality) -> Option<(usize, Locality)> {
        let reach = set.queue.reach(executor.waited, self.settings.locality_wait);
        set.queue.nearest(&executor.locations, reach).filter(|&(_, locality)| locality <= farthest)
    }

    /// A straggler that this executor may run too. The second attempt goes to another agent, unless all executors
    /// are on one.
    fn straggler_for(&self, executor: &Executor, set: &TaskSet) -> Option<usize> {
        set.stragglers.iter().copied().find(|&partition| {
            let is_apart = |attempt: &TaskId| {
                let first = &self.executors[&self.attempts[attempt].executor];
                let is_alone = || self.executors.values().all(|other| other.agent.id == first.agent.id);
                first.id != executor.id && (first.agent.id != executor.agent.id || is_alone())
            };
            let is_here = |location: &Location| executor.locations.contains(location);
            set.attempts.get(&partition).into_iter().flatten().all(is_apart)
                && self.locations_for(&set.stage, partition).iter().any(is_here)
        })
    }

    /// Starts an attempt, and says whether the executor took it.
    fn launch(
        &mut self,
        executor: TaskId,
        part: PartitionId,
        locality: Locality,
        assign: &mut impl Assign,
    ) -> bool {
        let stage = self.sets[&part.node].stage.clone();
        let (description, parallelized) = self.describe(&stage, part.partition, executor);
        let output = description.output;
        let Some(attempt) = assign(executor, description, &parallelized) else { return false };
        let set = self.sets.get_mut(&part.node).expect("it was just read");
        let is_nearest = locality <= set.queue.reach(Duration::ZERO, Duration::MAX);
        set.queue.remove(part.partition);
        set.stragglers.remove(&part.partition);
        set.attempts.entry(part.partition).or_default().push(attempt);
        self.add_attempt(attempt, stage, output, executor);
        if is_nearest {
            self.executor_mut(executor).waited = Duration::ZERO;
        }
        true
    }

    /// The description of a task for this executor, and the blocks of the driver's that the task reads.
    fn describe(
        &mut self,
        stage: &Node,
        partition: usize,
        executor: TaskId,
    ) -> (TaskDescription, Vec<PartitionId>) {
        let needs = stage.needs(partition, |part| self.outputs.caching(part));
        let inputs =
            || needs.stages.iter().map(|input| input.id).chain(needs.cached.iter().map(|part| part.node));
        self.generations.note_reading(stage.id, inputs());
        for part in needs.cached.iter().filter(|&&part| self.outputs.caching(part) == Caching::Wanted) {
            self.generations.note_reading(part.node, inputs().filter(|&input| input < part.node));
        }
        let executors = &self.executors;
        let address =
            |executor: TaskId| -> Address { executors[&executor].address().expect("a holder is reachable") };
        let endpoint = |holder: Holder| holder.map(address).map_or(Endpoint::Driver, Endpoint::Executor);
        let agent = executors[&executor].agent.id;
        let closeness = |other: &TaskId| (*other != executor, executors[other].agent.id != agent);

        let server = needs.hosts.and_then(|hosts| self.servers(hosts).min_by_key(closeness));
        let cached = needs.cached.iter().map(|&part| {
            let holder = self.outputs.cached_on(part).min_by_key(closeness);
            (self.generations.current(part), holder.map(address))
        });
        let cached = cached.collect();
        let computed = needs.stages.iter().map(|input| (input.id, self.outputs.layout(input.id, endpoint)));
        let parallelized =
            needs.parallelized.iter().map(|part| (part.node, [(Endpoint::Driver, vec![0])].into()));
        let description = TaskDescription {
            output: self.generations.current(stage.id.part(partition)),
            destination: stage.destination(),
            inputs: computed.chain(parallelized).collect(),
            inline: Vec::new(),
            cached,
            files: endpoint(server),
            may_crash: self.sets.values().any(|set| !set.failures.is_empty()),
        };
        (description, needs.parallelized)
    }

    /// Where a task can run: with its cached partitions or else its files, and ever farther from them.
    pub(super) fn locations_for(&self, stage: &Node, partition: usize) -> Vec<Location> {
        let needs = stage.needs(partition, |part| self.outputs.caching(part));
        let executors: Vec<_> = needs.cached.iter().flat_map(|&part| self.outputs.cached_on(part)).collect();
        let agents: Vec<_> = match needs.hosts {
            Some(hosts) if self.is_stranded(hosts) => {
                return hosts.agents.iter().cloned().map(Location::Agent).collect();
            }
            Some(hosts) => hosts.agents.iter().collect(),
            None if executors.is_empty() => return vec![Location::Unbound],
            None => executors.iter().map(|id| &self.executors[id].agent.name).collect(),
        };
        let racks = agents.iter().filter_map(|&agent| self.racks.get(agent)).cloned().map(Location::Rack);
        let on_executors = executors.iter().copied().map(Location::Executor);
        let on_agents = agents.iter().copied().cloned().map(Location::Agent);
        on_executors.chain(on_agents).chain(racks).chain([Location::Anywhere]).collect()
    }

    /// Whether tasks that read their files can run only on these agents.
    fn is_stranded(&self, hosts: &FileHosts) -> bool {
        !hosts.serve_others || self.servers(hosts).next().is_none()
    }

    /// The executors through which these agents' files can be read.
    fn servers(&self, hosts: &FileHosts) -> impl Iterator<Item = TaskId> {
        let serves = |executor: &&Executor| {
            executor.address().is_some() && hosts.agents.contains(&executor.agent.name)
        };
        self.executors.values().filter(serves).map(|executor| executor.id)
    }

    /// Counts the time for which offers and free slots have gone unused while tasks waited.
    pub(super) fn note_waiting(&mut self, elapsed: Duration) {
        if self.jobs.is_empty() {
            self.offers_waited = Duration::ZERO;
        } else if self.runnable_sets().any(|set| set.queue.len() > 0) {
            self.offers_waited += elapsed;
            for executor in self.executors.values_mut() {
                if executor.takes_tasks() && executor.attempts.len() < self.settings.slots {
                    executor.waited += elapsed;
                }
            }
        }
    }
}

/// How many of a stage's tasks may wait in one executor's queue.
fn queue_length(set: &TaskSet) -> usize {
    let recent = set.durations.iter().rev().take(8).max();
    let tasks = recent.map_or(0, |longest| QUEUED_WORK.as_nanos() / longest.as_nanos().max(1));
    (tasks as usize).clamp(MIN_QUEUED, MAX_QUEUED)
}
