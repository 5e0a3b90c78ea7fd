//! Who is told to give back what.

use tender_protocol::Gang;

use super::*;

impl Cluster {
    /// As `framework@agent:resources`, or the framework alone when its surplus has ended.
    fn surpluses(&mut self) -> Vec<String> {
        self.fill();
        self.wait(Duration::from_millis(100));
        self.fill();
        let mut lines = Vec::new();
        for (framework, surplus) in std::mem::take(&mut self.surpluses) {
            if surplus.is_empty() {
                lines.push(framework.0.to_string());
            }
            for (agent, amounts) in surplus {
                let amounts: Vec<_> =
                    amounts.iter().map(|(kind, amount)| format!("{kind}:{amount}")).collect();
                lines.push(format!("{}@{}:{}", framework.0, agent.0, amounts.join(";")));
            }
        }
        lines
    }

    fn taken_by_one(weights: &[(&str, u64)], pool: &str, total: &str, shape: &str) -> (Self, FrameworkId) {
        let mut cluster = Cluster::weighted(weights);
        cluster.agent(total);
        let holder = cluster.hungry(pool, shape);
        assert_eq!(cluster.surpluses(), NOBODY);
        (cluster, holder)
    }
}

const NOBODY: [&str; 0] = [];

#[test]
fn a_holder_is_asked_for_whole_tasks_until_the_shares_are_even() {
    let (mut cluster, holder) = Cluster::taken_by_one(&[], "a", "cpus:4;mem:4096", "cpus:1;mem:1024");
    cluster.hungry("b", "cpus:1;mem:128");
    assert_eq!(cluster.surpluses(), ["0@0:cpus:2;mem:2048"]);
    assert_eq!(cluster.surpluses(), NOBODY, "nothing has changed");
    cluster.end_oldest(holder);
    assert_eq!(cluster.surpluses(), ["0@0:cpus:1;mem:1024"]);
    cluster.end_oldest(holder);
    assert_eq!(cluster.surpluses(), ["0"]);
    assert_eq!((cluster.running(), cluster.allocator.next_deadline()), (vec![2, 2], None));
}

#[test]
fn no_more_is_asked_for_than_is_wanted() {
    let (mut cluster, _) = Cluster::taken_by_one(&[], "a", "cpus:8", "cpus:1");
    let small = cluster.framework("a", demand("cpus:1", 1));
    assert_eq!(cluster.surpluses(), ["0@0:cpus:1"]);
    cluster.allocator.remove_framework(small);
    assert_eq!(cluster.surpluses(), ["0"]);
}

#[test]
fn an_odd_task_stays_where_it_is() {
    let (mut cluster, holder) = Cluster::taken_by_one(&[], "a", "cpus:3", "cpus:1");
    cluster.hungry("b", "cpus:1");
    cluster.end_oldest(holder);
    assert_eq!((cluster.surpluses(), cluster.running()), (vec![], vec![2, 1]));
}

#[test]
fn weights_and_pools_decide_the_share() {
    let (mut cluster, _) = Cluster::taken_by_one(&[("b", 3)], "a", "cpus:8", "cpus:1");
    cluster.hungry("b/one", "cpus:1");
    cluster.hungry("b/two", "cpus:1");
    assert_eq!(cluster.surpluses(), ["0@0:cpus:6"]);
}

#[test]
fn the_framework_that_holds_most_gives_first() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:9");
    cluster.framework("a", demand("cpus:1", 3));
    cluster.framework("a", demand("cpus:1", 6));
    cluster.fill();
    cluster.hungry("a", "cpus:1");
    assert_eq!(cluster.surpluses(), ["1@0:cpus:3"]);
}

#[test]
fn only_room_that_the_waiter_could_use_is_asked_for() {
    let (mut cluster, _) = Cluster::taken_by_one(&[], "a", "cpus:4", "cpus:1");
    cluster.agent("cpus:4");
    cluster.fill();
    cluster.hungry("b", "cpus:1;gpus:1");
    cluster.hungry("c", "cpus:5");
    cluster.open();
    let suppressed = cluster.hungry("d", "cpus:1");
    cluster.allocator.set_suppressed(suppressed, true);
    assert_eq!(cluster.surpluses(), NOBODY);
    cluster.framework("e", Demand { constraints: vec![parse("name=a1")], ..demand("cpus:1", 2) });
    assert_eq!(cluster.surpluses(), ["0@1:cpus:2"]);
}

#[test]
fn a_framework_that_declines_is_not_waiting() {
    let (mut cluster, _) = Cluster::taken_by_one(&[], "a", "cpus:4", "cpus:2");
    cluster.agent("cpus:1");
    cluster.hungry("b", "cpus:1");
    let offer = cluster.only_offer();
    cluster.decline(&offer, Filter::For(Duration::from_secs(60)));
    assert_eq!(cluster.surpluses(), NOBODY);
}

impl Cluster {
    fn waiting_gang(&mut self, pool: &str, shape: &str, members: u64) {
        let id = self.framework(pool, demand(shape, 0));
        let gang = Gang {
            demands: vec![(DemandId(1), demand(shape, members))],
            timeout: None,
            topology: Default::default(),
        };
        assert_eq!(self.allocator.declare_gang(id, gang, true, self.now), Ok(None));
    }
}

#[test]
fn a_holder_is_asked_for_all_that_a_gang_still_lacks() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:4");
    let holder = cluster.framework("a", demand("cpus:1", 4));
    cluster.fill();
    cluster.waiting_gang("b", "cpus:1", 2);
    assert_eq!(cluster.surpluses(), ["0@0:cpus:2"]);
    cluster.wait(Duration::from_secs(3));
    cluster.end_oldest(holder);
    assert_eq!(cluster.surpluses(), ["0@0:cpus:1"], "what is held for the gang counts once");
}

#[test]
fn nothing_is_asked_for_a_gang_that_is_larger_than_its_share() {
    let (mut cluster, _) = Cluster::taken_by_one(&[], "a", "cpus:4", "cpus:1");
    cluster.waiting_gang("b", "cpus:1", 3);
    assert_eq!(cluster.surpluses(), NOBODY);
}
