//! What only gateways ask of the core.

use tender_protocol::compat::{Alias, ExecutorApi};
use tender_protocol::limits;
use tender_protocol::messages::request::{Holder, Reserve};

use super::*;

#[test]
fn an_executor_without_resources_starts_only_with_a_task_that_has_some() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let offer = harness.offer(scheduler, 2);
    let guised = Process { executor_api: Some(ExecutorApi::Mesos(Default::default())), ..process() };
    let pair = |number, needs| {
        let (executor, data) = (scheduler.task(number), Default::default());
        [
            TaskSpec { work: Work::Executor(guised.clone()), ..command(executor, "") },
            TaskSpec {
                work: Work::Assigned { executor, data },
                ..command(scheduler.task(number + 1), needs)
            },
        ]
    };
    let tasks = [pair(0, ""), pair(2, "cpus:3"), pair(4, "cpus:1")].concat();
    harness.call(scheduler.session, Call::Accept(accept(&offer, tasks)));
    assert_eq!(harness.launches().iter().map(|task| task.id.number).collect::<Vec<_>>(), [4, 5]);
}

#[test]
fn preloaded_tasks_come_first_and_are_bounded() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let (offer, task) = (harness.offer(scheduler, 2), |number| command(scheduler.task(number), "cpus:1"));
    harness.call(scheduler.session, Call::Preload(Box::new(task(0))));
    harness.call(scheduler.session, Call::Accept(accept(&offer, vec![task(1)])));
    assert_eq!(harness.launches(), [task(0), task(1)]);
    for _ in 0..=limits::TASKS_PER_CALL {
        harness.call(scheduler.session, Call::Preload(Box::new(task(2))));
    }
    assert!(matches!(harness.refusal(scheduler.session), Some(Refusal::Violation(_))));
}

#[test]
fn a_reservation_is_replaced_only_by_whoever_has_seen_it_and_spares_only_their_offer() {
    let mut harness = Harness::new();
    let (_, AgentEpoch { agent, .. }) = harness.agent("a", vec![]);
    let (other, author) = (harness.scheduler("ana"), harness.scheduler("ana"));
    let rescinded = harness.offer(other, 1).id;
    harness.call(other.session, Call::Suppress);
    harness.call(author.session, Call::Open);
    let mut replace = |note: &'static str, after: &str| {
        let what = Reserve::Replace {
            agent,
            resources: of("cpus:1"),
            note: note.into(),
            after: Digest::of(after.as_bytes()),
        };
        harness
            .request(author.session, Request::Reserve(Holder { pool: None, login: of("ana") }, what))
            .is_ok()
    };
    assert_eq!([replace("first", ""), replace("rival", ""), replace("second", "first")], [true, false, true]);
    let rescinds = harness
        .take(|effect| if let Effect::Notice(_, Notice::Rescind(id)) = effect { Some(*id) } else { None });
    assert_eq!(rescinds, [rescinded]);
}

#[test]
fn an_alias_belongs_to_its_first_user() {
    let mut harness = Harness::new();
    let alias = Some(Alias { name: "a".into(), note: Default::default() });
    let mut subscribe = |token| {
        harness
            .subscribe(token, Subscription::New(FrameworkInfo { alias: alias.clone(), ..framework_info() }))
            .is_ok()
    };
    assert_eq!(["ana", "ana", "operator"].map(&mut subscribe), [true, true, false]);
}

#[test]
fn a_new_leader_waits_longer_for_a_gateways_client() {
    let mut harness = Harness::new();
    let alias = Some(Alias { name: "a".into(), note: Default::default() });
    let schedulers = [alias, None].map(|alias| {
        harness.subscribe("ana", Subscription::New(FrameworkInfo { alias, ..framework_info() })).unwrap()
    });
    harness.restart();
    harness.wait(FAILOVER_TIMEOUT + AGENT_TIMEOUT);
    let outcomes = schedulers.map(|it| harness.subscribe("ana", Subscription::Resume(it.instance)).is_ok());
    assert_eq!(outcomes, [true, false]);
}

#[test]
fn a_new_status_does_not_overtake_those_that_are_sent_again() {
    let mut harness = Harness::new();
    let (agent, _) = harness.agent("a", vec![]);
    let first = harness.scheduler("ana");
    let [task] = harness.launch(first);
    let successor = harness
        .subscribe("ana", Subscription::TakeOver { framework: task.framework, key: u64::MAX })
        .unwrap();
    for call in [Call::Watch, Call::Inherit { after: None }] {
        harness.call(successor.session, call);
    }
    let [started, ended] = [status(task, TaskState::Running, 1), status(task, TaskState::Finished, 2)];
    for message in [ended.clone(), ToMaster::Resending(task.framework), started, ended] {
        harness.tell(agent, message);
    }
    assert_eq!(harness.statuses(), [(0, TaskState::Running, None), (0, TaskState::Finished, None)]);
}

#[test]
fn an_open_framework_ends_its_back_off_by_reviving() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    harness.call(scheduler.session, Call::Open);
    harness.wait(Duration::from_secs(10));
    assert_eq!(harness.offers().len(), 1);
    harness.call(scheduler.session, Call::Revive);
    assert_eq!(harness.offers().len(), 1);
}
