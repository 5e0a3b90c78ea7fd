//! Which framework a name means.

use tender_protocol::messages::request::Lookup;

use super::*;

impl Harness {
    /// The id, or why there is none.
    fn find_as(&mut self, token: &str, name: &str, lookup: Lookup) -> String {
        let session = self.connect(token, PeerKind::Client);
        match self.request(session, Request::FindFramework(of(name), lookup)) {
            Ok(RequestAction::Reply(Reply::Framework(id))) => id.to_string(),
            other => other.unwrap_err().to_string(),
        }
    }

    fn find(&mut self, token: &str) -> String {
        self.find_as(token, "job", Lookup::default())
    }

    fn ended_job(&mut self, token: &str) {
        let scheduler = self.scheduler(token);
        self.call(scheduler.session, Call::Finish(Ending::Finished));
    }
}

#[test]
fn a_name_means_ones_own_live_framework_or_else_ones_newest() {
    let mut harness = Harness::new();
    harness.ended_job("ana");
    harness.ended_job("ana");
    harness.scheduler("bo");
    assert_eq!([harness.find("ana"), harness.find("bo")], ["fw-2", "fw-3"]);
    harness.scheduler("ana");
    harness.ended_job("ana");
    assert_eq!(harness.find("ana"), "fw-4");
    harness.scheduler("ana");
    assert_eq!(harness.find("ana"), "2 frameworks are named job; give an id: fw-6 of ana, fw-4 of ana");
}

#[test]
fn it_means_somebody_elses_only_for_operators_viewers_and_listings() {
    let mut harness = Harness::new();
    harness.ended_job("ana");
    assert_eq!(
        harness.find("bo"),
        "you have no framework job; to name another user's framework, give its id: fw-1 of ana"
    );
    let listed = harness.find_as("bo", "job", Lookup { is_for_listing: true, login: None });
    let by_id = harness.find_as("bo", "fw-1", Lookup::default());
    assert_eq!([harness.find("operator"), harness.find("viewer"), listed, by_id], ["fw-1"; 4]);
    let unknown = harness.find_as("operator", "fw-3", Lookup::default());
    assert_eq!(unknown, "there is no framework fw-3; see `tender frameworks --all`");
}

#[test]
fn an_operator_must_choose_between_two_users_unless_one_is_the_operator() {
    let mut harness = Harness::new();
    harness.ended_job("ana");
    harness.ended_job("bo");
    assert_eq!(harness.find("operator"), "2 frameworks are named job; give an id: fw-2 of bo, fw-1 of ana");
    let as_ana = Lookup { login: Some(of("ana")), is_for_listing: false };
    assert_eq!(harness.find_as("operator", "job", as_ana.clone()), "fw-1");
    assert_eq!(harness.find_as("bo", "job", as_ana), "fw-2", "a user's token says who that is");
}

#[test]
fn a_users_own_forgotten_framework_wins_over_a_neighbours_recent_one() {
    let mut harness = Harness::new();
    let neighbours = harness.scheduler("bo").instance.framework;
    let (name, own) = (framework_info().name, tender_protocol::FrameworkId(0));
    let rights = Rights::User { name: of("ana"), groups: Vec::new() };
    let lookup = Lookup { is_for_listing: true, ..Lookup::default() };
    for (recorded, expected) in [(None, neighbours), (Some((of("ana"), own)), own)] {
        let seeker = query::Seeker { rights: &rights, lookup: &lookup, prefers_services: false };
        let found =
            query::find_framework(&harness.core.registry, &recorded.into_iter().collect(), &name, seeker);
        assert_eq!(found, Ok(expected));
    }
}
