//! Several masters: joining, leaving, losing the leader or the majority, and backups.

use rustix::process::Signal;
use tender_net::{Dialled, quic};
use tender_protocol::Refusal;
use tender_protocol::messages::{Hello, PeerKind, VERSIONS};

use crate::harness::{Scratch, until};
use crate::several::Masters;

#[test]
fn a_job_rides_out_the_death_of_each_leader_and_runs_each_task_once() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 1, "");
    // They learn of the others only while they run.
    let _agent = scratch.agent("a1", "");
    scratch.write("data", "x\n");
    let script = "echo $TENDER_TASK_INDEX >> $S/ran; until [ $TENDER_TASK_INDEX -lt $(cat $S/gate) ]; do sleep 0.02; done 2> /dev/null; cat data";
    scratch.write("gate", "0");
    let job = scratch.spawn(scratch.script("--count 150 --file data", script));
    until(|| scratch.numbers("ran").len(), 4);
    for number in 1..3 {
        masters.join(number, "");
    }
    for file in ["master/access.toml", "m1/agent-access.toml", "m2/access.toml"] {
        until(|| masters.listed_in(file), [0, 1, 2].map(|number| masters.address(number)));
    }

    for gate in [50, 100, 150] {
        scratch.write("gate", gate.to_string());
        until(|| scratch.numbers("ran").len() >= gate - 30, true);
        masters.replace_leader("");
    }
    assert_eq!(job.succeeds(), "x\n".repeat(150));
    assert_eq!(scratch.numbers("ran"), (0..150).collect::<Vec<_>>());
}

#[test]
fn a_detached_jobs_files_reach_every_master_and_outlive_the_one_that_took_them() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    scratch.write("words", "hello\n");
    let id = scratch.detach("--file words", "cat words");
    let first = masters.leader();
    masters.kill(first);
    let files =
        |number| scratch.shell(&format!("ls {}/files/* || true", Masters::dir(number))).lines().count();
    assert!((0..3).filter(|&number| files(number) == 3).count() >= 2);

    let access = format!("{}/access.toml", Masters::dir((first + 1) % 3));
    masters.start(3, &format!("--join {access}"));
    until(|| (0..4).map(files).collect::<Vec<_>>(), [3; 4]);
    let _agent = scratch.agent("a1", "");
    assert_eq!(scratch.ok(&format!("tender logs -f {id}")), "hello\n");
}

#[test]
fn a_master_that_is_removed_leaves_its_kept_files_to_the_others() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 1, "");
    let id = scratch.detach("", "echo hello");
    masters.join(1, "");
    masters.remove(0);
    std::fs::copy(scratch.path("m1/agent-access.toml"), scratch.path("master/agent-access.toml")).unwrap();
    let _agent = scratch.agent("a1", "");
    assert_eq!(scratch.ok(&format!("tender --access m1/access.toml logs -f {id}")), "hello\n");
}

#[test]
fn a_leader_that_was_frozen_gives_way_when_it_wakes() {
    let scratch = Scratch::new();
    let masters = Masters::new(&scratch, 3, "");
    let _agent = scratch.agent("a1", "");
    let _job = scratch.sleepers("job", "--count 2");
    until(|| scratch.alive("job"), 2);
    let leader = &masters.running[&masters.leader()];
    leader.signal(Signal::STOP);
    scratch.ok("tender run -- true");
    leader.signal(Signal::CONT);
    leader.await_log("no longer leading");
    masters.await_states(&["follower", "follower", "leader"]);
    until(|| scratch.column("tasks", "state"), ["running", "running"]);
    assert_eq!((scratch.alive("job"), scratch.numbers("job").len()), (2, 2));
}

#[test]
fn with_no_majority_tasks_run_on_and_commands_say_why_they_fail() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    let _agent = scratch.agent("a1", "");
    let job = scratch
        .spawn(scratch.script("", "echo $$ > $S/job; until [ -e $S/go ]; do sleep 0.02; done; echo end"));
    until(|| scratch.alive("job"), 1);
    let leader = masters.leader();
    let followers = [(leader + 1) % 3, (leader + 2) % 3];
    for &follower in &followers {
        masters.kill(follower);
    }
    masters.running[&leader].await_log("no longer leading");
    scratch.fails("tender agents", &format!("{}: up, but not the leader", masters.address(leader)));
    assert_eq!(scratch.alive("job"), 1);

    scratch.write("go", "");
    masters.start(followers[0], "");
    assert_eq!(job.succeeds(), "end\n");
}

