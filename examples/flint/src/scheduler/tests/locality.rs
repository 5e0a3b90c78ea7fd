use super::*;

#[test]
fn room_ever_farther_from_a_cache_is_used_after_3_and_6_and_9_seconds() {
    let mut world = World::new(DEFAULTS);
    let holder = world.executor("a1");
    let cache = node(Dependency::Cache, 20, &[&node(Dependency::Narrow, 20, &[])]);
    world.job(20, &[&cache]);
    world.complete_all();
    let others = ["a1", "a2", "b1"].map(|on| world.executor(on));
    world.job(20, &[&cache]);

    for other in others {
        world.pass(3 * SECOND - TICK);
        assert_eq!(world.on(other), []);
        world.pass(TICK);
        let (_, description) = &world.live[&world.on(other)[0]];
        assert_eq!(description.cached[0].1.as_ref().map(|address| address.executor), Some(holder));
    }
}

#[test]
fn each_executor_gets_the_partitions_that_it_has_cached() {
    let mut world = World::new(DEFAULTS);
    let cache = node(Dependency::Cache, 9, &[&node(Dependency::Narrow, 9, &[])]);
    for agent in ["a1", "a1", "b1"] {
        world.executor(agent);
    }
    let places = [(); 2].map(|()| {
        world.job(9, &[&cache]);
        let mut places = BTreeMap::new();
        while let Some(&attempt) = world.running().last() {
            places.insert(world.part(attempt).partition, world.live[&attempt].0);
            world.succeed(attempt);
        }
        places
    });
    assert_eq!((places[0].len(), &places[0]), (9, &places[1]));
}

#[test]
fn offers_far_from_the_files_are_declined_until_the_wait_is_over() {
    let mut world = World::new(DEFAULTS);
    let server = world.executor("a1");
    world.job(20, &[&files_on("a1", 20)]);
    assert_eq!(world.core.demand().preferred, [agent("a1").name]);
    let welcome = |world: &mut World| ["a1", "a2", "b1"].map(|name| world.core.accepts_offer(&agent(name)));
    for expected in [[true, false, false], [true, true, false]] {
        world.pass(3 * SECOND - TICK);
        assert_eq!(welcome(&mut world), expected);
        world.pass(TICK);
    }
    assert_eq!(welcome(&mut world), [true; 3]);

    let far = world.executor("b1");
    let files = &world.live[&world.on(far)[0]].1.files;
    assert!(matches!(files, Endpoint::Executor(address) if address.executor == server));
}

#[test]
fn files_that_no_executor_can_read_call_for_one_on_their_agent() {
    let mut world = World::new(Settings { max_executors: 1, ..DEFAULTS });
    let far = world.executor("b1");
    let job = world.job(2, &[&files_on("a1", 2)]);
    world.pass(60 * SECOND);
    assert_eq!((world.on(far), world.core.demand().required), (vec![], vec![agent("a1").name]));
    world.executor("a1");
    assert_eq!(world.core.demand().required, []);
    world.complete_all();
    assert_eq!(world.outcome(job), Some(Ok(())));
}

#[test]
fn tasks_without_a_preference_never_wait() {
    let mut world = World::new(DEFAULTS);
    let both = node(Dependency::Union, 11, &[&files_on("a1", 10), &node(Dependency::Narrow, 1, &[])]);
    world.executor("a1");
    let far = world.executor("b1");
    let job = world.job(11, &[&both]);
    assert_eq!(world.on(far).into_iter().map(|attempt| world.part(attempt)).collect_vec(), [job.part(10)]);
}
