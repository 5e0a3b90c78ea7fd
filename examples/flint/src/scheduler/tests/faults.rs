use super::*;

#[test]
fn a_loss_reruns_only_what_was_lost() {
    let mut world = World::new(DEFAULTS);
    world.executor("a1");
    let lost = world.executor("a2");
    let map = shuffle(8, &[]);
    let job = world.job(2, &[&map]);
    world.complete(map.id);
    let held = world.core.outputs.held_by(lost).iter().map(|part| part.partition).collect_vec();
    assert_eq!(held.len(), 4);

    world.launches.clear();
    world.lose(lost, Loss::Outside);
    world.complete_all();
    assert_eq!((world.launched(map.id), world.launched(job).len()), (held, 1));
    assert_eq!(world.outcome(job), Some(Ok(())));
}

#[test]
fn a_loss_follows_the_lineage_only_as_far_as_is_needed() {
    let mut world = World::new(DEFAULTS);
    let lost = world.executor("a1");
    let first = shuffle(2, &[]);
    world.job(1, &[&first]);
    world.complete_all();
    let second = shuffle(1, &[&first]);
    // A long job keeps that executor busy, so that the next stage runs on another.
    world.job(1, &[]);
    let other = world.executor("a2");
    let job = world.job(1, &[&second]);
    world.complete(second.id);

    world.launches.clear();
    world.lose(lost, Loss::Outside);
    assert_eq!(world.launched(first.id), [0; 0]);
    world.lose(other, Loss::Outside);
    world.executor("a3");
    world.complete_all();
    assert_eq!((world.launched(first.id), world.launched(second.id)), (vec![0, 1], vec![0]));
    assert_eq!(world.outcome(job), Some(Ok(())));
}

#[test]
fn the_fourth_failure_of_one_task_fails_its_job_and_no_other() {
    let mut world = World::new(Settings { slots: 3, ..DEFAULTS });
    world.executor("a1");
    let job = world.job(2, &[]);
    let other = world.job(1, &[]);
    for partition in [0, 1, 0, 1, 0, 1, 1] {
        assert_eq!(world.outcome(job), None);
        let attempt = world.running().into_iter().find(|&id| world.part(id) == job.part(partition));
        world.fail(attempt.unwrap(), Failure::Retryable("boom".into()));
    }
    assert_eq!(world.outcome(job), Some(Err("partition 1 of collect keeps failing, last on a1: boom")));
    assert_eq!(world.live.len(), 1);
    world.complete_all();
    assert_eq!(world.outcome(other), Some(Ok(())));
}

#[test]
fn a_fatal_failure_is_not_tried_again() {
    let mut world = World::new(DEFAULTS);
    world.executor("a1");
    let job = world.job(1, &[&shuffle(5, &[])]);
    world.fail(world.running()[0], Failure::Fatal("bad line".into()));
    assert_eq!((world.outcome(job), world.live.len()), (Some(Err("bad line")), 0));
}

#[test]
fn only_losses_that_a_task_may_have_caused_count_against_it() {
    let losses_until_failure = |loss| {
        let mut world = World::new(DEFAULTS);
        let job = world.job(1, &[]);
        (1..100).find(|_| {
            let executor = world.executor("a1");
            world.lose(executor, loss);
            world.outcome(job).is_some()
        })
    };
    assert_eq!(
        [Loss::Crashed, Loss::Killed, Loss::Outside].map(losses_until_failure),
        [Some(4), Some(20), None]
    );
}

#[test]
fn the_fourth_round_of_failed_fetches_fails_the_job() {
    let mut world = World::new(DEFAULTS);
    let reader = world.executor("a1");
    let job = world.job(1, &[]);
    for _ in 0..4 {
        assert_eq!(world.outcome(job), None);
        let source = world.executor("a2");
        world.pass(TICK);
        world.fail(world.on(reader)[0], Failure::Unreachable(source, "no route".into()));
        assert!(!world.has(source));
    }
    assert!(world.outcome(job).unwrap().unwrap_err().contains("executors cannot reach each other"));
}

#[test]
fn an_agent_that_cannot_start_executors_is_avoided_and_at_last_fails_the_job() {
    let mut world = World::new(DEFAULTS);
    let job = world.job(1, &[]);
    for _ in 0..4 {
        world.pass(10 * SECOND);
        assert!(world.core.accepts_offer(&agent("a1")) && world.outcome(job).is_none());
        let id = next_id(&mut world.ids);
        world.core.launched(id, agent("a1"));
        world.lose(id, Loss::Crashed);
        assert!(world.outcome(job).is_some() || !world.core.accepts_offer(&agent("a1")));
    }
    assert_eq!(world.outcome(job), Some(Err("cannot start an executor on a1: it went")));
}

/// Whatever happens in whatever order, a job ends well once its executors are left in peace.
#[test]
fn jobs_survive_random_losses_and_retirements() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(Settings { slots: random.usize(1..3), speculates: true, ..DEFAULTS });
        let first = shuffle(4, &[]);
        let cache = node(Dependency::Cache, 4, &[&node(Dependency::Narrow, 4, &[&first])]);
        let (left, right) = (shuffle(4, &[&cache]), shuffle(4, &[&cache, &files_on("a1", 4)]));
        let jobs = [world.job(4, &[&left, &right, &cache]), world.job(3, &[&right])];
        for _ in 0..random.usize(..200) {
            let executor = random.choice(world.core.executors.keys().copied());
            let attempt = random.choice(world.running());
            match (random.u8(..12), executor, attempt) {
                (0, ..) => _ = world.executor(random.choice(["a1", "a2", "b1"]).unwrap()),
                (1, Some(executor), _) if random.bool() => world.lose(executor, Loss::Outside),
                (2, ..) => world.core.give_back(&[(agent("a1").id, random.usize(..3))].into()),
                (3, ..) => finish_hand_overs(&mut world, &mut random),
                (4, _, Some(attempt)) => world.fail(attempt, Failure::Stopped),
                (5..9, _, Some(attempt)) => world.succeed(attempt),
                _ => world.pass(SECOND),
            }
            world.settle();
        }
        world.core.give_back(&BTreeMap::new());
        finish_hand_overs(&mut world, &mut random);
        world.executor("a1");
        for _ in 0..10 {
            world.pass(10 * SECOND);
            world.complete_all();
        }
        assert_eq!(jobs.map(|job| world.outcome(job)), [Some(Ok(())); 2], "seed {seed}");
    }
}

fn finish_hand_overs(world: &mut World, random: &mut fastrand::Rng) {
    for effect in world.effects.extract_if(.., |effect| matches!(effect, Effect::HandOver { .. })) {
        if let Effect::HandOver { from, to, outputs, .. } = effect {
            for output in outputs {
                if random.bool() {
                    world.core.moved(output.part, from.executor, to);
                }
            }
            world.core.handed_over(from.executor);
        }
    }
}
