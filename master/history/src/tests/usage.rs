//! Usage over any period, against a plain sum over the tasks.

use std::collections::BTreeMap;

use fastrand::Rng;
use tender_protocol::Refusal;
use tender_protocol::messages::usage::Grouping;

use super::*;

/// The user and the pool of each of the frameworks 1 to 4.
const ACCOUNTS: [(&str, &str); 4] = [("ana", "p"), ("ana", "q"), ("bo", "p"), ("ana", "p")];

/// The tasks, what they held and the CPU time that they used, by the start of a period and a name.
type Sums = BTreeMap<(Time, String), (u64, BTreeMap<Kind, u128>, u128)>;

/// Half of the time a multiple of half an hour, so that tasks, periods and hours often share their ends.
fn any_seconds(rng: &mut Rng, hours: u64) -> u64 {
    if rng.bool() { rng.u64(..2 * hours) * HOUR / 2 } else { rng.u64(..hours * HOUR) }
}

fn any_task(rng: &mut Rng, framework: u64, number: u64) -> TaskRecord {
    let (launched, length) = (any_seconds(rng, 6), any_seconds(rng, 3));
    let mut task = match number {
        0 => task(TaskId::of_driver(FrameworkId(framework), 1), launched..launched + length + 1),
        _ => task(id(framework, number), launched..launched + length),
    };
    task.resources = of(rng.choice(["cpus:1", "cpus:0.5;mem:64", "gpus:1;licence:2"]).unwrap());
    if rng.u8(..10) == 0 {
        task.state = TaskState::NeverStarted;
    }
    task
}

fn plain_sums(tasks: &[TaskRecord], query: &UsageQuery) -> Sums {
    let (mut sums, mut start, until) = (Sums::new(), query.since.unwrap(), query.until.unwrap_or(at(NOW)));
    while start < until {
        let end = query.step.map_or(until, |step| until.min(start + step));
        for task in tasks.iter().filter(|task| task.state != TaskState::NeverStarted) {
            let micros = task.ended.min(end).since(task.launched.max(start)).as_micros();
            if micros == 0 && !(start..end).contains(&task.launched) {
                continue;
            }
            let (user, pool) = ACCOUNTS[task.id.framework.0 as usize - 1];
            let name = if query.by == Grouping::User { user } else { pool };
            let (count, held, used) = sums.entry((start, name.into())).or_default();
            *count += u64::from(!task.id.is_driver());
            *used += micros / 2;
            for (kind, amount) in task.resources.quantities().iter().filter(|_| micros > 0) {
                *held.entry(kind).or_default() += u128::from(amount.milli()) * micros;
            }
        }
        start = end;
    }
    sums
}

#[test]
fn any_period_in_any_steps_has_the_sums_of_its_tasks_whether_the_history_or_the_leader_has_them() {
    for seed in 0..8 {
        let (mut rng, history) = (Rng::with_seed(seed), unlimited());
        let (mut all, mut of_leader) = (Vec::new(), Vec::new());
        for (framework, (user, pool)) in (1..).zip(ACCOUNTS) {
            let record = FrameworkRecord { pool: of(pool), ..live(user) };
            let tasks = Vec::from_iter((0..20).map(|number| any_task(&mut rng, framework, number)));
            history.record([update(framework, record.clone(), tasks[..15].into())]);
            of_leader.push(update(framework, record, tasks[12..].into()));
            all.extend(tasks);
        }
        let (reader, of_leader) = (history.read().unwrap(), unrecorded(of_leader));
        for _ in 0..20 {
            let since = any_seconds(&mut rng, 6);
            let query = UsageQuery {
                by: if rng.bool() { Grouping::User } else { Grouping::Pool },
                since: Some(at(since)),
                until: (rng.u8(..4) > 0).then(|| at(since + any_seconds(&mut rng, 4).max(1))),
                step: rng.bool().then(|| Duration::from_secs(HOUR / 2 + any_seconds(&mut rng, 2))),
            };
            let report = reader.usage(&query, &of_leader).unwrap();
            assert_eq!(report.warnings, [""; 0], "seed {seed}, {query:?}");
            let sums = Sums::from_iter(report.rows.into_iter().map(|row| {
                let sum = row.consumption;
                ((row.since.unwrap(), row.name.to_string()), (sum.tasks, sum.held, sum.cpu_micros))
            }));
            assert_eq!(sums, plain_sums(&all, &query), "seed {seed}, {query:?}");
        }
    }
}

#[test]
fn a_task_that_was_live_when_the_leader_looked_counts_once() {
    let history = unlimited();
    history.record([update(1, live("ana"), tasks(1, 0..1, 0..10))]);
    let running = |number| TaskRecord { state: TaskState::Running, ..task(id(1, number), 0..100) };

    let of_leader = unrecorded(vec![
        update(1, None, tasks(1, 1..2, 0..20)),
        update(1, None, vec![running(0), running(1), running(2)]),
        update(2, live("bo"), tasks(2, 0..1, 0..1000)),
    ]);
    let report = history.read().unwrap().usage(&UsageQuery::default(), &of_leader).unwrap();
    assert_eq!(totals_of(&report), (4, 10 + 20 + 100 + 1000));
}

