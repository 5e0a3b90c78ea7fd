//! Worked examples of weighted and hierarchical DRF.

use std::sync::atomic::{AtomicUsize, Ordering};

use tender_protocol::Quantities;

use super::*;
use crate::policy::{Child, Rank, Turn};

#[test]
fn the_classic_example_ends_at_two_thirds_each() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:9;mem:18GiB");
    cluster.hungry("p", "cpus:1;mem:4GiB");
    cluster.hungry("p", "cpus:3;mem:1GiB");
    cluster.fill();
    assert_eq!(cluster.running(), [3, 2]);
    assert_eq!(cluster.allocator.query().used_on(AgentId(0)).to_string(), "cpus:9;mem:14336");
}

#[test]
fn the_classic_example_goes_by_turns() {
    let mut cluster = Cluster::new();
    // Each agent's port allows it one task, so the agents that are offered spell out the order.
    for _ in 0..5 {
        cluster.agent("cpus:9;mem:18GiB;ports:[1-1]");
    }
    cluster.agent("ports:[1-1000]");
    let a = cluster.hungry("p", "cpus:1;mem:4GiB;ports:1");
    let b = cluster.hungry("p", "cpus:3;mem:1GiB;ports:1");
    assert_eq!(cluster.offers().iter().map(|offer| offer.framework).collect::<Vec<_>>(), [a, b, a, b, a]);
}

#[test]
fn a_weight_of_two_doubles_the_share() {
    let mut cluster = Cluster::weighted(&[("b", 2)]);
    cluster.agent("cpus:45;mem:90GiB");
    cluster.hungry("a", "cpus:1;mem:4GiB");
    cluster.hungry("b", "cpus:3;mem:1GiB");
    cluster.fill();
    assert_eq!(cluster.running(), [9, 12]);
}

#[test]
fn what_one_leaves_goes_to_the_other_in_whole_tasks() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:9;mem:18GiB");
    cluster.framework("p", demand("cpus:1;mem:4GiB", 1));
    cluster.hungry("p", "cpus:3;mem:1GiB");
    cluster.fill();
    assert_eq!(cluster.running(), [1, 2]);
}

fn assert_stays(mut cluster: Cluster, expected: &[usize]) {
    cluster.fill();
    assert_eq!(cluster.running(), expected, "at first");
    for at_once in 1..=3 {
        cluster.turn_over(at_once);
        assert_eq!(cluster.running(), expected, "with tasks ending {at_once} at a time");
    }
}

#[test]
fn a_sibling_that_holds_every_cpu_does_not_starve_one_that_wants_gpus() {
    // With 10.5 CPUs, some are always free, but never enough for a task.
    for total in ["cpus:10;gpus:10", "cpus:10.5;gpus:10"] {
        let mut cluster = Cluster::new();
        cluster.agent(total);
        cluster.hungry("n1", "gpus:1");
        cluster.hungry("n2/n21", "cpus:1");
        cluster.hungry("n2/n22", "gpus:1");
        assert_stays(cluster, &[5, 10, 5]);
    }
}

#[test]
fn nor_do_two_such_siblings() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:10;gpus:10");
    cluster.hungry("n1", "gpus:1");
    cluster.hungry("n2/a", "cpus:1");
    cluster.hungry("n2/b", "cpus:1");
    cluster.hungry("n2/c", "gpus:1");
    cluster.fill();
    cluster.turn_over(1);
    assert_eq!(cluster.running(), [5, 5, 5, 5]);
}

#[test]
fn a_blocked_child_is_not_scaled() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:12;gpus:12");
    for (pool, shape) in
        [("n1", "cpus:1"), ("n2", "cpus:1"), ("n3/n31", "cpus:1"), ("n3/n32", "gpus:1"), ("n4", "gpus:1")]
    {
        cluster.hungry(pool, shape);
    }
    assert_stays(cluster, &[4, 4, 4, 6, 6]);
}

#[test]
fn weights_act_at_every_level() {
    let mut cluster = Cluster::weighted(&[("prod", 3), ("prod/etl", 2)]);
    cluster.agent("cpus:120");
    for pool in ["prod/etl", "prod/reports", "dev"] {
        cluster.hungry(pool, "cpus:1");
    }
    assert_stays(cluster, &[60, 30, 30]);
}

#[test]
fn more_frameworks_do_not_get_a_pool_more() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:24");
    for pool in ["a", "a", "a", "a/sub", "b"] {
        cluster.hungry(pool, "cpus:1");
    }
    assert_stays(cluster, &[2, 2, 2, 6, 12]);
}

#[test]
fn a_sibling_whose_task_fits_nowhere_does_not_get_a_pool_more() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:10");
    cluster.hungry("a", "cpus:11");
    cluster.hungry("a", "cpus:1");
    cluster.hungry("b", "cpus:1");
    assert_stays(cluster, &[0, 5, 5]);
}

#[test]
fn a_latecomer_catches_up_as_tasks_end() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:10");
    let early = cluster.hungry("a", "cpus:1");
    cluster.fill();
    cluster.hungry("b", "cpus:1");
    for ended in 1..=8 {
        cluster.end_oldest(early);
        cluster.fill();
        assert_eq!(cluster.running()[1], ended.min(5));
    }
}

/// Counts how often it is asked.
struct Counted(Arc<AtomicUsize>);

impl Order for Counted {
    fn rank(&self, child: &Child<'_>, cluster: &Quantities) -> Turn {
        self.0.fetch_add(1, Ordering::Relaxed);
        Drf.rank(child, cluster)
    }

    fn evens_shares(&self) -> bool {
        true
    }
}

#[test]
fn a_task_that_ends_ranks_a_few_nodes_again_however_many_wait() {
    let ranked = Arc::new(AtomicUsize::new(0));
    let mut cluster = Cluster::with_pools(Pools::weighted(Counted(ranked.clone()), &[]));
    cluster.agent("cpus:100");
    for pool in 0..100 {
        cluster.hungry(&format!("p{pool}"), "cpus:1");
        cluster.hungry(&format!("p{pool}"), "cpus:1000");
    }
    let mut cycle = || {
        for framework in 0..100 {
            cluster.end_oldest(FrameworkId(2 * framework));
            cluster.fill();
        }
        ranked.swap(0, Ordering::Relaxed)
    };
    cycle();
    let ranked = cycle();
    assert!(ranked <= 100 * 7, "{ranked} nodes were ranked for 100 tasks");
}

#[test]
fn a_module_of_ones_own_decides_the_order_and_cannot_overcommit() {
    struct HeaviestFirst;
    impl Order for HeaviestFirst {
        fn rank(&self, child: &Child<'_>, _: &Quantities) -> Turn {
            Turn::by_rank(Rank::by(u64::MAX - child.weight.milli()))
        }
    }
    let mut cluster = Cluster::with_pools(Pools::weighted(HeaviestFirst, &[("b", 2)]));
    cluster.agent("cpus:10");
    cluster.hungry("a", "cpus:1");
    cluster.framework("b", demand("cpus:1", 8));
    cluster.fill();
    assert_eq!(cluster.running(), [2, 8]);
}
