use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// A cluster in which replicas become healthy in a second, and take one to stop.
struct World {
    plan: Plan,
    now: Instant,
    capacity: usize,
    launches: u64,
    lacks_capacity: bool,
    /// The version whose replicas crash, and the one whose replicas never become healthy.
    broken: (u32, u32),
    fewest_healthy: usize,
    most_replicas: usize,
    /// The most replicas that had yet to settle at one time, since the first ones did.
    most_unsettled: usize,
}

fn agent(number: u64) -> AgentId {
    format!("ag-{number}").parse().unwrap()
}

impl World {
    fn running(count: u32, min_healthy: u32, parallel: u32, capacity: usize) -> Self {
        let rollout =
            RolloutPolicy { count, min_healthy, parallel, settle: 2 * SECOND, timeout: 30 * SECOND };
        let now = Instant::now();
        let plan = Plan::new(rollout, Target { version: 1, has_volumes: false, predecessors: 0 }, now);
        let mut world = World {
            plan,
            now,
            capacity,
            launches: 0,
            lacks_capacity: false,
            broken: (0, 0),
            fewest_healthy: 0,
            most_replicas: 0,
            most_unsettled: 0,
        };
        assert_eq!(world.run(5), Trial::Passed);
        world.fewest_healthy = count as usize;
        world.most_unsettled = 0;
        world.launches = 100;
        world
    }

    fn retarget(&mut self, version: u32, has_volumes: bool) {
        for replica in self.plan.replicas.values_mut() {
            replica.has_volumes = has_volumes;
        }
        self.plan.retarget(Target { version, has_volumes, predecessors: self.plan.rollout.count }, self.now);
    }

    /// Runs for so many seconds, or until there is a verdict against the target.
    fn run(&mut self, seconds: u32) -> Trial {
        for _ in 0..seconds {
            self.tick();
            if matches!(self.plan.trial(self.now), Trial::Crashing | Trial::Overdue) {
                break;
            }
        }
        self.plan.trial(self.now)
    }

    fn tick(&mut self) {
        self.now += SECOND;
        for (task, replica) in self.plan.replicas.clone() {
            if replica.condition == Condition::Stopping || replica.version == self.broken.0 {
                self.plan.remove(task, true, self.now);
            } else if replica.version != self.broken.1 {
                self.plan.set_condition(task, Condition::Healthy(self.now));
            }
        }
        let start = self.plan.decide(self.lacks_capacity, self.now).start;
        let free = self.capacity - self.plan.replicas.len();
        self.lacks_capacity = start.len() > free;
        for index in start.into_iter().take(free) {
            self.launches += 1;
            let task = format!("fw-1.1.{}", self.launches).parse().unwrap();
            self.plan.launched(task, index, agent(self.launches), self.now);
        }
        self.fewest_healthy =
            self.fewest_healthy.min(self.plan.replicas().filter(|replica| replica.is_healthy()).count());
        self.most_replicas = self.most_replicas.max(self.plan.replicas.len());
        let unsettled = self.plan.current().filter(|replica| !self.plan.has_settled(replica, self.now));
        self.most_unsettled = self.most_unsettled.max(unsettled.count());
    }

    /// Drains the agents with these numbers, with a deadline in so many seconds.
    fn drain(&mut self, agents: impl IntoIterator<Item = u64>, seconds: u32) {
        for number in agents {
            self.plan.set_drain(agent(number), Some(self.now + seconds * SECOND));
        }
    }

    /// How many replicas are on draining agents.
    fn draining(&self) -> usize {
        self.plan.replicas().filter(|replica| self.plan.drains.has(replica.agent)).count()
    }

    /// The version of each replica, by index.
    fn versions(&self) -> Vec<u32> {
        let replicas: BTreeSet<_> =
            self.plan.replicas().map(|replica| (replica.index, replica.version)).collect();
        replicas.into_iter().map(|(_, version)| version).collect()
    }
}

#[test]
fn with_capacity_an_update_never_has_fewer_healthy_replicas_than_the_count() {
    let mut world = World::running(4, 1, 2, 100);
    world.retarget(2, false);
    assert_eq!((world.run(20), world.versions()), (Trial::Passed, vec![2; 4]));
    assert_eq!((world.fewest_healthy, world.launches), (4, 104));
}

#[test]
fn without_capacity_it_goes_down_to_the_minimum_and_no_further() {
    for (min_healthy, parallel, fewest) in [(3, 2, 3), (2, 2, 2), (0, 1, 3)] {
        let mut world = World::running(4, min_healthy, parallel, 4);
        world.retarget(2, false);
        assert_eq!(
            (world.run(60), world.versions(), world.fewest_healthy),
            (Trial::Passed, vec![2; 4], fewest)
        );
    }
    let mut world = World::running(4, 4, 1, 4);
    world.retarget(2, false);
    assert_eq!((world.run(60), world.versions()), (Trial::Overdue, vec![1; 4]));
}

#[test]
fn a_version_that_crashes_or_hangs_fails_its_trial_and_is_cleared_away() {
    for (broken, verdict) in [((2, 0), Trial::Crashing), ((0, 2), Trial::Overdue)] {
        for (capacity, fewest) in [(9, 3), (3, 2)] {
            let mut world = World { broken, ..World::running(3, 2, 1, capacity) };
            world.retarget(2, false);
            assert_eq!(world.run(60), verdict);
            world.retarget(1, false);
            assert_eq!(
                (world.run(10), world.versions(), world.fewest_healthy),
                (Trial::Passed, vec![1; 3], fewest)
            );
        }
    }
}

