//! Peers, agents and masters of release 0.1.0, beside newer ones.

use tender_protocol::messages::request::MastersRequest;
use tender_protocol::{Gang, Waiting};

use super::*;

const SECOND: Version = Version(2);
const FOR_MASTERS: &str = "this needs release 0.2.0 or later on every master; see `tender masters`";

fn new_demand() -> Call {
    Call::Declare(DemandId(0), Demand { version: SECOND, ..demand(1, "cpus:1") })
}

fn new_task(id: TaskId) -> TaskSpec {
    TaskSpec { work: Work::Command(Process { dir: Some("/".into()), ..process() }), ..command(id, "cpus:1") }
}

impl Harness {
    fn agent_of(&mut self, name: &str, incarnation: u64, own: Version, keeper: Version) {
        self.version = own;
        self.register(Registration { keeper, incarnation, ..registration(name) }, Vec::new());
        self.version = Version::NEWEST;
    }
}

#[test]
fn new_work_waits_until_an_agent_and_its_keeper_are_both_new() {
    let mut harness = Harness::new();
    let scheduler = harness.scheduler("ana");
    harness.call(scheduler.session, new_demand());
    for (incarnation, own, keeper) in [(1, Version::FIRST, SECOND), (2, SECOND, Version::FIRST)] {
        harness.agent_of("a", incarnation, own, keeper);
        assert_eq!(harness.offers(), []);
        let why = harness.core.why(scheduler.instance.framework);
        assert_eq!(why, Some(Waiting::AgentsTooOld { agent: of("a"), needed: SECOND }));
    }

    harness.agent_of("a", 2, SECOND, SECOND);
    let [offer] = harness.offers().try_into().unwrap();
    harness.call(scheduler.session, Call::Accept(accept(&offer, vec![new_task(scheduler.task(0))])));
    assert_eq!(harness.launches(), [new_task(scheduler.task(0))]);
}

#[test]
fn an_old_agent_that_is_too_small_anyway_is_not_blamed_for_its_age() {
    let mut harness = Harness::new();
    harness.agent_of("a", 1, Version::FIRST, Version::FIRST);
    let scheduler = harness.scheduler("ana");
    let large = Demand { version: SECOND, ..demand(1, "cpus:5") };
    harness.call(scheduler.session, Call::Declare(DemandId(0), large));
    assert!(matches!(harness.core.why(scheduler.instance.framework), Some(Waiting::TooLarge { .. })));
}

#[test]
fn a_new_task_is_not_sent_to_an_old_agent_and_the_others_of_its_call_are() {
    let mut harness = Harness::new();
    harness.agent_of("a", 1, Version::FIRST, Version::FIRST);
    let scheduler = harness.scheduler("ana");
    let (offer, plain) = (harness.offer(scheduler, 2), command(scheduler.task(1), "cpus:1"));
    let tasks = vec![new_task(scheduler.task(0)), plain.clone()];
    harness.call(scheduler.session, Call::Accept(accept(&offer, tasks)));
    assert_eq!(harness.statuses(), [(0, TaskState::NeverStarted, Some(Reason::AgentTooOld(SECOND)))]);
    assert_eq!((harness.launches(), harness.used(offer.epoch)), (vec![plain], "cpus:1".into()));
}

#[test]
fn room_on_an_old_agent_is_explained_while_the_new_ones_are_busy() {
    let mut harness = Harness::new();
    harness.agent_of("new", 1, SECOND, SECOND);
    let scheduler = harness.scheduler("ana");
    harness.launch::<4>(scheduler);
    harness.agent_of("old", 1, Version::FIRST, Version::FIRST);
    harness.call(scheduler.session, new_demand());
    let why = harness.core.why(scheduler.instance.framework);
    assert_eq!(why, Some(Waiting::NewerAgentsBusy { agent: of("old"), needed: SECOND }));
}

