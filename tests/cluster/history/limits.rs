//! Where there is no room for the records of tasks, their totals are kept.

use serde_json::json;

use super::counts;
use crate::disk::Disk;
use crate::harness::{Scratch, until};
use crate::http::Http;
use crate::http::metrics::scrape;

impl Scratch {
    /// Waits until the ends that the leader has heard of are in its history's file. Listings show them before that.
    fn await_history(&self) {
        until(|| scrape(&Http::new(self))["tender_history_unstored_bytes"], 0.0);
        // A reader has the queued batches written first.
        self.listing("tasks --all");
    }
}

#[test]
fn beyond_its_size_the_history_drops_the_records_of_whoever_has_the_most() {
    const FLOOD: u64 = 2000;
    let scratch = Scratch::new();
    let master = scratch.master("--history-size 16KiB");
    let swarm = scratch.swarm("1 cpus:256;mem:64GiB");
    scratch.ok("tender run --user modest --count 3 --quiet -- true");
    scratch.ok(&format!("tender run --user greedy --count {FLOOD} --quiet -- true"));
    scratch.await_history();
    drop((master, swarm));
    let _master = scratch.master("--history-size 16KiB");

    let [modest, greedy] =
        ["modest", "greedy"].map(|user| scratch.listing(&format!("tasks --all --user {user}")).len() as u64);
    assert!(modest == 3 && (1..FLOOD / 2).contains(&greedy), "{modest} and {greedy} are listed");
    let frameworks = scratch.columns("frameworks --all", &["finished", "unlisted"]);
    assert_eq!(frameworks, [json!([3, 0]), json!([FLOOD, FLOOD - greedy])]);
    assert_eq!(scratch.tasks_by("user"), counts([("greedy", FLOOD), ("modest", 3)]));
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_stops_the_details_and_says_so_and_jobs_run_and_are_counted() {
    let scratch = Scratch::new();
    let disk = Disk::mount(&scratch, "master", "128m");
    let (master, _agent) = (scratch.master(""), scratch.agent("a1", ""));
    let fault = || Http::new(&scratch).get("summary")["history_fault"].as_str().map(String::from);
    scratch.ok("tender run --count 2 -- true");
    scratch.await_history();
    assert_eq!(fault(), None);

    // The master counts a disk of this size as full with 2 MiB left, which it keeps for its log and its totals.
    disk.fill_but(3 << 19);
    assert_eq!(scratch.ok("tender run --count 20 -- echo ran"), "ran\n".repeat(20));
    until(|| fault().is_some_and(|why| why.contains("disk is full")), true);
    master.await_log("are not being recorded");
    scratch.start("tender usage").await_log("disk is full");
    scratch.await_history();
    assert_eq!(scratch.tasks_charged(), 22);

    drop(master);
    let master = scratch.master("");
    assert_eq!(scratch.tasks_charged(), 22);

    disk.clear();
    until(fault, None);
    scratch.ok("tender run --count 3 -- true");
    drop(master);
    let _master = scratch.master("");
    // Once this has run, the agent has told of every end that it still keeps.
    scratch.ok("tender run -- true");
    let frameworks = scratch.columns("frameworks --all", &["finished", "unlisted"]);
    assert_eq!(frameworks, [json!([2, 0]), json!([20, 20]), json!([3, 0]), json!([1, 0])]);
    assert_eq!((scratch.listing("tasks --all").len(), scratch.tasks_charged()), (6, 26));
}

#[test]
#[ignore = "needs root"]
fn on_a_disk_without_a_free_byte_jobs_run_and_a_restart_loses_none_of_their_tasks() {
    let scratch = Scratch::new();
    let disk = Disk::mount(&scratch, "master", "128m");
    let (master, _agent) = (scratch.master(""), scratch.agent("a1", ""));
    scratch.ok("tender run --count 2 -- true");
    scratch.await_history();

    disk.fill();
    assert_eq!(scratch.ok("tender run --count 20 -- echo ran"), "ran\n".repeat(20));
    master.await_log("are not being recorded");
    until(|| scratch.tasks_charged(), 22);

    drop(master);
    let _master = scratch.master("");
    let finished = || scratch.columns("frameworks --all", &["finished"]);
    assert_eq!(finished()[1], json!([null]));
    until(|| scratch.tasks_charged(), 22);

    disk.clear();
    until(finished, vec![json!([2]), json!([20])]);
    assert_eq!((scratch.listing("tasks --all").len(), scratch.tasks_charged()), (22, 22));
}
