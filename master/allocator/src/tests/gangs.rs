//! Gangs of unlike members.

use fastrand::Rng;
use tender_protocol::{Gang, Topology};

use super::*;

/// Whether the tasks, each of some CPUs and some memory, fit the rooms in any way at all.
fn fit(tasks: &[[u64; 2]], rooms: &[[u64; 2]], one_per_agent: bool) -> bool {
    let Some(([cpus, mem], rest)) = tasks.split_first() else { return true };
    (0..rooms.len()).filter(|&index| rooms[index][0] >= *cpus && rooms[index][1] >= *mem).any(|index| {
        let mut rooms = rooms.to_vec();
        rooms[index] = if one_per_agent { [0; 2] } else { [rooms[index][0] - cpus, rooms[index][1] - mem] };
        fit(rest, &rooms, one_per_agent)
    })
}

impl Cluster {
    fn gang(&mut self, kinds: &[(String, u64)], topology: Topology) -> FrameworkId {
        let id = self.framework("p", demand("cpus:1", 0));
        let demands =
            (1..).map(DemandId).zip(kinds.iter().map(|(shape, count)| demand(shape, *count))).collect();
        let gang = Gang { demands, timeout: None, topology };
        assert_eq!(self.allocator.declare_gang(id, gang, true, self.now), Ok(None));
        id
    }
}

#[test]
fn a_small_gang_is_placed_just_if_some_way_exists() {
    let text = |[cpus, mem]: [u64; 2]| format!("cpus:{cpus};mem:{mem}");
    let mut fitting = 0;
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let rooms = Vec::from_iter((0..rng.u8(2..6)).map(|_| [rng.u64(4..11), rng.u64(4..11)]));
        let kinds =
            Vec::from_iter((0..rng.u8(2..5)).map(|_| ([rng.u64(1..7), rng.u64(1..7)], rng.u64(1..3))));
        let tasks = Vec::from_iter(kinds.iter().flat_map(|&(shape, count)| vec![shape; count as usize]));
        let one_per_agent = rng.u8(..4) == 0;

        let mut cluster = Cluster::new();
        for &room in &rooms {
            cluster.agent(&text(room));
        }
        let kinds = Vec::from_iter(kinds.iter().map(|&(shape, count)| (text(shape), count)));
        let id = cluster.gang(&kinds, Topology { same: None, one_per_agent });
        let (expected, why) =
            (fit(&tasks, &rooms, one_per_agent), cluster.allocator.query().why(id, Time(0)).unwrap());
        assert_eq!([!cluster.offers().is_empty(), !why.needs_another_agent()], [expected; 2], "seed {seed}");
        fitting += usize::from(expected);
    }
    assert!((150..450).contains(&fitting), "{fitting} gangs fit");
}

#[test]
fn unlike_parts_of_gpus_are_arranged_in_the_offer_and_again_in_its_answer() {
    let mut cluster = Cluster::new();
    let agent = cluster.agent("gpus:2");
    let id = cluster.gang(&[("gpus:0.4".into(), 2), ("gpus:0.3".into(), 4)], Topology::ANY);
    let offers = Vec::from_iter(cluster.offers().iter().map(|offer| offer.id));
    let requests = ["0.3", "0.3", "0.3", "0.3", "0.4", "0.4"]
        .map(|amount| parse::<Resources>(&format!("gpus:{amount}")));
    let grants =
        cluster.allocator.accept_gang((id, DemandId(1)), &offers, requests.iter().map(|it| (agent, it)));
    let devices =
        Vec::from_iter(grants.unwrap().unwrap().iter().flat_map(Resources::gpus).map(|(number, _)| number));
    assert_eq!(devices, [0, 0, 1, 1, 0, 1]);
}

#[test]
fn a_gang_that_has_looked_at_many_agents_in_vain_rests_and_then_finds_what_came_free() {
    let mut cluster = Cluster::new();
    let mut add = |number: u64| {
        let attributes = parse(&format!("rack:{}", number % 400));
        cluster.agent_from(AgentSpec { attributes, ..agent_spec(&format!("a{number}"), "cpus:1") })
    };
    for number in 0..=400 {
        add(number);
    }
    let other = cluster.framework("p", Demand { constraints: vec![parse("rack=0")], ..demand("cpus:1", 1) });
    cluster.fill();
    cluster.gang(&[("cpus:1".into(), 2)], Topology { same: Some(parse("rack")), one_per_agent: false });
    assert_eq!(cluster.offers(), []);
    cluster.end_oldest(other);
    assert_eq!(cluster.allocator.allocate(cluster.now), []);
    cluster.wait(Duration::from_millis(10));
    assert_eq!(cluster.offers().len(), 2);
}
