use std::thread;
use std::time::Duration;

use itertools::Itertools;
use rustix::process::Signal;

use super::{Board, on_cluster};
use crate::autoscale::policy;
use crate::harness::{Scratch, is_running, until};

fn executors(scratch: &Scratch) -> usize {
    scratch.listing("tasks").iter().filter(|task| task["name"] == "executor").count()
}

#[test]
fn a_small_job_behind_a_long_one_finishes_first_and_no_task_is_cut_short() {
    const TASKS: u64 = 2000;
    let (scratch, _daemons) = Scratch::with_cluster();
    let flint = on_cluster(&scratch, |_| {});
    let board = Board::new(&scratch);
    let work = flint.parallelize(0..TASKS, TASKS as usize).map_with(board.clone(), |board, number| {
        board.note("began", number);
        // It stands for work that lasts until the small job is done.
        if !board.is_open("hurry") {
            thread::sleep(Duration::from_millis(200));
        }
        board.note("ended", number);
        (number % 7, number)
    });
    let long = thread::spawn(move || work.partition_by_key(2).map(|(_, number)| number).collect());
    until(|| board.processes("ended").len(), 4);

    scratch.ok("tender run --pool other --count 2 -- true");
    assert!(!long.is_finished());
    assert!(board.processes("ended").into_iter().any(|pid| !is_running(pid)));
    until(|| executors(&scratch), 4);
    board.open("hurry");
    assert!(long.join().unwrap().unwrap().into_iter().sorted().eq(0..TASKS));
    assert_eq!(board.runs("began"), board.runs("ended"));
}

#[test]
fn executors_come_with_the_backlog_and_go_once_their_data_is_not_needed() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let flint = on_cluster(&scratch, |options| {
        options.min_executors = 1;
        options.idle_timeout = Duration::from_millis(100);
    });
    let board = Board::new(&scratch);
    let cached = flint
        .parallelize(0..4, 4)
        .map_with(board.clone(), |board, number| board.meet("made", number, 4))
        .cache();
    assert_eq!((cached.count().unwrap(), executors(&scratch)), (4, 4));
    assert_eq!((cached.count().unwrap(), board.runs("made")), (4, vec![1; 4]));
    drop(cached);
    until(|| executors(&scratch), 1);
    drop(flint);
    assert_eq!((scratch.listing("frameworks"), executors(&scratch)), (vec![], 0));
}

#[test]
fn tasks_wait_for_the_agent_that_has_their_files() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _holder = scratch.agent("a2", "--resources cpus:1");
    scratch.write("data.txt", "line\n".repeat(40));
    let flint = on_cluster(&scratch, |options| options.locality_wait = Duration::from_secs(3600));
    let text = flint.text_on(["a2"], [scratch.path("data.txt")]).unwrap().partitions(40);
    let places =
        text.lines().map(|_| (thread::sleep(Duration::from_millis(10)), std::env::current_dir().unwrap()).1);
    let places = places.collect().unwrap();
    assert!(
        places.len() == 40 && places.iter().all(|place| place.starts_with(scratch.path("a2"))),
        "{places:?}"
    );
}

#[test]
fn a_task_that_is_preempted_again_and_again_does_not_fail_its_job() {
    const ROUNDS: usize = 5;
    let scratch = Scratch::new();
    scratch.write("policy.toml", "preempt_grace = '0s'\npools.prod = { min = '100%', preempt_after = '0s' }");
    let _daemons = [scratch.master("--policy policy.toml"), scratch.agent("a1", "--resources cpus:1")];
    let flint = on_cluster(&scratch, |_| {});
    let board = Board::new(&scratch);
    let work = flint.parallelize([7], 1).map_with(board.clone(), |board, number: u64| {
        board.note("began", number);
        board.wait_for("go");
        number
    });
    let job = thread::spawn(move || work.collect());
    for round in 1..=ROUNDS {
        until(|| board.runs("began"), [round]);
        scratch.ok("tender run --pool prod -- true");
    }
    board.open("go");
    assert_eq!((job.join().unwrap().unwrap(), board.runs("began")), (vec![7], vec![ROUNDS + 1]));
}

