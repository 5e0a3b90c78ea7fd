use super::*;

#[test]
fn room_ever_farther_from_a_cache_is_used_after_3_and_6_and_9_seconds() {
    let mut world = World::new(DEFAULTS);
    let (holder, cache) = (world.executor("a1"), step(Role::Cache, 20, &[&step(Role::Narrow, 20, &[])]));
    world.job(20, &[&cache]);
    world.complete_all();
    let others = ["a1", "a2", "b1"].map(|on| world.executor(on));
    world.job(20, &[&cache]);

    for other in others {
        world.pass(3 * SECOND - TICK);
        assert_eq!(world.on(other), []);
        world.pass(TICK);
        let (_, order) = &world.live[&world.on(other)[0]];
        assert_eq!(order.cached[0].2.as_ref().map(|address| address.executor), Some(holder));
    }
}

#[test]
fn each_executor_gets_the_partitions_that_it_has_cached() {
    let mut world = World::new(DEFAULTS);
    let cache = step(Role::Cache, 9, &[&step(Role::Narrow, 9, &[])]);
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
    let (server, _) = (world.executor("a1"), world.job(20, &[&files_on("a1", 20)]));
    assert_eq!(world.core.wish().preferred, [agent("a1").name]);
    let welcome = |world: &mut World| ["a1", "a2", "b1"].map(|name| world.core.welcomes(&agent(name)));
    for expected in [[true, false, false], [true, true, false]] {
        world.pass(3 * SECOND - TICK);
        assert_eq!(welcome(&mut world), expected);
        world.pass(TICK);
    }
    assert_eq!(welcome(&mut world), [true; 3]);

    let far = world.executor("b1");
    let files = &world.live[&world.on(far)[0]].1.files;
    assert!(matches!(files, Place::Executor(address) if address.executor == server));
}

#[test]
fn files_that_no_executor_can_read_call_for_one_on_their_agent() {
    let mut world = World::new(Settings { most: 1, ..DEFAULTS });
    let (far, job) = (world.executor("b1"), world.job(2, &[&files_on("a1", 2)]));
    world.pass(60 * SECOND);
    assert_eq!((world.on(far), world.core.wish().required), (vec![], vec![agent("a1").name]));
    world.executor("a1");
    assert_eq!(world.core.wish().required, []);
    world.complete_all();
    assert_eq!(world.outcome(job), Some(Ok(())));
}

#[test]
fn tasks_without_a_preference_never_wait() {
    let mut world = World::new(DEFAULTS);
    let both = step(Role::Union, 11, &[&files_on("a1", 10), &step(Role::Narrow, 1, &[])]);
    let (_, far, job) = (world.executor("a1"), world.executor("b1"), world.job(11, &[&both]));
    assert_eq!(world.on(far).into_iter().map(|attempt| world.part(attempt)).collect_vec(), [job.part(10)]);
}
