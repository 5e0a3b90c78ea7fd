//! The life of an offer.

use tender_protocol::{Kind, Waiting};

use super::*;
use crate::StaleOffer;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn level(tasks: u64) -> Level {
    Level { demand: DEMAND, tasks }
}

#[test]
fn offers_are_cut_to_demand_less_what_is_already_offered() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:8;mem:100;ports:[1-9]");
    let framework = cluster.framework("p", demand("cpus:1.5;ports:1", 2));
    assert_eq!(cluster.only_offer().resources, parse("cpus:3;ports:[1-2]"));

    cluster.allocator.set_level(framework, level(2), cluster.now);
    cluster.allocator.declare(framework, DEMAND, demand("cpus:1.5;ports:1", 2), cluster.now).unwrap();
    assert_eq!(cluster.offers(), []);
    cluster.allocator.set_level(framework, level(100), cluster.now);
    assert_eq!(cluster.only_offer().cut, Some(level(3)));
    assert_eq!(cluster.allocator.query().framework(framework, cluster.now).pending, 100);
}

#[test]
fn a_huge_demand_is_served_in_bounded_steps_of_one_call_an_agent() {
    let mut cluster = Cluster::new();
    for _ in 0..10 {
        cluster.agent("cpus:10");
    }
    cluster.hungry("p", "cpus:0.001");
    for (offers, is_interrupted) in [(4, true), (4, true), (2, false), (0, false)] {
        let cuts: Vec<_> = cluster.offers().iter().map(|offer| offer.cut.unwrap().tasks).collect();
        assert!(cuts.len().abs_diff(offers) <= 1 && cuts.iter().all(|&tasks| tasks <= 1024), "{cuts:?}");
        assert_eq!(cluster.allocator.next_deadline() == Some(Time(0)), is_interrupted);
    }
    assert_eq!(cluster.allocator.query().why(FrameworkId(0), cluster.now), Some(Waiting::Declining));
}

#[test]
fn a_pass_comes_to_an_end_however_many_frameworks_it_passes_over() {
    let mut cluster = Cluster::new();
    for _ in 0..5000 {
        cluster.hungry("p", "cpus:1");
    }
    cluster.agent_from(AgentSpec { only_user: Some(parse("bo")), ..agent_spec("a", "cpus:1") });
    for _ in 0..2 {
        assert_eq!(cluster.offers(), []);
    }
    assert_eq!(cluster.allocator.next_deadline(), None);
}

/// With one framework of small tasks, which has its share.
fn small_tasks() -> (Cluster, FrameworkId) {
    let mut cluster = Cluster::new();
    let small = cluster.hungry("p", "cpus:1");
    cluster.agent("cpus:1");
    cluster.fill();
    (cluster, small)
}

fn crowd_and_room(cluster: &mut Cluster) {
    for _ in 0..100 {
        cluster.hungry("p", "cpus:2");
    }
    cluster.agent("cpus:1");
}

#[test]
fn a_sweep_does_not_wait_while_a_gang_runs_out_of_time() {
    let (mut cluster, small) = small_tasks();
    let timeout = Some(tender_protocol::GangTimeout::Hard(Duration::from_millis(10)));
    let gang = tender_protocol::Gang {
        demands: vec![(DemandId(1), demand("cpus:1", 2))],
        timeout,
        topology: Default::default(),
    };
    let owner = cluster.framework("p", demand("cpus:1", 0));
    cluster.allocator.declare_gang(owner, gang, true, cluster.now).unwrap();
    for _ in 0..2 {
        crowd_and_room(&mut cluster);
        assert_eq!(cluster.only_offer().framework, small);
    }
}

#[test]
fn small_room_behind_many_large_demands_waits_for_the_next_sweep() {
    let (mut cluster, small) = small_tasks();
    crowd_and_room(&mut cluster);
    assert_eq!(cluster.only_offer().framework, small);

    crowd_and_room(&mut cluster);
    assert_eq!(cluster.offers(), []);
    assert_eq!(cluster.allocator.query().why(small, cluster.now), Some(Waiting::ForItsTurn));
    let rest = Duration::from_millis(20);
    assert_eq!(cluster.allocator.next_deadline(), Some(cluster.now + rest));
    cluster.wait(rest);
    assert_eq!(cluster.only_offer().framework, small);
}

#[test]
fn a_filter_holds_only_for_the_demand_that_was_declined() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:4");
    let framework = cluster.framework("p", demand("cpus:4", 1));
    let offer = cluster.only_offer();
    cluster.decline(&offer, Filter::For(HOUR));
    cluster.allocator.declare(framework, DemandId(1), demand("cpus:1", 1), cluster.now).unwrap();
    assert_eq!(cluster.only_offer().resources, parse("cpus:1"));
}

