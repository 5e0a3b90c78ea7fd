use tender_protocol::messages::submission::{Driver, Receipt, Submission, Submitted};
use tender_protocol::messages::views::FrameworkState;
use tender_protocol::{Image, Login, Waiting};

use super::*;

pub(super) fn driver(resources: &str) -> Driver {
    let (process, resources, constraints) = (process(), of(resources), Vec::new());
    Driver {
        process,
        resources,
        constraints,
        retries: 2,
        is_supervised: false,
        outstays_drains: false,
        after: [].into(),
    }
}

fn service() -> FrameworkInfo {
    FrameworkInfo { is_service: true, ..framework_info() }
}

fn end(task: TaskId, state: TaskState, reason: Reason) -> ToMaster {
    ToMaster::Status(Status { sequence: 2, ..Status::verdict(task, state, reason, Time(0)) })
}

impl Harness {
    pub(super) fn submission(
        &mut self,
        session: SessionId,
        info: FrameworkInfo,
        driver: Driver,
    ) -> Result<(FrameworkId, Submitted), Refusal> {
        let submission = Submission::Framework(info.into(), driver.into());
        self.handle(Event::Submission { session, id: RequestId(0), submission, are_files_safe: true });
        let RequestAction::Reply(Reply::Submitted(Receipt { id, submitted, .. })) = self.answer()? else {
            unreachable!()
        };
        Ok((id, submitted))
    }

    fn submit_as(&mut self, info: FrameworkInfo, driver: Driver) -> (FrameworkId, Submitted) {
        let session = self.connect("ana", PeerKind::Client);
        self.submission(session, info, driver).unwrap()
    }

    pub(super) fn submit(&mut self, resources: &str) -> FrameworkId {
        self.submit_as(framework_info(), driver(resources)).0
    }

    /// Each with its token.
    pub(super) fn started(&mut self) -> Vec<(TaskId, String)> {
        self.take(|effect| match effect {
            Effect::ToAgent(_, ToAgent::Launch { task, token, .. }) => Some((task.id, token.clone()?.0)),
            _ => None,
        })
    }

    /// Has a driver's run exit with this code.
    pub(super) fn exit(&mut self, agent: SessionId, run: TaskId, code: i32) {
        let state = if code == 0 { TaskState::Finished } else { TaskState::Failed };
        self.tell(agent, end(run, state, Reason::Exited(code)));
    }

    #[track_caller]
    pub(super) fn run_of_driver(&mut self) -> (TaskId, String) {
        let [run] = self.started().try_into().unwrap();
        run
    }

    pub(super) fn state(&mut self, id: FrameworkId) -> FrameworkState {
        crate::query::inspect_framework(&mut self.core.view(), id).unwrap().framework.state
    }
}

#[test]
fn a_drivers_exit_is_stored_before_it_is_acknowledged_and_ends_its_tasks() {
    let mut harness = Harness::new();
    let ((agent, _), id) = (harness.agent("a", vec![]), harness.submit("cpus:0.1"));
    let (run, token) = harness.run_of_driver();
    let scheduler = harness.scheduler(&token);
    assert_eq!(scheduler.instance, Instance { framework: id, incarnation: 1 });
    let [task] = harness.launch(scheduler);

    harness.store_is_slow = true;
    harness.tell(agent, end(run, TaskState::Failed, Reason::Exited(3)));
    assert_eq!(harness.sent_to_agent(agent), []);
    harness.commit();
    let orders = harness.sent_to_agent(agent);
    assert!(
        orders.contains(&ToAgent::Acknowledge { task: run, sequence: 2 })
            && orders.contains(&ToAgent::Kill(task, None))
    );
    harness.restart();
    assert_eq!(harness.state(id), FrameworkState::Ended(Ending::Failed(3)));
    assert_eq!(harness.core.registry.tokens.len(), 5);
}

