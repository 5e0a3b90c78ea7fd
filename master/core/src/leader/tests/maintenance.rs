use super::*;

const MINUTE: Duration = Duration::from_secs(60);

impl Harness {
    fn drain_notices(&mut self) -> Vec<Option<Time>> {
        self.take(|effect| {
            if let Effect::Notice(_, Notice::Drain(_, deadline)) = effect { Some(*deadline) } else { None }
        })
    }
}

#[test]
fn only_what_its_owner_has_not_killed_is_preempted_at_the_deadline() {
    let mut harness = Harness::new();
    let ((agent, epoch), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [evicted, killed] = harness.launch(scheduler);
    harness.operate(Request::Drain(epoch.agent, Some(MINUTE)));
    harness.call(scheduler.session, Call::Kill(killed));
    harness.wait(MINUTE - Duration::from_millis(1));
    assert_eq!(
        (harness.drain_notices(), harness.sent_to_agent(agent)),
        (vec![Some(Time(0) + MINUTE)], vec![ToAgent::Kill(killed, None)])
    );

    harness.wait(Duration::from_millis(1));
    assert_eq!(harness.sent_to_agent(agent), [ToAgent::Kill(evicted, Some(Reason::Drained))]);
    for task in [evicted, killed] {
        harness.tell(agent, status(task, TaskState::Killed, 1));
    }
    assert_eq!(
        harness.statuses(),
        [(0, TaskState::Preempted, Some(Reason::Drained)), (1, TaskState::Killed, None)]
    );
}

#[test]
fn an_undone_drain_kills_nothing_and_an_absent_scheduler_learns_of_it_by_asking() {
    let mut harness = Harness::new();
    let ((agent, epoch), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [_] = harness.launch(scheduler);
    harness.operate(Request::Drain(epoch.agent, Some(MINUTE)));
    harness.disconnect(scheduler.session);
    harness.operate(Request::Drain(epoch.agent, None));
    harness.wait(2 * MINUTE);
    assert_eq!(harness.sent_to_agent(agent), []);
    let scheduler = harness.resume(scheduler);
    harness.call(scheduler.session, Call::ConfirmDrain(epoch.agent));
    assert_eq!(harness.drain_notices(), [Some(Time(0) + MINUTE), None]);
    assert_eq!(harness.offer(scheduler, 1).epoch, epoch);
}

#[test]
fn a_new_leader_finishes_a_drain_that_the_last_began() {
    let mut harness = Harness::new();
    let ((_, epoch), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [ended, running] = harness.launch(scheduler);
    harness.operate(Request::Drain(epoch.agent, Some(Duration::ZERO)));
    harness.restart();
    assert_eq!(harness.core.view().drain_view(epoch.agent).map(|drain| drain.is_done), Some(false));

    harness.resume(scheduler);
    let (agent, _) =
        harness.agent("a", vec![held(ended, TaskState::Killed, 2), held(running, TaskState::Running, 1)]);
    assert_eq!(harness.sent_to_agent(agent), [ToAgent::Kill(running, Some(Reason::Drained))]);
    for task in [ended, running] {
        harness.tell(agent, status(task, TaskState::Killed, 2));
    }
    assert_eq!(
        harness.statuses(),
        [0, 1].map(|number| (number, TaskState::Preempted, Some(Reason::Drained)))
    );
    assert_eq!(harness.core.view().drain_view(epoch.agent).map(|drain| drain.is_done), Some(true));
}

#[test]
fn an_agent_can_be_marked_gone_whether_it_is_connected_away_unreachable_or_not_yet_heard_from() {
    for absence in 0..4 {
        let mut harness = Harness::new();
        let (agent, epoch) = harness.agent("a", vec![]);
        let patient = FrameworkInfo { agent_wait: 10 * MINUTE, ..framework_info() };
        let mut scheduler = harness.subscribe("ana", Subscription::New(patient)).unwrap();
        let [task] = harness.launch(scheduler);
        harness.operate(Request::Drain(epoch.agent, Some(3 * MINUTE)));
        if absence == 3 {
            harness.restart();
            scheduler = harness.resume(scheduler);
            harness.call(
                scheduler.session,
                Call::Reconcile(Claim { task, kind: TaskKind::Command, epoch, gang: None }),
            );
        } else if absence > 0 {
            harness.disconnect(agent);
            harness.wait((absence - 1) * AGENT_TIMEOUT);
            harness.statuses();
        }
        harness.operate(Request::MarkGone(epoch.agent));
        harness.wait(20 * MINUTE);
        assert_eq!(harness.statuses(), [(0, TaskState::Lost, Some(Reason::AgentLost))], "{absence}");
        let again = harness.register(registration("a"), vec![]);
        assert_eq!(harness.refusal(again), Some(Refusal::AgentGone));
    }
}
