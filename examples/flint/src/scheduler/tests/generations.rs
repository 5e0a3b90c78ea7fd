use super::*;

/// Loses the executor that has the first of two outputs of `map`, and has the other make that again.
fn make_again(world: &mut World, lost: TaskId, map: &Node, fingerprint: u64) {
    world.launches.clear();
    world.lose(lost, Loss::Outside);
    world.executor("c1");
    while let Some(attempt) = world.running().into_iter().find(|&id| world.part(id).node == map.id) {
        world.succeed_with(attempt, fingerprint);
    }
}

#[test]
fn readers_run_again_only_if_a_lost_output_comes_back_different() {
    for (fingerprint, expected) in [(0, 3), (1, 4)] {
        let mut world = World::new(DEFAULTS);
        let lost = world.executor("a1");
        world.executor("b1");
        let map = shuffle(2, &[]);
        let job = world.job(4, &[&map]);
        world.complete(map.id);
        let first = world.on(lost)[0];
        let other = world.running().into_iter().find(|id| !world.on(lost).contains(id));
        world.succeed(first);
        if let Some(attempt) = other {
            world.fail(attempt, Failure::Stopped);
        }
        let running: Vec<_> = world
            .live
            .values()
            .filter(|(on, _)| *on != lost)
            .map(|(_, description)| description.output.part)
            .collect();

        make_again(&mut world, lost, &map, fingerprint);
        world.complete_all();
        let again = world.launched(job).into_iter().chain(running.iter().map(|part| part.partition));
        assert_eq!((again.sorted().dedup().count(), world.outcome(job)), (expected, Some(Ok(()))));
    }
}

#[test]
fn a_cache_is_filled_anew_when_a_part_of_it_would_come_from_other_input() {
    for (fingerprint, is_anew) in [(0, false), (1, true)] {
        let mut world = World::new(DEFAULTS);
        let lost = world.executor("a1");
        world.executor("b1");
        let map = shuffle(2, &[]);
        let cache = node(Dependency::Cache, 2, &[&map]);
        world.job(2, &[&cache]);
        world.complete_all();
        world.lose(lost, Loss::Outside);

        let job = world.job(2, &[&cache]);
        make_again(&mut world, lost, &map, fingerprint);
        let cached = world.live.values().flat_map(|(_, description)| &description.cached);
        let generations: Vec<_> =
            cached.map(|(output, _)| output.generation > Generation::default()).collect();
        assert!(
            !generations.is_empty() && generations.iter().all(|&found| found == is_anew),
            "{generations:?}"
        );
        world.pass(10 * SECOND);
        world.complete_all();
        assert_eq!(world.outcome(job), Some(Ok(())));
    }
}
