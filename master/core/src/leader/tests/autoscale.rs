//! Workers whose provider misbehaves, or whose leader changes. The sizing is tested with the simulator.

use std::collections::BTreeSet;

use tender_protocol::messages::autoscale::{Group, Mode};
use tender_protocol::messages::request::{Read, Target};

use super::cloud::{Cloud, primaries};
use super::*;
use crate::{ProviderCall, Provisioning};

const SECOND: Duration = Duration::from_secs(1);

const ONE_OF_EACH: &str = "workerConfig: {minInstances: 1, maxInstances: 1}\nsecondaryWorkerConfig: {minInstances: 1, maxInstances: 1}";

#[test]
fn failed_starts_are_cleaned_up_and_tried_ever_more_rarely() {
    let mut cloud = Cloud::new(&primaries(1, 5));
    cloud.failing.insert("start");
    cloud.run(60);
    assert_eq!(
        (&cloud.calls["start"][..], cloud.count("stop"), cloud.machines.len()),
        (&[0, 5, 15, 35][..], 4, 0)
    );
    assert!(cloud.warnings().contains("primary` has failed: no quota"), "{}", cloud.warnings());
    cloud.failing.clear();
    cloud.run(20);
    assert_eq!((cloud.harness.core.registry.agents.len(), cloud.warnings()), (1, String::new()));
}

#[test]
fn a_worker_that_never_joins_is_stopped_and_refused_if_it_comes_meanwhile() {
    let mut cloud = Cloud::new(&primaries(1, 1));
    (cloud.boots, cloud.failing) = (false, ["stop"].into());
    cloud.run(50);
    // It counts towards the maximum for as long as it cannot be stopped.
    assert_eq!((cloud.count("start"), &cloud.calls["stop"][..]), (1, &[20, 25, 35][..]));
    assert!(cloud.warnings().contains("has not joined within --boot-timeout 20s"));
    let late = cloud.names().remove(0);
    let session = cloud.harness.register(registration(late.as_str()), Vec::new());
    assert_eq!(cloud.harness.refusal(session), Some(Refusal::AgentGone));
    cloud.failing.clear();
    cloud.run(10);
    assert!(cloud.names().len() == 1 && cloud.names() != [late]);
}

#[test]
fn a_failing_provider_is_asked_for_no_more_workers_than_the_demand_needs() {
    let faults: [fn(&mut Cloud); 3] =
        [|cloud| cloud.quota = 0, |cloud| cloud.quota = 1, |cloud| cloud.boots = false];
    for (number, fault) in faults.into_iter().enumerate() {
        for (min, max) in [(0, 3), (0, 4), (0, 5), (3, 4), (0, 20)] {
            let case = format!("fault {number}, with {min} to {max} workers");
            let mut cloud = Cloud::new(&primaries(min, max));
            fault(&mut cloud);
            let scheduler = cloud.harness.scheduler("ana");
            cloud.harness.call(scheduler.session, Call::Declare(DemandId(0), demand(3, "cpus:4")));
            for _ in 0..100 {
                cloud.run(1);
                // No fault lets more than one worker join.
                if let Some(offer) = cloud.harness.offers().pop() {
                    let task = command(scheduler.task(0), "cpus:4");
                    cloud.harness.call(scheduler.session, Call::Accept(accept(&offer, vec![task])));
                    cloud.harness.call(scheduler.session, Call::Declare(DemandId(0), demand(2, "cpus:4")));
                }
                assert!(cloud.ordered() <= 3, "{case}");
            }
            let decisions = cloud.harness.core.autoscale_view().decisions;
            let said = |words| decisions.iter().any(|decision| decision.why.contains(words));
            assert!(said("starts are failing") && !said("match the demand"), "{case}: {decisions:?}");
        }
    }
}