#[test]
fn a_driver_that_crashes_is_started_again_ever_later_and_then_given_up() {
    let mut harness = Harness::new();
    let ((agent, _), id) = (harness.agent("a", vec![]), harness.submit("cpus:0.1"));
    let (first, old_token) = harness.run_of_driver();
    let old = harness.scheduler(&old_token);
    harness.launch::<1>(old);
    harness.tell(agent, end(first, TaskState::Failed, Reason::Signalled(9)));
    let (second, token) = harness.run_of_driver();
    assert_eq!(harness.refusal(old.session), Some(Refusal::Superseded));
    assert_eq!(
        harness.subscribe(&old_token, Subscription::Resume(old.instance)).err(),
        Some(Refusal::UnknownToken)
    );

    let successor = harness.scheduler(&token);
    harness.call(successor.session, Call::Inherit { after: None });
    let inherited = harness.take(|effect| match effect {
        Effect::Notice(_, Notice::Inherited { tasks, .. }) => {
            Some(tasks.rows.iter().map(|it| it.claim.task).collect::<Vec<_>>())
        }
        _ => None,
    });
    assert_eq!((successor.instance.incarnation, inherited), (2, vec![vec![old.task(0)]]));

    harness.tell(agent, end(second, TaskState::Failed, Reason::MemoryLimit(of("64"))));
    assert!(matches!(harness.core.why(id), Some(Waiting::DriverCrashed(_))) && harness.started().is_empty());
    harness.wait(Duration::from_secs(1));
    let (third, _) = harness.run_of_driver();
    harness.tell(agent, end(third, TaskState::Failed, Reason::Signalled(11)));
    assert_eq!(harness.state(id), FrameworkState::Ended(Ending::Failed(139)));
}

#[test]
fn a_new_leader_waits_for_the_driver_that_was_stored_and_replaces_one_that_is_lost() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    harness.submit("cpus:1");
    let (first, token) = harness.run_of_driver();
    harness.restart();
    harness.agent("b", vec![]);
    let (agent, _) = harness.agent("a", vec![held(first, TaskState::Running, 1)]);
    harness.scheduler(&token);
    assert_eq!(harness.started(), []);

    harness.disconnect(agent);
    harness.wait(10 * AGENT_TIMEOUT);
    let (second, _) = harness.run_of_driver();
    let (agent, _) = harness.agent("a", vec![held(first, TaskState::Running, 1)]);
    assert!(harness.sent_to_agent(agent).contains(&ToAgent::Kill(first, None)));

    // Its launch never arrived.
    harness.restart();
    harness.agent("b", vec![]);
    assert_eq!(harness.run_of_driver().0.number, second.number + 1);
}

#[test]
fn drivers_hold_a_tenth_but_for_the_first_and_the_rest_queue_in_order() {
    let mut harness = Harness::new();
    let (agent, _) = harness.agent("a", vec![]);
    let large = harness.submit("cpus:1");
    let (run, _) = harness.run_of_driver();
    let unsuited = Driver { constraints: vec![of("rack")], ..driver("cpus:0.2") };
    let unsuited = harness.submit_as(framework_info(), unsuited).0;
    let ids = [(); 4].map(|()| harness.submit("cpus:0.2"));
    let limit = Waiting::DriverLimit { pool: None, kind: of("cpus"), held: of("1"), limit: of("0.4") };
    assert_eq!((harness.started(), harness.core.why(ids[0])), (vec![], Some(limit)));

    harness.tell(agent, end(run, TaskState::Finished, Reason::Exited(0)));
    assert_eq!(harness.state(large), FrameworkState::Ended(Ending::Finished));
    let runs = harness.started();
    assert!(runs.iter().map(|(task, _)| task.framework).eq(ids[..2].iter().copied()));

    // One that has crashed keeps its place, under a new leader too.
    harness.restart();
    harness
        .agent("a", vec![HeldTask { resources: of("cpus:0.2"), ..held(runs[0].0, TaskState::Running, 1) }]);
    assert_eq!(harness.run_of_driver().0.framework, ids[1]);
    harness.set_policy("max_drivers = 'cpus:0.6'");
    assert_eq!(harness.run_of_driver().0.framework, ids[2]);
    harness.agent("b", vec![]);
    harness.set_policy("");
    assert_eq!(
        (harness.run_of_driver().0.framework, harness.state(unsuited)),
        (ids[3], FrameworkState::Queued)
    );
}