#[test]
fn cpu_time_that_was_not_measured_is_unknown_and_not_zero() {
    let history = unlimited();
    let unmeasured = |id| TaskRecord { cost: Cost::default(), ..task(id, 0..HOUR) };
    let assigned = TaskRecord { kind: TaskKind::Assigned(id(3, 0)), ..unmeasured(id(3, 1)) };
    history.record([
        update(1, live("ana"), vec![unmeasured(id(1, 0))]),
        update(2, live("bo"), vec![task(id(2, 0), 0..HOUR), unmeasured(id(2, 1))]),
        update(3, live("cy"), vec![task(id(3, 0), 0..HOUR), assigned]),
    ]);
    let rows = history.report(&UsageQuery::default()).rows;
    let used = rows.iter().map(|row| (row.consumption.cpu_hours(), row.consumption.is_cpu_incomplete()));
    assert_eq!(Vec::from_iter(used), [(None, true), (Some(0.5), true), (Some(0.5), false)]);
}

#[test]
fn a_part_of_an_hour_without_records_is_estimated_and_said_to_be() {
    let history = History::in_memory(Retention { bytes: 0, ..Retention::ALL }).unwrap();
    history.record([update(1, live("ana"), tasks(1, 0..1, 0..2 * HOUR))]);
    for (until, is_estimate) in [(HOUR, false), (HOUR + HOUR / 4, true)] {
        let report = history.report(&UsageQuery {
            since: Some(at(0)),
            until: Some(at(until)),
            ..UsageQuery::default()
        });
        assert_eq!(totals_of(&report), (1, until.into()));
        assert_eq!(report.warnings.iter().any(|warning| warning.contains("estimate")), is_estimate);
    }
}

#[test]
fn the_time_of_workers_is_added_up_within_the_period() {
    let history = unlimited();
    let workers = vec![(at(100), 2), (at(200), 0), (at(NOW - 10), 1)];
    history.enqueue(1, Arc::new(Batch { workers, ..Batch::default() }));
    history.flush().unwrap();
    for (seconds, expected) in
        [(0..100, 0), (100..200, 200), (150..160, 20), (150..2 * NOW, 110), (NOW + 1..NOW + 2, 0)]
    {
        let query = UsageQuery {
            since: Some(at(seconds.start)),
            until: Some(at(seconds.end)),
            ..UsageQuery::default()
        };
        assert_eq!(history.report(&query).worker_time, Duration::from_secs(expected), "{seconds:?}");
    }
}

#[test]
fn a_query_that_makes_no_sense_is_refused_and_none_causes_a_panic() {
    let history = unlimited();
    history.record([update(1, live("ana"), tasks(1, 0..1, 0..10))]);
    let ask = |since, until, step| {
        let query = UsageQuery { by: Grouping::User, since, until, step };
        let report = history.read().unwrap().usage(&query, &unrecorded(Vec::new()));
        report.map(drop).map_err(|error| error.downcast::<Refusal>().unwrap().to_string())
    };
    assert!(ask(Some(at(10)), Some(at(9)), None).unwrap_err().contains("ends before it begins"));
    for step in [Duration::ZERO, Duration::from_secs(1)] {
        assert!(ask(Some(at(0)), None, Some(step)).unwrap_err().contains("give a longer step"));
    }
    let times = [None, Some(Time(0)), Some(at(5)), Some(Time(u64::MAX))];
    for (index, &since) in times.iter().enumerate() {
        for &until in times[index..].iter().chain([&None]) {
            assert_eq!([None, Some(Duration::MAX)].map(|step| ask(since, until, step)), [Ok(()), Ok(())]);
        }
    }
}

#[test]
fn a_task_that_only_its_scheduler_has_told_of_is_warned_of_until_its_agent_does() {
    let (history, real) = (unlimited(), task(id(1, 0), 0..60));
    let claim = TaskRecord { resources: Default::default(), ..presumed(real.clone()) };
    for (record, warnings) in [(claim, 1), (real, 0)] {
        history.record([update(1, live("ana"), vec![record])]);
        assert_eq!(history.report(&UsageQuery::default()).warnings.len(), warnings);
    }
}

#[test]
fn a_part_of_an_hour_is_exact_on_any_day_of_a_long_job() {
    let (history, day) = (unlimited(), 24 * HOUR);
    let short = (0..4 * 24 * 6).map(|number| task(id(1, number + 1), number * 600..(number + 1) * 600));
    let long = [id(1, 0), TaskId::of_driver(FrameworkId(1), 1)].map(|id| task(id, 0..2 * day));
    history.record([update(1, live("ana"), short.chain(long).collect())]);
    for (since, expected) in [(day + 300, (3, 1800)), (3 * day + 300, (2, 600))] {
        let report = history.report(&UsageQuery {
            since: Some(at(since)),
            until: Some(at(since + 600)),
            ..UsageQuery::default()
        });
        assert_eq!((totals_of(&report), report.warnings.len()), (expected, 0));
    }
}
