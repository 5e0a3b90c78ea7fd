//! Reservations, volumes and drains.

use tender_protocol::{VolumeId, Waiting};

use super::*;
use crate::Availability;

const VOLUME: VolumeId = VolumeId(1);

fn reserved(pool: &str, resources: &str) -> Reservations {
    let mut reservations = Reservations::default();
    reservations.add(parse(pool), parse(resources));
    reservations
}

impl Cluster {
    fn reserving_agent(&mut self, total: &str, reservations: Reservations) -> AgentId {
        self.agent_from(AgentSpec { reservations, ..agent_spec(&format!("a{}", self.agents), total) })
    }

    fn why(&mut self, id: FrameworkId) -> Option<Waiting> {
        self.allocator.query().why(id, self.now)
    }
}

#[test]
fn only_a_pool_and_those_below_it_get_its_reservation_and_they_use_it_first() {
    let mut cluster = Cluster::new();
    cluster.agent("cpus:2;mem:100");
    let reserving = cluster.reserving_agent("cpus:6;mem:100", reserved("prod", "cpus:4"));
    cluster.framework("prod/etl", demand("cpus:1;mem:1", 3));
    cluster.fill();
    assert_eq!(cluster.tasks_by_agent(), [(reserving, 3)].into());

    let other = cluster.hungry("production", "cpus:1;mem:1");
    cluster.fill();
    assert_eq!(cluster.why(other), Some(Waiting::Reserved(parse("a1"))));
    cluster.hungry("prod", "cpus:1;mem:1");
    cluster.fill();
    assert_eq!(cluster.running(), [3, 4, 1]);
}

#[test]
fn others_never_get_a_reserved_port() {
    let mut cluster = Cluster::new();
    cluster.reserving_agent("cpus:4;ports:[80-82]", reserved("web", "ports:[80-81]"));
    cluster.hungry("other", "cpus:1;ports:1");
    assert_eq!(cluster.only_offer().resources, parse("cpus:1;ports:[82-82]"));
}

#[test]
fn a_reservation_on_a_busy_agent_fills_as_tasks_end_and_its_release_frees_the_room() {
    let mut cluster = Cluster::new();
    let (agent, batch) = (cluster.agent("cpus:4"), cluster.hungry("batch", "cpus:1"));
    cluster.fill();
    cluster.allocator.set_reservations(agent, reserved("prod", "cpus:2"), None);
    for running in [3, 2, 2] {
        cluster.end_oldest(batch);
        cluster.fill();
        assert_eq!(cluster.running(), [running]);
    }
    cluster.allocator.set_reservations(agent, Reservations::default(), None);
    cluster.fill();
    assert_eq!(cluster.running(), [4]);
}

#[test]
fn a_framework_that_waits_gains_a_reservation_that_is_made_for_its_pool_or_that_it_is_moved_to() {
    let mut cluster = Cluster::new();
    let agent = cluster.reserving_agent("cpus:4", reserved("c", "cpus:4"));
    let [_, moved] = ["a", "b"].map(|pool| cluster.framework(pool, demand("cpus:1", 2)));
    cluster.fill();
    cluster.allocator.set_reservations(agent, reserved("a", "cpus:4"), None);
    cluster.fill();
    assert_eq!(cluster.running(), [2, 0]);
    cluster.allocator.set_framework(moved, framework_spec(moved, "a/b"));
    cluster.fill();
    assert_eq!(cluster.running(), [2, 2]);
}

#[test]
fn a_volume_goes_to_one_task_of_its_pool_at_a_time() {
    let (mut cluster, mut reservations) = (Cluster::new(), Reservations::default());
    reservations.add_volume(VOLUME, parse("open"), Amount::whole(30));
    cluster.agent("cpus:4");
    let agent = cluster.reserving_agent("cpus:4;disk:100", reservations);
    let with_volume = Demand { shape: parse::<Resources>("cpus:1").with_volume(VOLUME), ..demand("", 2) };
    let [own, foreign] = ["open/db", "other"].map(|pool| cluster.framework(pool, with_volume.clone()));
    cluster.fill();
    assert_eq!(cluster.tasks_by_agent(), [(agent, 1)].into());
    assert_eq!(
        [own, foreign].map(|id| cluster.why(id)),
        [Waiting::VolumeInUse(VOLUME), Waiting::VolumeMissing(VOLUME)].map(Some)
    );

    cluster.allocator.withdraw(own, DEMAND);
    cluster.end_oldest(own);
    cluster.open();
    let offered: Vec<_> = cluster.offers().iter().map(|offer| offer.resources.to_string()).collect();
    assert_eq!(offered, ["cpus:4", "cpus:4;disk:70;volumes:{vol-1}"]);
}

#[test]
fn nobody_is_asked_to_give_back_what_would_only_return_to_their_reservation() {
    let mut cluster = Cluster::new();
    let agent = cluster.reserving_agent("cpus:8", reserved("a", "cpus:7"));
    let holder = cluster.hungry("a", "cpus:1");
    cluster.fill();
    cluster.hungry("b", "cpus:1");
    cluster.wait(Duration::from_secs(1));
    cluster.fill();
    assert_eq!(
        cluster.surpluses[&holder],
        [(agent, parse::<Resources>("cpus:1").quantities().clone())].into()
    );
}

#[test]
fn a_drained_agent_gets_no_offers_and_leaves_the_total_once_it_is_idle() {
    let mut cluster = Cluster::new();
    let (agent, job) = (cluster.agent("cpus:1"), cluster.hungry("a", "cpus:1"));
    cluster.fill();
    cluster
        .allocator
        .set_availability(agent, Availability { is_connected: true, is_draining: true, fault: None });
    assert_eq!(cluster.allocator.query().total().to_string(), "cpus:1");
    cluster.end_oldest(job);
    assert_eq!((cluster.offers(), cluster.allocator.query().total().is_empty()), (vec![], true));
    assert_eq!(cluster.why(job), Some(Waiting::Draining(parse("a0"))));
    cluster.allocator.set_availability(agent, Availability { is_connected: true, ..Availability::default() });
    assert_eq!(cluster.only_offer().agent, agent);
}

#[test]
fn a_new_reservation_takes_nothing_from_an_older_one() {
    let (mut cluster, mut both) = (Cluster::new(), reserved("prod", "cpus:4"));
    let agent = cluster.reserving_agent("cpus:8", both.clone());
    cluster.framework("service", demand("cpus:4", 1));
    cluster.fill();
    both.add(parse("late"), parse("cpus:4"));
    cluster.allocator.set_reservations(agent, both, None);
    for pool in ["late", "prod"] {
        cluster.hungry(pool, "cpus:1");
    }
    cluster.fill();
    assert_eq!(cluster.running(), [1, 0, 4]);
}

#[test]
fn a_new_volume_gets_past_an_open_frameworks_filter_and_another_port_does_not() {
    let mut cluster = Cluster::new();
    let agent = cluster.reserving_agent("cpus:4;disk:9;ports:[1-2]", reserved("web", "ports:[1-1]"));
    cluster.open();
    let offer = cluster.only_offer();
    cluster.decline(&offer, Filter::For(Duration::from_secs(60)));
    let mut reservations = reserved("web", "ports:[2-2]");
    cluster.allocator.set_reservations(agent, reservations.clone(), None);
    assert_eq!(cluster.offers(), []);
    reservations.add_volume(VOLUME, parse("open"), Amount::whole(1));
    cluster.allocator.set_reservations(agent, reservations, None);
    assert!(cluster.only_offer().resources.volumes().contains(&VOLUME));
}
