//! Health checks and time limits, as any framework can have them.

use std::time::Duration;

use tender_sdk::{Command, Event, HealthCheck, Port, Reason, Task, TaskId, TaskState};

use crate::harness::{Scratch, until};
use crate::sdk::{Driven, demand, shell};

const OFTEN: Duration = Duration::from_millis(100);
const LONG: Duration = Duration::from_secs(600);

impl Driven {
    /// The next change of a task's health.
    async fn health(&mut self, task: TaskId) -> Reason {
        let is_change = |event: &Event| matches!(event, Event::Status(it) if it.task == task && matches!(it.reason, Some(Reason::Healthy | Reason::Unhealthy(_))));
        let Event::Status(status) = self.event(is_change).await else { unreachable!() };
        status.reason.unwrap()
    }
}

#[tokio::test]
async fn a_command_check_reports_each_change_and_outlasts_its_agent() {
    let (scratch, [_master, agent]) = Scratch::with_cluster();
    let mut driven = Driven::connect(&scratch.access("access.toml")).await;
    let check = HealthCheck::command(["sh", "-c", "test -e own && test -e $FLAG"])
        .interval(OFTEN)
        .grace(LONG)
        .failures(0);
    let command = shell("touch own; sleep 600").env("FLAG", scratch.path("flag").to_str().unwrap());
    let task = driven.launch(Task::command(command.health_check(check))).await;
    assert_eq!(driven.status(task).await.state, TaskState::Running);
    assert_eq!(
        (scratch.column("tasks", "health"), scratch.listing("addresses test").len()),
        (vec!["starting".into()], 0)
    );

    scratch.write("flag", "");
    assert_eq!((driven.health(task).await, scratch.listing("addresses test").len()), (Reason::Healthy, 1));
    drop(agent);
    std::fs::remove_file(scratch.path("flag")).unwrap();
    let _agent = scratch.agent("a1", "");
    assert!(matches!(driven.health(task).await, Reason::Unhealthy(why) if why.contains("exit code 1")));
    assert_eq!(scratch.listing("addresses test").len(), 0);
    scratch.write("flag", "");
    assert_eq!(driven.health(task).await, Reason::Healthy);
}

#[tokio::test]
async fn a_task_that_fails_its_check_too_often_is_killed() {
    let scratch = Scratch::new();
    let _daemons = (scratch.master(""), scratch.agent("a1", &scratch.resources_with_ports("4")));
    let mut driven = Driven::connect(&scratch.access("access.toml")).await;
    let web = |body| Command::new(scratch.install("web-copy")).arg(body);
    let mut launch = async |command: Command, check: HealthCheck| {
        driven.scheduler.declare(demand(1, "cpus:0.1;ports:1")).unwrap();
        driven.offer().await.accept([Task::command(command.health_check(check.interval(OFTEN)))])[0]
    };
    let http = || HealthCheck::http(Port::Own(0), "/");
    let tcp = || HealthCheck::tcp(Port::Own(0));
    let good =
        [launch(web("fine"), http().grace(LONG)).await, launch(web("broken"), tcp().grace(LONG)).await];
    let stuck = HealthCheck::command(["sleep", "600"]).timeout(OFTEN);
    let bad = [
        (launch(shell("sleep 600"), tcp().grace(Duration::ZERO)).await, "refused"),
        (launch(shell("sleep 600"), stuck.grace(Duration::ZERO)).await, "100ms"),
    ];
    let erring = launch(web("broken"), http().grace(Duration::ZERO).failures(0)).await;

    for task in good {
        assert_eq!(driven.health(task).await, Reason::Healthy);
    }
    for (task, cause) in bad {
        let fate = driven.fate(task).await;
        assert!(fate.starts_with("failed: its health check failed") && fate.contains(cause), "{fate}");
    }
    assert!(matches!(driven.health(erring).await, Reason::Unhealthy(_)));
    until(|| scratch.column("tasks", "health"), ["healthy", "healthy", "unhealthy"]);
}

#[test]
fn a_task_that_runs_for_too_long_has_failed() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.fails("tender run --max-time 200ms -- sleep 600", "maximum run time of 0.2s");
    scratch.ok("tender run --max-time 1h -- true");
}
