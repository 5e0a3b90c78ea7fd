//! A fault in one place costs no work elsewhere, and gives no wrong result.

use std::fs;

use rustix::process::{Signal, kill_process};

use crate::disk::Disk;
use crate::harness::{Scratch, until};
use crate::http::Http;

#[test]
fn a_damaged_copy_of_a_shipped_file_is_replaced_wherever_it_lies() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.write("data", "amount=1000\n");
    let run = || scratch.ok("tender run --file data -- cat data");
    run();
    for (places, damage) in
        [("a1/cache", "amount=3000\n"), ("a1/cache", ""), ("a1/cache master/files", "amount=3000\n")]
    {
        let copies = scratch.files_with(places, "amount=1000");
        assert_eq!(copies.lines().count(), places.split(' ').count());
        for copy in copies.lines() {
            scratch.write(copy, damage);
        }
        assert_eq!(run(), "amount=1000\n");
    }
}

#[test]
fn an_agent_whose_folder_is_gone_says_so_costs_no_retry_and_returns_by_itself() {
    let (scratch, [_master, agent]) = Scratch::with_cluster();
    let running = scratch.sleepers("running", "");
    until(|| scratch.alive("running"), 1);
    let _healthy = scratch.agent("a2", "");
    fs::remove_dir_all(scratch.path("a1")).unwrap();
    scratch.ok("tender run --count 16 --prefer a1 -- true");
    until(|| scratch.column("agents", "state"), ["faulty", "active"]);
    assert!(scratch.ok("tender agents").contains("is gone"));
    assert!(Http::new(&scratch).send("GET /metrics", "").body.contains("tender_agent_fault{agent=\"a1\""));
    agent.await_log("is gone");

    scratch.ok("tender kill fw-1.1.0");
    running.fails("was killed");
    scratch.ok("tender run --count 2 --gang --cpus 4 -- true");
    fs::remove_dir_all(scratch.path("a1/sandboxes")).unwrap();
    scratch.ok("tender run --count 2 --gang --cpus 4 -- true");
}

#[test]
fn work_leaves_a_frozen_keeper_and_does_not_start_there_when_it_thaws() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let [keeper] = scratch.keepers().try_into().unwrap();
    let _healthy = scratch.agent("a2", "");
    kill_process(keeper, Signal::STOP).unwrap();
    scratch.spawn(scratch.script("--prefer a1", "echo $$ >> $S/ran")).succeeds();
    assert!(scratch.column("agents", "fault")[0].contains("keeper"));
    kill_process(keeper, Signal::CONT).unwrap();
    scratch.ok("tender run --count 2 --gang --cpus 4 -- true");
    assert_eq!(scratch.numbers("ran").len(), 1);
}

#[test]
fn a_retry_goes_to_another_agent() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _other = scratch.agent("a2", "");
    scratch.spawn(scratch.script("--retries 1 --prefer a1", "case $PWD in */a1/*) exit 1; esac")).succeeds();
}

#[test]
fn an_agent_that_cannot_start_a_program_costs_a_job_or_a_gang_no_retry() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _unable = scratch.agent("a2", "--env PATH=/nowhere");
    for flags in ["", "--gang"] {
        scratch.ok(&format!("tender run --count 3 --prefer a2 {flags} -- true"));
    }
}

#[test]
fn the_death_of_a_drivers_keeper_spares_its_tasks_elsewhere() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(""), scratch.agent("small", "--resources cpus:0.5;mem:512")];
    let [keeper] = scratch.keepers().try_into().unwrap();
    let id =
        scratch.detach("--count 2", "echo $$ >> $S/ran; echo ok; until test -e $S/go; do sleep 0.05; done");
    let first = scratch.driver();
    let _large = scratch.agent("large", "");
    until(|| scratch.alive("ran"), 2);
    kill_process(keeper, Signal::KILL).unwrap();
    until(|| scratch.driver()["id"] != first["id"], true);
    scratch.write("go", "");
    scratch.ok(&format!("tender wait {id}"));
    assert_eq!(scratch.numbers("ran").len(), 2);
}

