use TaskState::{Finished, Lost, NeverStarted, Running};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn an_agent_that_returns_in_time_keeps_its_tasks_and_gets_the_kills_it_missed() {
    let mut harness = Harness::new();
    let (agent, epoch) = harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let [kept, killed, _undelivered] = harness.launch(scheduler);
    harness.disconnect(agent);
    harness.call(scheduler.session, Call::Kill(killed));
    harness.wait(AGENT_TIMEOUT - SECOND);

    let committed = harness.committed;
    let (agent, again) = harness.agent("a", vec![held(kept, Running, 1), held(killed, Running, 1)]);
    assert_eq!((again, harness.committed), (epoch, committed));
    assert_eq!(harness.statuses(), [(2, NeverStarted, Some(Reason::NotDelivered))]);
    assert_eq!(
        (harness.sent_to_agent(agent), harness.used(epoch)),
        (vec![ToAgent::Kill(killed, None)], "cpus:2".into())
    );
}

#[test]
fn work_for_an_executor_waits_for_its_agent_to_return() {
    let mut harness = Harness::new();
    let (agent, epoch) = harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let executor = harness.launch_executor(scheduler, 0);
    harness.disconnect(agent);
    for number in 1..=2 {
        harness.call(scheduler.session, assignment(epoch.agent, scheduler.task(number), executor));
    }
    harness.call(scheduler.session, Call::Kill(scheduler.task(2)));
    assert_eq!((harness.statuses(), harness.launches()), (vec![], vec![]));

    harness.agent("a", vec![HeldTask { kind: TaskKind::Executor, ..held(executor, Running, 1) }]);
    assert_eq!(harness.launches().iter().map(|task| task.id.number).collect::<Vec<_>>(), [1]);
    assert_eq!(harness.statuses(), [(2, TaskState::Killed, Some(Reason::KilledEarly))]);
}

#[test]
fn tasks_are_lost_only_once_that_is_stored_and_a_late_agent_gets_a_new_epoch() {
    let mut harness = Harness::new();
    let (agent, epoch) = harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let [task] = harness.launch(scheduler);
    harness.handle(Event::Disconnected { session: agent, silent_for: 10 * SECOND });
    harness.store_is_slow = true;
    harness.wait(AGENT_TIMEOUT - 10 * SECOND);

    // The agent is back before the decision is durable, which is too late.
    let agent = harness.register(registration("a"), vec![held(task, Running, 1)]);
    assert_eq!((harness.statuses(), harness.sent_to_agent(agent)), (vec![], vec![]));
    harness.commit();
    assert_eq!(harness.statuses(), [(0, Lost, Some(Reason::AgentLost))]);
    harness.commit();
    assert_eq!(
        harness.sent_to_agent(agent),
        [ToAgent::Registered(AgentEpoch { number: epoch.number + 1, ..epoch })]
    );
    assert_eq!(harness.used(epoch), "cpus:1", "until the agent has killed it");
}

#[test]
fn an_agent_that_may_have_forgotten_cannot_say_never_started() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let [_] = harness.launch(scheduler);
    harness.register(Registration { state_lost: true, incarnation: 2, ..registration("a") }, vec![]);
    assert_eq!(harness.statuses(), [(0, Lost, Some(Reason::AgentLost))]);
}

#[test]
fn a_new_leader_learns_tasks_from_agents_and_waits_for_those_that_have_not_returned() {
    let mut harness = Harness::new();
    let (_, returning) = harness.agent("a", vec![]);
    let (_, silent) = harness.agent("b", vec![]);
    let scheduler = harness.scheduler("ana");
    let [running, undelivered] = harness.launch(scheduler);
    let old_offer = harness.offer(scheduler, 1);
    harness.restart();

    let scheduler = harness.resume(scheduler);
    for (task, epoch) in [(running, returning), (undelivered, returning), (scheduler.task(2), silent)] {
        harness.call(
            scheduler.session,
            Call::Reconcile(Claim { task, kind: TaskKind::Command, epoch, gang: None }),
        );
    }
    assert_eq!(harness.statuses(), []);
    harness.agent("a", vec![held(running, Running, 1)]);
    assert_eq!(harness.statuses(), [(1, NeverStarted, Some(Reason::NotDelivered))]);
    assert_eq!(
        harness.core.allocator.query().framework(running.framework, Time(0)).used.to_string(),
        "cpus:1"
    );

    harness.offer(scheduler, 1);
    harness.call(
        scheduler.session,
        Call::Accept(accept(&old_offer, vec![command(scheduler.task(3), "cpus:1")])),
    );
    assert_eq!(harness.statuses(), [(3, NeverStarted, Some(Reason::OfferGone))]);
    harness.wait(AGENT_TIMEOUT);
    assert_eq!(harness.statuses(), [(2, Lost, Some(Reason::AgentLost))]);
}

