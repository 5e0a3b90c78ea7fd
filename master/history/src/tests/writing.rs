//! Each task counts once, in whatever order and however often it comes.

use std::os::unix::fs::PermissionsExt;

use fastrand::Rng;
use tender_protocol::messages::usage::Grouping;

use super::*;

#[test]
fn a_repeat_counts_for_nothing_in_the_same_batch_or_a_later_one() {
    let history = unlimited();
    let [first, repeat] = [0..10, 1..12].map(|seconds| task(id(1, 0), seconds));
    history.record([update(1, live("ana"), vec![first.clone(), repeat.clone()])]);
    history.record([update(1, ended("ana", 20), vec![repeat])]);
    history.record([update(1, None, vec![presumed(first)])]);

    let [listed] = history.tasks().try_into().unwrap();
    assert_eq!((listed.state, listed.ended, history.totals()), (TaskState::Finished, Some(at(10)), (1, 10)));
    assert_eq!(history.ended_frameworks()[0].finished, 1);
}

#[test]
fn an_agents_word_takes_the_place_of_a_presumed_end_in_every_total() {
    let real = task(id(1, 0), 0..10);
    let expected = unlimited();
    expected.record([update(1, ended("ana", NOW), vec![real.clone()])]);
    for is_in_one_batch in [false, true] {
        let history = unlimited();
        let guess = TaskRecord { cost: real.cost, ..presumed(task(real.id, 0..3 * HOUR)) };
        let updates = [update(1, ended("ana", NOW), vec![guess]), update(1, None, vec![real.clone()])];
        for updates in updates.chunks(if is_in_one_batch { 2 } else { 1 }) {
            history.record(updates);
        }
        assert_eq!(history.tasks(), expected.tasks());
        assert_eq!(history.report(&UsageQuery::default()), expected.report(&UsageQuery::default()));
        let detail =
            |history: &History| history.read().unwrap().complete_detail(FrameworkId(1), None).unwrap();
        assert_eq!(detail(&history), detail(&expected));
    }
}

#[test]
fn a_presumed_end_stays_if_the_word_is_another_agents_or_says_less() {
    let history = unlimited();
    let after_reboot = TaskRecord { is_presumed: false, ..presumed(task(id(1, 0), 0..HOUR)) };
    let of_stranger = TaskRecord { agent: AgentId(2), ..task(id(1, 0), 0..HOUR) };
    for record in [presumed(task(id(1, 0), 0..60)), after_reboot, of_stranger] {
        history.record([update(1, live("ana"), vec![record])]);
        assert_eq!(history.totals(), (1, 60));
    }
}

#[test]
fn tasks_come_out_in_order_and_once_however_they_go_in() {
    for seed in 0..4 {
        let (mut rng, history) = (Rng::with_seed(seed), unlimited());
        let once = [tasks(1, 0..500, 0..2), tasks(2, 0..100, 0..2)].concat();
        let mut ends = once.clone();
        ends.extend(once.iter().filter(|_| rng.bool()).cloned());
        ends.extend(once.iter().filter(|_| rng.bool()).map(|end| presumed(task(end.id, 0..9))));
        rng.shuffle(&mut ends);
        while !ends.is_empty() {
            let some = ends.split_off(ends.len().saturating_sub(rng.usize(1..300)));
            let (first, second) = some.into_iter().partition(|end| end.id.framework == FrameworkId(1));
            history.record([update(1, live("ana"), first), update(2, live("bo"), second)]);
        }
        assert_eq!(history.task_ids(), Vec::from_iter(once.iter().map(|end| end.id)), "seed {seed}");
        assert_eq!(history.totals(), (600, 1200), "seed {seed}");
    }
}

#[test]
fn a_task_stays_charged_to_the_pool_in_which_it_ended() {
    let history = unlimited();
    history.record([update(1, live("ana"), tasks(1, 0..1, 0..10))]);
    history.record([update(1, FrameworkRecord { pool: of("prod"), ..live("ana") }, tasks(1, 0..3, 0..10))]);
    let report = history.report(&UsageQuery { by: Grouping::Pool, ..UsageQuery::default() });
    let counts = Vec::from_iter(report.rows.iter().map(|row| (row.name.as_str(), row.consumption.tasks)));
    assert_eq!(counts, [("ana", 1), ("prod", 2)]);
}

#[test]
fn without_room_new_tasks_are_counted_once_and_not_listed() {
    let history = unlimited();
    history.record([update(1, live("ana"), tasks(1, 1..2, 0..10))]);
    let ends = vec![
        task(id(1, 0), 0..2 * HOUR),
        task(id(1, 1), 0..10),
        TaskRecord { state: TaskState::Failed, ..task(id(1, 2), 0..10) },
    ];
    for (number, has_room) in [(2, false), (3, false), (4, true)] {
        history.enqueue(number, batch([update(1, ended("ana", NOW), ends.clone())]));
        history.write_queue(has_room).unwrap();
        let [framework] = history.ended_frameworks().try_into().unwrap();
        assert_eq!((framework.finished, framework.failed, framework.unlisted), (2, 1, 2));
        assert_eq!((history.task_ids(), history.totals()), (vec![id(1, 1)], (3, 7220)));
    }
}

