use tender_protocol::messages::request::{Holder, Reserve};

use super::*;

/// A policy under which every name is granted, as in 0.1.0.
const ALL_PUBLIC: &str = "pool_rules = [{ pool = '${requested}' }]";

fn with_agent() -> Harness {
    let mut harness = Harness::new();
    let mut agent = registration("a");
    (agent.info.total, agent.info.reserved) = (of("cpus:8;disk:100"), [(of("fixed"), of("cpus:1"))].into());
    harness.register(agent, vec![]);
    harness
}

fn volume() -> Reserve {
    Reserve::CreateVolume { agent: AgentId(1), name: of("db"), size: of("1"), note: Default::default() }
}

impl Harness {
    fn pool_given(&mut self, token: &str, pool: &str, is_service: bool) -> String {
        let info = FrameworkInfo { pool: Some(of(pool)), is_service, ..framework_info() };
        let id = self.subscribe(token, Subscription::New(info)).unwrap().instance.framework;
        self.core.pool_of(id).unwrap().to_string()
    }

    fn reserve_in(&mut self, token: &str, pool: &str, what: Reserve) {
        let session = self.connect(token, PeerKind::Client);
        let holder = Holder { pool: Some(of(pool)), login: of("login") };
        self.request(session, Request::Reserve(holder, what)).unwrap();
    }

    fn reserved_pools(&self) -> Vec<String> {
        self.core.registry.reserved_pools().map(|(pool, _)| pool.to_string()).collect()
    }
}

#[test]
fn a_users_jobs_reservations_and_volumes_agree_on_a_pool_beneath_their_own() {
    let mut harness = with_agent();
    harness.reserve_in("ana", "etl", Reserve::Set(AgentId(1), of("cpus:1")));
    harness.reserve_in("ana", "etl", volume());
    assert_eq!(harness.reserved_pools(), ["fixed", "ana/etl", "ana/etl"]);
    assert_eq!(harness.pool_given("ana", "etl", false), "ana/etl");
    assert_eq!(harness.pool_given("bo", "ana/etl", false), "bo/ana/etl");

    harness.reserve_in("ana", "etl", Reserve::Release(AgentId(1)));
    harness.reserve_in("ana", "etl", Reserve::DestroyVolumeNamed(of("db")));
    assert_eq!(harness.reserved_pools(), ["fixed"]);
}

#[test]
fn what_operators_reserve_and_what_users_had_reserved_is_open_to_all() {
    let mut harness = with_agent();
    harness.set_policy(ALL_PUBLIC);
    harness.reserve_in("ana", "old", Reserve::Set(AgentId(1), of("cpus:1")));
    harness.set_policy("");
    harness.reserve_in("operator", "web", volume());
    for pool in ["fixed", "old", "web"] {
        assert_eq!(["ana", "bo"].map(|user| harness.pool_given(user, pool, false)), [pool, pool]);
    }
}

#[test]
fn a_service_that_is_applied_again_keeps_its_pool_and_opens_it_to_nothing_else() {
    let mut harness = with_agent();
    harness.set_policy(ALL_PUBLIC);
    assert_eq!(harness.pool_given("ana", "etl", true), "etl");
    harness.set_policy("");
    assert_eq!(harness.pool_given("ana", "etl", true), "etl");
    assert_eq!(harness.pool_given("ana", "etl", false), "ana/etl");
    assert_eq!(harness.pool_given("ana", "web", true), "ana/web");

    harness.reserve_in("ana", "web", volume());
    harness.set_policy("[pools.web]");
    assert_eq!(harness.pool_given("ana", "web", true), "ana/web");
}
