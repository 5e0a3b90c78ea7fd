//! The SDK's scheduler, against a local cluster.

use std::time::Duration;

use tender_local::LocalCluster;
use tender_sdk::{Command, Error, Event, Framework, Output, Refusal, Scheduler, Task, TaskState, Waiting};

use crate::harness::{PATIENCE, Scratch, until};
use crate::sdk::{Driven, demand, shell};

const HOUR: Duration = Duration::from_secs(3600);

async fn cluster() -> LocalCluster {
    LocalCluster::builder().resources("cpus:4;mem:64;disk:0;ports:0").start().await.unwrap()
}

/// A question can overtake the calls that were made before it.
async fn await_wait(scheduler: &Scheduler, is_expected: fn(Waiting) -> bool) {
    let ask = async { while !scheduler.why().await.unwrap().is_some_and(is_expected) {} };
    tokio::time::timeout(PATIENCE, ask).await.expect("it waits for something else");
}

#[tokio::test]
async fn an_open_framework_is_offered_everything_and_a_dropped_offer_goes_to_the_next() {
    let cluster = cluster().await;
    let mut open = Driven::connect(cluster.access()).await;
    let offer = open.offer().await;
    assert_eq!(
        (offer.resources().to_string(), offer.demand(), offer.agent_name()),
        ("cpus:4;mem:64".into(), None, "local-0")
    );

    let mut other = Driven::connect(cluster.access()).await;
    other.scheduler.declare(demand(9, "cpus:1.5")).unwrap();
    await_wait(&other.scheduler, |waiting| matches!(waiting, Waiting::Busy { .. })).await;
    drop(offer);
    assert_eq!(other.offer().await.tasks(), 2);
}

#[tokio::test]
async fn a_long_filter_holds_until_revive_and_suppress_stops_offers() {
    let cluster = cluster().await;
    let mut driven = Driven::connect(cluster.access()).await;
    let wanted = driven.scheduler.declare(demand(1, "cpus:1")).unwrap();
    driven.offer().await.decline_for(HOUR);
    await_wait(&driven.scheduler, |waiting| waiting == Waiting::Declining).await;
    driven.scheduler.revive();
    let offer = driven.offer().await;

    driven.scheduler.suppress();
    driven.scheduler.want(wanted, 2);
    await_wait(&driven.scheduler, |waiting| waiting == Waiting::Suppressed).await;
    driven.scheduler.revive();
    assert_eq!([offer.tasks(), driven.offer().await.tasks()], [1, 1]);
}

#[tokio::test]
async fn merged_offers_hold_a_larger_task_and_a_bad_sibling_gets_a_reason() {
    let cluster = cluster().await;
    let mut driven = Driven::connect(cluster.access()).await;
    driven.scheduler.declare(demand(1, "cpus:1")).unwrap();
    driven.scheduler.declare(demand(1, "cpus:2")).unwrap();
    let mut offer = driven.offer().await;
    offer.merge(driven.offer().await).unwrap();

    let task =
        |program: &str, needs: &str| Task::command(Command::new(program)).resources(needs.parse().unwrap());
    let ids = offer.accept([task("true", "cpus:4"), task("a\0b", "cpus:1"), task("true", "cpus:3")]);
    assert!(driven.fate(ids[0]).await.starts_with("invalid: it does not fit its offer"));
    assert_eq!(driven.fate(ids[1]).await, "invalid: the command holds a NUL character");
    assert_eq!(driven.fate(ids[2]).await, "finished: exit code 0");
}

#[tokio::test]
async fn an_offer_that_is_held_too_long_is_rescinded() {
    let cluster = LocalCluster::builder().master(|master| master.offer_timeout = Duration::from_millis(500));
    let cluster = cluster.start().await.unwrap();
    let mut driven = Driven::connect(cluster.access()).await;
    let offer = driven.offer().await;
    driven.event(|event| matches!(event, Event::Rescinded(id) if *id == offer.id())).await;
    let task = Task::command(Command::new("true")).resources("cpus:0.1".parse().unwrap());
    let id = offer.accept([task])[0];
    assert_eq!(driven.end(id).await.state, TaskState::NeverStarted);
}

#[tokio::test]
async fn a_tasks_output_and_files_can_be_read() {
    let cluster = cluster().await;
    let mut driven = Driven::connect(cluster.access()).await;
    let task = driven
        .launch(Task::command(shell("echo $X >&2; head -c 1000000 /dev/zero > result").env("X", "$HOME")))
        .await;
    assert_eq!(driven.status(task).await.state, TaskState::Running);
    let end = driven.status(task).await;

    let scheduler = &driven.scheduler;
    assert_eq!(scheduler.output(&end, Output::Stderr).read_to_end().await.unwrap(), b"$HOME\n");
    assert!(scheduler.download(&end, "result").unwrap().read_to_end().await.unwrap() == [0; 1_000_000]);
    let absent = scheduler.download(&end, "absent").unwrap().read_to_end().await;
    assert!(matches!(absent, Err(Error::Refused(Refusal::NotFound(_)))));
    assert!(matches!(scheduler.download(&end, "/etc/passwd"), Err(Error::Invalid(_))));
}

#[tokio::test]
async fn shipped_files_count_against_a_quota_once_each() {
    let scratch = Scratch::new();
    let cluster = LocalCluster::builder().master(|master| master.file_quota.0 = 10_000);
    let cluster = cluster.start().await.unwrap();
    let scheduler = Driven::connect(cluster.access()).await.scheduler;
    for (name, byte) in [("a", 1), ("same", 1), ("b", 2)] {
        scratch.write(name, [byte; 6000]);
    }
    assert_eq!(scheduler.ship(scratch.path("a")).await.unwrap().name(), "a");
    scheduler.ship(scratch.path("same")).await.unwrap();
    let refused = scheduler.ship(scratch.path("b")).await.unwrap_err();
    assert!(
        matches!(refused, Error::File { .. }) && refused.to_string().contains("--file-quota"),
        "{refused}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_scheduler_loses_its_tasks_after_its_failover_timeout() {
    let scratch = Scratch::new();
    let cluster = cluster().await;
    let framework = Framework::new("brief").failover_timeout(Duration::from_millis(50));
    let (scheduler, mut events) = Scheduler::connect(cluster.access(), framework).await.unwrap();
    scheduler.declare(demand(1, "cpus:1")).unwrap();
    let Event::Offer(offer) = events.next().await.unwrap() else { panic!("no offer") };
    offer.accept([Task::command(
        shell("echo $$ > $0; exec sleep 600").arg(scratch.path("pid").to_str().unwrap()),
    )]);
    until(|| scratch.alive("pid"), 1);
    drop((scheduler, events));
    until(|| scratch.alive("pid"), 0);
}
