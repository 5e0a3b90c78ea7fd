use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// A cluster in which copies become healthy in a second, and take one to stop.
struct World {
    plan: Plan,
    now: Instant,
    room: usize,
    launches: u64,
    lacks_room: bool,
    /// Copies of this version crash, and of this one never become healthy.
    broken: (u32, u32),
    fewest_healthy: usize,
    most_copies: usize,
}

impl World {
    fn running(count: u32, min_healthy: u32, parallel: u32, room: usize) -> Self {
        let (terms, now) = (
            Terms { count, min_healthy, parallel, settle: 2 * SECOND, timeout: 30 * SECOND },
            Instant::now(),
        );
        let plan = Plan::new(terms, Target { version: 1, has_volumes: false, predecessors: 0 }, now);
        let mut world = World {
            plan,
            now,
            room,
            launches: 0,
            lacks_room: false,
            broken: (0, 0),
            fewest_healthy: 0,
            most_copies: 0,
        };
        assert_eq!(world.run(5), Trial::Passed);
        (world.fewest_healthy, world.launches) = (count as usize, 100);
        world
    }

    fn retarget(&mut self, version: u32, has_volumes: bool) {
        self.plan.copies.values_mut().for_each(|copy| copy.has_volumes = has_volumes);
        self.plan.retarget(Target { version, has_volumes, predecessors: self.plan.terms.count }, self.now);
    }

    /// It stops early at a verdict against the target.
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
        for (task, copy) in self.plan.copies.clone() {
            if copy.condition == Condition::Stopping || copy.version == self.broken.0 {
                self.plan.remove(task, true, self.now);
            } else if copy.version != self.broken.1 {
                self.plan.set_condition(task, Condition::Healthy(self.now));
            }
        }
        let start = self.plan.decide(self.lacks_room, self.now).start;
        let free = self.room - self.plan.copies.len();
        self.lacks_room = start.len() > free;
        for index in start.into_iter().take(free) {
            self.launches += 1;
            let (version, agent) = (self.plan.target.version, AgentId(self.launches));
            let copy = Copy {
                index,
                version,
                agent,
                has_volumes: self.plan.target.has_volumes,
                launched: self.now,
                condition: Condition::Unready,
            };
            self.plan.add(format!("fw-1.1.{}", self.launches).parse().unwrap(), copy);
        }
        self.fewest_healthy =
            self.fewest_healthy.min(self.plan.copies().filter(|copy| copy.is_healthy()).count());
        self.most_copies = self.most_copies.max(self.plan.copies.len());
    }

    /// By index.
    fn versions(&self) -> Vec<u32> {
        let copies: BTreeSet<_> = self.plan.copies().map(|copy| (copy.index, copy.version)).collect();
        copies.into_iter().map(|(_, version)| version).collect()
    }
}

#[test]
fn with_room_an_update_never_has_fewer_healthy_copies_than_the_count() {
    let mut world = World::running(4, 1, 2, 100);
    world.retarget(2, false);
    assert_eq!((world.run(20), world.versions()), (Trial::Passed, vec![2; 4]));
    assert_eq!((world.fewest_healthy, world.launches), (4, 104));
}

#[test]
fn without_room_it_goes_down_to_the_minimum_and_no_further() {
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
        for (room, fewest) in [(9, 3), (3, 2)] {
            let mut world = World { broken, ..World::running(3, 2, 1, room) };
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
fn a_copy_with_a_volume_ends_before_its_successor_starts() {
    let mut world = World::running(3, 2, 3, 100);
    world.retarget(2, true);
    assert_eq!((world.run(60), world.versions()), (Trial::Passed, vec![2; 3]));
    assert_eq!((world.fewest_healthy, world.most_copies), (2, 3));
}

#[test]
fn a_drained_copy_runs_until_its_successor_has_settled() {
    let mut world = World::running(2, 0, 1, 2);
    world.plan.set_draining(AgentId(1), true);
    world.run(10);
    assert_eq!((world.launches, world.fewest_healthy), (100, 2));
    world.room = 3;
    world.run(10);
    let agents: Vec<_> = world.plan.copies().map(|copy| copy.agent.0).collect();
    assert_eq!((agents, world.fewest_healthy, world.plan.draining.len()), (vec![2, 101], 2, 0));
}

#[test]
fn scaling_touches_only_the_highest_indexes() {
    let mut world = World::running(4, 0, 1, 100);
    for count in [2, 3, 0] {
        world.plan.terms.count = count;
        world.run(5);
        assert!(world.plan.copies().map(|copy| copy.index).eq(0..count));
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
        launched_at.extend((world.launches > before).then_some(second));
    }
    assert_eq!(launched_at, [0, 2, 5, 10, 19, 36, 69, 130, 191]);
}

#[test]
fn a_copy_that_has_not_settled_frees_no_other_to_be_stopped() {
    let mut world = World::running(4, 3, 2, 100);
    world.retarget(2, true);
    world.run(3);
    assert_eq!(world.versions(), [2, 1, 1, 1]);
    assert!(world.plan.copies().all(Copy::is_healthy));
}

#[test]
fn old_copies_that_all_fail_a_check_are_still_replaced_in_turn() {
    let mut world = World::running(4, 3, 1, 100);
    world.plan.copies.values_mut().for_each(|copy| copy.condition = Condition::Unready);
    world.retarget(2, false);
    assert_eq!(world.plan.decide(false, world.now), Steps { stop: vec![], start: vec![0] });
}

#[test]
fn a_version_that_fits_fewer_times_than_the_last_has_not_passed_for_a_successor_either() {
    let mut world = World::running(2, 0, 1, 2);
    world.room = 1;
    world.plan.copies.pop_last();
    world.retarget(2, false);
    assert_eq!((world.run(60), world.versions()), (Trial::Overdue, vec![2]));
}

#[test]
fn a_copy_that_its_volume_keeps_on_a_draining_agent_fails_no_update() {
    let mut world = World::running(3, 1, 1, 9);
    world.plan.set_draining(AgentId(2), true);
    world.retarget(2, true);
    assert_eq!((world.run(60), world.versions()), (Trial::Passed, vec![2, 1, 2]));
}
