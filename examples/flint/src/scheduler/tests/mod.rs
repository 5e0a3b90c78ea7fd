//! The scheduler on virtual time, with executors that do as each test says.

mod allocation;
mod faults;
mod generations;
mod locality;

use super::*;
use crate::plan::{Dependency, FileHosts, Node};
use crate::wire::{Destination, Endpoint, Failure, Generation, PartitionId, Success, TaskDescription};
use itertools::Itertools;
use std::sync::Arc;

const SECOND: Duration = Duration::from_secs(1);
const DEFAULTS: Settings = Settings {
    slots: 1,
    min_executors: 0,
    max_executors: usize::MAX,
    first_step: 1,
    idle_timeout: Duration::from_secs(60),
    locality_wait: Duration::from_secs(3),
    speculates: false,
};

fn node(dependency: Dependency, partitions: usize, inputs: &[&Arc<Node>]) -> Arc<Node> {
    Arc::new(Node::new(dependency, partitions, inputs.iter().copied().cloned().collect(), Ok(None)))
}

fn shuffle(partitions: usize, inputs: &[&Arc<Node>]) -> Arc<Node> {
    node(Dependency::Stage("map", Destination::Executor), partitions, inputs)
}

fn files_on(agent: &str, partitions: usize) -> Arc<Node> {
    let hosts = FileHosts { agents: vec![agent.parse().unwrap()], serve_others: true };
    node(Dependency::Local(hosts.into()), partitions, &[])
}

/// Its name is its rack and a digit, as in `a1`.
fn agent(name: &str) -> Agent {
    let id = format!("ag-{}", u32::from_str_radix(name, 16).unwrap()).parse().unwrap();
    Agent { id, name: name.parse().unwrap(), host: name.into(), rack: name[..1].parse().ok() }
}

struct World {
    core: Core,
    now: Instant,
    ids: std::ops::RangeFrom<u64>,
    /// The attempts that have not ended, each with its executor.
    live: BTreeMap<TaskId, (TaskId, TaskDescription)>,
    launches: Vec<PartitionId>,
    effects: Vec<Effect>,
}

fn next_id(ids: &mut std::ops::RangeFrom<u64>) -> TaskId {
    format!("fw-1.1.{}", ids.next().unwrap()).parse().unwrap()
}

impl World {
    fn new(settings: Settings) -> Self {
        let now = Instant::now();
        World {
            core: Core::new(settings, now),
            now,
            ids: 0..,
            live: BTreeMap::new(),
            launches: Vec::new(),
            effects: Vec::new(),
        }
    }

    fn executor(&mut self, on: &str) -> TaskId {
        let id = next_id(&mut self.ids);
        self.core.accepts_offer(&agent(on));
        self.core.launched(id, agent(on));
        self.core.ready(id, 1);
        self.settle();
        id
    }

    fn job(&mut self, partitions: usize, inputs: &[&Arc<Node>]) -> NodeId {
        let stage = node(Dependency::Stage("collect", Destination::Driver), partitions, inputs);
        self.core.submit(stage.clone(), partitions);
        self.settle();
        stage.id
    }

    /// Dispatches, and lets kills take effect and tasks start, until nothing more follows.
    fn settle(&mut self) {
        self.core.dispatch(self.now, |executor, description: TaskDescription, _: &[PartitionId]| {
            let id = next_id(&mut self.ids);
            self.launches.push(description.output.part);
            self.live.insert(id, (executor, description));
            Some(id)
        });
        let effects = self.core.take_effects();
        for effect in &effects {
            match effect {
                Effect::Kill(id) if self.live.remove(id).is_some() => {
                    self.core.ended(*id, Err(Failure::Stopped));
                }
                Effect::Recall(_, attempts) => {
                    for id in attempts.iter().filter(|id| self.live.remove(id).is_some()) {
                        self.core.ended(*id, Err(Failure::Stopped));
                    }
                }
                Effect::Dismiss(gone) => self.live.retain(|_, (executor, _)| executor != gone),
                _ => {}
            }
        }
        if !effects.is_empty() {
            self.effects.extend(effects);
            return self.settle();
        }
        for id in
            self.running().into_iter().filter(|id| self.core.attempts[id].started.is_none()).collect_vec()
        {
            self.core.started(id, self.now);
        }
    }

    fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / TICK.as_millis() {
            self.now += TICK;
            self.core.tick(self.now);
            self.settle();
        }
    }

    /// Without those that are only queued.
    fn running(&self) -> Vec<TaskId> {
        let first = |executor: &Executor| self.on(executor.id).into_iter().take(self.core.settings.slots);
        self.core.executors.values().flat_map(first).sorted().collect()
    }

    fn on(&self, executor: TaskId) -> Vec<TaskId> {
        self.live.iter().filter(|(_, (on, _))| *on == executor).map(|(&id, _)| id).collect()
    }

    fn part(&self, attempt: TaskId) -> PartitionId {
        self.live[&attempt].1.output.part
    }

    fn succeed(&mut self, attempt: TaskId) {
        self.succeed_with(attempt, 0);
    }

    fn succeed_with(&mut self, attempt: TaskId, fingerprint: u64) {
        let (_, description) = self.live.remove(&attempt).unwrap();
        let took = self.now - self.core.attempts[&attempt].started.unwrap();
        let cached = description.cached.iter().map(|(output, _)| output.part).collect();
        self.core.ended(attempt, Ok(Success { took: took.max(TICK), fingerprint, cached, inline: None }));
        self.settle();
    }

    fn fail(&mut self, attempt: TaskId, failure: Failure) {
        self.live.remove(&attempt).unwrap();
        self.core.ended(attempt, Err(failure));
        self.settle();
    }

    fn lose(&mut self, executor: TaskId, loss: Loss) {
        self.core.lost(executor, loss, "it went");
        self.settle();
    }

    /// Lets tasks of this stage succeed, the oldest first, while any runs.
    fn complete(&mut self, stage: NodeId) {
        while let Some(attempt) = self.running().into_iter().find(|&id| self.part(id).node == stage) {
            self.succeed(attempt);
        }
    }

    fn complete_all(&mut self) {
        while let Some(&attempt) = self.running().first() {
            self.succeed(attempt);
        }
    }

    fn outcome(&self, job: NodeId) -> Option<Result<(), &str>> {
        self.effects.iter().find_map(|effect| match effect {
            Effect::JobEnded(id, outcome) if *id == job => {
                Some(outcome.as_ref().copied().map_err(String::as_str))
            }
            _ => None,
        })
    }

    /// The partitions of a stage that have been launched since `launches` was cleared.
    fn launched(&self, stage: NodeId) -> Vec<usize> {
        self.launches.iter().filter(|part| part.node == stage).map(|part| part.partition).sorted().collect()
    }

    fn has(&self, executor: TaskId) -> bool {
        self.core.agent_of(executor).is_some()
    }
}

#[test]
fn a_stage_waits_for_all_of_its_input() {
    let mut world = World::new(DEFAULTS);
    world.executor("a1");
    world.executor("a1");
    let map = shuffle(2, &[]);
    let job = world.job(2, &[&map]);
    world.succeed(world.running()[0]);
    assert_eq!(world.launched(job), [0; 0]);
    world.complete_all();
    assert_eq!((world.launched(job), world.outcome(job)), (vec![0, 1], Some(Ok(()))));
}

#[test]
fn jobs_share_a_stage_and_a_later_job_reuses_it() {
    let mut world = World::new(DEFAULTS);
    world.executor("a1");
    let map = shuffle(3, &[]);
    let (first, second) = (world.job(1, &[&map]), world.job(1, &[&map]));
    world.complete_all();
    let third = world.job(1, &[&map]);
    world.complete_all();
    assert_eq!([first, second, third].map(|job| world.outcome(job)), [Some(Ok(())); 3]);
    assert_eq!(world.launched(map.id), [0, 1, 2]);
}

#[test]
fn a_few_tasks_are_queued_and_a_free_executor_takes_them_over() {
    let mut world = World::new(DEFAULTS);
    let slow = world.executor("a1");
    let quick = world.executor("a1");
    let job = world.job(20, &[]);
    assert_eq!([slow, quick].map(|executor| world.on(executor).len()), [3, 3]);
    for _ in 0..19 {
        world.pass(TICK);
        world.succeed(world.on(quick)[0]);
    }
    assert_eq!((world.live.len(), world.outcome(job)), (1, None));
}

/// Of 100 tasks that take 10 s, those beyond 15 s are copied once 75 have succeeded.
#[test]
fn a_straggler_gets_one_copy_on_another_agent_and_the_first_to_finish_counts() {
    let mut world = World::new(Settings { slots: 100, speculates: true, ..DEFAULTS });
    let first = world.executor("a1");
    let job = world.job(100, &[]);
    let neighbour = world.executor("a1");
    let other = world.executor("a2");
    world.pass(10 * SECOND);
    for attempt in world.on(first).into_iter().take(75) {
        world.succeed(attempt);
    }
    world.pass(5 * SECOND);
    assert_eq!(world.live.len(), 25);
    world.pass(TICK);
    assert_eq!([first, neighbour, other].map(|executor| world.on(executor).len()), [25, 0, 25]);
    world.pass(60 * SECOND);
    assert_eq!(world.live.len(), 50);
    for attempt in world.on(other) {
        world.succeed(attempt);
    }
    assert_eq!((world.live.len(), world.outcome(job)), (0, Some(Ok(()))));
}

#[test]
fn nothing_is_copied_before_three_quarters_have_succeeded() {
    let mut world = World::new(Settings { slots: 100, speculates: true, ..DEFAULTS });
    let first = world.executor("a1");
    world.job(100, &[]);
    let other = world.executor("a2");
    for attempt in world.on(first).into_iter().take(74) {
        world.succeed(attempt);
    }
    world.pass(60 * SECOND);
    assert_eq!(world.on(other), []);
}