#[test]
fn starts_that_hang_are_not_ordered_again() {
    let mut cloud = Cloud::new(&primaries(2, 9));
    let scheduler = cloud.harness.scheduler("ana");
    cloud.harness.call(scheduler.session, Call::Declare(DemandId(0), demand(2, "cpus:4")));
    cloud.harness.handle(Event::Provided(Box::new(ProviderCall::List), Ok(Vec::new())));
    // Only `Cloud::run` answers the provider's calls.
    for _ in 0..60 {
        cloud.harness.wait(SECOND);
    }
    let last = cloud.harness.core.autoscale_view().decisions.pop().unwrap();
    assert_eq!((cloud.ordered(), last.why.as_str()), (2, "the workers that were started have yet to join"));
}

#[test]
fn failed_starts_are_replaced_only_as_far_as_the_demand_remains() {
    let mut cloud = Cloud::new(&primaries(0, 20));
    cloud.quota = 0;
    let scheduler = cloud.harness.scheduler("ana");
    for tasks in [5, 2, 0] {
        cloud.harness.call(scheduler.session, Call::Declare(DemandId(0), demand(tasks, "cpus:4")));
        cloud.run(30);
        assert_eq!(cloud.ordered(), tasks);
    }
}

#[test]
fn workers_that_boot_are_counted() {
    let mut cloud = Cloud::new(&primaries(2, 9));
    cloud.boots = false;
    let scheduler = cloud.harness.scheduler("ana");
    cloud.harness.call(scheduler.session, Call::Declare(DemandId(0), demand(3, "cpus:4")));
    cloud.run(15);
    assert_eq!(cloud.count("start"), 3);
}

#[test]
fn work_that_needs_a_newer_agent_gets_a_worker_unless_the_provider_starts_old_ones() {
    for (of_workers, is_offered) in [(Version::NEWEST, true), (Version::FIRST, false)] {
        let mut cloud = Cloud::new(&primaries(0, 9));
        cloud.harness.register(Registration { keeper: Version::FIRST, ..registration("old") }, Vec::new());
        let scheduler = cloud.harness.scheduler("ana");
        let new = Demand { version: Version::NEWEST, ..demand(1, "cpus:4") };
        cloud.harness.call(scheduler.session, Call::Declare(DemandId(0), new));
        cloud.harness.version = of_workers;
        cloud.run(if is_offered { 12 } else { 100 });
        assert_eq!((cloud.count("start"), !cloud.harness.offers().is_empty()), (1, is_offered));
        assert_eq!(cloud.warnings().contains("ran an older release"), !is_offered, "{}", cloud.warnings());
    }
}

#[test]
fn a_slow_provider_gets_few_calls_at_once_and_none_for_a_policy_that_is_gone() {
    let mut cloud = Cloud::new(&primaries(40, 40));
    cloud.harness.handle(Event::Provided(Box::new(ProviderCall::List), Ok(Vec::new())));
    cloud.harness.wait(SECOND);
    cloud.harness.wait(SECOND);
    let is_start =
        |it: &Effect| matches!(it, Effect::Provide(call) if matches!(**call, ProviderCall::Start(_)));
    assert_eq!(cloud.harness.effects.iter().filter(|it| is_start(it)).count(), 16);
    cloud.operate(Request::SetAutoscale(None)).unwrap();
    cloud.run(5);
    assert_eq!((cloud.count("start"), cloud.harness.core.registry.workers.by_name.len()), (16, 16));
}

#[test]
fn a_new_leader_neither_loses_a_worker_nor_starts_one_twice_whenever_it_comes() {
    for delay in 0..8 {
        let mut cloud = Cloud::new(&primaries(3, 3));
        cloud.boots = false;
        // The leader goes before the steps are stored, before the orders arrive, or after they have.
        cloud.harness.store_is_slow = delay < 2;
        for _ in 0..delay {
            if delay < 5 {
                cloud.harness.wait(SECOND / 10);
            } else {
                cloud.run(1);
            }
        }
        cloud.harness.store_is_slow = false;
        cloud.restart();
        cloud.run(1);
        cloud.boots = true;
        cloud.run(1);
        cloud.restart();
        cloud.run(100);
        assert_eq!(
            (cloud.count("start"), cloud.count("stop"), cloud.harness.core.registry.agents.len()),
            (3, 0, 3)
        );
    }
}

