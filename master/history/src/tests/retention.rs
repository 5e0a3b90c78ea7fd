//! Records go with age and for room, and totals stay.

use super::*;

const TEN_MINUTES: Duration = Duration::from_secs(600);
const YEAR: u64 = 365 * 24 * HOUR;

fn keeping_ten_hours() -> History {
    History::in_memory(Retention { age: Duration::from_secs(10 * HOUR), ..Retention::ALL }).unwrap()
}

fn keeping_bytes(bytes: u64) -> History {
    History::in_memory(Retention { bytes, ..Retention::ALL }).unwrap()
}

impl History {
    fn bytes(&self) -> u64 {
        self.read().unwrap().state.bytes.values().sum()
    }
}

#[test]
fn what_is_old_goes_also_from_a_live_framework_and_the_totals_stay() {
    let history = keeping_ten_hours();
    let of_service = [tasks(2, 0..128, 0..HOUR), tasks(2, 128..256, 0..9 * HOUR)].concat();
    history.record([
        update(1, ended("ana", HOUR), tasks(1, 0..3, 0..HOUR)),
        update(2, live("ana"), of_service),
        update(3, ended("bo", 9 * HOUR), tasks(3, 0..1, 0..9 * HOUR)),
    ]);
    let totals = history.totals();
    history.expire(at(12 * HOUR), TEN_MINUTES).unwrap();
    let left = Vec::from_iter((128..256).map(|number| id(2, number)).chain([id(3, 0)]));
    assert_eq!((history.task_ids(), history.totals()), (left, totals));

    history.record([update(2, ended("ana", 12 * HOUR), Vec::new())]);
    let counts = history.ended_frameworks().into_iter().map(|view| (view.id.0, view.finished, view.unlisted));
    assert_eq!(Vec::from_iter(counts), [(2, 256, 128), (3, 1, 0)]);
    history.expire(at(23 * HOUR), Duration::from_secs(11 * HOUR)).unwrap();
    assert_eq!((history.tasks(), history.bytes(), history.totals()), (vec![], 0, totals));
}

#[test]
fn a_clock_that_jumps_costs_no_record_before_its_time() {
    let history = keeping_ten_hours();
    history.record([update(1, ended("ana", HOUR), tasks(1, 0..1, 0..HOUR))]);
    for now in [2 * HOUR, YEAR, YEAR, 0, 3 * HOUR] {
        history.expire(at(now), TEN_MINUTES).unwrap();
        assert_eq!(history.task_ids(), [id(1, 0)], "at {now}");
    }
    // If the later time is the true one, the history catches up with it.
    history.expire(at(YEAR), Duration::from_secs(6 * HOUR)).unwrap();
    assert_eq!(history.task_ids(), []);
}

#[test]
fn room_is_taken_from_the_oldest_records_of_whoever_has_the_most() {
    let updates = [
        update(1, ended("bo", 10), tasks(1, 0..100, 0..10)),
        update(2, ended("ana", 10), tasks(2, 0..500, 0..10)),
        update(3, live("ana"), tasks(3, 0..1500, 0..10)),
    ];
    let whole = unlimited();
    whole.record(updates.clone());
    let history = keeping_bytes(whole.bytes() / 2);
    history.record(updates);

    let (all, left) = (whole.task_ids(), history.task_ids());
    let (of_bo, of_ana) = left.split_at(100);
    assert!(all.starts_with(of_bo) && all.ends_with(of_ana));
    assert!((300..1500).contains(&of_ana.len()), "{} are left", of_ana.len());
    assert!(history.bytes() <= whole.bytes() / 2);
    assert_eq!(history.report(&UsageQuery::default()), whole.report(&UsageQuery::default()));
}

#[test]
fn a_repeat_of_a_dropped_task_is_not_counted_and_a_late_one_between_the_dropped_is() {
    let history = keeping_bytes(0);
    history.record([update(1, live("ana"), [tasks(1, 0..5, 0..10), tasks(1, 6..10, 0..10)].concat())]);
    assert_eq!((history.tasks(), history.totals()), (vec![], (9, 90)));

    let all = update(1, ended("ana", 10), tasks(1, 0..10, 0..10));
    let with_leader = history.read().unwrap().usage(&UsageQuery::default(), &unrecorded(vec![all.clone()]));
    assert_eq!(totals_of(&with_leader.unwrap()), (10, 100));
    for _ in 0..2 {
        history.record([all.clone()]);
        assert_eq!((history.totals(), history.ended_frameworks()[0].unlisted), ((10, 100), 10));
    }
}

#[test]
fn however_little_room_there_is_an_ended_framework_stays_an_hour_for_its_late_tasks() {
    let history = keeping_bytes(0);
    history.record([update(1, ended("ana", 10), Vec::new())]);
    history.expire(at(HOUR), TEN_MINUTES).unwrap();
    history.record([update(1, None, tasks(1, 0..1, 0..10))]);
    assert_eq!((history.ended_frameworks().len(), history.totals()), (1, (1, 10)));

    history.expire(at(HOUR + 600), TEN_MINUTES).unwrap();
    history.record([update(1, None, tasks(1, 0..1, 0..10))]);
    assert_eq!((history.ended_frameworks(), history.bytes(), history.totals()), (vec![], 0, (1, 10)));
}

#[test]
fn a_limit_that_has_been_lowered_holds_from_the_start() {
    let dir = tempfile::tempdir().unwrap();
    let open =
        |bytes| History::open(&dir.path().join("history"), Retention { bytes, ..Retention::ALL }).unwrap();
    open(u64::MAX).record([update(1, live("ana"), tasks(1, 0..3, 0..10))]);
    let history = open(0);
    assert_eq!((history.tasks(), history.totals()), (vec![], (3, 30)));
}

#[test]
fn a_framework_from_a_clock_that_was_ahead_keeps_no_later_one_from_going() {
    let history = keeping_ten_hours();
    let from_ahead = FrameworkRecord { submitted: at(YEAR), ..ended("ana", YEAR) };
    history.record([update(1, from_ahead, Vec::new()), update(2, ended("ana", 10), tasks(2, 0..1, 0..10))]);
    history.expire(at(12 * HOUR), TEN_MINUTES).unwrap();
    assert_eq!(history.task_ids(), []);
}

#[test]
fn a_long_task_is_counted_however_many_gaps_the_dropped_ids_around_it_have() {
    let history = keeping_bytes(0);
    let even = Vec::from_iter((0..1100).map(|half| task(id(1, 2 * half), 0..1)));
    history.record([update(1, live("ana"), even)]);
    history.record([update(1, live("ana"), vec![task(id(1, 0), 0..1), task(id(1, 1), 0..HOUR)])]);
    assert_eq!(history.totals(), (1101, 1100 + 3600));
}
