//! Gangs, through `tender run` and the SDK.

use tender_local::LocalCluster;
use tender_sdk::{Event, Gang, Task};

use crate::harness::{Scratch, until};
use crate::sdk::{Driven, demand, shell};

#[test]
fn members_wait_for_each_other_and_are_told_their_peers() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(""), scratch.agent("a1", "--advertise one.test")];
    let job =
        scratch.spawn(scratch.script("--name gang --gang --count 2 --cpus 3", "echo $TENDER_GANG_HOSTS"));
    until(|| scratch.column("frameworks", "pending"), ["2"]);
    assert!(scratch.ok("tender why gang").contains("room for only 1 of the gang's 2 members"));
    assert!(scratch.listing("tasks").is_empty());
    let _second = scratch.agent("a2", "--advertise two.test");
    assert_eq!(job.succeeds(), "one.test,two.test\n".repeat(2));
}

#[test]
fn a_gang_runs_again_or_fails_as_a_whole() {
    let (scratch, _daemons) = Scratch::with_cluster();
    // The first member fails once the other has begun as often as it has.
    let script = "echo $$ >> $S/m$TENDER_TASK_INDEX; [ $TENDER_TASK_INDEX = 0 ] || exec sleep 600
        until [ $(cat $S/m1 | wc -l) = $(wc -l < $S/m0) ]; do sleep 0.05; done; exit 7";
    scratch.spawn(scratch.script("--gang --count 2 --retries 1", script)).fails("the gang failed");
    assert_eq!(["m0", "m1"].map(|name| (scratch.numbers(name).len(), scratch.alive(name))), [(2, 0); 2]);
}

#[test]
fn a_gang_is_refused_over_a_maximum_and_gives_up_or_breaks_up_at_its_timeout() {
    let scratch = Scratch::new();
    scratch.write("policy.toml", "pools.small.max = 'cpus:3'");
    let _daemons = [scratch.master("--policy policy.toml"), scratch.agent("a1", "")];
    scratch.fails("tender run --gang --count 4 --pool small -- true", "maximum");
    scratch.fails("tender run --gang --count 5 --gang-timeout 200ms -- true", "200ms");
    assert_eq!(
        scratch.ok("tender run --gang --count 5 --soft-gang-timeout 200ms -- echo x"),
        "x\n".repeat(5)
    );
}

#[tokio::test]
async fn members_of_different_shapes_are_offered_together() {
    let cluster = LocalCluster::builder().agents(2).resources("cpus:4;mem:64").start().await.unwrap();
    let mut driven = Driven::connect(cluster.access()).await;
    driven.scheduler.declare_gang(Gang::new(demand(2, "cpus:1")).and(demand(2, "cpus:3"))).unwrap();
    let Event::GangOffer(offer) = driven.event(|event| matches!(event, Event::GangOffer(_))).await else {
        unreachable!()
    };
    let shapes: Vec<_> = offer.members().iter().map(|member| member.resources().to_string()).collect();
    assert_eq!(shapes, ["cpus:1", "cpus:1", "cpus:3", "cpus:3"]);
    for task in offer.accept(|_, _| Task::command(shell("true"))) {
        assert_eq!(driven.fate(task).await, "finished: exit code 0");
    }
}

#[tokio::test]
async fn local_clusters_send_their_gangs_to_different_ports() {
    let scratch = Scratch::new();
    let start = |dir| LocalCluster::builder().dir(scratch.path(dir)).start();
    let port = |cluster: &LocalCluster| {
        let mut job = scratch.script("--gang --count 1", "echo $MASTER_PORT");
        job.env("TENDER_ACCESS", cluster.access_file());
        scratch.spawn(job).succeeds()
    };
    // The first remembers a range, which the second is free to take meanwhile.
    drop(start("first").await.unwrap());
    let (second, first) = (start("second").await.unwrap(), start("first").await.unwrap());
    assert_ne!(port(&first), port(&second));
}

#[test]
fn the_submitters_own_rank_is_not_passed_on_unless_it_is_named() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut job = scratch.script("--here --gang --count 2 --env RANK", "echo $RANK $WORLD_SIZE");
    job.envs([("RANK", "7"), ("WORLD_SIZE", "1")]);
    assert_eq!(scratch.spawn(job).succeeds(), "7 2\n".repeat(2));
}

#[test]
fn a_gang_stays_in_one_rack_with_an_agent_for_each_member() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let _agents = [("a1", "r1"), ("a2", "r2"), ("a3", "r2")].map(|(name, rack)| {
        scratch
            .agent(name, &format!("--resources cpus:4;mem:4096 --attributes rack:{rack} --env NODE={name}"))
    });
    let agents = |flags: &str| {
        let seen = scratch.ok(&format!("tender run --gang --count 2 {flags} -- printenv NODE"));
        let mut agents = Vec::from_iter(seen.lines().map(String::from));
        agents.sort();
        agents
    };
    assert_eq!([agents("--same rack"), agents("--same rack --one-per-agent")], [["a1", "a1"], ["a2", "a3"]]);
    scratch.fails("tender run --gang --same rack=r1 -- true", "give only the attribute's name");
    scratch.fails("tender run --one-per-agent -- true", "--gang");
}