#[test]
fn the_policy_follows_the_last_edit_on_any_master_and_no_election_changes_it() {
    let scratch = Scratch::new();
    let await_policy = |text: &str| until(|| scratch.ok("tender policy show").contains(text), true);
    scratch.write("first.toml", "[pools.first]");
    scratch.write("second.toml", "[pools.stale]");
    let mut masters = Masters::new(&scratch, 2, "--policy first.toml");
    masters.join(2, "--policy second.toml");
    masters.running[&2].await_log("is not the cluster's policy");
    await_policy("first");
    scratch.write("second.toml", "[pools.second]");
    await_policy("second");

    scratch.write("applied.toml", "[pools.applied]");
    scratch.ok("tender policy apply applied.toml");
    // A file that goes and comes back has not been edited.
    std::fs::remove_file(scratch.path("first.toml")).unwrap();
    masters.running[&0].await_log("the old policy stays in force");
    scratch.write("first.toml", "[pools.first]");
    masters.kill(0);
    masters.await_states(&["follower", "leader", "unreachable"]);
    masters.start(0, "--policy first.toml");
    masters.running[&0].await_log("ready; ");
    assert_eq!(scratch.column("pools", "name"), ["applied"]);
}

#[test]
fn every_master_can_be_replaced_under_an_agent_and_a_client_with_the_first_ones_file() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 1, "");
    scratch.write("old.toml", scratch.read("master/access.toml"));
    scratch.write("old-agent.toml", scratch.read("master/agent-access.toml"));
    let start_agent = || scratch.start("tender-agent --dir a1 --access old-agent.toml");
    let agent = start_agent();
    scratch.fails(&format!("tender masters remove {}", masters.address(0)), "is the only master");
    scratch.fails("tender masters remove nowhere:1", "there is no master nowhere:1");
    for number in 1..3 {
        masters.join(number, "");
    }
    until(|| scratch.read("a1/masters.toml").contains(&masters.address(2)), true);

    scratch.ok(&format!("tender --access old.toml masters remove {}", masters.address(0)));
    masters.running.remove(&0).unwrap().fails("has been removed");
    scratch.fails(&masters.command(0, "--join m1/access.toml"), "has been removed");
    until(|| masters.listed_in("m2/access.toml"), [1, 2].map(|number| masters.address(number)));
    drop(agent);
    let _agent = start_agent();
    scratch.ok("tender --access old.toml run -- true");
}

#[test]
fn a_dead_master_is_removed_or_replaced_and_a_live_one_can_move() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    masters.kill(2);
    masters.await_states(&["follower", "leader", "unreachable"]);
    scratch.fails(&format!("tender masters remove {}", masters.address(1)), "too few of the masters");

    // Large enough to be cut from the log, so that the new master needs the snapshot.
    scratch.write("large.toml", format!("[pools.large]\n#{}", "x".repeat(1 << 20)));
    scratch.ok("tender policy apply large.toml");
    for _ in 0..40 {
        scratch.ok("tender token create --viewer");
    }
    scratch.ok("tender policy apply large.toml");
    scratch.ok("tender policy apply large.toml");
    std::fs::remove_dir_all(scratch.path("m2")).unwrap();
    masters.join(2, "");
    masters.await_states(&["follower", "follower", "leader"]);

    masters.kill(1);
    let moved = scratch.start(&format!("tender-master --dir m1 --listen {}", masters.address(5)));
    moved.await_log("ready; ");
    masters.kill(0);
    scratch.ok(&format!("tender --access m2/access.toml masters remove {}", masters.address(0)));
    until(|| masters.listed_in("m1/access.toml"), [2, 5].map(|number| masters.address(number)));
    assert!(scratch.ok("tender --access m1/access.toml pools").contains("large"));
}

#[test]
fn a_master_can_move_even_if_agreeing_on_that_takes_its_own_vote() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 2, "");
    masters.kill(1);
    let _unanswered = scratch.start("tender token create --viewer");
    masters.running[&0].await_log("no longer leading");
    let _moved = scratch.start(&format!("tender-master --dir m1 --listen {}", masters.address(5)));
    until(|| masters.listed_in("master/access.toml"), [0, 5].map(|number| masters.address(number)));
}

