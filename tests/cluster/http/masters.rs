//! Several masters.

use super::events::{follow, told};
use super::metrics::scrape;
use super::{Http, audit_log};
use crate::harness::{Scratch, until};
use crate::several::Masters;

#[test]
fn a_follower_answers_also_across_an_election_and_tells_when_it_is_alone() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    let _agent = scratch.agent("a1", "");
    let _job = scratch.sleepers("job", "");
    masters.await_states(&["follower", "follower", "leader"]);
    let leader = masters.leader();
    let [follower, third] = [1, 2].map(|step| (leader + step) % 3);
    let at = |number| Http::new(&scratch).at(format!("http://{}", masters.address(number)));
    let at_leader = at(leader);
    let http = at(follower);

    let (viewer, _) = http.become_holder_of(r#"{"kind": "viewer"}"#);
    assert_eq!(viewer.column("agents", "name"), ["a1"]);
    http.with_token("wrong").refuses("GET agents", "", 401, "token");
    http.send("PUT frameworks/job/priority", r#"{"priority": "high"}"#).expect(204);
    assert_eq!(audit_log(&scratch, &Masters::dir(leader)).pop().unwrap()["action"], "set-priority");
    let own = scrape(&viewer);
    let leaders = scrape(&at_leader);
    assert_eq!(
        (own["tender_master_is_leader"], own["tender_raft_voters"], own.get("tender_tasks_running")),
        (0.0, 3.0, None)
    );
    assert_eq!(leaders[&format!("tender_raft_follower_up{{master=\"{}\"}}", masters.address(third))], 1.0);

    let events = follow(&viewer, "types=policy");
    masters.kill(leader);
    until(|| viewer.send("GET frameworks", "").body.contains(r#""priority":"high""#), true);
    until(|| told(&events), ["start", "gap"]);

    masters.kill(third);
    until(|| scrape(&viewer)["tender_master_has_leader"], 0.0);
    assert_eq!(
        ["/healthz", "/readyz"].map(|path| viewer.send(&format!("GET {path}"), "").status),
        [200, 503]
    );
    viewer.refuses("GET agents", "", 503, "a majority of the masters must be up");
}

#[test]
fn the_leader_is_removed_through_a_follower_and_exits_for_good() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    masters.await_states(&["follower", "follower", "leader"]);
    let leader = masters.leader();
    let http = Http::new(&scratch).at(format!("http://{}", masters.address((leader + 1) % 3)));
    http.send(&format!("DELETE masters/{}", masters.address(leader)), "").expect(204);
    assert_eq!(masters.running.remove(&leader).unwrap().fails("has been removed"), 2);
}
