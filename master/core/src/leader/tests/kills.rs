//! Kills and their reasons, across elections.

use super::*;

#[test]
fn a_promised_kill_reaches_an_agent_that_returns_to_another_leader_and_is_then_forgotten() {
    let mut harness = Harness::new();
    let ((agent, epoch), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [doomed, other] = harness.launch(scheduler);
    harness.disconnect(agent);
    harness.operate(Request::KillTask(doomed));
    harness.restart();

    let scheduler = harness.resume(scheduler);
    let (agent, _) = harness.agent("a", [doomed, other].map(|id| held(id, TaskState::Running, 1)).into());
    assert_eq!(harness.sent_to_agent(agent), [ToAgent::Kill(doomed, None)]);
    harness.tell(agent, status(doomed, TaskState::Killed, 2));
    assert_eq!(harness.statuses(), [(0, TaskState::Killed, None)]);
    harness.call(scheduler.session, Call::Acknowledge { task: doomed, agent: epoch.agent, sequence: 2 });
    assert!(!harness.core.registry.is_to_be_killed(epoch.agent, doomed));
}

#[test]
fn a_cluster_that_cannot_store_a_kill_promises_none_for_an_absent_agent() {
    let mut harness = Harness::of_version(Version::FIRST);
    let ((agent, _), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [first, second] = harness.launch(scheduler);
    harness.operate(Request::KillTask(first));
    assert_eq!(harness.sent_to_agent(agent), [ToAgent::Kill(first, None)]);
    harness.disconnect(agent);
    let answer = harness.request(scheduler.session, Request::KillTask(second));
    assert!(matches!(answer, Err(Refusal::Unavailable(_))));
}

#[test]
fn a_task_that_an_earlier_leader_evicted_ends_as_preempted() {
    let mut harness = Harness::new();
    let (_, scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [ended, ending] = harness.launch(scheduler);
    harness.restart();

    harness.resume(scheduler);
    let reason = Reason::RoomNeeded(of("bo"));
    let evicted = |task: HeldTask| HeldTask { eviction: Some(reason.clone().into()), ..task };
    let tasks = [held(ended, TaskState::Killed, 2), held(ending, TaskState::Running, 1)];
    let (agent, _) = harness.agent("a", tasks.map(evicted).into());
    assert_eq!(harness.sent_to_agent(agent), [ToAgent::Kill(ending, Some(reason.clone()))]);
    for task in [ended, ending] {
        harness.tell(agent, status(task, TaskState::Killed, 2));
    }
    assert_eq!(harness.statuses(), [0, 1].map(|number| (number, TaskState::Preempted, Some(reason.clone()))));
}

#[test]
fn it_does_so_even_if_its_agent_is_lost_before_it_has_repeated_the_status() {
    let mut harness = Harness::new();
    let (_, scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [task] = harness.launch(scheduler);
    harness.restart();

    harness.resume(scheduler);
    let evicted = HeldTask { eviction: Some(Reason::Drained.into()), ..held(task, TaskState::Killed, 2) };
    let (agent, _) = harness.agent("a", vec![evicted]);
    harness.disconnect(agent);
    harness.wait(AGENT_TIMEOUT);
    assert_eq!(harness.statuses(), [(0, TaskState::Preempted, Some(Reason::Drained))]);
}

#[test]
fn a_killed_task_that_was_never_delivered_is_not_to_be_launched_again() {
    let mut harness = Harness::new();
    let ((agent, epoch), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [task] = harness.launch(scheduler);
    harness.disconnect(agent);
    harness.operate(Request::KillTask(task));
    harness.restart();

    harness.agent("a", vec![]);
    let claim = Claim { task, kind: TaskKind::Command, epoch, gang: None };
    let scheduler = harness.resume(scheduler);
    harness.call(scheduler.session, Call::Reconcile(claim));
    assert_eq!(harness.statuses(), [(0, TaskState::Killed, Some(Reason::KilledEarly))]);
}
