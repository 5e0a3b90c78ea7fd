//! Schedulers that crash and are replaced, and ones that wait for their agents.

use std::time::Duration;

use rustix::process::Signal;
use tender_sdk::{Command, Error, Event, Framework, FrameworkId, Refusal, Scheduler, Task, TaskState};

use crate::harness::{PROGRAMS, Scratch, until};
use crate::sdk::{Driven, demand, shell};

/// It records its process id, and ends with this code once the file of its name exists.
fn gated(scratch: &Scratch, name: &str, code: u8) -> Task {
    let gate = scratch.path(name);
    let pids = scratch.path("pids");
    let wait = format!("until [ -e {} ]; do sleep 0.02; done", gate.display());
    Task::command(shell(&format!("echo $$ >> {}; {wait}; exit {code}", pids.display()))).name(name)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_successor_finds_the_checkpoint_the_tasks_and_exactly_the_ends_that_it_lacks() {
    let (scratch, [master, _agent]) = Scratch::with_cluster();
    let access = scratch.access("access.toml");
    let mut first = Driven::connect(&access).await;
    let id = first.scheduler.id();
    first.events.checkpoint("nothing yet").unwrap();
    let mut tasks = Vec::new();
    for (code, name) in ["saved", "unsaved", "missed", "running"].into_iter().enumerate() {
        tasks.push(first.launch(gated(&scratch, name, code as u8)).await);
    }
    scratch.write("saved", "");
    first.end(tasks[0]).await;
    first.events.checkpoint("one has ended").unwrap();
    first.events.checkpointed().await.unwrap();
    scratch.write("unsaved", "");
    first.end(tasks[1]).await;
    tasks.push(first.launch(gated(&scratch, "later", 4)).await);
    first.status(tasks[4]).await;
    drop((first, master));
    scratch.write("missed", "");
    until(|| scratch.alive("pids"), 2);

    let _master = scratch.master("");
    let (mut second, inheritance) = Driven::take_over(&access, id).await;
    second.scheduler.declare(demand(0, "cpus:1")).unwrap();
    let names: Vec<_> = inheritance.tasks.iter().map(|task| task.name.as_ref().unwrap().as_str()).collect();
    assert_eq!(names, ["unsaved", "missed", "running", "later"]);
    assert_eq!(inheritance.checkpoint.unwrap(), "one has ended");
    assert_eq!(second.status(tasks[3]).await.state, TaskState::Running);
    for gate in ["running", "later"] {
        scratch.write(gate, "");
    }
    for (code, &task) in tasks.iter().enumerate().skip(1) {
        assert_eq!(second.fate(task).await, format!("failed: exit code {code}"));
    }
    let new = second.launch(Task::command(shell("true"))).await;
    assert_eq!(
        (new.to_string(), second.fate(new).await),
        (format!("{id}.2.0"), "finished: exit code 0".into())
    );
    assert!(matches!(second.events.checkpoint(vec![0; (1 << 20) + 1]), Err(Error::Invalid(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn large_results_keep_coming_to_a_scheduler_that_checkpoints_only_when_told_to() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut driven = Driven::connect(&scratch.access("access.toml")).await;
    driven.events.checkpoint("").unwrap();
    std::os::unix::fs::symlink(PROGRAMS, scratch.path("puppet")).unwrap();
    let puppet = Command::new(scratch.path("puppet").display().to_string());
    let executor = driven.launch(Task::executor(puppet)).await;
    for _ in 0..3 {
        for _ in 0..2 {
            let task = driven.scheduler.assign(executor, vec![b'x'; 4 << 20]).unwrap();
            assert_eq!(driven.end(task).await.data.len(), 4 << 20);
        }
        driven.event(|event| matches!(event, Event::CheckpointDue)).await;
        driven.events.checkpoint("").unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_takeover_cuts_off_the_old_scheduler_and_is_only_for_the_owner_of_a_live_framework() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let access = scratch.access("access.toml");
    let (old, mut events) = Scheduler::connect(&access, Framework::new("old")).await.unwrap();
    let refusal = async |access, id| match Scheduler::take_over(access, id).await {
        Err(Error::Refused(refusal)) => refusal,
        other => panic!("{:?}", other.map(|(.., inheritance)| inheritance)),
    };
    let of_ana = scratch.ok("tender token create --user ana").parse().unwrap();
    assert!(matches!(refusal(&of_ana, old.id()).await, Refusal::Forbidden(_)));
    assert!(matches!(refusal(&access, FrameworkId(9)).await, Refusal::NotFound(_)));

    let (new, inheritance) = Driven::take_over(&access, old.id()).await;
    assert!(inheritance.checkpoint.is_none() && inheritance.tasks.is_empty());
    assert!(matches!(events.next().await, Err(Error::Refused(Refusal::Superseded))));
    new.scheduler.finish().await.unwrap();
    assert!(matches!(refusal(&access, old.id()).await, Refusal::FrameworkEnded(_)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_framework_that_waits_for_its_agent_gets_its_task_back() {
    let scratch = Scratch::new();
    let _master = scratch.master("--agent-timeout 5s");
    let agent = scratch.agent("a1", "");
    let framework = Framework::new("patient").wait_for_agents(Duration::from_secs(3600));
    let mut driven = Driven::connect_as(&scratch.access("access.toml"), framework).await;
    let task = driven.launch(gated(&scratch, "go", 0)).await;
    assert_eq!(driven.status(task).await.state, TaskState::Running);
    agent.signal(Signal::STOP);
    assert_eq!(driven.status(task).await.state, TaskState::Unreachable);
    assert_eq!(scratch.column("tasks", "state"), ["unreachable"]);

    agent.signal(Signal::CONT);
    assert_eq!(driven.status(task).await.state, TaskState::Running);
    scratch.write("go", "");
    assert_eq!(driven.end(task).await.state, TaskState::Finished);
}