#[test]
fn users_share_the_drivers_part_and_an_idle_driver_beyond_its_share_gives_way() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let of_ana = [(); 5].map(|()| harness.submit("cpus:0.1"));
    let runs = harness.started();
    assert_eq!(runs.len(), 4);
    let busy = harness.scheduler(&runs[3].1);
    let [_] = harness.launch(busy);

    let bo = harness.connect("bo", PeerKind::Client);
    let of_bo = [(); 3].map(|()| harness.submission(bo, framework_info(), driver("cpus:0.1")).unwrap().0);
    assert!(harness.started().iter().map(|(task, _)| task.framework).eq(of_bo[..2].iter().copied()));
    let queued = |harness: &mut Harness| of_ana.map(|id| harness.state(id) == FrameworkState::Queued);
    assert_eq!(queued(&mut harness), [false, false, false, false, true], "nobody would gain by a kill");

    let operator = harness.connect("operator", PeerKind::Client);
    let of_cy = FrameworkInfo { user: Some(of("cy")), ..framework_info() };
    let (third, _) = harness.submission(operator, of_cy, driver("cpus:0.3")).unwrap();
    assert!(harness.started().iter().map(|(task, _)| task.framework).eq([third]));
    assert_eq!(queued(&mut harness), [false, true, true, false, true]);
}

#[test]
fn a_driver_beyond_its_share_gives_way_once_its_last_task_has_ended() {
    let mut harness = Harness::new();
    let (agent, _) = harness.agent("a", vec![]);
    for _ in 0..2 {
        harness.submit("cpus:0.2");
    }
    let tasks = Vec::from_iter(harness.started().into_iter().flat_map(|(_, token)| {
        let scheduler = harness.scheduler(&token);
        harness.launch::<1>(scheduler)
    }));
    let operator = harness.connect("operator", PeerKind::Client);
    let [_, owed] = [("bo", "cpus:0.3"), ("cy", "cpus:0.2")].map(|(user, size)| {
        let info = FrameworkInfo { user: Some(of(user)), ..framework_info() };
        harness.submission(operator, info, driver(size)).unwrap().0
    });
    harness.wait(Duration::from_secs(5));
    assert_eq!(harness.state(owed), FrameworkState::Queued);

    harness.tell(agent, status(tasks[0], TaskState::Finished, 1));
    harness.wait(Duration::from_secs(1));
    assert_eq!(harness.state(owed), FrameworkState::Starting);
}

#[test]
fn no_driver_gives_way_to_one_that_is_too_large_to_fit_beside_any_other() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let of_ana = [(); 2].map(|()| harness.submit("cpus:0.2"));
    let operator = harness.connect("operator", PeerKind::Client);
    for (user, size) in [("bo", "cpus:0.3"), ("cy", "cpus:1")] {
        let info = FrameworkInfo { user: Some(of(user)), ..framework_info() };
        harness.submission(operator, info, driver(size)).unwrap();
    }
    harness.wait(Duration::from_secs(5));
    assert_eq!(of_ana.map(|id| harness.state(id)), [FrameworkState::Starting; 2]);
}

#[test]
fn only_a_lone_driver_may_be_of_any_size_and_it_keeps_no_other_user_out() {
    for (drivers, started) in [(["cpus:3", "cpus:0.1"], 2), (["mem:1", "cpus:3"], 1)] {
        let mut harness = Harness::new();
        let mut agent = registration("a");
        agent.info.total = of("cpus:4;mem:100");
        harness.register(agent, vec![]);
        harness.submit(drivers[0]);
        let bo = harness.connect("bo", PeerKind::Client);
        harness.submission(bo, framework_info(), driver(drivers[1])).unwrap();
        assert_eq!(harness.started().len(), started, "{drivers:?}");
    }
}

#[test]
fn drivers_leave_most_of_a_users_maximum_to_their_tasks() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    harness.set_policy("users.ana.max = 'cpus:1'");
    for _ in 0..3 {
        harness.submit("cpus:0.1");
    }
    assert_eq!(harness.started().len(), 1);
}

#[test]
fn a_minimum_of_any_resource_has_tasks_preempted_for_a_driver() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    harness.set_policy("preempt_grace = '0s'\n[pools.ana]\nmin = 'mem:64'\npreempt_after = '1s'");
    let flood = harness.scheduler("bo");
    let [.., newest] = harness.launch::<4>(flood);
    harness.submit("cpus:0.1");
    for _ in 0..4 {
        harness.wait(Duration::from_secs(1));
    }
    let kills = harness.take(|effect| {
        if let Effect::ToAgent(_, ToAgent::Kill(task, _)) = effect { Some(*task) } else { None }
    });
    assert_eq!(kills, [newest]);
}

#[test]
fn drivers_leave_most_of_a_pools_maximum_to_its_tasks() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    harness.set_policy("[pools.ana]\nmax = 'cpus:1'");
    let ids = [(); 3].map(|()| harness.submit("cpus:0.05"));
    assert_eq!(harness.started().len(), 2);
    assert!(matches!(harness.core.why(ids[2]), Some(Waiting::DriverLimit { pool: Some(_), .. })));
}