#[test]
fn without_room_a_task_that_ends_late_among_many_unlisted_ones_is_counted() {
    let history = unlimited();
    let (early, late) = tasks(1, 0..3000, 0..10).into_iter().partition(|task| task.id.number % 2 == 0);
    for (number, ends) in [(1, early), (2, late)] {
        history.enqueue(number, batch([update(1, live("ana"), ends)]));
        history.write_queue(false).unwrap();
    }
    assert_eq!(history.totals(), (3000, 30_000));
}

#[test]
fn without_room_an_agents_word_still_takes_the_place_of_a_presumed_end() {
    let history = unlimited();
    for (number, end) in [(1, presumed(task(id(1, 0), 0..HOUR))), (2, task(id(1, 0), 0..10))] {
        history.enqueue(number, batch([update(1, ended("ana", NOW), vec![end])]));
        history.write_queue(false).unwrap();
    }
    let [framework] = history.ended_frameworks().try_into().unwrap();
    assert_eq!((framework.finished, framework.failed, history.totals()), (1, 0, (1, 10)));
}

#[test]
fn a_restart_loses_nothing_and_the_batches_that_are_replayed_are_passed_over() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("history");

    for last in 1..=3 {
        let history = History::open(&path, Retention::ALL).unwrap();
        for number in 1..=last {
            // Only the batch's number tells it from its repeat, which here has another task.
            history.enqueue(
                number,
                batch([update(1, live("ana"), vec![task(id(1, 10 * last + number), 0..10)])]),
            );
        }
        assert_eq!((history.totals().0, history.backlog() > 0), (last - 1, true));
        history.flush().unwrap();
        assert_eq!((history.totals().0, history.backlog(), history.read().unwrap().gap()), (last, 0, None));
    }
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn missing_batches_are_a_gap_of_which_readers_are_told() {
    let [whole, skipped, behind_snapshot] = [(); 3].map(|()| unlimited());
    for history in [&whole, &skipped, &behind_snapshot] {
        history.enqueue(1, batch([update(1, live("ana"), tasks(1, 0..1, 0..10))]));
    }
    whole.expect(1, MARK).unwrap();
    assert_eq!(whole.report(&UsageQuery::default()).warnings, [""; 0]);

    behind_snapshot.expect(2, MARK).unwrap();
    for history in [skipped, behind_snapshot] {
        history.enqueue(3, batch([update(1, live("ana"), tasks(1, 1..2, 0..10))]));
        history.flush().unwrap();
        let report = history.report(&UsageQuery::default());
        assert_eq!((totals_of(&report), history.read().unwrap().whole_up_to()), ((2, 20), 1));
        assert!(report.warnings[0].contains("lost a part of its history"), "{:?}", report.warnings);
        let later = history.report(&UsageQuery { since: Some(at(HOUR)), ..UsageQuery::default() });
        assert_eq!(later.warnings, [""; 0]);
    }
}

#[test]
fn a_task_of_a_large_array_takes_under_200_bytes_of_the_file() {
    const TASKS: u64 = 40_000;
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(0));
    let path = dir.path().join("history");
    let history = History::open(&path, Retention::ALL).unwrap();
    let command = command(&["python3", "experiments/sweep/train.py", "--config", "configs/large.yaml"]);
    let mut ends = Vec::from_iter((0..TASKS).map(|number| {
        let mut after = |time: Time, most| time + Duration::from_micros(rng.u64(..most));
        let launched = after(at(number / 10), 100_000);
        let (started, ended) = (after(launched, 10_000), after(launched, 20_000_000));
        let [cpu_seconds, peak_mem] =
            [20_000, 4_000_000].map(|most| Some(Amount::from_milli(rng.u64(..most))));
        let agent = rng.u64(1..50);
        TaskRecord {
            agent: AgentId(agent),
            agent_name: Some(of(&format!("node-{agent}"))),
            command: command.clone(),
            resources: of("cpus:1;mem:4096"),
            wanted: Some(at(0)),
            launched,
            started: Some(started),
            ended,
            cost: Cost { cpu_seconds, peak_mem },
            ..task(id(1, number), 0..0)
        }
    }));
    ends.sort_by_key(|end| end.ended);
    for some in ends.chunks(1000) {
        history.record([update(1, live("ana"), some.into())]);
    }
    let bytes = path.metadata().unwrap().len() / TASKS;
    assert!(bytes < 200, "a task takes {bytes} bytes");
    assert_eq!(history.totals().0, TASKS);
}

#[test]
fn a_schedulers_claim_of_a_task_hides_nothing_that_the_task_has_held() {
    let real = task(id(1, 0), 0..60);
    let claim =
        TaskRecord { agent: AgentId(9), resources: Default::default(), ..presumed(task(real.id, 0..0)) };
    for later in [real.clone(), presumed(real)] {
        let history = unlimited();
        history.record([update(1, live("ana"), vec![claim.clone()])]);
        history.record([update(1, live("ana"), vec![later])]);
        assert_eq!(history.totals(), (1, 60));
    }
}