#[test]
fn a_new_leader_finishes_the_drains_and_stops_of_the_last() {
    for seconds in 9..15 {
        let mut cloud = Cloud::new(&primaries(2, 2));
        cloud.run(1);
        cloud.set_policy(&primaries(0, 2));
        cloud.failing.insert("stop");
        cloud.run(seconds);
        cloud.restart();
        cloud.failing.clear();
        cloud.run(15);
        let registry = &cloud.harness.core.registry;
        assert_eq!((cloud.machines.len(), registry.agents.len(), registry.workers.by_name.len()), (0, 0, 0));
    }
}

#[test]
fn a_secondary_that_vanishes_is_replaced_once() {
    for (max, provider_knows) in [(1, true), (9, true), (9, false)] {
        let mut cloud = Cloud::new(&ONE_OF_EACH.replace("maxInstances: 1", &format!("maxInstances: {max}")));
        cloud.run(1);
        let (name, _) = cloud.first(Group::Secondary);
        cloud.machines.retain(|other, _| !provider_knows || *other != name);
        cloud.harness.disconnect(cloud.sessions[&name]);
        cloud.run(if provider_knows { 2 } else { AGENT_TIMEOUT.as_secs() + 2 });
        assert_ne!(cloud.first(Group::Secondary).0, name);
        cloud.run(60);
        assert_eq!(
            (cloud.count("start"), cloud.machines.len(), cloud.harness.core.registry.agents.len()),
            (3, 2, 2)
        );
    }
}

#[test]
fn a_list_that_lacks_every_worker_costs_none() {
    let mut cloud = Cloud::new(&primaries(2, 2));
    cloud.run(1);
    let machines = std::mem::take(&mut cloud.machines);
    cloud.harness.disconnect(*cloud.sessions.values().next().unwrap());
    cloud.run(5);
    assert!(cloud.warnings().contains("`list` leaves out"));
    cloud.restart();
    cloud.run(5);
    cloud.machines = machines;
    cloud.run(100);
    assert_eq!((cloud.count("start"), cloud.count("stop")), (2, 0));
}

#[test]
fn of_machines_that_are_not_in_the_books_only_this_clusters_are_stopped() {
    let mut cloud = Cloud::new(&primaries(1, 1));
    cloud.run(1);
    let own = cloud.machines.values().next().unwrap().clone();
    cloud.boots = false;
    for name in [format!("{}77", own.name), "worker-other-1".into()] {
        cloud.machines.insert(of(&name), own.clone());
    }
    cloud.run(31);
    assert_eq!(cloud.names(), [own.name, of("worker-other-1")]);
}

#[test]
fn volumes_drivers_and_operators_drains_keep_their_workers() {
    let mut cloud = Cloud::new(&primaries(4, 4));
    cloud.run(1);
    let ids: Vec<_> = cloud.harness.core.registry.agents.keys().copied().collect();
    cloud.harness.submit("cpus:1");
    let (driver, _) = cloud.harness.started().remove(0);
    let with_driver = cloud.harness.core.tasks.get(driver).unwrap().epoch.agent;
    let [with_volume, drained, _] = Vec::from_iter(ids.into_iter().filter(|&id| id != with_driver))[..]
    else {
        panic!()
    };
    cloud.create_volume(with_volume).unwrap();
    cloud.operate(Request::Drain(drained, Some(SECOND))).unwrap();
    cloud.set_policy(&primaries(0, 4));
    let name = cloud.harness.core.registry.agents[&with_volume].info.name.clone();
    cloud.run(30);
    cloud.harness.disconnect(cloud.sessions[&name]);
    cloud.run(100);
    let left = BTreeSet::from_iter(cloud.harness.core.registry.agents.keys().copied());
    assert_eq!((left, cloud.machines.len()), ([with_driver, with_volume, drained].into(), 3));
}

