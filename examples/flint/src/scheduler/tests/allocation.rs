use super::*;

/// How many executors are asked for when the job is submitted and at each later tick, while none comes.
fn ramp(settings: Settings, tasks: usize) -> [usize; 6] {
    let mut world = World::new(settings);
    world.job(tasks, &[]);
    [(); 6].map(|()| (world.core.demand().executors, world.pass(TICK)).0)
}

#[test]
fn demand_doubles_up_to_the_backlog_or_the_maximum() {
    let settings = Settings { slots: 4, ..DEFAULTS };
    assert_eq!(ramp(settings, 100), [1, 3, 7, 15, 25, 25]);
    assert_eq!(ramp(Settings { max_executors: 10, ..settings }, 100), [1, 3, 7, 10, 10, 10]);
    assert_eq!(ramp(Settings { min_executors: 4, ..settings }, 1), [4; 6]);
}

#[test]
fn demand_falls_with_the_backlog_and_nothing_is_killed_for_that() {
    let mut world = World::new(DEFAULTS);
    let executor = world.executor("a1");
    world.job(10, &[]);
    world.pass(SECOND);
    assert_eq!(world.core.demand().executors, 9);
    world.complete_all();
    world.pass(TICK);
    assert_eq!((world.core.demand().executors, world.has(executor)), (0, true));
}

#[test]
fn an_idle_executor_goes_unless_it_holds_what_is_needed() {
    let mut world = World::new(DEFAULTS);
    let cache = node(Dependency::Cache, 1, &[&node(Dependency::Narrow, 1, &[])]);
    let map = shuffle(1, &[]);
    let with_cache = world.executor("a1");
    world.job(1, &[&cache]);
    let with_output = world.executor("a1");
    world.job(1, &[&map]);
    let empty = world.executor("a1");
    world.complete_all();
    let left = |world: &World| [empty, with_cache, with_output].map(|executor| world.has(executor));

    world.pass(60 * SECOND - TICK);
    assert_eq!(left(&world), [true; 3]);
    world.pass(TICK);
    assert_eq!(left(&world), [false, true, true]);
    world.core.release(map.id);
    world.pass(TICK);
    assert_eq!(left(&world), [false, true, false]);
    world.core.uncache(cache.id);
    world.pass(TICK);
    assert_eq!(left(&world), [false; 3]);
}

#[test]
fn the_minimum_is_kept_when_idle_and_when_over_the_share() {
    let mut world = World::new(Settings { min_executors: 2, ..DEFAULTS });
    let executors = [(); 4].map(|()| world.executor("a1"));
    world.core.give_back(&[(agent("a1").id, 4)].into());
    world.pass(100 * SECOND);
    assert_eq!(executors.iter().filter(|&&executor| world.has(executor)).count(), 2);
}

/// Two executors are halfway through a map stage when the one on `a2` is asked for.
fn retiring() -> (World, [TaskId; 2], Arc<Node>, NodeId) {
    let mut world = World::new(DEFAULTS);
    let stays = world.executor("a1");
    let goes = world.executor("a2");
    let map = shuffle(12, &[]);
    let job = world.job(1, &[&map]);
    world.succeed(world.on(goes)[0]);
    world.core.give_back(&[(agent("a2").id, 1)].into());
    world.settle();
    (world, [stays, goes], map, job)
}

#[test]
fn an_executor_retires_between_tasks_and_what_it_could_not_hand_over_runs_again() {
    let (mut world, [stays, goes], map, job) = retiring();
    let [last] = world.on(goes)[..] else { panic!("its queue is taken back, and its task is left to run") };
    world.succeed(last);
    let Some(Effect::HandOver { to, outputs, .. }) = world.effects.pop() else {
        panic!("{:?}", world.effects)
    };
    assert_eq!((to, outputs.len(), world.on(goes)), (stays, 2, vec![]));

    world.core.moved(outputs[0].part, goes, stays);
    world.launches.clear();
    world.core.handed_over(goes);
    world.settle();
    assert!(!world.has(goes));
    world.complete_all();
    let again = [0, 1].map(|index| world.launched(map.id).contains(&outputs[index].part.partition));
    assert_eq!((again, world.outcome(job)), ([false, true], Some(Ok(()))));
}

