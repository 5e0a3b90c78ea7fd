use tender_protocol::messages::request::{Holder, Reserve};
use tender_protocol::{Resources, VolumeId};

use super::*;

const AGENT: AgentId = AgentId(1);
const VOLUME: VolumeId = VolumeId(1);

fn with_disk() -> Registration {
    let mut registration = registration("a");
    registration.info.total = of("cpus:4;disk:100");
    registration
}

fn volume(name: &str, size: &str) -> Reserve {
    Reserve::CreateVolume { agent: AGENT, name: of(name), size: of(size), note: Default::default() }
}

impl Harness {
    /// Names the pool `ana`, whoever asks.
    fn reserve(&mut self, token: &str, what: Reserve) -> Result<(), String> {
        let (session, holder) =
            (self.connect(token, PeerKind::Client), Holder { pool: Some(of("ana")), login: of("login") });
        self.request(session, Request::Reserve(holder, what)).map(drop).map_err(|refusal| refusal.to_string())
    }

    pub(super) fn set_policy(&mut self, text: &str) {
        self.handle(Event::LeaderRequest(RequestId(0), LeaderRequest::SetPolicy(text.into())));
        self.answer().unwrap();
    }
}

#[test]
fn a_user_reserves_within_their_limit_and_only_for_a_pool_that_they_may_use() {
    let mut harness = Harness::new();
    harness.register(with_disk(), vec![]);
    let cpus = |count: &str| Reserve::Set(AGENT, of(&format!("cpus:{count}")));
    harness.reserve("ana", cpus("1")).unwrap();
    harness.reserve("ana", volume("one", "20")).unwrap();
    assert!(harness.reserve("ana", cpus("2")).unwrap_err().contains("max_reserved allows cpus:1"));
    assert!(harness.reserve("ana", volume("two", "6")).unwrap_err().contains("would have disk:26"));
    harness.reserve("ana", Reserve::DestroyVolume(VOLUME)).unwrap();
    harness.reserve("ana", volume("two", "25")).unwrap();

    harness.set_policy("[users.ana]\nmax_reserved = 'cpus:2'\n[pools.ana]\nsubmit = ['ana']");
    harness.reserve("ana", cpus("2")).unwrap();
    assert!(harness.reserve("bo", cpus("1")).unwrap_err().contains("does not let bo submit"));
    harness.set_policy("[users.'*']\nmax_reserved = '0%'");
    harness.reserve("ana", cpus("1.5")).unwrap();
    harness.reserve("operator", cpus("2.5")).unwrap();
    assert!(harness.reserve("bo", Reserve::Release(AGENT)).unwrap_err().contains("is ana's own"));
    harness.set_policy("pools.ana.submit = ['*']");
    harness.reserve("bo", Reserve::Release(AGENT)).unwrap();
    assert_eq!(crate::query::list_reservations(&harness.core.view(), None).rows.len(), 2);
    harness.reserve("operator", Reserve::Release(AGENT)).unwrap();
    assert_eq!(crate::query::list_reservations(&harness.core.view(), None).rows, []);
}

#[test]
fn joining_a_pool_gives_no_right_to_another_users_volume() {
    for (creator, is_launched) in [("ana", false), ("operator", true)] {
        let mut harness = Harness::new();
        harness.set_policy("pools.ana.submit = ['ana', 'bo']");
        harness.register(with_disk(), vec![]);
        harness.reserve(creator, volume("db", "1")).unwrap();
        assert!(
            harness.reserve("bo", Reserve::DestroyVolume(VOLUME)).unwrap_err().contains("did not create")
        );
        let info = FrameworkInfo { pool: Some(of("ana")), ..framework_info() };
        let scheduler = harness.subscribe("bo", Subscription::New(info)).unwrap();
        harness.call(scheduler.session, Call::Open);
        let [offer] = harness.offers().try_into().unwrap();
        let task = TaskSpec {
            resources: of::<Resources>("cpus:1").with_volume(VOLUME),
            ..command(scheduler.task(0), "")
        };
        harness.call(scheduler.session, Call::Accept(accept(&offer, vec![task])));
        assert_eq!(harness.launches().len(), usize::from(is_launched));
    }
}

#[test]
fn a_new_leader_knows_that_a_volume_is_in_use_and_takes_an_agent_with_one_that_is_no_more() {
    let mut harness = Harness::new();
    harness.register(with_disk(), vec![]);
    harness.reserve("ana", volume("db", "1")).unwrap();
    let scheduler = harness.scheduler("ana");
    harness.restart();
    let resources = of::<Resources>("cpus:1").with_volume(VOLUME).with_volume(VolumeId(9));
    let agent = harness.register(
        with_disk(),
        vec![HeldTask { resources, ..held(scheduler.task(0), TaskState::Running, 1) }],
    );
    let scheduler = harness.resume(scheduler);
    harness.call(scheduler.session, Call::Open);
    harness.tell(agent, status(scheduler.task(0), TaskState::Finished, 2));
    let offered: Vec<_> = harness.offers().iter().map(|offer| offer.resources.to_string()).collect();
    assert_eq!(offered, ["cpus:3;disk:99", "cpus:1;volumes:{vol-1}"]);
}

#[test]
fn a_lost_agent_keeps_its_name_while_it_has_volumes() {
    let mut harness = Harness::new();
    let agent = harness.register(with_disk(), vec![]);
    harness.reserve("ana", volume("db", "1")).unwrap();
    harness.disconnect(agent);
    harness.wait(AGENT_TIMEOUT);
    let namesake = harness.register(Registration { key: Secret("other".into()), ..with_disk() }, vec![]);
    assert!(harness.refusal(namesake).unwrap().to_string().contains("which has volumes"));
}

#[test]
fn a_name_destroys_only_the_pools_own_volume_and_not_before_its_agent_has_reported() {
    let mut harness = Harness::new();
    harness.register(with_disk(), vec![]);
    harness.reserve("ana", volume("db", "1")).unwrap();
    assert!(harness.reserve("ana", volume("vol-7", "1")).unwrap_err().contains("looks like an id"));
    let (session, below) =
        (harness.connect("ana", PeerKind::Client), Holder { pool: Some(of("ana/x")), login: of("login") });
    assert!(
        harness.request(session, Request::Reserve(below, Reserve::DestroyVolumeNamed(of("db")))).is_err()
    );

    harness.restart();
    for early in [volume("more", "1"), Reserve::DestroyVolumeNamed(of("db"))] {
        assert!(harness.reserve("ana", early).unwrap_err().contains("try again"));
    }
    harness.register(with_disk(), vec![]);
    harness.reserve("ana", Reserve::DestroyVolumeNamed(of("db"))).unwrap();
    assert_eq!(crate::query::list_volumes(&harness.core.view(), None).rows, []);
}