#[test]
fn a_newly_advertised_address_counts_only_if_it_works() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    masters.kill(1);
    masters.start(1, &format!("--advertise {}", masters.address(7)));
    masters.running[&1].await_log(&format!("reach this one at {}", masters.address(7)));
    assert_eq!(scratch.column("masters", "address"), [0, 1, 2].map(|number| masters.address(number)));

    masters.kill(1);
    let respelt = masters.address(1).replace(':', ":0");
    masters.start(1, &format!("--advertise {respelt}"));
    until(|| masters.listed_in("master/access.toml").contains(&respelt), true);
}

#[test]
fn a_join_that_cannot_work_says_why_and_leaves_the_cluster_as_it_was() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 1, "");
    scratch.fails(&masters.command(1, "--join master/agent-access.toml"), "this agent token cannot");
    scratch.write("ana.toml", scratch.ok("tender token create --user ana"));
    scratch.fails(&masters.command(1, "--join ana.toml"), "this user token cannot add");
    scratch.fails("tender --access ana.toml backup copy", "this user token cannot");
    let astray = format!("--join master/access.toml --advertise {}", masters.address(7));
    scratch.fails(&masters.command(1, &astray), "cannot reach the new master");
    scratch.fails(&masters.command(1, ""), "give --join");
    assert_eq!(scratch.column("masters", "state"), ["leader"]);
    masters.join(1, "");

    masters.start(2, "");
    masters.running[&2].await_log("ready; ");
    masters.kill(2);
    scratch.fails(&masters.command(2, "--join master/access.toml"), "belongs to another cluster");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_does_not_make_a_peer_a_master() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let access = scratch.access("access.toml");
    let dialled = Dialled::to(&scratch.address, quic::client_config(&access).unwrap()).await.unwrap();
    let hello = Hello {
        versions: VERSIONS,
        token: access.token().clone(),
        kind: PeerKind::Master,
        term: Default::default(),
    };
    let _stream = dialled.open(&hello).await.unwrap();
    assert!(matches!(quic::refusal(&dialled.connection().closed().await), Some(Refusal::Forbidden(_))));
}

#[test]
fn a_restored_cluster_keeps_what_the_backup_knew_and_ends_what_came_after() {
    let (scratch, [master, _agent]) = Scratch::with_cluster();
    let _before = scratch.sleepers("before", "");
    scratch.write("ana.toml", scratch.ok("tender token create --viewer"));
    scratch.ok("tender backup saved");
    scratch.ok("tender backup saved");
    scratch.fails("tender backup ana.toml", "is not a backup");
    // The agent and the schedulers see a later term than the backup has.
    drop(master);
    let master = scratch.master("");
    let after = scratch.sleepers("after", "");
    until(|| (scratch.alive("before"), scratch.alive("after")), (1, 1));
    drop(master);

    scratch.fails("tender-master --dir master --restore saved", "a master's directory already");
    scratch.fails("tender-master --dir new --restore ana.toml", "not from `tender backup`");
    std::fs::remove_dir_all(scratch.path("master")).unwrap();
    scratch.ok("tender-master --dir master --restore saved");
    let _master = scratch.master("");
    after.fails("has ended");
    until(|| (scratch.alive("before"), scratch.alive("after")), (1, 0));
    until(|| scratch.column("frameworks", "state"), ["active"]);
    assert!(scratch.ok("tender --access ana.toml masters").contains(&scratch.address));
    scratch.ok("tender run -- true");
    assert_eq!(scratch.column("frameworks --all", "id"), ["fw-1", "fw-1000002"]);
}

#[test]
fn the_folder_of_a_master_that_has_lost_its_majority_for_good_makes_a_new_cluster() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    let _agent = scratch.agent("a1", "");
    let _job = scratch.sleepers("job", "");
    until(|| scratch.alive("job"), 1);
    let leader = masters.leader();
    let restore = format!("tender-master --dir new --restore {}", Masters::dir(leader));
    scratch.fails(&restore, "is in use");
    masters.running.clear();
    scratch.ok(&restore);
    let _master = scratch.start(&format!("tender-master --dir new --listen {}", masters.address(1)));
    until(|| scratch.column("tasks", "state"), ["running"]);
    until(|| scratch.column("masters", "address"), [masters.address(1)]);
}