#[test]
fn a_driver_without_a_cpu_gets_a_worker_and_keeps_it() {
    let mut cloud = Cloud::new(&primaries(0, 40));
    cloud.harness.submit("mem:1");
    cloud.run(15);
    assert_eq!(cloud.harness.started().len(), 1);
    cloud.run(30);
    let (_, id) = cloud.first(Group::Primary);
    assert_eq!((cloud.harness.core.registry.drain_deadline(id), cloud.count("start")), (None, 1));
}

#[test]
fn a_worker_that_gets_a_volume_while_it_drains_is_taken_back() {
    let mut cloud = Cloud::new(&primaries(1, 1));
    cloud.run(1);
    cloud.set_policy(&primaries(0, 1));
    cloud.run(11);
    let (_, id) = cloud.first(Group::Primary);
    assert!(cloud.harness.core.registry.drain_deadline(id).is_some());
    cloud.create_volume(id).unwrap();
    cloud.run(30);
    assert_eq!((cloud.harness.core.registry.drain_deadline(id), cloud.count("stop")), (None, 0));
}

#[test]
fn drivers_and_volumes_stay_off_secondaries() {
    let mut cloud = Cloud::new(ONE_OF_EACH);
    cloud.run(1);
    let refusal = cloud.create_volume(cloud.first(Group::Secondary).1).unwrap_err();
    assert!(refusal.to_string().contains("is a secondary worker"));
    let (_, primary) = cloud.first(Group::Primary);
    cloud.operate(Request::Drain(primary, Some(SECOND))).unwrap();
    cloud.harness.submit("cpus:1");
    assert_eq!(cloud.harness.started(), []);
    cloud.operate(Request::Drain(primary, None)).unwrap();
    assert_eq!(cloud.harness.started().len(), 1);
}

#[test]
fn a_driver_that_only_a_secondary_could_hold_gets_one() {
    let mut cloud = Cloud::new(&format!(
        "{}\nsecondaryWorkerConfig: {{maxInstances: 1}}",
        primaries(0, 1).replace('}', ", resources: 'cpus:1'}")
    ));
    cloud.harness.submit("cpus:3");
    cloud.run(15);
    assert_eq!((cloud.harness.started().len(), cloud.machines.len()), (1, 1));
}

#[test]
fn the_limit_on_drivers_is_a_part_of_the_largest_cluster() {
    let mut cloud = Cloud::new(&primaries(0, 20));
    for _ in 0..10 {
        cloud.harness.submit("cpus:1");
    }
    cloud.run(60);
    assert_eq!((cloud.harness.started().len(), cloud.machines.len()), (8, 2));
}

#[test]
fn a_worker_stays_while_its_logs_are_read() {
    let mut cloud = Cloud::new(&primaries(1, 1));
    cloud.run(1);
    let (name, agent) = cloud.first(Group::Primary);
    let task = cloud.harness.scheduler("ana").task(0);
    let read = Read { task, target: Target::File(of("result")), from: 0 };
    cloud.operate(Request::Read { agent, read }).unwrap();
    cloud.set_policy(&primaries(0, 1));
    cloud.run(60);
    assert_eq!(cloud.machines.len(), 1);
    cloud.harness.handle(Event::ReadEnded(cloud.sessions[&name]));
    cloud.run(5);
    assert_eq!(cloud.machines.len(), 0);
}

