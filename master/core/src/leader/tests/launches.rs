use tender_protocol::limits;
use tender_protocol::messages::request::{Reply, TaskFilter};

use super::*;

#[test]
fn a_bad_task_gets_a_reason_and_its_siblings_start() {
    let mut harness = Harness::new();
    let (_, epoch) = harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let offer = harness.offer(scheduler, 2);
    let tasks = ["cpus:1", "cpus:3", "", "cpus:1", "cpus:0.001"]
        .iter()
        .zip(0..)
        .map(|(needs, n)| command(scheduler.task(n), needs));
    harness.call(scheduler.session, Call::Accept(accept(&offer, tasks.collect())));

    assert_eq!(harness.launches().iter().map(|task| task.id.number).collect::<Vec<_>>(), [0, 3]);
    let invalid = |number, why: &str| (number, TaskState::Invalid, Some(Reason::Invalid(why.into())));
    let expected = [
        invalid(2, "a task must ask for some resource"),
        invalid(1, "it does not fit its offer: it needs <cpus:3>, but only <cpus:1> is left"),
        invalid(4, "it does not fit its offer: it needs <cpus:0.001>, but only <> is left"),
    ];
    assert_eq!((harness.statuses(), harness.used(epoch)), (expected.into(), "cpus:2".into()));
}

#[test]
fn a_launch_writes_nothing_and_happens_once_however_often_it_is_sent() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let committed = harness.committed;
    let [task] = harness.launch(scheduler);
    let offer = harness.offer(scheduler, 1);
    harness.call(scheduler.session, Call::Accept(accept(&offer, vec![command(task, "cpus:1")])));
    assert_eq!((harness.launches(), harness.statuses(), harness.committed), (vec![], vec![], committed));
}

#[test]
fn an_expired_offer_is_rescinded_and_launches_nothing() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let offer = harness.offer(scheduler, 1);
    harness.wait(Duration::from_secs(5));
    assert_eq!(harness.core.next_deadline(), Some(Time(10_000_000)));
    harness.wait(Duration::from_secs(5));
    assert!(harness.effects.contains(&Effect::Notice(scheduler.session, Notice::Rescind(offer.id))));

    harness.call(scheduler.session, Call::Accept(accept(&offer, vec![command(scheduler.task(0), "cpus:1")])));
    assert_eq!(harness.statuses(), [(0, TaskState::NeverStarted, Some(Reason::OfferGone))]);
}

#[test]
fn room_is_freed_by_the_end_and_the_record_by_its_acknowledgement() {
    let mut harness = Harness::new();
    let (agent, epoch) = harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let [task] = harness.launch(scheduler);
    harness.tell(agent, status(task, TaskState::Running, 1));
    for _ in 0..2 {
        harness.tell(agent, status(task, TaskState::Finished, 2));
    }
    assert_eq!(harness.used(epoch), "");

    for (sequence, still_open) in [(1, 1), (2, 0)] {
        harness.call(scheduler.session, Call::Acknowledge { task, agent: epoch.agent, sequence });
        assert_eq!(harness.sent_to_agent(agent), [ToAgent::Acknowledge { task, sequence }]);
        assert_eq!(harness.core.tasks.open_on(epoch.agent).count(), still_open);
    }
    let history: Vec<_> = crate::query::inspect(&harness.core.view(), task)
        .unwrap()
        .history
        .iter()
        .map(|step| step.state)
        .collect();
    assert_eq!(history, [TaskState::Staging, TaskState::Running, TaskState::Finished]);
}

