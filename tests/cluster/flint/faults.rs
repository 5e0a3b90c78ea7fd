use std::thread;

use flint::{Dataset, Flint};
use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};

use super::{Board, local, on_cluster, start};
use crate::harness::{Scratch, is_running, until};

const MAPS: u64 = 6;
/// With so many, each block is several chunks and more than a connection holds unread.
const KEYS: u64 = 1200;

fn kill(pid: i32) {
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
}

/// Three executors write a shuffle. Its readers stop at their first record, until the gate `go` opens.
fn halted_shuffle(flint: &Flint, board: &Board) -> Dataset<(u64, u64)> {
    // With fewer executors, tasks would be queued, and one that is taken back may start twice.
    let meeting =
        flint.parallelize(0..3, 3).map_with(board.clone(), |board, number| board.meet("up", number, 3));
    meeting.count().unwrap();
    let mapped = flint.parallelize(0..MAPS, MAPS as usize).flat_map_with(board.clone(), |board, map| {
        board.meet("mapped", map, 3);
        (0..KEYS).map(move |key| (key, (map, "x".repeat(8 << 10))))
    });
    let read = mapped.partition_by_key(3).map_partitions_with(board.clone(), |board, mut records| {
        let first = records.next();
        board.note("reading", 0);
        board.wait_for("go");
        first.into_iter().chain(records)
    });
    read.map(|(key, (map, _))| (key, 1 << map)).reduce_by_key(|a, b| a + b).sort_by_key()
}

/// `strike` ends one of the executors in mid-shuffle.
fn survive(flint: &Flint, board: &Board, strike: impl FnOnce(&[i32])) {
    let sums = halted_shuffle(flint, board);
    let job = thread::spawn(move || sums.collect());
    until(|| board.processes("reading").len(), 3);
    let executors = board.processes("reading");
    strike(&executors);
    until(|| executors.iter().filter(|&&pid| is_running(pid)).count(), 2);
    let victim = executors.into_iter().find(|&pid| !is_running(pid));
    board.open("go");

    assert_eq!(job.join().unwrap().unwrap(), (0..KEYS).map(|key| (key, (1 << MAPS) - 1)).collect_vec());
    let expected =
        board.notes("mapped").values().map(|pids| 1 + usize::from(Some(pids[0]) == victim)).collect_vec();
    assert!(expected.contains(&2));
    assert_eq!(board.runs("mapped"), expected, "just what was lost runs again");
}

#[test]
fn an_executor_is_killed_in_mid_shuffle() {
    let scratch = Scratch::new();
    survive(&local(3), &Board::new(&scratch), |executors| kill(executors[0]));
}

#[test]
fn an_agent_is_lost_in_mid_shuffle() {
    let scratch = Scratch::new();
    let _master = scratch.master("--agent-timeout 5s");
    let _safe = scratch.agent("a1", "--resources cpus:2");
    let doomed = scratch.agent("a2", "--resources cpus:1");
    let flint = on_cluster(&scratch, |options| {
        options.executors = Some(3);
        options.mem = tender_sdk::Amount::whole(128);
    });
    survive(&flint, &Board::new(&scratch), |executors| {
        drop(doomed);
        let is_there = |pid: &&i32| {
            std::fs::read_link(format!("/proc/{pid}/cwd")).unwrap().starts_with(scratch.path("a2"))
        };
        kill(*executors.iter().find(is_there).unwrap());
    });
}

#[test]
fn a_job_rides_out_a_restart_of_the_master() {
    let (scratch, [master, _agent]) = Scratch::with_cluster();
    let flint = on_cluster(&scratch, |options| options.executors = Some(3));
    let board = Board::new(&scratch);
    let sums = halted_shuffle(&flint, &board);
    let job = thread::spawn(move || sums.count());
    until(|| board.processes("reading").len(), 3);
    drop(master);
    board.open("go");
    let _master = scratch.master("");
    assert_eq!((job.join().unwrap().unwrap(), board.runs("mapped")), (KEYS, vec![1; MAPS as usize]));
}

#[test]
fn a_lost_cache_is_computed_again_and_kills_are_not_failures() {
    let scratch = Scratch::new();
    let flint = local(1);
    let board = Board::new(&scratch);
    let cached = flint
        .parallelize([7], 1)
        .map_with(board.clone(), |board, number| (board.note("made", 0), number).1)
        .cache();
    let stuck = cached.map_with(board.clone(), |board, number| {
        board.note("stuck", 0);
        board.wait_for("go");
        number
    });
    let job = thread::spawn(move || stuck.collect());
    for round in 1..=6 {
        until(|| board.runs("stuck"), [round]);
        kill(board.notes("stuck")[&0][round - 1]);
    }
    until(|| board.runs("stuck"), [7]);
    board.open("go");
    assert_eq!((job.join().unwrap().unwrap(), cached.collect().unwrap()), (vec![7], vec![7]));
    assert_eq!(board.runs("made"), [7]);
}