#[test]
fn the_tasks_of_a_removed_framework_count_against_its_pool_until_they_end() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:4");
    let removed = cluster.framework("a", demand("cpus:1", 2));
    cluster.fill();
    cluster.allocator.remove_framework(removed);
    cluster.hungry("a", "cpus:1");
    cluster.hungry("b", "cpus:1");
    cluster.fill();
    assert_eq!(cluster.running(), [2, 0, 2]);
    for _ in 0..2 {
        cluster.end_oldest(removed);
    }
    cluster.fill();
    assert_eq!(cluster.running(), [0, 2, 2]);
}

#[test]
fn several_offers_add_up_and_a_bad_request_spares_its_siblings() {
    let mut cluster = Cluster::new();
    let agent = cluster.agent("cpus:4");
    let framework = cluster.framework("p", demand("cpus:1", 1));
    let first = cluster.only_offer();
    cluster.allocator.set_level(framework, level(3), cluster.now);
    let offers = [first.id, cluster.only_offer().id];

    let requests: [Resources; 3] = ["cpus:2.5", "cpus:1", "cpus:0.5"].map(parse);
    let grants =
        cluster.allocator.accept((framework, agent), &offers, &requests, Filter::Brief, Time(0)).unwrap();
    assert_eq!(grants.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(grants[1].as_ref().unwrap_err().to_string(), "it needs <cpus:1>, but only <cpus:0.5> is left");
    assert_eq!(cluster.allocator.used_by(framework).to_string(), "cpus:3");
}

#[test]
fn an_offer_serves_its_own_framework_and_agent_once() {
    let mut cluster = Cluster::new();
    let (agent, elsewhere) = (cluster.agent("cpus:1"), cluster.agent("mem:1"));
    let (owner, thief) = (cluster.hungry("p", "cpus:1"), cluster.hungry("p", "gpus:1"));
    let task: Resources = parse("cpus:1");
    let accept = |cluster: &mut Cluster, parties, offers: &[_]| {
        cluster.allocator.accept(parties, offers, [&task], Filter::Brief, cluster.now).map(drop)
    };

    let offer = cluster.only_offer().id;
    assert_eq!(accept(&mut cluster, (thief, agent), &[offer]), Err(StaleOffer));
    assert_eq!(accept(&mut cluster, (owner, agent), &[offer]), Ok(()));
    assert_eq!(accept(&mut cluster, (owner, agent), &[offer]), Err(StaleOffer));
    cluster.allocator.release(tender_protocol::TaskId::of_driver(owner, 0), agent, &task, None);

    for (agent, copies) in [(elsewhere, 1), (agent, 2)] {
        let offers = vec![cluster.only_offer().id; copies];
        assert_eq!(accept(&mut cluster, (owner, agent), &offers), Err(StaleOffer));
        assert!(cluster.allocator.used_by(owner).is_empty());
        cluster.wait(SECOND);
    }
}

#[test]
fn a_filter_lasts_its_time_or_until_revived() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:1");
    let framework = cluster.hungry("p", "cpus:1");
    let offer = cluster.only_offer();
    cluster.decline(&offer, Filter::For(HOUR));
    cluster.allocator.set_level(framework, level(u64::MAX), cluster.now);
    cluster.wait(HOUR - SECOND);
    assert_eq!([cluster.offers(), cluster.offers()], [[], []]);
    assert_eq!(cluster.allocator.query().why(framework, cluster.now), Some(Waiting::Declining));
    assert_eq!(cluster.allocator.next_deadline(), Some(cluster.now + SECOND));

    cluster.wait(SECOND);
    let offer = cluster.only_offer();
    cluster.decline(&offer, Filter::For(Duration::MAX));
    cluster.allocator.revive(framework);
    cluster.only_offer();
}

#[test]
fn every_decline_filters_but_a_brief_filter_yields_to_new_demand() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:1");
    let framework = cluster.framework("p", demand("cpus:1", 1));
    for filter in [Filter::For(Duration::ZERO), Filter::Brief] {
        cluster.wait(SECOND);
        let offer = cluster.only_offer();
        cluster.decline(&offer, filter);
        assert_eq!(cluster.offers(), []);
    }
    cluster.allocator.set_level(framework, level(2), cluster.now);
    cluster.only_offer();
}

#[test]
fn an_open_framework_gets_all_that_is_free_and_again_when_more_is() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:4;mem:1024");
    let framework = cluster.open();
    let offer = cluster.only_offer();
    assert_eq!((&offer.resources, offer.cut), (&parse("cpus:4;mem:1024"), None));
    cluster.launch(&offer, 1);
    assert_eq!(cluster.offers(), []);
    cluster.end_oldest(framework);
    assert_eq!(cluster.only_offer().resources, offer.resources);
}

#[test]
fn idle_open_frameworks_cannot_keep_an_agent_among_themselves() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:2");
    let busy = cluster.open();
    let offer = cluster.only_offer();
    cluster.launch(&offer, 1);
    let idle = [cluster.open(), cluster.open(), cluster.open()];

    let mut asked = Vec::new();
    for _ in 0..8 {
        let offer = cluster.only_offer();
        asked.push(offer.framework);
        cluster.decline(&offer, Filter::Brief);
        // By now the filter has ended, so only the order of asking keeps the decliner from being first.
        cluster.wait(2 * SECOND);
    }
    assert_eq!(asked, [idle[0], idle[1], idle[2], busy].repeat(2));
}