#[test]
fn whatever_has_launched_on_too_old_an_agent_waits_for_a_newer_one() {
    let gang = || {
        Call::DeclareGang(Gang {
            demands: vec![(DemandId(0), demand(1, "cpus:1"))],
            timeout: None,
            topology: Default::default(),
        })
    };
    for call in [Call::Open, Call::Declare(DemandId(0), demand(1, "cpus:1")), gang()] {
        let mut harness = Harness::new();
        harness.agent_of("a", 1, Version::FIRST, Version::FIRST);
        let scheduler = harness.scheduler("ana");
        harness.call(scheduler.session, call.clone());
        let (offer, task) = (harness.offers().remove(0), new_task(scheduler.task(0)));
        if call == gang() {
            let (members, offers) = (vec![(offer.epoch.agent, task)], vec![offer.id]);
            harness.call(scheduler.session, Call::AcceptGang { gang: DemandId(0), members, offers });
            harness.call(scheduler.session, gang());
        } else {
            harness.call(scheduler.session, Call::Accept(accept(&offer, vec![task])));
        }
        harness.wait(Duration::from_secs(5));
        assert_eq!(harness.offers(), [], "{call:?}");
        let why = harness.core.why(scheduler.instance.framework);
        assert_eq!(why, Some(Waiting::AgentsTooOld { agent: of("a"), needed: SECOND }), "{call:?}");

        if call != Call::Open {
            harness.call(scheduler.session, Call::Declare(DemandId(1), demand(1, "cpus:1")));
            assert_eq!(harness.offers().len(), 1, "another demand is held up too");
        }
        harness.agent_of("b", 1, SECOND, SECOND);
        assert_eq!(harness.offers().len(), 1, "{call:?}");
    }
}

#[test]
fn a_sign_out_that_an_old_master_would_not_honour_is_refused() {
    let mut harness = Harness::of_version(Version::FIRST);
    let viewer = harness.connect("viewer", PeerKind::Client);
    assert_eq!(harness.request(viewer, Request::SignOut(Time(1))), Err(Refusal::Invalid(FOR_MASTERS.into())));
}

#[test]
fn what_an_old_master_could_not_carry_on_with_is_refused_until_the_version_is_raised() {
    let mut harness = Harness::of_version(Version::FIRST);
    harness.agent("a", Vec::new());
    let scheduler = harness.scheduler("ana");
    let offer = harness.offer(scheduler, 1);
    harness.call(scheduler.session, Call::Accept(accept(&offer, vec![new_task(scheduler.task(0))])));
    assert_eq!(harness.statuses(), [(0, TaskState::Invalid, Some(Reason::Invalid(FOR_MASTERS.into())))]);
    let heedless = harness.scheduler("bo").session;
    harness.call(heedless, new_demand());
    assert_eq!(harness.refusal(heedless), Some(Refusal::Invalid(FOR_MASTERS.into())));

    harness.version = Version::FIRST;
    harness.scheduler("bo");
    harness.handle(Event::MastersHave(SECOND));
    let told = harness.take(|effect| match effect {
        Effect::Notice(session, Notice::VersionRaised(version)) => Some((*session, *version)),
        _ => None,
    });
    assert_eq!(told, [(scheduler.session, SECOND)]);
    harness.call(scheduler.session, new_demand());
    assert_eq!(harness.offers().len(), 1);
}

#[test]
fn an_old_master_may_join_only_until_the_version_is_raised() {
    let mut harness = Harness::of_version(Version::FIRST);
    harness.version = Version::FIRST;
    let session = harness.connect("operator", PeerKind::Client);
    let requests = || {
        [MastersRequest::Authority, MastersRequest::Add { id: 2, address: "m:1".into() }]
            .map(Request::Masters)
    };
    for request in requests() {
        assert!(matches!(harness.request(session, request), Ok(RequestAction::Masters(_))));
    }
    harness.handle(Event::MastersHave(SECOND));
    for request in requests() {
        let refusal = harness.request(session, request).unwrap_err();
        assert!(refusal.to_string().contains("masters must run release 0.2.0 or later"), "{refusal}");
    }
}