#[test]
fn a_panic_is_retried_and_then_fails_the_job_with_its_message_and_partition() {
    let scratch = Scratch::new();
    let flint = local(2);
    let board = Board::new(&scratch);
    let numbers = flint.parallelize(0..4, 4);
    let always = numbers.map_with(board.clone(), |board, number| {
        if number == 2 {
            board.note("tried", number);
            panic!("no twos");
        }
    });
    let error = always.count().unwrap_err().to_string();
    assert!(
        error.starts_with("partition 2 of count") && error.ends_with("no twos") && error.contains(file!()),
        "{error}"
    );
    assert_eq!(board.runs("tried"), [4]);

    let once =
        numbers.filter_with(board, |board, &number| number != 2 || !board.open("tripped") || panic!("once"));
    assert_eq!(once.collect().unwrap(), [0, 1, 2, 3]);
}

#[test]
fn a_task_that_always_ends_its_executor_fails_the_job() {
    for code in [7, 0] {
        let exits = local(1)
            .parallelize(0..30, 30)
            .filter_with(code, |&code, &number| number != 20 || std::process::exit(code));
        let error = exits.count().unwrap_err().to_string();
        assert!(
            error.starts_with("partition 20 of count") && error.contains(&format!("exit code {code}")),
            "{error}"
        );
    }
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() {
    let scratch = Scratch::new();
    let flint = local(2);
    scratch.write("out/result.txt", "old\n");
    let lines = flint.parallelize(0..50_000, 5).filter(|&number| number < 49_999 || panic!("the last one"));
    assert!(lines.save(scratch.path("out/result.txt")).unwrap_err().to_string().ends_with("the last one"));
    assert_eq!(
        (scratch.read("out/result.txt"), scratch.path("out").read_dir().unwrap().count()),
        ("old\n".into(), 1)
    );
}

#[test]
fn a_copy_overtakes_a_straggler_and_each_line_is_saved_once() {
    let scratch = Scratch::new();
    let board = Board::new(&scratch);
    let flint = start(|options| {
        options.local = Some(2);
        options.no_speculation = false;
    });
    let lines = flint.parallelize(0..40_000, 8).map_with(board.clone(), |board, number| {
        if number == 39_999 && board.open("straggling") {
            board.wait_for("saved");
        }
        number
    });
    lines.save(scratch.path("result.txt")).unwrap();
    assert!(board.is_open("straggling") && board.open("saved"));
    // Both executors take part in this, so the straggler has ended.
    flint
        .parallelize(0..2, 2)
        .map_with(board, |board, number| board.meet("free", number, 2))
        .count()
        .unwrap();
    assert!(
        scratch.read("result.txt") == (0..40_000).map(|number| format!("{number}\n")).collect::<String>()
    );
}

/// A sum of these depends on the order of its terms.
fn term(map: u64, key: u64) -> f64 {
    (map * 7919 + key * 104_729) as f64 % 1009.0 / 997.0 * 10_f64.powi((map % 5) as i32 * 4)
}

#[test]
fn no_record_is_dropped_or_doubled_when_keys_depend_on_the_order_or_on_chance() {
    for is_by_chance in [false, true] {
        let scratch = Scratch::new();
        let flint = local(3);
        let board = Board::new(&scratch);
        let terms = flint.parallelize(0..12, 12).flat_map_with(board.clone(), |board, map| {
            board.meet("mapped", map, 3);
            (0..KEYS).map(move |key| (key, term(map, key)))
        });
        let by_sum = terms.reduce_by_key(|a, b| a + b).map_with(is_by_chance, |&is_by_chance, (key, sum)| {
            (if is_by_chance { fastrand::u64(..) } else { sum.to_bits() }, key)
        });
        // The first partitions are read before the loss, and the others after it.
        let keys = by_sum.partition_by_key(9).map_partitions_with(board.clone(), |board, records| {
            let keys = records.map(|(_, key)| key).collect_vec();
            if !(0..3).any(|gate| board.open(&format!("early{gate}"))) {
                board.note("reading", 0);
                board.wait_for("go");
            }
            keys.into_iter().map(|key| (key, ()))
        });
        let job = thread::spawn(move || keys.sort_by_key().map(|(key, ())| key).collect());
        until(|| board.processes("reading").len(), 3);
        let victim = board.processes("reading")[0];
        kill(victim);
        until(|| is_running(victim), false);
        board.open("go");
        assert_eq!(job.join().unwrap().unwrap(), (0..KEYS).collect_vec());
    }
}
