use tender_protocol::messages::request::Override;
use tender_protocol::{Priority, Waiting};

use super::*;

const GRACE: Duration = Duration::from_secs(5);
const BO_PREEMPTS: &str = "[pools.bo]\nmin = 'cpus:1'\npreempt_after = '0s'";

impl Harness {
    pub(super) fn apply(&mut self, token: &str, text: &str) -> Result<RequestAction, Refusal> {
        let session = self.connect(token, PeerKind::Client);
        self.handle(Event::Policy { session, id: RequestId(0), text: text.into() });
        self.answer()
    }

    fn change(&mut self, token: &str, change: Override) -> Result<RequestAction, Refusal> {
        let session = self.connect(token, PeerKind::Client);
        self.request(session, Request::Override(change))
    }

    /// `bo` comes for a CPU, and waits until just before the grace period ends.
    fn starve_bo(&mut self) -> Scheduler {
        self.apply("operator", BO_PREEMPTS).unwrap();
        let bo = self.scheduler("bo");
        self.call(bo.session, Call::Declare(DemandId(0), demand(1, "cpus:1")));
        self.wait(Duration::from_secs(1));
        bo
    }

    fn warned(&mut self) -> Vec<TaskId> {
        self.take(|effect| match effect {
            Effect::Notice(_, Notice::Preempting { task, .. }) => Some(*task),
            _ => None,
        })
    }
}

#[test]
fn only_an_operator_changes_the_policy_and_a_bad_one_changes_nothing() {
    let mut harness = Harness::new();
    let id = harness.scheduler("ana").instance.framework;
    for token in ["ana", "viewer"] {
        assert!(matches!(harness.apply(token, "order = 'fifo'"), Err(Refusal::Forbidden(_))));
        let change = Override::Priority(id, Some(Priority::VeryHigh));
        assert!(matches!(harness.change(token, change), Err(Refusal::Forbidden(_))));
    }
    assert!(matches!(harness.apply("operator", "order = 'lifo'"), Err(Refusal::Invalid(_))));
    assert!(harness.change("operator", Override::Order(None, Some(of("lifo")))).is_err());
    assert_eq!((harness.core.registry.policy.as_str(), harness.core.policy.order_name(None)), ("", "drf"));
}

#[test]
fn operators_changes_outlast_a_new_policy_and_a_restart_until_cleared() {
    let mut harness = Harness::new();
    let id = harness.scheduler("ana").instance.framework;
    let changes = |set: bool| {
        [
            Override::Pool(id, set.then(|| of("prod"))),
            Override::Priority(id, set.then_some(Priority::High)),
            Override::Order(Some(of("prod")), set.then(|| of("FIFO"))),
        ]
    };
    let state = |harness: &Harness| {
        let (pool, spec) = (harness.core.pool_of(id).unwrap(), harness.core.registry.frameworks[&id].spec());
        format!("{pool} {} {}", spec.priority, harness.core.policy.order_name(Some(&of("prod"))))
    };
    for change in changes(true) {
        harness.change("operator", change).unwrap();
    }
    harness.apply("operator", "order = 'fair'").unwrap();
    harness.restart();
    assert_eq!(state(&harness), "prod high fifo");
    for change in changes(false) {
        harness.change("operator", change).unwrap();
    }
    assert_eq!(state(&harness), "ana normal fair");
}

#[test]
fn a_move_that_would_break_a_maximum_is_refused() {
    let mut harness = Harness::new();
    harness.apply("operator", "pools.small.max = 'cpus:1'").unwrap();
    harness.agent("a", vec![]);
    let ana = harness.scheduler("ana");
    harness.launch::<2>(ana);
    let refusal = harness.change("operator", Override::Pool(ana.instance.framework, Some(of("small"))));
    assert!(refusal.unwrap_err().to_string().contains("maximum"));
    harness.change("operator", Override::Pool(ana.instance.framework, Some(of("large")))).unwrap();
    harness.apply("operator", "pools.ana.max = 'cpus:1'").unwrap();
    assert!(harness.change("operator", Override::Pool(ana.instance.framework, None)).is_err());
}

#[test]
fn an_open_framework_is_offered_no_more_than_its_maximum_and_waits_at_a_job_limit() {
    let mut harness = Harness::new();
    harness.apply("operator", "pools.ana = { max = 'cpus:25%', max_running = 1 }").unwrap();
    let [first, second] = [(); 2].map(|()| harness.scheduler("ana"));
    for scheduler in [second, first] {
        harness.call(scheduler.session, Call::Open);
    }
    harness.agent("a", vec![]);
    let [offer] = harness.offers().try_into().unwrap();
    assert_eq!(offer.resources, of("cpus:1;ports:[1-4]"));
    assert!(matches!(harness.core.why(second.instance.framework), Some(Waiting::PoolJobLimit(..))));
}