#[test]
fn room_that_was_given_back_is_not_asked_for_at_once() {
    let (mut world, [_, goes], ..) = retiring();
    world.succeed(world.on(goes)[0]);
    world.core.handed_over(goes);
    world.pass(SECOND - TICK);
    assert_eq!(world.core.demand().executors, 0);
    world.pass(TICK);
    assert!(world.core.demand().executors > 0);
}

#[test]
fn an_executor_works_on_if_the_others_stop_waiting() {
    let (mut world, [_, goes], ..) = retiring();
    world.core.give_back(&BTreeMap::new());
    world.succeed(world.on(goes)[0]);
    assert_eq!(world.on(goes).len(), 3);
}

#[test]
fn the_last_executor_is_kept() {
    let mut world = World::new(DEFAULTS);
    let only = world.executor("a1");
    world.job(10, &[]);
    world.core.give_back(&[(agent("a1").id, 1)].into());
    world.succeed(world.on(only)[0]);
    assert_eq!(world.on(only).len(), 3);
}

#[test]
fn executors_that_retire_together_hand_over_to_one_that_stays() {
    let mut world = World::new(DEFAULTS);
    let [.., stays] = ["a1", "a1", "a2"].map(|on| world.executor(on));
    let map = shuffle(3, &[]);
    world.job(1, &[&map]);
    world.complete_all();
    world.core.give_back(&[(agent("a1").id, 2)].into());
    let successor = |effect| if let Effect::HandOver { to, .. } = effect { Some(to) } else { None };
    assert_eq!(world.core.take_effects().into_iter().filter_map(successor).collect_vec(), [stays; 2]);
}

#[test]
fn an_executor_on_a_draining_agent_works_until_it_is_replaced_and_then_hands_over() {
    let mut world = World::new(Settings { max_executors: 1, ..DEFAULTS });
    let goes = world.executor("a1");
    let map = shuffle(12, &[]);
    world.job(1, &[&map]);
    world.core.set_draining(agent("a1").id, true);
    world.succeed(world.on(goes)[0]);
    world.pass(SECOND);
    assert_eq!((world.on(goes).len(), world.core.demand().executors), (3, 1));

    let successor = world.executor("a2");
    world.pass(TICK);
    world.core.give_back(&BTreeMap::new());
    world.succeed(world.on(goes)[0]);
    let Some(Effect::HandOver { to, outputs, .. }) = world.effects.pop() else {
        panic!("{:?}", world.effects)
    };
    assert_eq!((to, outputs.len()), (successor, 2));

    // An successor that must leave too waits for what is on its way.
    world.executor("a3");
    world.core.set_draining(agent("a2").id, true);
    world.complete_all();
    world.pass(SECOND);
    assert!(world.core.executors[&successor].takes_tasks());
    world.core.handed_over(goes);
    world.pass(TICK);
    assert!(world.core.executors.get(&successor).is_none_or(|executor| !executor.takes_tasks()));
}

#[test]
fn an_executor_stays_if_the_drain_is_undone() {
    let mut world = World::new(DEFAULTS);
    let [goes, _] = ["a1", "a2"].map(|on| world.executor(on));
    world.job(12, &[]);
    for is_draining in [true, false] {
        world.core.set_draining(agent("a1").id, is_draining);
    }
    world.settle();
    world.succeed(world.on(goes)[0]);
    assert_eq!(world.on(goes).len(), 3);
}

#[test]
fn an_executor_on_a_draining_agent_stays_until_its_agents_files_have_been_read() {
    let mut world = World::new(DEFAULTS);
    let [goes, _] = ["a1", "b1"].map(|on| world.executor(on));
    let job = world.job(9, &[&files_on("a1", 9)]);
    world.core.set_draining(agent("a1").id, true);
    world.pass(SECOND);
    world.complete_all();
    assert_eq!((world.outcome(job), world.has(goes)), (Some(Ok(())), true));
    world.pass(TICK);
    assert!(!world.has(goes));
}
