use tender_protocol::messages::request::{Follow, Holder, Read, Reply, Reserve, Target};
use tender_protocol::{Blob, Output, TokenId, limits};

use super::*;

const TOKENS: [&str; 6] = ["operator", "ana", "bo", "viewer", "agent", "forged"];
const BLOB: Blob = Blob { digest: Digest([0; 32]), size: 1 };

#[test]
fn each_role_takes_its_own_kinds_of_token() {
    for (kind, expected) in [
        (PeerKind::Client, &["operator", "ana", "bo", "viewer"][..]),
        (PeerKind::Scheduler, &["operator", "ana", "bo"]),
        (PeerKind::Agent, &["agent"]),
    ] {
        let mut harness = Harness::new();
        let is_let_in = |token: &&str| {
            let session = harness.connect(token, kind);
            let refusal = harness.refusal(session);
            assert!(refusal.as_ref().is_none_or(|refusal| refusal.to_string().contains("token")));
            refusal.is_none()
        };
        assert_eq!(TOKENS.into_iter().filter(is_let_in).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn each_request_is_for_its_own_kinds_of_token() {
    let task = TaskId { framework: FrameworkId(1), incarnation: 1, number: 0 };
    let read = Read { task, target: Target::Log(Output::Stdout, Follow::No), from: 0 };
    let (readers, owners) = (&["operator", "ana", "bo", "viewer"][..], &["operator", "ana"][..]);
    for (request, expected) in [
        (Request::Agents { after: None }, readers),
        (Request::Inspect(task), readers),
        (Request::Usage(Default::default()), readers),
        (Request::HistoryFault, readers),
        (Request::SignOut(Time(1)), readers),
        (Request::SignOut(Time(u64::MAX)), &[]),
        (Request::KillTask(task), owners),
        (Request::KillFramework(task.framework), owners),
        (Request::Read { agent: AgentId(1), read }, owners),
        (Request::Tokens { after: None }, &["operator"]),
        (Request::CreateToken { digest: BLOB.digest, rights: Rights::Operator }, &["operator"]),
        (Request::RevokeToken { token: TokenId(4), spare_frameworks: false }, &["operator"]),
        (Request::Drain(AgentId(1), None), &["operator"]),
        (Request::MarkGone(AgentId(1)), &["operator"]),
        (Request::Volumes { after: None }, readers),
        (
            Request::Reserve(Holder { pool: None, login: of("l") }, Reserve::Release(AgentId(1))),
            &["operator", "ana", "bo"],
        ),
        (Request::Upload(BLOB), &[]),
        (Request::Fetch { task, blob: BLOB }, &["agent"]),
    ] {
        let is_allowed = |token: &&str| {
            let mut harness = Harness::new();
            let (agent, _) = harness.agent("a", vec![]);
            let scheduler = harness.scheduler("ana");
            assert_eq!(harness.launch(scheduler), [task]);
            let session = if *token == "agent" { agent } else { harness.connect(token, PeerKind::Client) };
            harness.request(session, request.clone()).is_ok()
        };
        assert_eq!(TOKENS.into_iter().filter(is_allowed).collect::<Vec<_>>(), expected, "{request:?}");
    }
}

#[test]
fn a_user_runs_tasks_as_themselves_and_an_operator_as_anybody() {
    for (token, named, expected) in [
        ("ana", None, Some("ana")),
        ("ana", Some("root"), None),
        ("operator", None, Some("login")),
        ("operator", Some("bo"), Some("bo")),
    ] {
        let mut harness = Harness::new();
        let subscribed = harness
            .subscribe(token, Subscription::New(FrameworkInfo { user: named.map(of), ..framework_info() }));
        let stored =
            subscribed.ok().map(|scheduler| &harness.core.registry.frameworks[&scheduler.instance.framework]);
        assert_eq!(stored.map(|stored| (stored.user.as_str(), stored.pool.as_str())), expected.zip(expected));
    }
}

#[test]
fn a_scheduler_cannot_touch_another_framework() {
    let mut harness = Harness::new();
    let (agent, epoch) = harness.agent("a", vec![]);
    let ana = harness.scheduler("ana");
    let [task] = harness.launch(ana);
    let offer = harness.offer(ana, 1);
    assert!(matches!(
        harness.subscribe("bo", Subscription::Resume(ana.instance)),
        Err(Refusal::Forbidden(_))
    ));
    for call in [
        Call::Kill(task),
        Call::Acknowledge { task, agent: epoch.agent, sequence: 9 },
        Call::Reconcile(Claim { task, kind: TaskKind::Command, epoch, gang: None }),
        Call::Message { executor: task, data: Default::default() },
        Call::Accept(accept(&offer, vec![command(ana.task(1), "cpus:1")])),
    ] {
        let bo = harness.scheduler("bo");
        harness.call(bo.session, call);
        assert!(matches!(harness.refusal(bo.session), Some(Refusal::Violation(_))));
    }
    assert_eq!((harness.sent_to_agent(agent), harness.refusal(ana.session)), (vec![], None));
}

#[test]
fn an_agent_speaks_only_for_itself() {
    let mut harness = Harness::new();
    let (_, epoch) = harness.agent("a", vec![]);
    let scheduler = harness.scheduler("ana");
    let [task] = harness.launch(scheduler);

    let (other, _) = harness.agent("b", vec![]);
    assert!(harness.request(other, Request::Fetch { task, blob: BLOB }).is_err());
    harness.tell(other, status(task, TaskState::Finished, 1));
    assert_eq!((harness.statuses(), harness.used(epoch)), (vec![], "cpus:1".into()));

    let of_no_framework = TaskId { framework: FrameworkId(2), ..task };
    let claims = [task, of_no_framework];
    let (claimant, its_epoch) = harness.agent("c", claims.map(|id| held(id, TaskState::Running, 1)).into());
    assert_eq!(
        (harness.sent_to_agent(claimant), harness.used(its_epoch)),
        (claims.map(|task| ToAgent::Kill(task, None)).into(), "cpus:2".into())
    );
    for id in claims {
        harness.tell(claimant, status(id, TaskState::Killed, 2));
    }
    assert_eq!(
        (harness.statuses(), harness.used(epoch), harness.used(its_epoch)),
        (vec![], "cpus:1".into(), "".into())
    );
}

#[test]
fn a_peer_must_register_in_time_and_a_token_has_only_so_many_connections() {
    let mut harness = Harness::new();
    let (idle, (agent, _)) = (harness.connect("agent", PeerKind::Agent), harness.agent("a", vec![]));
    harness.wait(limits::REGISTRATION);
    assert_eq!([idle, agent].map(|session| harness.refusal(session).is_some()), [true, false]);

    let sessions: Vec<_> =
        (0..=limits::CONNECTIONS_PER_TOKEN).map(|_| harness.connect("viewer", PeerKind::Client)).collect();
    assert_eq!(
        sessions.iter().position(|&session| harness.refusal(session).is_some()),
        Some(limits::CONNECTIONS_PER_TOKEN)
    );
    harness.disconnect(sessions[0]);
    let next = harness.connect("viewer", PeerKind::Client);
    assert_eq!(harness.refusal(next), None);
}

#[test]
fn revoking_a_token_closes_its_connections() {
    let mut harness = Harness::new();
    let (ana, bo, operator) =
        (harness.scheduler("ana"), harness.scheduler("bo"), harness.connect("operator", PeerKind::Client));
    assert_eq!(
        harness.request(operator, Request::RevokeToken { token: TokenId(4), spare_frameworks: false }),
        Ok(RequestAction::Reply(Reply::Done))
    );
    assert_eq!(
        [ana, bo].map(|scheduler| harness.refusal(scheduler.session)),
        [Some(Refusal::UnknownToken), None]
    );
    assert_eq!(
        harness.subscribe("ana", Subscription::Resume(ana.instance)).err(),
        Some(Refusal::UnknownToken)
    );
}

#[test]
fn a_message_out_of_turn_or_over_a_limit_closes_that_connection_alone() {
    let mut harness = Harness::new();
    let (bystander, _) = harness.agent("a", vec![]);
    let (subscribed, greedy) = (harness.scheduler("ana"), harness.scheduler("ana"));
    let offer = harness.offer(greedy, 1);
    let too_many =
        (0..=limits::TASKS_PER_CALL as u64).map(|number| command(greedy.task(number), "cpus:0.001"));
    for (session, call) in [
        (harness.connect("ana", PeerKind::Client), Call::Subscribe(Subscription::New(framework_info()))),
        (harness.connect("ana", PeerKind::Scheduler), Call::Revive),
        (subscribed.session, Call::Subscribe(Subscription::New(framework_info()))),
        (greedy.session, Call::Accept(accept(&offer, too_many.collect()))),
    ] {
        harness.call(session, call);
        assert!(matches!(harness.refusal(session), Some(Refusal::Violation(_))));
    }
    for (session, message) in [
        (harness.connect("agent", PeerKind::Agent), status(greedy.task(0), TaskState::Running, 1)),
        (harness.agent("b", vec![]).0, ToMaster::Register(Box::new(registration("b")))),
    ] {
        harness.tell(session, message);
        assert!(matches!(harness.refusal(session), Some(Refusal::Violation(_))));
    }
    assert_eq!((harness.refusal(bystander), harness.launches()), (None, vec![]));
}