#[test]
fn a_drivers_token_is_good_for_its_framework_alone_and_no_other_token_can_stand_in() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let (other, id) = (harness.scheduler("ana").instance.framework, harness.submit("cpus:0.1"));
    let (run, token) = harness.run_of_driver();
    let client = harness.connect(&token, PeerKind::Client);
    for request in [Request::KillFramework(other), Request::Submit, Request::Tokens { after: None }] {
        assert!(matches!(harness.request(client, request), Err(Refusal::Forbidden(_))));
    }
    let scheduler = harness.scheduler(&token);
    assert!(matches!(
        harness.submission(scheduler.session, framework_info(), driver("cpus:1")),
        Err(Refusal::Forbidden(_))
    ));
    for (token, framework) in [(token.as_str(), other), ("ana", id), ("operator", id)] {
        let refusal = harness.subscribe(token, Subscription::TakeOver { framework, key: 1 << 40 }).err();
        assert!(matches!(refusal, Some(Refusal::Forbidden(_))), "{refusal:?}");
    }
    assert_eq!(
        harness.subscribe("ana", Subscription::Resume(scheduler.instance)).err(),
        Some(Refusal::Superseded)
    );
    harness.call(scheduler.session, Call::Kill(run));
    assert!(matches!(harness.refusal(scheduler.session), Some(Refusal::Violation(_))));
}

#[test]
fn revoking_the_submitters_token_kills_its_frameworks_unless_they_are_spared() {
    for (spare_frameworks, state) in
        [(false, FrameworkState::Ended(Ending::Killed)), (true, FrameworkState::Starting)]
    {
        let mut harness = Harness::new();
        harness.agent("a", vec![]);
        let (id, operator) = (harness.submit("cpus:0.1"), harness.connect("operator", PeerKind::Client));
        let (token, _) = harness.core.registry.token_with(&Digest::of(b"ana")).unwrap();
        harness.request(operator, Request::RevokeToken { token, spare_frameworks }).unwrap();
        assert_eq!(harness.state(id), state);
    }
}

#[test]
fn a_submission_is_harmless_to_repeat_and_a_service_is_replaced_by_its_namesake() {
    let mut harness = Harness::new();
    let ((agent, _), info) = (harness.agent("a", vec![]), framework_info());
    let (job, _) = harness.submit_as(info.clone(), driver("cpus:0.1"));
    let (run, _) = harness.run_of_driver();
    harness.tell(agent, end(run, TaskState::Finished, Reason::Exited(0)));
    assert_eq!((harness.submit_as(info, driver("cpus:0.1")).0, harness.started()), (job, vec![]));

    let attached = harness.subscribe("ana", Subscription::New(service())).unwrap();
    let id = attached.instance.framework;
    assert_eq!(harness.submit_as(service(), driver("cpus:0.1")), (id, Submitted::Changed));
    assert_eq!(harness.refusal(attached.session), Some(Refusal::Superseded));
    let (first, _) = harness.run_of_driver();
    assert_eq!(
        (harness.submit_as(service(), driver("cpus:0.1")), harness.started()),
        ((id, Submitted::Unchanged), vec![])
    );
    assert!(matches!(harness.subscribe("ana", Subscription::New(service())), Err(Refusal::Invalid(_))));
    assert_ne!(harness.subscribe("bo", Subscription::New(service())).unwrap().instance.framework, id);

    harness.submit_as(service(), driver("cpus:0.2"));
    assert_eq!(harness.run_of_driver().0.framework, id);
    harness.tell(agent, end(first, TaskState::Failed, Reason::Exited(1)));
    assert!(harness.sent_to_agent(agent).contains(&ToAgent::Kill(first, None)));
    assert_eq!(harness.state(id), FrameworkState::Starting);
}

#[test]
fn a_driver_leaves_a_draining_agent_once_it_has_somewhere_to_go() {
    let mut harness = Harness::new();
    let (_, epoch) = harness.agent("a", vec![]);
    let id = harness.submit("cpus:0.1");
    harness.submit_as(framework_info(), Driver { outstays_drains: true, ..driver("cpus:0.1") });
    let operator = harness.connect("operator", PeerKind::Client);
    harness.started();
    harness.request(operator, Request::Drain(epoch.agent, Some(Duration::from_secs(30)))).unwrap();
    harness.wait(Duration::from_secs(5));
    assert_eq!(harness.state(id), FrameworkState::Starting);

    harness.agent("b", vec![]);
    harness.wait(Duration::from_secs(1));
    assert_eq!(harness.run_of_driver().0.framework, id);
    harness.wait(Duration::from_secs(30));
    assert_ne!(harness.run_of_driver().0.framework, id);
}

