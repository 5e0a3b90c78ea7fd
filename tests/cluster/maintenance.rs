//! Draining agents, and marking them gone.

use tender_sdk::{Event, Task};

use crate::harness::{Scratch, until};
use crate::sdk::{Driven, shell};

#[test]
fn at_the_deadline_tasks_move_without_using_a_retry() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let job = scratch
        .spawn(scratch.script("--count 2", "echo $$ >> $S/first; case $PWD in */a1/*) exec sleep 600; esac"));
    until(|| scratch.alive("first"), 2);
    scratch.ok("tender drain a1");
    let _other = scratch.agent("a2", "");
    assert_eq!(
        (scratch.column("agents", "state"), scratch.alive("first")),
        (vec!["draining".into(), "active".into()], 2)
    );

    scratch.ok("tender drain a1 --deadline 100ms --wait");
    job.await_log("was preempted: its agent was drained; trying again");
    job.succeeds();
    assert_eq!(scratch.column("agents", "state"), ["drained", "active"]);
}

#[test]
fn a_drain_outlasts_restarts_until_it_is_undone() {
    let (scratch, daemons) = Scratch::with_cluster();
    scratch.ok("tender drain a1");
    drop(daemons);
    let _daemons = [scratch.master(""), scratch.agent("a1", "--attributes new:yes")];
    let job = scratch.start("tender run -- true");
    job.await_log("is being drained, such as a1");
    assert_eq!(scratch.column("agents", "state"), ["drained"]);
    scratch.ok("tender drain --undo a1");
    job.succeeds();
    scratch.fails("tender drain a9", "there is no agent a9");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scheduler_hears_of_a_drain_and_of_its_end() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut first = Driven::connect(&scratch.access("access.toml")).await;
    let task = first.launch(Task::command(shell("exec sleep 600"))).await;
    let agent = first.status(task).await.agent;
    scratch.ok("tender drain a1 --deadline 2h");
    let is_notice = |event: &Event| {
        let hours_left = |deadline: &std::time::SystemTime| {
            deadline.elapsed().unwrap_err().duration().as_secs().div_ceil(3600)
        };
        matches!(event, Event::Draining { agent: it, deadline, .. } if *it == agent && hours_left(deadline) == 2)
    };
    first.event(is_notice).await;

    let (mut successor, _) = Driven::take_over(&scratch.access("access.toml"), first.scheduler.id()).await;
    successor.event(is_notice).await;
    scratch.ok("tender drain a1 --undo");
    successor.event(|event| matches!(event, Event::DrainUndone(it) if *it == agent)).await;
}

#[test]
fn an_agent_that_is_gone_kills_its_tasks_and_cannot_come_back() {
    let (scratch, [_master, agent]) = Scratch::with_cluster();
    scratch.ok("tender volume create db --agent a1 --size 1");
    let job = scratch.sleepers("job", "");
    until(|| scratch.alive("job"), 1);
    scratch.fails("tender gone a1", "has volumes");
    scratch.ok("tender gone a1 --forget-volumes");
    job.fails("was lost");
    agent.fails("permanently marked gone");
    until(|| scratch.alive("job"), 0);
    assert_eq!([scratch.listing("agents"), scratch.listing("volume list")].concat().len(), 0);

    scratch.fails(
        "tender-agent --dir a1 --name other --access master/agent-access.toml",
        "permanently marked gone",
    );
    let _namesake = scratch.start("tender-agent --dir new --name a1 --access master/agent-access.toml");
    scratch.ok("tender run -- true");
}