#[test]
fn workers_that_fall_short_of_their_declaration_are_not_added_for_ever() {
    let groups = "workerConfig: {minInstances: 0, maxInstances: 9, resources: 'cpus:8'}";
    let mut cloud = Cloud::new(groups);
    let scheduler = cloud.harness.scheduler("ana");
    cloud.harness.call(scheduler.session, Call::Declare(DemandId(0), demand(1, "cpus:8")));
    cloud.run(100);
    assert_eq!((cloud.count("start"), cloud.machines.len()), (1, 0));
    assert!(cloud.warnings().contains("joined with less than was declared"));
    cloud.set_policy(groups);
    cloud.run(100);
    assert_eq!(cloud.count("start"), 2);
}

#[test]
fn with_no_size_declared_one_worker_is_started_to_find_it_out() {
    let mut cloud = Cloud::new(&primaries(0, 9));
    cloud.harness.core.set_provisioning(Provisioning { dry_run_reason: None, ..Provisioning::default() });
    let scheduler = cloud.harness.scheduler("ana");
    cloud.harness.call(scheduler.session, Call::Declare(DemandId(0), demand(20, "cpus:1")));
    assert!(cloud.warnings().contains("unknown until one joins"));
    cloud.run(12);
    assert_eq!((cloud.count("start"), cloud.warnings()), (1, String::new()));
}

#[test]
fn a_dry_run_decides_and_does_nothing() {
    let mut cloud = Cloud::new(&primaries(0, 9));
    cloud
        .harness
        .core
        .set_provisioning(Provisioning { resources: "cpus:4".into(), ..Provisioning::default() });
    let scheduler = cloud.harness.scheduler("ana");
    cloud.harness.call(scheduler.session, Call::Declare(DemandId(0), demand(20, "cpus:1")));
    cloud.set_policy(&primaries(2, 9));
    cloud.run(100);
    let view = cloud.harness.core.autoscale_view();
    let changes: Vec<_> = view.decisions.iter().map(|decision| decision.change[0]).collect();
    assert_eq!((view.mode, changes, cloud.count("start")), (Mode::DryRun, vec![2, 3], 0));
}

#[test]
fn only_an_operator_sets_the_policy_and_a_bad_one_leaves_the_old() {
    let mut cloud = Cloud::new(&primaries(0, 9));
    let (before, user) =
        (cloud.harness.core.autoscale_view().text, cloud.harness.connect("ana", PeerKind::Client));
    assert!(matches!(cloud.harness.request(user, Request::SetAutoscale(None)), Err(Refusal::Forbidden(_))));
    let refusal = cloud.operate(Request::SetAutoscale(Some(primaries(3, 2)))).unwrap_err();
    assert!(refusal.to_string().contains("workerConfig.minInstances is 3"));
    cloud.restart();
    assert_eq!(cloud.harness.core.autoscale_view().text, before);
}

#[test]
fn a_worker_whose_registration_arrives_after_it_is_forgotten_is_forgotten_again() {
    let mut cloud = Cloud::new(&primaries(1, 1));
    cloud.boots = false;
    cloud.run(1);
    let late = cloud.names().remove(0);
    cloud.run(25);
    cloud.boots = true;
    let session = cloud.harness.register(registration(late.as_str()), Vec::new());
    assert!(cloud.harness.core.registry.agent_named(&late).is_some());
    cloud.harness.disconnect(session);
    cloud.run(100);
    assert_eq!((cloud.harness.core.registry.agent_named(&late), cloud.machines.len()), (None, 1));
}

#[test]
fn a_worker_that_returns_while_its_stop_is_being_stored_is_given_no_work() {
    let mut cloud = Cloud::new(&primaries(1, 1));
    cloud.run(5);
    let (name, _) = cloud.first(Group::Primary);
    cloud.harness.disconnect(cloud.sessions[&name]);
    cloud.machines.clear();
    cloud.harness.store_is_slow = true;
    cloud.run(5);
    assert!(matches!(cloud.harness.uncommitted.front(), Some((Command::Scale(_), _))));
    let session = cloud.harness.register(registration(name.as_str()), Vec::new());
    assert!(matches!(cloud.harness.refusal(session), Some(Refusal::Unavailable(_))));
}