#[test]
fn a_returning_scheduler_hears_of_every_end_that_it_missed() {
    let mut harness = Harness::new();
    let (lost_agent, lost_epoch) = harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let [finished, lost] = harness.launch(scheduler);
    harness.disconnect(scheduler.session);
    harness.tell(lost_agent, status(finished, Finished, 1));
    harness.disconnect(lost_agent);
    harness.wait(AGENT_TIMEOUT);
    let (agent, _) = harness.agent("b", vec![held(scheduler.task(2), Finished, 2)]);

    let scheduler = harness.resume(scheduler);
    assert_eq!(harness.sent_to_agent(agent), [ToAgent::Resend(finished.framework)]);
    for task in [finished, lost] {
        harness.call(
            scheduler.session,
            Call::Reconcile(Claim { task, kind: TaskKind::Command, epoch: lost_epoch, gang: None }),
        );
    }
    assert_eq!(harness.statuses(), [(0, Finished, None), (1, Lost, Some(Reason::AgentLost))]);
}

#[test]
fn a_framework_ends_when_its_scheduler_stays_away() {
    let mut harness = Harness::new();
    let (agent, _) = harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let [task] = harness.launch(scheduler);
    harness.disconnect(scheduler.session);
    harness.wait(FAILOVER_TIMEOUT - SECOND);
    assert_eq!(harness.sent_to_agent(agent), []);
    harness.wait(SECOND);
    assert!(harness.sent_to_agent(agent).contains(&ToAgent::Kill(task, None)));
    let refusal = harness.subscribe("ana", Subscription::Resume(scheduler.instance)).err().unwrap();
    assert!(refusal.to_string().contains("failover timeout"), "{refusal}");

    harness.restart();
    let (agent, _) = harness.agent("a", vec![held(task, Running, 1)]);
    assert_eq!(harness.sent_to_agent(agent), [ToAgent::Kill(task, None)]);
}

#[test]
fn what_is_older_is_fenced_off() {
    let mut harness = Harness::new();
    let first = harness.register(registration("a"), vec![]);
    let second = harness.register(Registration { incarnation: 2, ..registration("a") }, vec![]);
    let stale = harness.register(registration("a"), vec![]);
    assert_eq!(
        [first, second, stale].map(|s| harness.refusal(s)),
        [Some(Refusal::Superseded), None, Some(Refusal::Superseded)]
    );

    let scheduler = harness.scheduler("ana");
    let other_instance = Subscription::Resume(Instance { incarnation: 0, ..scheduler.instance });
    assert_eq!(harness.subscribe("ana", other_instance).err(), Some(Refusal::Superseded));

    let session = SessionId(99);
    harness.handle(Event::Connected {
        session,
        token: Digest::of(b"ana"),
        kind: PeerKind::Client,
        term: Term(2),
        version: Version::NEWEST,
    });
    assert!(matches!(harness.refusal(session), Some(Refusal::Unavailable(_))));
}

#[test]
fn a_name_passes_to_another_agent_only_once_its_holder_is_unreachable() {
    let mut harness = Harness::new();
    let (holder, _) = harness.agent("a", vec![]);
    let claim = |harness: &mut Harness| {
        let session =
            harness.register(Registration { key: Secret("other".into()), ..registration("a") }, vec![]);
        harness.refusal(session).map(|refusal| refusal.is_final())
    };
    assert_eq!(claim(&mut harness), Some(true));
    harness.disconnect(holder);
    assert_eq!(claim(&mut harness), Some(false));
    harness.wait(AGENT_TIMEOUT);
    assert_eq!(claim(&mut harness), None);
    assert_eq!(
        crate::query::list_agents(&harness.core.view(), None)
            .rows
            .iter()
            .map(|agent| agent.id)
            .collect::<Vec<_>>(),
        [AgentId(2)]
    );
}

#[test]
fn an_agent_cannot_return_with_less_than_its_tasks_hold() {
    let mut harness = Harness::new();
    let scheduler = harness.scheduler("ana");
    let agent =
        harness.register(registration("a"), (0..5).map(|n| held(scheduler.task(n), Running, 1)).collect());
    assert!(harness.refusal(agent).unwrap().to_string().contains("--resources"));
}