#[test]
fn a_task_that_only_its_own_driver_keeps_out_is_explained() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    let id = harness.submit("cpus:0.1");
    let (_, token) = harness.run_of_driver();
    let scheduler = harness.scheduler(&token);
    harness.agent("b", vec![]);
    let only_there = Demand { constraints: vec![of("name=a")], ..demand(1, "cpus:4") };
    harness.call(scheduler.session, Call::Declare(DemandId(0), only_there));
    assert_eq!(harness.core.why(id), Some(Waiting::DriverInTheWay(of("a"))));
}

#[test]
fn an_exit_that_a_new_leader_learns_of_after_a_drains_deadline_still_counts() {
    let mut harness = Harness::new();
    let (_, epoch) = harness.agent("a", vec![]);
    let (id, operator) = (harness.submit("cpus:1"), harness.connect("operator", PeerKind::Client));
    let (run, _) = harness.run_of_driver();
    harness.request(operator, Request::Drain(epoch.agent, Some(Duration::from_secs(1)))).unwrap();
    harness.restart();
    harness.now = harness.now + Duration::from_secs(2);
    let session = harness.connect("agent", PeerKind::Agent);
    harness.core.handle(
        Event::FromAgent(session, ToMaster::Holds(held(run, TaskState::Finished, 2), vec![])),
        harness.now,
    );
    harness.tell(session, ToMaster::Register(registration("a").into()));
    harness.tell(session, end(run, TaskState::Finished, Reason::Exited(0)));
    assert_eq!(harness.state(id), FrameworkState::Ended(Ending::Finished));
}

#[test]
fn a_new_leader_lets_in_the_framework_whose_driver_has_the_place() {
    let mut harness = Harness::new();
    harness.agent("a", vec![]);
    harness.set_policy("[pools.ana]\nmax_running = 1");
    let first = harness.submit("cpus:1");
    harness.submit_as(FrameworkInfo { priority: of("high"), ..framework_info() }, driver("cpus:1"));
    harness.restart();
    harness.agent("a", vec![]);
    assert_eq!(harness.run_of_driver().0.framework, first);
}

#[test]
fn a_driver_that_cannot_start_tries_another_agent_and_one_that_would_pass_the_limit_is_refused() {
    let mut harness = Harness::new();
    let ((first, _), (second, _)) = (harness.agent("a", vec![]), harness.agent("b", vec![]));
    harness.submit_as(service(), driver("cpus:0.1"));
    let (run, _) = harness.run_of_driver();
    harness.tell(first, end(run, TaskState::Failed, Reason::CannotStart("no such user".into())));
    assert!(matches!(harness.sent_to_agent(second)[..], [ToAgent::Launch { .. }]));

    harness.submit("cpus:0.5");
    let session = harness.connect("ana", PeerKind::Client);
    assert!(
        harness
            .submission(session, service(), driver("cpus:0.4"))
            .unwrap_err()
            .to_string()
            .contains("cannot grow")
    );
    harness.submission(session, service(), driver("cpus:0.3")).unwrap();
}

#[test]
fn what_may_be_secret_in_a_drivers_command_is_stored_sealed_until_it_ends() {
    let mut harness = Harness::new();
    let login = Login { user: "u".into(), password: Secret("hunter2".into()) };
    let process = Process {
        args: vec!["hunter2".into()],
        env: vec![("PASSWORD".into(), "hunter2".into())],
        image: Some(Image { login: Some(login), ..Image::new(of("r.x/i:1")) }.into()),
        remote_files: vec![of("http://h/f?signature=hunter2")],
        ..process()
    };
    let (id, _) =
        harness.submit_as(framework_info(), Driver { process: process.clone(), ..driver("cpus:1") });
    assert!(!harness.stores("hunter2"));

    harness.restart();
    harness.agent("a", vec![]);
    let [launch] = harness.launches().try_into().unwrap();
    assert_eq!(launch.work, Work::Command(process));
    harness.operate(Request::KillFramework(id));
    assert_eq!(harness.core.registry.detached(id).unwrap().secrets, None);
}
