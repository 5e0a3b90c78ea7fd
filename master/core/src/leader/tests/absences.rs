//! How long agents and schedulers are waited for, and connections that arrive out of turn.

use super::*;

const SECOND: Duration = Duration::from_secs(1);

impl Harness {
    fn unreachable_agents(&self) -> usize {
        self.core.registry.agents.values().filter(|agent| agent.lost.is_some()).count()
    }

    /// A second at a time, as each loss sets the time of the next.
    fn pass(&mut self, duration: Duration) {
        for _ in 0..duration.as_secs() {
            self.wait(SECOND);
        }
    }

    fn with_agents(count: usize) -> (Self, Vec<SessionId>) {
        let mut harness = Self::new();
        let sessions = (0..count).map(|number| harness.agent(&format!("a{number}"), vec![]).0).collect();
        (harness, sessions)
    }

    fn patient_scheduler(&mut self, agent_wait: Duration) -> Scheduler {
        self.subscribe("ana", Subscription::New(FrameworkInfo { agent_wait, ..framework_info() })).unwrap()
    }
}

#[test]
fn half_of_the_agents_are_given_up_on_time_and_more_than_half_slowly() {
    for (gone, after_each_timeout) in [(13, [13, 13]), (25, [0, 2])] {
        let (mut harness, sessions) = Harness::with_agents(26);
        for &session in &sessions[..gone] {
            harness.disconnect(session);
        }
        for expected in after_each_timeout {
            harness.pass(AGENT_TIMEOUT + SECOND);
            assert_eq!(harness.unreachable_agents(), expected);
        }
        harness.pass(13 * AGENT_TIMEOUT);
        assert_eq!(harness.unreachable_agents(), gone);
    }
}

#[test]
fn the_agents_that_are_last_to_return_from_a_partition_are_not_given_up_for_that() {
    let (mut harness, sessions) = Harness::with_agents(5);
    for &session in &sessions {
        harness.disconnect(session);
    }
    harness.pass(AGENT_TIMEOUT + 10 * SECOND);
    for number in 0..4 {
        harness.agent(&format!("a{number}"), vec![]);
        harness.pass(SECOND);
    }
    assert_eq!(harness.unreachable_agents(), 0);
    harness.pass(AGENT_TIMEOUT);
    assert_eq!(harness.unreachable_agents(), 1);
}

#[test]
fn a_failover_timeout_runs_on_under_a_new_leader_and_ends_when_the_scheduler_returns() {
    let mut harness = Harness::new();
    let [gone, back, present] = ["ana"; 3].map(|token| harness.scheduler(token));
    let live = |harness: &Harness| {
        [gone, back, present].map(|it| harness.core.frameworks.contains_key(&it.instance.framework))
    };
    for scheduler in &[gone, back] {
        harness.disconnect(scheduler.session);
    }
    harness.wait(100 * SECOND);
    harness.resume(back);
    harness.wait(100 * SECOND);
    harness.restart();
    harness.wait(99 * SECOND);
    assert_eq!(live(&harness), [true; 3]);
    harness.wait(SECOND);
    assert_eq!(live(&harness), [false, true, true]);

    // With no leader for longer than the timeout, they still get a moment to return.
    harness.now = harness.now + FAILOVER_TIMEOUT;
    harness.restart();
    harness.wait(9 * SECOND);
    harness.resume(present);
    harness.wait(SECOND);
    assert_eq!(live(&harness), [false, false, true]);
}

