//! Parts of GPUs, where the simulator cannot reach: open frameworks, old agents and a change of policy.

use super::*;

#[test]
fn an_open_framework_is_offered_only_whole_gpus() {
    let mut cluster = Cluster::new();
    cluster.agent("gpus:3");
    cluster.framework("p", demand("gpus:0.6", 2));
    cluster.fill();
    cluster.open();
    let offer = cluster.only_offer();
    assert_eq!(offer.resources, parse::<Resources>("gpus:1").on_gpus(&[2]));
    assert_eq!(cluster.offers(), []);
}

#[test]
fn an_agent_of_version_1_is_offered_for_whole_gpus_alone() {
    let mut cluster = Cluster::new();
    cluster.agent_from(AgentSpec { version: Version::FIRST, ..agent_spec("old", "gpus:2") });
    let part = cluster.framework("p", demand("gpus:0.5", 1));
    cluster.framework("p", demand("gpus:1", 1));
    cluster.fill();
    assert_eq!(cluster.running(), [0, 1]);
    assert!(cluster.allocator.query().why(part, cluster.now).unwrap().to_string().contains("0.2.0"));
}

#[test]
fn a_change_of_policy_opens_a_device_to_others_and_closes_it_to_all() {
    let mut cluster = Cluster::new();
    cluster.agent("gpus:1");
    let ana = cluster.framework("p", demand("gpus:0.25", 1));
    cluster.fill();
    let bo = FrameworkId(1);
    cluster.framework_from(
        FrameworkSpec { user: parse("bo"), ..framework_spec(bo, "p") },
        demand("gpus:0.25", 1),
    );
    let mut running_under = |gpu_sharing, more| {
        cluster.allocator.set_policy(Policy { gpu_sharing, ..Pools::weighted(Drf, &[]).into_policy() });
        cluster.frameworks[0].demand.tasks = more;
        cluster.allocator.set_level(ana, Level { demand: DEMAND, tasks: more }, cluster.now);
        cluster.fill();
        cluster.running()
    };
    assert_eq!(running_under(GpuSharing::User, 0), [1, 0]);
    assert_eq!(running_under(GpuSharing::All, 0), [1, 1]);
    assert_eq!(running_under(GpuSharing::User, 1), [1, 1]);
    cluster.end_oldest(bo);
    cluster.fill();
    assert_eq!(cluster.running(), [2, 0]);
}

#[test]
fn a_surplus_is_asked_for_although_enough_is_free_in_parts() {
    for (user, part) in [("ana", "gpus:0.5"), ("bo", "gpus:0.25")] {
        let mut cluster = Cluster::new();
        cluster.agent("gpus:2");
        let holder = cluster.hungry("a", "gpus:0.6");
        cluster.fill();
        let spec = FrameworkSpec { user: parse(user), ..framework_spec(FrameworkId(1), "b") };
        cluster.framework_from(spec, demand(part, 9));
        cluster.wait(Duration::from_secs(1));
        assert_eq!(cluster.offers(), []);
        assert!(cluster.surpluses.get(&holder).is_some_and(|surplus| !surplus.is_empty()), "{user}");
    }
}