#[test]
fn a_victim_has_notice_then_a_signal_then_is_forced_and_its_room_goes_to_the_starved() {
    let mut harness = Harness::new();
    let (agent, _) = harness.agent("a", vec![]);
    let ana = harness.scheduler("ana");
    let [.., newest] = harness.launch::<4>(ana);
    harness.call(ana.session, Call::Declare(DemandId(1), demand(9, "cpus:1")));
    harness.starve_bo();
    assert_eq!((harness.warned(), harness.sent_to_agent(agent)), (vec![newest], vec![]));
    for step in [ToAgent::Kill(newest, Some(Reason::RoomNeeded(of("bo")))), ToAgent::KillNow(newest)] {
        harness.wait(GRACE);
        assert_eq!(harness.sent_to_agent(agent), [step]);
    }
    harness.tell(agent, status(newest, TaskState::Killed, 1));
    assert_eq!(harness.statuses(), [(3, TaskState::Preempted, Some(Reason::RoomNeeded(of("bo"))))]);
    assert_eq!(
        harness.offers().iter().map(|offer| offer.cut.unwrap().demand).collect::<Vec<_>>(),
        [DemandId(0)]
    );
}

#[test]
fn an_offer_is_withdrawn_before_any_task_is_touched() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let ana = harness.scheduler("ana");
    harness.launch::<3>(ana);
    let kept = harness.offer(ana, 1);
    let bo = harness.starve_bo();
    assert!(harness.effects.contains(&Effect::Notice(ana.session, Notice::Rescind(kept.id))));
    assert!(
        harness
            .effects
            .iter()
            .any(|it| matches!(it, Effect::Notice(to, Notice::Offer(_)) if *to == bo.session))
    );
    assert_eq!(harness.warned(), []);
}

#[test]
fn an_executors_tasks_are_preempted_with_it_but_not_one_that_its_owner_killed() {
    let mut harness = Harness::new();
    let (agent, epoch) = harness.agent("a", vec![]);
    let ana = harness.scheduler("ana");
    harness.launch::<3>(ana);
    let (executor, inside, unwanted) = (harness.launch_executor(ana, 3), ana.task(4), ana.task(5));
    for id in [inside, unwanted] {
        harness.call(ana.session, assignment(epoch.agent, id, executor));
    }
    harness.call(ana.session, Call::Kill(unwanted));
    harness.starve_bo();
    harness.wait(GRACE);
    for id in [inside, unwanted, executor] {
        harness.tell(agent, status(id, TaskState::Killed, 1));
    }
    let states: Vec<_> = harness.statuses().into_iter().map(|(_, state, _)| state).collect();
    assert_eq!(states, [TaskState::Preempted, TaskState::Killed, TaskState::Preempted]);
}

#[test]
fn of_a_pool_with_a_reservation_only_the_unreserved_task_is_preempted() {
    for unreserved in 0..4 {
        let mut harness = Harness::new();
        let mut agent = registration("a");
        (agent.info.total, agent.info.reserved) = (of("cpus:4"), [(of("ana"), of("cpus:3"))].into());
        let ana = harness.scheduler("ana");
        let task = |number| {
            let task = held(ana.task(number), TaskState::Running, 1);
            let whole = Box::new(task.resources.quantities().clone());
            HeldTask { unreserved: (number == unreserved).then_some(whole), ..task }
        };
        harness.register(agent, (0..4).map(task).collect());
        harness.starve_bo();
        assert_eq!(harness.warned(), [ana.task(unreserved)]);
    }
}

#[test]
fn demand_that_is_being_declined_preempts_nothing() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let ana = harness.scheduler("ana");
    harness.launch::<4>(ana);
    harness.agent("b", vec![]);
    let bo = harness.starve_bo();
    let [offer] = harness.offers().try_into().unwrap();
    harness.call(bo.session, Call::Decline { offer: offer.id, filter: Filter::For(GRACE * 100) });
    for _ in 0..10 {
        harness.wait(GRACE);
    }
    assert_eq!(harness.warned(), []);
}

#[test]
fn a_new_leader_waits_for_agents_before_it_preempts_or_admits() {
    let mut harness = Harness::new();
    harness.apply("operator", "pools.ana.max_running = 1").unwrap();
    for name in ["a", "b"] {
        harness.agent(name, vec![]);
    }
    let (queued, running) = (harness.scheduler("ana"), harness.scheduler("ana"));
    harness.restart();
    let queued = harness.resume(queued);
    harness.call(queued.session, Call::Declare(DemandId(0), demand(1, "cpus:1")));
    assert_eq!(harness.core.why(queued.instance.framework), Some(Waiting::Recovering));
    harness.agent("a", (0..4).map(|number| held(running.task(number), TaskState::Running, 1)).collect());
    assert!(matches!(harness.core.why(queued.instance.framework), Some(Waiting::PoolJobLimit(..))));

    harness.resume(running);
    harness.starve_bo();
    harness.wait(AGENT_TIMEOUT / 2);
    assert_eq!(harness.warned(), []);
    harness.wait(AGENT_TIMEOUT / 2);
    assert_eq!(harness.warned().len(), 1);
}

#[test]
fn a_victim_whose_agent_reconnects_is_told_that_its_notice_is_void() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let ana = harness.scheduler("ana");
    let tasks = harness.launch::<4>(ana);
    harness.starve_bo();
    harness.agent("a", tasks.map(|task| held(task, TaskState::Running, 1)).into());
    assert!(harness.effects.contains(&Effect::Notice(ana.session, Notice::Spared(tasks[3]))));
}