#[test]
fn a_wait_for_an_agent_runs_on_under_a_new_leader_and_its_end_is_final() {
    let mut harness = Harness::new();
    let (agent, epoch) = harness.agent("a", vec![]);
    let schedulers = [200, 1000].map(|seconds| harness.patient_scheduler(seconds * SECOND));
    let tasks = schedulers.map(|scheduler| harness.launch::<1>(scheduler)[0]);
    let states =
        |harness: &mut Harness| harness.statuses().into_iter().map(|(_, state, _)| state).collect::<Vec<_>>();
    harness.disconnect(agent);
    harness.wait(AGENT_TIMEOUT);
    assert_eq!(states(&mut harness), [TaskState::Unreachable; 2]);

    harness.wait(100 * SECOND);
    harness.restart();
    for (scheduler, task) in schedulers.into_iter().zip(tasks) {
        let session = harness.resume(scheduler).session;
        harness.call(session, Call::Reconcile(Claim { task, kind: TaskKind::Command, epoch, gang: None }));
    }
    harness.wait(99 * SECOND);
    assert_eq!(states(&mut harness), [TaskState::Unreachable; 2]);
    harness.wait(SECOND);
    assert_eq!(states(&mut harness), [TaskState::Lost]);

    harness.restart();
    let (agent, _) = harness.agent("a", tasks.map(|task| held(task, TaskState::Running, 1)).into());
    assert_eq!(harness.sent_to_agent(agent), [ToAgent::Keep(tasks[1])]);
}

#[test]
fn tasks_that_are_waited_for_are_lost_when_another_agent_takes_the_name() {
    let mut harness = Harness::new();
    let (agent, _) = harness.agent("a", vec![]);
    let scheduler = harness.patient_scheduler(1000 * SECOND);
    harness.launch::<1>(scheduler);
    harness.disconnect(agent);
    harness.wait(AGENT_TIMEOUT);
    harness.statuses();
    harness.register(Registration { key: Secret("another".into()), ..registration("a") }, vec![]);
    assert_eq!(harness.statuses(), [(0, TaskState::Lost, Some(Reason::AgentLost))]);
}

#[test]
fn a_late_message_of_an_abandoned_connection_displaces_nobody() {
    let mut harness = Harness::new();
    let (info, late) = (framework_info(), [("agent", PeerKind::Agent), ("ana", PeerKind::Scheduler)]);
    let [late_agent, late_scheduler] = late.map(|(token, kind)| harness.connect(token, kind));
    let (agent, _) = harness.agent("a", vec![]);
    let scheduler = harness.subscribe("ana", Subscription::New(info.clone())).unwrap();
    harness.launch::<1>(scheduler);

    harness.tell(late_agent, ToMaster::Register(Box::new(registration("a"))));
    harness.call(late_scheduler, Call::Subscribe(Subscription::New(info)));
    let refusals = [agent, scheduler.session, late_agent, late_scheduler]
        .map(|it| harness.refusal(it).map(|it| it.is_final()));
    assert_eq!(refusals, [None, None, Some(false), Some(false)]);
    assert_eq!((harness.statuses(), harness.core.frameworks.len()), (vec![], 1));
}

#[test]
fn an_agent_cannot_report_a_state_that_only_the_master_gives() {
    let mut harness = Harness::new();
    let scheduler = harness.scheduler("ana");
    let task = TaskId { framework: scheduler.instance.framework, incarnation: 1, number: 0 };
    for state in [TaskState::Unreachable, TaskState::Preempted] {
        let session = harness.connect("agent", PeerKind::Agent);
        harness.tell(session, ToMaster::Holds(held(task, state, 1), vec![]));
        assert!(matches!(harness.refusal(session), Some(Refusal::Violation(_))));
    }
}

#[test]
fn a_leader_whose_clock_is_days_off_gives_everybody_the_time_that_was_left() {
    const DAYS: Duration = Duration::from_secs(3 * 24 * 3600);
    let mut harness = Harness::new();
    harness.wait(2 * DAYS);
    let (true_time, scheduler) = (harness.now, harness.scheduler("ana"));
    harness.disconnect(scheduler.session);
    harness.wait(FAILOVER_TIMEOUT / 2);
    let id = scheduler.instance.framework;
    for time in [true_time + DAYS, Time(0) + DAYS, true_time] {
        harness.now = time;
        harness.restart();
        harness.wait(Duration::from_secs(1));
        assert_eq!(harness.core.registry.frameworks[&id].ending, None);
    }
    harness.wait(FAILOVER_TIMEOUT);
    assert_eq!(harness.core.registry.frameworks[&id].ending, Some(Ending::TimedOut));
}