#[test]
fn a_suppressed_framework_gets_nothing_until_it_revives() {
    let mut cluster = Cluster::new();
    let framework = cluster.open();
    cluster.allocator.set_suppressed(framework, true);
    cluster.agent("cpus:1");
    assert_eq!(cluster.offers(), []);
    assert_eq!(cluster.allocator.query().why(framework, cluster.now), Some(Waiting::Suppressed));
    cluster.allocator.revive(framework);
    cluster.only_offer();
}

#[test]
fn letting_offers_expire_costs_more_each_time_until_one_is_answered() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:1");
    let framework = cluster.hungry("p", "cpus:1");
    for (seconds, answer_first) in [(1, false), (2, false), (4, false), (1, true)] {
        if answer_first {
            let offer = cluster.only_offer();
            cluster.decline(&offer, Filter::Brief);
            cluster.wait(SECOND);
        }
        let offer = cluster.only_offer();
        cluster.wait(OFFER_TIMEOUT);
        assert_eq!(cluster.allocator.expire(cluster.now), [offer]);
        assert_eq!(cluster.offers(), []);
        assert_eq!(
            cluster.allocator.query().why(framework, cluster.now),
            Some(Waiting::BackedOff(seconds * SECOND))
        );
        cluster.wait(seconds * SECOND);
    }
}

#[test]
fn an_expired_offer_goes_to_the_next_framework() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:4");
    cluster.hungry("a", "cpus:1");
    cluster.only_offer();
    let next = cluster.hungry("b", "cpus:4");
    cluster.wait(OFFER_TIMEOUT);
    assert_eq!(cluster.only_offer().framework, next);
}

#[test]
fn a_suspended_agent_has_its_offers_rescinded_and_the_demand_goes_elsewhere() {
    let mut cluster = Cluster::new();
    let (first, second) = (cluster.agent("cpus:1"), cluster.agent("cpus:1"));
    cluster.framework("p", demand("cpus:1", 1));
    let offer = cluster.only_offer();
    assert_eq!(cluster.allocator.suspend_agent(first), [offer]);
    assert_eq!(cluster.only_offer().agent, second);
}

#[test]
fn tasks_go_to_preferred_agents_and_then_to_the_fullest_that_qualifies() {
    let mut cluster = Cluster::new();
    for (name, rack) in [("a0", "rack:r2"), ("a1", "rack:r1"), ("a2", "rack:r1"), ("a3", "rack:r1")] {
        cluster.agent_from(AgentSpec { attributes: parse(rack), ..agent_spec(name, "cpus:4") });
    }
    let preferred = ["absent", "a0", "a3"].map(parse).into();
    cluster.framework("p", Demand { constraints: vec![parse("rack=r1")], preferred, ..demand("cpus:1", 7) });
    cluster.fill();
    assert_eq!(cluster.tasks_by_agent(), [(AgentId(1), 3), (AgentId(3), 4)].into());
}

#[test]
fn a_wait_is_explained_by_the_first_thing_in_its_way() {
    let mut cluster = Cluster::new();
    let shape = "cpus:4;mem:4";
    let framework = cluster.framework("p", Demand { constraints: vec![parse("ssd")], ..demand(shape, 2) });
    let mut why_with = |agent: Option<(&str, &str, Option<&str>)>| {
        if let Some((total, attributes, only_user)) = agent {
            let spec = agent_spec(&format!("a{}", cluster.agents), total);
            cluster.agent_from(AgentSpec {
                attributes: parse(attributes),
                only_user: only_user.map(parse),
                ..spec
            });
        }
        cluster.fill();
        cluster.allocator.query().why(framework, cluster.now)
    };
    assert_eq!(why_with(None), Some(Waiting::NoAgents));
    assert_eq!(why_with(Some((shape, "", None))), Some(Waiting::Constraints(vec![parse("ssd")])));
    assert_eq!(why_with(Some((shape, "ssd:1", Some("bo")))), Some(Waiting::UserNotServed(parse("ana"))));
    let too_large =
        Waiting::TooLarge { kind: Kind::Mem, needed: Amount::whole(4), largest: Amount::whole(1) };
    assert_eq!(why_with(Some(("cpus:4;mem:1", "ssd:1", None))), Some(too_large));
    assert_eq!(
        why_with(Some(("cpus:1;mem:4", "ssd:1", None))),
        Some(Waiting::NoSuchCombination(parse(shape)))
    );
    assert!(
        matches!(why_with(Some((shape, "ssd:1", Some("ana")))), Some(Waiting::Busy { shape: wanted, .. }) if wanted == parse(shape))
    );
    assert_eq!(why_with(Some((shape, "ssd:1", None))), None);
}