#[test]
fn an_executor_on_a_draining_agent_is_replaced_and_no_task_runs_twice() {
    const TASKS: u64 = 600;
    let (scratch, _daemons) = Scratch::with_cluster();
    let flint = on_cluster(&scratch, |options| options.executors = Some(1));
    let board = Board::new(&scratch);
    let work = flint.parallelize(0..TASKS, TASKS as usize).map_with(board.clone(), |board, number| {
        board.note("ran", number);
        // It stands for work that lasts until the drain is over.
        if !board.is_open("hurry") {
            thread::sleep(Duration::from_millis(200));
        }
        (number % 7, number)
    });
    let job = thread::spawn(move || work.partition_by_key(2).map(|(_, number)| number).collect());
    until(|| board.runs("ran").len() > 2, true);
    let _other = scratch.agent("a2", "");
    scratch.ok("tender drain a1 --wait");
    board.open("hurry");
    assert!(job.join().unwrap().unwrap().into_iter().sorted().eq(0..TASKS));
    assert_eq!((board.runs("ran"), board.processes("ran").len()), (vec![1; TASKS as usize], 2));
}

#[test]
fn a_task_that_starts_while_it_is_being_recalled_goes_on() {
    const TASKS: u64 = 8;
    let (scratch, [_master, agent]) = Scratch::with_cluster();
    let flint = on_cluster(&scratch, |options| options.executors = Some(1));
    let board = Board::new(&scratch);
    let work = flint.parallelize(0..TASKS, TASKS as usize).map_with(board.clone(), |board, number| {
        board.note("ran", number);
        board.wait_for(if number == 0 { "first" } else { "others" });
        (number, number)
    });
    let job = thread::spawn(move || work.partition_by_key(2).map(|(_, number)| number).collect());
    let assigned = || scratch.listing("tasks").into_iter().filter(|task| task["kind"] == "assigned");
    until(|| !board.runs("ran").is_empty() && assigned().count() > 1, true);
    // Once the agent has answered this, it has passed the queued tasks on.
    scratch.ok(&format!("tender logs {}", assigned().next().unwrap()["id"].as_str().unwrap()));

    // The driver does not hear that the second task has started.
    agent.signal(Signal::STOP);
    board.open("first");
    until(|| board.runs("ran").len(), 2);
    let _other = scratch.agent("a2", "");
    scratch.ok("tender drain a1");
    until(|| board.processes("ran").len(), 2);
    // These stand for the time that the recall takes to get there, and the executor to look at it.
    thread::sleep(Duration::from_millis(300));
    agent.signal(Signal::CONT);
    thread::sleep(Duration::from_millis(300));
    board.open("others");
    assert!(job.join().unwrap().unwrap().into_iter().sorted().eq(0..TASKS));
    assert_eq!(board.runs("ran"), vec![1; TASKS as usize]);
}

#[test]
fn a_job_grows_the_cluster_from_its_minimum_and_it_shrinks_again_with_no_task_rerun() {
    const TASKS: u64 = 600;
    let scratch = Scratch::new();
    scratch.write(
        "scale.yaml",
        policy("workerConfig: {minInstances: 1, maxInstances: 4, resources: 'cpus:2;mem:4GiB'}"),
    );
    let _dev = scratch.scaling_dev("--agents 0");
    let agents = || scratch.listing("agents").len();
    let _neighbour = scratch.sleepers("neighbour", "");
    until(|| scratch.alive("neighbour"), 1);
    let flint = on_cluster(&scratch, |options| options.executors = Some(2));
    let board = Board::new(&scratch);
    let work = flint.parallelize(0..TASKS, TASKS as usize).map_with(board.clone(), |board, number| {
        board.note("ran", number);
        // It stands for work that lasts until the cluster has grown.
        if board.processes("ran").len() < 2 {
            thread::sleep(Duration::from_millis(200));
        }
        (number % 7, number)
    });
    let shuffled = work.partition_by_key(2).map(|(_, number)| number);
    assert!(shuffled.collect().unwrap().into_iter().sorted().eq(0..TASKS));
    assert_eq!((agents(), board.processes("ran").len()), (2, 2));

    // Both executors now fit on one worker, and each holds shuffle output.
    scratch.ok("tender kill neighbour");
    until(agents, 1);
    assert!(shuffled.collect().unwrap().into_iter().sorted().eq(0..TASKS));
    assert_eq!(board.runs("ran"), vec![1; TASKS as usize]);
}
