//! Executors, and the tasks that are assigned to them.

use super::*;

#[test]
fn work_waits_for_its_executor_and_the_first_end_wins() {
    let mut harness = Harness::with_executor();
    for number in 1..=2 {
        harness.launch(number, assigned());
    }
    harness.master(ToAgent::Kill(task(2), None));
    harness.executor(FromExecutor::Subscribe(Vec::new()));
    let launch = |number| Effect::ToExecutor(task(0), ToExecutor::Launch(task(number), Bytes::new()));
    assert_eq!([1, 2].map(|number| harness.count(&launch(number))), [1, 0]);

    harness.launch(3, Work::Command(process()));
    for number in [1, 1, 3, 0] {
        harness.executor(FromExecutor::Started(task(number)));
        harness.executor(FromExecutor::Ended(task(number), Outcome::Finished(Bytes::new())));
    }
    assert_eq!(harness.statuses(), [(2, Killed), (1, Running), (1, Finished)]);
}

#[test]
fn an_executor_that_connects_again_says_what_reached_it() {
    let mut harness = Harness::with_executor();
    harness.executor(FromExecutor::Subscribe(Vec::new()));
    for number in 1..=2 {
        harness.launch(number, assigned());
    }
    harness.handle(Event::ExecutorDisconnected(task(0)));
    harness.master(ToAgent::Kill(task(1), None));
    harness.executor(FromExecutor::Subscribe(vec![task(1)]));
    assert_eq!(harness.statuses(), [(2, NeverStarted)]);
    assert_eq!(harness.count(&Effect::ToExecutor(task(0), ToExecutor::Kill(task(1)))), 1);
    assert!(harness.core.executor_deadlines.is_empty());
}

#[test]
fn an_executor_that_never_connects_fails_with_its_tasks() {
    let mut harness = Harness::with_executor();
    harness.launch(1, assigned());
    harness.wait(Duration::from_secs(59));
    assert_eq!(harness.count(&Effect::Kill(task(0))), 0);
    harness.wait(Duration::from_secs(1));
    assert_eq!(harness.count(&Effect::Kill(task(0))), 1);
    harness.keeper(0, TERMINATED);
    harness.launch(2, assigned());
    assert_eq!(harness.statuses(), [(1, Failed), (0, Failed), (2, NeverStarted)]);
    let last = harness.core.state.get(task(0)).unwrap().unacknowledged.last().unwrap();
    assert_eq!(last.reason, Some(Reason::ExecutorSilent));
}

#[test]
fn an_executor_is_held_back_while_its_results_are_not_acknowledged() {
    let mut harness = Harness::with_executor();
    harness.executor(FromExecutor::Subscribe(Vec::new()));
    let (result, fitting) =
        (Bytes::from(vec![0; limits::DATA_BYTES]), (limits::RESULT_BYTES / limits::DATA_BYTES) as u64);
    for number in 1..=fitting + 1 {
        harness.launch(number, assigned());
        harness.executor(FromExecutor::Ended(task(number), Outcome::Finished(result.clone())));
        assert_eq!(harness.count(&Effect::Throttle(task(0), true)), usize::from(number > fitting));
    }
    harness.master(ToAgent::Acknowledge { task: task(1), sequence: 1 });
    assert_eq!(harness.count(&Effect::Throttle(task(0), false)), 1);
}