#[test]
fn a_replica_with_a_volume_ends_before_its_successor_starts() {
    let mut world = World::running(3, 2, 3, 100);
    world.retarget(2, true);
    assert_eq!((world.run(60), world.versions()), (Trial::Passed, vec![2; 3]));
    assert_eq!((world.fewest_healthy, world.most_replicas), (2, 3));
}

#[test]
fn a_drained_replica_runs_until_its_successor_has_settled() {
    let mut world = World::running(2, 0, 1, 2);
    world.drain([1], 3600);
    world.run(10);
    assert_eq!((world.launches, world.fewest_healthy), (100, 2));
    world.capacity = 3;
    world.run(10);
    let agents: Vec<_> = world.plan.replicas().map(|replica| replica.agent).collect();
    assert_eq!(
        (agents, world.fewest_healthy, world.plan.drains.has(agent(1))),
        (vec![agent(2), agent(101)], 2, false)
    );
}

#[test]
fn a_drain_moves_as_many_replicas_at_a_time_as_an_update() {
    for parallel in [1, 2, 3] {
        let mut world = World::running(6, 0, parallel, 100);
        world.drain(1..=6, 3600);
        world.run(30);
        assert_eq!((world.draining(), world.most_unsettled, world.fewest_healthy), (0, parallel as usize, 6));
    }
}

#[test]
fn a_drain_and_an_update_share_their_turns_and_the_drain_goes_first() {
    let mut world = World::running(6, 0, 2, 100);
    world.retarget(2, false);
    world.drain(5..=6, 3600);
    world.run(5);
    assert_eq!(world.draining(), 0);
    assert_eq!((world.run(30), world.versions(), world.most_unsettled), (Trial::Passed, vec![2; 6], 2));
}

#[test]
fn the_nearest_deadline_goes_first() {
    let mut world = World::running(3, 0, 1, 100);
    world.drain([1, 3], 3600);
    world.drain([2], 600);
    assert_eq!(world.plan.decide(false, world.now).start, [1]);
}

#[test]
fn replicas_whose_turn_would_come_too_late_move_before_the_deadline() {
    let mut world = World::running(20, 0, 1, 100);
    world.drain(1..=20, 30);
    world.run(15);
    assert_eq!(world.most_unsettled, 1);
    world.run(14);
    assert_eq!((world.draining(), world.fewest_healthy), (0, 20));
}

#[test]
fn a_move_that_drags_on_leaves_the_others_time_for_as_slow_a_one() {
    let mut world = World { broken: (0, 1), ..World::running(3, 0, 1, 100) };
    world.drain(1..=3, 100);
    world.run(25);
    assert_eq!(world.launches, 101);
    world.run(15);
    assert_eq!(world.launches, 103);
}

#[test]
fn a_drained_replica_that_finds_no_room_holds_up_no_update() {
    let mut world = World::running(3, 1, 1, 3);
    world.drain([1], 3600);
    world.retarget(2, false);
    world.run(20);
    assert_eq!(world.versions(), [1, 2, 2]);
}

#[test]
fn scaling_touches_only_the_highest_indexes() {
    let mut world = World::running(4, 0, 1, 100);
    for count in [2, 3, 0] {
        world.plan.rollout.count = count;
        world.run(5);
        assert!(world.plan.replicas().map(|replica| replica.index).eq(0..count));
    }
    assert_eq!(world.launches, 101);
}

#[test]
fn crashes_in_a_row_are_ever_further_apart() {
    let mut world = World { broken: (1, 0), ..World::running(1, 0, 1, 1) };
    let mut launched_at = Vec::new();
    for second in 0..200 {
        let before = world.launches;
        world.tick();
        if world.launches > before {
            launched_at.push(second);
        }
    }
    assert_eq!(launched_at, [0, 2, 5, 10, 19, 36, 69, 130, 191]);
}

#[test]
fn a_replica_that_has_not_settled_frees_no_other_to_be_stopped() {
    let mut world = World::running(4, 3, 2, 100);
    world.retarget(2, true);
    world.run(3);
    assert_eq!(world.versions(), [2, 1, 1, 1]);
    assert!(world.plan.replicas().all(Replica::is_healthy));
}

#[test]
fn old_replicas_that_all_fail_a_check_are_still_replaced_in_turn() {
    let mut world = World::running(4, 3, 1, 100);
    for replica in world.plan.replicas.values_mut() {
        replica.condition = Condition::Unready;
    }
    world.retarget(2, false);
    assert_eq!(world.plan.decide(false, world.now), Actions { stop: vec![], start: vec![0] });
}

#[test]
fn a_version_that_fits_fewer_times_than_the_last_has_not_passed_for_a_successor_either() {
    let mut world = World::running(2, 0, 1, 2);
    world.capacity = 1;
    world.plan.replicas.pop_last();
    world.retarget(2, false);
    assert_eq!((world.run(60), world.versions()), (Trial::Overdue, vec![2]));
}

#[test]
fn a_replica_that_its_volume_keeps_on_a_draining_agent_fails_no_update() {
    let mut world = World::running(3, 1, 1, 9);
    world.drain([2], 3600);
    world.retarget(2, true);
    assert_eq!((world.run(60), world.versions()), (Trial::Passed, vec![2, 1, 2]));
}