#[test]
fn work_is_assigned_only_to_a_live_executor_of_the_same_framework() {
    let mut harness = Harness::new();
    let (agent, epoch) = harness.agent("a", vec![]);
    let (ana, bo) = (harness.scheduler("ana"), harness.scheduler("bo"));
    let [plain] = harness.launch(ana);
    let executor = harness.launch_executor(ana, 1);

    let assign = |harness: &mut Harness, scheduler: Scheduler, number, executor, needs| {
        let mut call = assignment(epoch.agent, scheduler.task(number), executor);
        if let Call::Accept(accept) = &mut call {
            accept.tasks[0].resources = of(needs);
        }
        harness.call(scheduler.session, call);
        (harness.launches().len(), harness.statuses().pop().map(|status| status.1))
    };
    assert_eq!(assign(&mut harness, ana, 2, executor, ""), (1, None));
    assert_eq!(assign(&mut harness, ana, 3, executor, "cpus:1"), (0, Some(TaskState::Invalid)));
    assert_eq!(assign(&mut harness, ana, 4, plain, ""), (0, Some(TaskState::Invalid)));
    assert_eq!(assign(&mut harness, bo, 0, executor, ""), (0, Some(TaskState::Invalid)));
    harness.tell(agent, status(executor, TaskState::Failed, 1));
    assert_eq!(assign(&mut harness, ana, 5, executor, ""), (0, Some(TaskState::NeverStarted)));
    assert_eq!(harness.used(epoch), "cpus:1");
}

#[test]
fn ending_a_framework_kills_its_tasks_and_the_master_acknowledges_for_it() {
    let mut harness = Harness::new();
    let (agent, epoch) = harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let [task] = harness.launch(scheduler);
    harness.call(scheduler.session, Call::Finish(Ending::Finished));
    assert!(matches!(harness.refusal(scheduler.session), Some(Refusal::FrameworkEnded(_))));
    assert!(harness.sent_to_agent(agent).contains(&ToAgent::Kill(task, None)));
    assert_eq!(harness.used(epoch), "cpus:1", "until the task has really ended");

    harness.tell(agent, status(task, TaskState::Killed, 1));
    assert_eq!(harness.sent_to_agent(agent), [ToAgent::Acknowledge { task, sequence: 1 }]);
    assert_eq!(harness.used(epoch), "");
}

#[test]
fn a_scheduler_that_never_acknowledges_leaves_room_for_others_and_history_is_bounded() {
    let mut harness = Harness::new();
    let (agent, epoch) = harness.agent("a", vec![]);
    let (scheduler, other) = (harness.scheduler("ana"), harness.scheduler("bo"));
    let executor = harness.launch_executor(scheduler, 0);

    let (now, most) = (harness.now, limits::TASKS_PER_AGENT as u64 / 2);
    for round in 0..2 {
        // Straight to the core, as an audit after each of so many would take long.
        let ids = (1..=most).map(|number| scheduler.task(round * most + number));
        for id in ids.clone() {
            harness.core.handle(Event::Call(scheduler.session, assignment(epoch.agent, id, executor)), now);
            harness.core.handle(Event::FromAgent(agent, status(id, TaskState::Finished, 1)), now);
        }
        harness.wait(Duration::ZERO);
        let refused: Vec<_> =
            harness.statuses().into_iter().filter(|status| status.1 != TaskState::Finished).collect();
        assert_eq!(refused, [((round + 1) * most, TaskState::NeverStarted, Some(Reason::Overloaded))]);
        harness.launches();
        if round == 1 {
            harness.launch_executor(other, 0);
        }
        for task in ids {
            harness.core.handle(
                Event::Call(scheduler.session, Call::Acknowledge { task, agent: epoch.agent, sequence: 1 }),
                now,
            );
        }
    }

    let (mut listed, mut after) = (0, None);
    loop {
        let request = Request::Tasks {
            after,
            filter: TaskFilter {
                ended_too: true,
                framework: Some(scheduler.instance.framework),
                ..TaskFilter::default()
            },
        };
        let Ok(RequestAction::Reply(Reply::Tasks(page))) = harness.request(scheduler.session, request) else {
            panic!()
        };
        (listed, after) = (listed + page.rows.len(), page.next);
        if after.is_none() {
            break;
        }
    }
    assert_eq!(listed, 1 + limits::ENDED_TASKS);
}
