//! Copies of a history, for backups and for masters that are behind.

use super::*;

fn batches() -> [Arc<Batch>; 3] {
    let guess = presumed(task(id(2, 5), 0..3 * HOUR));
    let last = batch([update(3, ended("cy", 2 * HOUR), tasks(3, 0..2, HOUR..2 * HOUR))]);
    [
        batch([update(1, ended("ana", 10), tasks(1, 0..300, 0..10)), update(2, live("bo"), vec![guess])]),
        batch([update(2, ended("bo", 20), tasks(2, 0..6, 0..20))]),
        Arc::new(Batch { workers: vec![(at(0), 1), (at(50), 0)], ..Batch::clone(&last) }),
    ]
}

/// A history that has had the batches with these numbers.
fn having(numbers: impl IntoIterator<Item = u64>) -> History {
    let (history, batches) = (unlimited(), batches());
    for number in numbers {
        history.enqueue(number, batches[number as usize - 1].clone());
        history.flush().unwrap();
    }
    history
}

#[test]
fn a_copy_of_what_has_changed_brings_any_history_level_and_a_repeat_is_still_known() {
    let leader = having(1..=3);
    for numbers in [&[][..], &[1], &[1, 2], &[1, 2, 3], &[1, 3], &[3]] {
        let follower = having(numbers.iter().copied());
        let after = follower.read().unwrap().whole_up_to();
        let copy = leader.copy_after(after);
        assert_eq!(copy.len() < leader.copy_after(0).len() / 2, after > 0, "{numbers:?}");
        follower.import(&mut copy.as_slice()).unwrap();
        assert_eq!(follower.content(), leader.content(), "{numbers:?}");

        follower.record([update(1, None, tasks(1, 0..300, 0..10)), update(2, None, tasks(2, 0..6, 0..20))]);
        assert_eq!(follower.totals(), leader.totals(), "{numbers:?}");
    }
}

#[test]
fn a_copy_keeps_to_the_limit_of_the_history_that_takes_it() {
    let (leader, follower) =
        (having(1..=3), History::in_memory(Retention { bytes: 0, ..Retention::ALL }).unwrap());
    follower.import(&mut leader.copy_after(0).as_slice()).unwrap();
    assert_eq!((follower.tasks(), follower.totals()), (vec![], leader.totals()));
}

#[test]
fn a_copy_that_is_older_changes_nothing_and_one_with_a_gap_says_so() {
    let history = having(1..=3);
    history.import(&mut having([1]).copy_after(0).as_slice()).unwrap();
    assert_eq!(history.content(), having(1..=3).content());

    let restored = unlimited();
    restored.import(&mut having([1, 3]).copy_after(0).as_slice()).unwrap();
    assert!(restored.read().unwrap().gap().is_some());
}

#[test]
fn nothing_is_taken_of_a_copy_that_is_cut_short_or_damaged() {
    let (dir, copy) = (tempfile::tempdir().unwrap(), having(1..=3).copy_after(0));
    let follower = History::open(&dir.path().join("history"), Retention::ALL).unwrap();
    follower.import(&mut having([1]).copy_after(0).as_slice()).unwrap();
    let before = follower.content();
    for index in (0..copy.len()).step_by(copy.len() / 8).chain([copy.len() - 1]) {
        let mut damaged = copy.clone();
        damaged[index] ^= 1;
        for mut bad in [&copy[..index], &damaged] {
            let error = follower.import(&mut bad).unwrap_err();
            assert!(format!("{error:#}").contains("the copy of the history"), "{error:#}");
        }
    }
    assert_eq!(follower.content(), before);
    follower.import(&mut copy.as_slice()).unwrap();
    assert_eq!(follower.content(), having(1..=3).content());
}