#[test]
fn a_copy_of_a_live_agents_folder_is_turned_away() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _job = scratch.sleepers("job", "--count 2");
    until(|| scratch.alive("job"), 2);
    scratch.shell("cp -a a1 copy");
    scratch.fails("tender-agent --dir copy --name copy --access master/agent-access.toml", "copy");
    assert_eq!((scratch.column("agents", "name"), scratch.tasks(false).len()), (vec!["a1".to_owned()], 2));
    assert_eq!(scratch.alive("job"), 2);
}

#[test]
fn an_agent_with_an_empty_journal_starts() {
    let (scratch, [_master, agent]) = Scratch::with_cluster();
    drop(agent);
    scratch.write("a1/journal", "");
    let _agent = scratch.agent("a1", "");
    scratch.ok("tender run -- true");
}

#[test]
fn a_master_whose_folder_is_gone_confirms_no_change() {
    let scratch = Scratch::new();
    let mut master = scratch.master("");
    fs::copy(scratch.path("master/access.toml"), scratch.path("copy.toml")).unwrap();
    fs::remove_dir_all(scratch.path("master")).unwrap();
    let change = scratch.start("tender --access copy.toml token create --viewer");
    assert_ne!(master.exit_code(), 0);
    assert!(master.stderr().contains("removed or replaced") && change.stdout().is_empty());
}

#[test]
fn a_job_whose_volume_is_destroyed_fails() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.ok("tender volume create db --agent a1 --size 10");
    let job = scratch.start("tender run --cpus 5 --volume db -- true");
    job.await_log("waiting");
    scratch.ok("tender volume destroy db");
    job.fails("vol-1");
}

#[test]
#[ignore = "needs root"]
fn output_that_a_full_disk_has_dropped_fails_its_readers_and_the_agent_recovers() {
    let scratch = Scratch::new();
    let disk = Disk::mount(&scratch, "a1", "8m");
    let _daemons = [scratch.master(""), scratch.agent("a1", "")];
    let job = scratch
        .spawn(scratch.script("", "touch $S/up; until test -e $S/go; do sleep 0.05; done; echo result"));
    until(|| scratch.path("up").exists(), true);
    disk.fill();
    scratch.write("go", "");
    job.fails("7 B");
    scratch.fails("tender logs fw-1.1.0", "7 B of the stdout are missing");

    until(|| scratch.column("agents", "state"), ["faulty"]);
    let next = scratch.start("tender run -- echo hi");
    next.await_log("can start one at present; on a1");
    disk.clear();
    assert_eq!(next.succeeds(), "hi\n");
}

#[test]
#[ignore = "needs root"]
fn a_task_that_fills_its_agents_disk_is_stopped_and_its_neighbour_is_not() {
    let scratch = Scratch::new();
    let _disk = Disk::mount(&scratch, "a1", "16m");
    let _daemons = [scratch.master(""), scratch.agent("a1", "")];
    let _neighbour = scratch.sleepers("neighbour", "");
    until(|| scratch.alive("neighbour"), 1);
    scratch
        .spawn(scratch.script("--quiet", "cat /dev/zero > big; exec sleep 600"))
        .fails("filling its agent's disk");
    assert_eq!((scratch.ok("tender run -- echo hi"), scratch.alive("neighbour")), ("hi\n".into(), 1));
}

#[test]
#[ignore = "needs root"]
fn an_upload_that_would_fill_the_masters_disk_is_refused() {
    let scratch = Scratch::new();
    let _disk = Disk::mount(&scratch, "master", "16m");
    let master = scratch.master("");
    let _agent = scratch.agent("a1", "");
    scratch.shell("mkdir data; for name in $(seq 20); do head -c 1M /dev/urandom > data/$name; done");
    scratch.fails("tender run --file data -- true", "disk");
    drop(master);
    let _master = scratch.master("");
    scratch.ok("tender run --file data/1 -- true");
}
