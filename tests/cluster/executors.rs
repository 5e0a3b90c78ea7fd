//! The SDK's executor, as a real process under a real agent.

use tender_net::{FrameReader, FrameWriter};
use tender_protocol::messages::VERSIONS;
use tender_protocol::messages::executor::{Hello, Welcome};
use tender_protocol::{Version, limits};
use tender_sdk::{Command, Error, Refusal, Task, TaskId, TaskState};
use tender_sys::unix;

use crate::harness::{PROGRAMS, Scratch};
use crate::sdk::{Driven, demand};

async fn with_puppet(scratch: &Scratch) -> (Driven, TaskId) {
    std::os::unix::fs::symlink(PROGRAMS, scratch.path("puppet")).unwrap();
    let mut driven = Driven::connect(&scratch.access("access.toml")).await;
    let executor =
        driven.launch(Task::executor(Command::new(scratch.path("puppet").to_str().unwrap()))).await;
    (driven, executor)
}

#[tokio::test(flavor = "multi_thread")]
async fn one_process_runs_many_tasks_and_exchanges_messages() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let (mut driven, executor) = with_puppet(&scratch).await;
    let scheduler = driven.scheduler.clone();
    scheduler.send(executor, "sent before it started").unwrap();
    let tasks: Vec<_> = (0..200).map(|_| scheduler.assign(executor, "pid").unwrap()).collect();
    let mut pids = std::collections::BTreeSet::new();
    for task in tasks {
        pids.insert(driven.end(task).await.data);
    }
    assert_eq!((pids.len(), driven.message().await), (1, "sent before it started".into()));

    let assign = |data: &'static str| scheduler.assign(executor, data).unwrap();
    assert_eq!(driven.fate(assign("fail no luck")).await, "failed: no luck");
    assert_eq!(driven.fate(assign("drop")).await, "failed: the executor dropped the task");

    scheduler.declare(demand(1, "cpus:2")).unwrap();
    let hanging = driven.offer().await.accept([Task::assigned(executor, "hang")])[0];
    assert_eq!(driven.status(hanging).await.state, TaskState::Running);
    assert_eq!(scratch.column("agents", "used"), [r#"{"cpus":2.1}"#]);
    scheduler.kill(hanging);
    assert_eq!(driven.fate(hanging).await, "killed");

    assert_eq!(driven.fate(assign("exit")).await, "failed: its executor ended");
    assert_eq!(driven.fate(executor).await, "failed: exit code 3");
    assert_eq!(scratch.column("agents", "used"), ["{}"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_largest_data_makes_the_round_trip_and_more_is_refused() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let (mut driven, executor) = with_puppet(&scratch).await;
    let largest = tender_sdk::Bytes::from(vec![b'x'; limits::DATA_BYTES]);
    // More than an agent keeps unacknowledged, so the executor is held back and let go.
    let tasks = [(); 6].map(|()| driven.scheduler.assign(executor, largest.clone()).unwrap());
    for task in tasks {
        assert!(driven.end(task).await.data == largest);
    }

    let too_large = vec![0; limits::DATA_BYTES + 1];
    assert!(matches!(driven.scheduler.send(executor, too_large.clone()), Err(Error::Invalid(_))));
    let task = driven.scheduler.assign(executor, too_large).unwrap();
    assert_eq!(driven.end(task).await.state, TaskState::Invalid);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_executor_rides_out_a_restart_of_its_agent() {
    let (scratch, [_master, agent]) = Scratch::with_cluster();
    let (mut driven, executor) = with_puppet(&scratch).await;
    let task = driven.scheduler.assign(executor, format!("await {}", scratch.path("go").display())).unwrap();
    assert_eq!(driven.status(task).await.state, TaskState::Running);
    drop(agent);
    scratch.write("go", "");
    let _agent = scratch.agent("a1", "");
    assert_eq!(driven.end(task).await.data, "seen");
    let next = driven.scheduler.assign(executor, "again").unwrap();
    assert_eq!(driven.end(next).await.data, "again");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_other_process_can_speak_for_an_executor() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let (mut driven, executor) = with_puppet(&scratch).await;
    driven.status(executor).await;
    let (read, mut write) = unix::connect(&scratch.path("a1/executors/socket")).await.unwrap().into_split();
    FrameWriter::new(&mut write, Version::FIRST)
        .write(&Hello { versions: VERSIONS, executor, secret: tender_sys::random_secret() })
        .await
        .unwrap();
    let welcome: Welcome = FrameReader::new(read, 1024, Version::FIRST).read().await.unwrap();
    assert!(matches!(welcome, Err(Refusal::Forbidden(_))));
    assert!(matches!(tender_sdk::executor::Executor::connect().await, Err(Error::NotAnExecutor)));
}

#[test]
fn the_example_ships_its_own_program_as_its_executor() {
    let (scratch, _daemons) = Scratch::with_cluster();
    assert_eq!(scratch.ok("primes"), "664579 primes are below 10000000\n");
}
