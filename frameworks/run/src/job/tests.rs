use super::*;

fn id(number: u64) -> TaskId {
    format!("fw-1.1.{number}").parse().unwrap()
}

/// Launches the next attempt, and says its index and what its end calls for.
fn run_one(job: &mut Job, state: TaskState) -> (u64, &'static str) {
    let attempt = job.next_attempt(|_| true).unwrap();
    job.launched(id(0), attempt);
    let verdict = match job.update(id(0), state, None) {
        Verdict::Nothing => "done",
        Verdict::Retry(_) => "again",
        Verdict::KillGang => "broken",
        Verdict::Failed(_) => "failed",
        Verdict::Fatal(_) => "hopeless",
    };
    (attempt.index, verdict)
}

#[test]
fn only_failures_and_losses_use_up_retries() {
    use TaskState::*;
    let mut job = Job::new(Indexes::up_to(4), 2);
    let ends = [Failed, NeverStarted, Preempted, Lost, Failed, Killed, Finished, Invalid]
        .map(|state| run_one(&mut job, state));
    let expected = [
        (0, "again"),
        (0, "again"),
        (0, "again"),
        (0, "again"),
        (0, "failed"),
        (1, "failed"),
        (2, "done"),
        (3, "hopeless"),
    ];
    assert_eq!((ends, job.is_done(), job.failed(), job.next_attempt(|_| true)), (expected, true, 3, None));
}

#[test]
fn a_gang_runs_again_or_fails_as_a_whole() {
    use TaskState::*;
    let mut job = Job { gang: Some(Gang::default()), ..Job::new(Indexes::up_to(3), 1) };
    let mut try_once = |ends: [TaskState; 3]| {
        let attempts: Vec<_> = std::iter::from_fn(|| job.next_attempt(|_| true)).collect();
        assert_eq!(attempts.len(), 3);
        for attempt in attempts {
            job.launched(id(attempt.index), attempt);
        }
        let verdicts: Vec<_> =
            (0..).zip(ends).map(|(number, state)| job.update(id(number), state, None)).collect();
        let broken_at = verdicts.iter().position(|verdict| *verdict == Verdict::KillGang);
        (broken_at, matches!(verdicts[2], Verdict::Retry(_)), job.is_done())
    };
    assert_eq!(try_once([Failed, Preempted, Preempted]), (Some(0), true, false));
    assert_eq!(try_once([NeverStarted; 3]), (Some(0), true, false));
    assert_eq!(try_once([Finished, Lost, Killed]), (Some(1), true, false));
    assert_eq!(try_once([Finished, Finished, Failed]), (None, false, true));
    assert_eq!(job.first_failure().map(|failure| failure.index), Some(2));
}

#[test]
fn a_program_that_starts_nowhere_ends_the_job_at_once() {
    for starts_somewhere in [false, true] {
        let mut job = Job::new(Indexes::up_to(1_000_000), 0);
        for number in 0..2 {
            let attempt = job.next_attempt(|_| true).unwrap();
            job.launched(id(number), attempt);
        }
        let missing = || Some(Reason::CannotStart("missing".into()));
        assert_eq!(job.update(id(0), TaskState::Failed, missing()), Verdict::Nothing);
        if starts_somewhere {
            job.update(id(1), TaskState::Running, None);
        }
        let verdict = job.update(id(1), TaskState::Failed, missing());
        assert_eq!(matches!(verdict, Verdict::Fatal(_)), !starts_somewhere);
    }
}

#[test]
fn a_successor_takes_in_what_was_launched_after_the_checkpoint() {
    let mut job = Job::new(Indexes::up_to(6), 1);
    for number in 0..2 {
        let attempt = job.next_attempt(|_| true).unwrap();
        job.launched(id(number), attempt);
    }
    let inherited = || {
        [(0, "0"), (1, "1"), (2, "1 (retry 1)"), (4, "3")]
            .map(|(number, name)| (id(number), Attempt::named(name).unwrap()))
    };
    job.adopt(inherited());
    assert_eq!((job.running(), job.pending()), (3, 3));
    assert!(matches!(job.update(id(2), TaskState::Failed, None), Verdict::Failed(_)));

    // The first attempt at 1 is inherited once more, as its end is late.
    job.adopt(inherited());
    assert_eq!(job.update(id(1), TaskState::Failed, None), Verdict::Nothing);
    let rest: Vec<_> = std::iter::from_fn(|| job.next_attempt(|_| true)).map(Attempt::name).collect();
    assert_eq!((job.running(), job.failed(), rest.join(" ").as_str()), (2, 1, "2 4 5"));
}

#[test]
fn a_gang_that_was_launched_in_part_runs_again() {
    let mut job = Job { gang: Some(Gang::default()), ..Job::new(Indexes::up_to(3), 0) };
    job.adopt([(id(1), Attempt::named("1").unwrap())]);
    assert!(job.gang.as_ref().is_some_and(Gang::is_over));
    assert!(matches!(job.update(id(1), TaskState::Killed, None), Verdict::Retry(_)));
    assert_eq!(job.pending(), 3);
}

#[test]
fn chosen_indexes_keep_their_numbers_and_the_failed_ones_are_noted() {
    use TaskState::*;
    let mut job = Job::new("3,7-9".parse().unwrap(), 0);
    let ends = [Finished, Failed, Killed, Finished].map(|state| run_one(&mut job, state).0);
    assert_eq!(
        (ends, job.is_done(), job.failed_indexes().indexes.to_string()),
        ([3, 7, 8, 9], true, "7-8".into())
    );
}

#[test]
fn an_attempts_number_counts_those_that_may_have_run() {
    use TaskState::*;
    let mut job = Job::new(Indexes::up_to(1), 1);
    let numbers = [NeverStarted, Preempted, Failed, Finished].map(|state| {
        let attempt = job.next_attempt(|_| true).unwrap();
        job.launched(id(0), attempt);
        job.update(id(0), state, None);
        attempt.number
    });
    assert_eq!(numbers, [0, 0, 1, 2]);
}

#[test]
fn a_task_that_has_used_up_its_input_is_not_run_again() {
    for gang in [None, Some(Gang::default())] {
        let mut job = Job { gang, ..Job::new(Indexes::up_to(1), 5) };
        job.forbid_retry(0);
        run_one(&mut job, TaskState::Preempted);
        assert_eq!((job.is_done(), job.failed(), job.has_forgone_retry()), (true, 1, true));
    }
}

#[test]
fn a_gang_with_a_leader_succeeds_or_fails_with_it() {
    use TaskState::*;
    let run = |ends: [(u64, TaskState); 3]| {
        let mut job = Job { gang: Some(Gang::new(true)), ..Job::new(Indexes::up_to(3), 0) };
        while let Some(attempt) = job.next_attempt(|_| true) {
            job.launched(id(attempt.index), attempt);
        }
        let verdicts = ends.map(|(index, state)| job.update(id(index), state, None));
        (verdicts.iter().position(|verdict| *verdict == Verdict::KillGang), job.is_done(), job.failed())
    };
    assert_eq!(run([(1, Finished), (0, Finished), (2, Killed)]), (Some(1), true, 0));
    assert_eq!(run([(1, Failed), (0, Finished), (2, Killed)]), (Some(0), true, 0));
    assert_eq!(run([(1, Failed), (0, Killed), (2, Killed)]), (Some(0), true, 3));
}
