//! `tender simulate --history`, on what a live cluster has recorded.

use serde_json::Value;

use crate::autoscale::primaries;
use crate::harness::{Scratch, until};

impl Scratch {
    fn replay(&self, flags: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("tender simulate --history 1h --json {flags}"))).unwrap()
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn the_past_is_replayed_under_the_policy_in_force_or_another() {
    let (scratch, _daemons) = Scratch::with_cluster();
    assert!(scratch.ok("tender simulate --history 1h").contains("no task to replay"));
    scratch.ok("tender run --name job --pool p --count 4 -- sleep 1");
    let same = scratch.replay("");
    let pool = &same["pools"][0];
    assert!(pool["pool"] == "p" && pool["real"]["tasks"] == 4 && pool["replayed"]["tasks"] == 4, "{same}");
    assert_eq!(number(&pool["replayed"]["longest_wait"]), 0.0);

    scratch.write("capped.toml", "[pools.p]\nmax = 'cpus:1'");
    let capped = scratch.replay("--policy capped.toml");
    let job = &capped["frameworks"][0];
    assert!(number(&job["end"]) - number(&job["first_start"]) >= 4.0, "{capped}");
    assert!(number(&capped["pools"][0]["replayed"]["longest_wait"]) >= 3.0, "{capped}");
    assert_eq!(capped["pools"][0]["real"], pool["real"]);

    scratch.ok("tender policy apply capped.toml");
    assert_eq!(scratch.replay("")["pools"], capped["pools"]);
    let text = scratch.ok("tender simulate --history 1h");
    for words in ["4 -> 4", "Worker-hours: 0.00 -> 0.00", "no constraints"] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_replay_starts_workers_of_its_own_and_gives_the_real_worker_hours() {
    let scratch = Scratch::new();
    scratch.write("scale.yaml", primaries(1, 1));
    let _dev = scratch.scaling_dev("--agents 0");
    scratch.ok("tender run --count 2 -- sleep 1");
    until(|| number(&scratch.replay("")["real_worker_hours"]) > 0.0, true);
    let same = scratch.replay("");
    assert!(same["agents"].as_array().unwrap().len() == 1 && same["workers"]["primary"] == 1, "{same}");
    assert!(number(&same["pools"][0]["replayed"]["longest_wait"]) >= 1.0, "{same}");

    scratch.write("two.yaml", primaries(2, 2));
    let two = scratch.replay("--autoscale two.yaml");
    assert_eq!(number(&two["pools"][0]["replayed"]["longest_wait"]), 0.0);
    assert!(number(&two["worker_hours"]) > number(&two["real_worker_hours"]), "{two}");
}

#[test]
fn bad_flags_and_files_are_refused_before_any_cluster_is_looked_for() {
    let scratch = Scratch::new();
    scratch.write("bad.toml", "[pools");
    scratch.fails("tender simulate", "--history");
    scratch.fails("tender simulate scenario.toml --history 1h", "cannot be used with");
    scratch.fails("tender simulate --history soon", "soon");
    scratch.fails("tender simulate --history 1h --policy bad.toml", "bad.toml");
    scratch.fails("tender simulate --history 1h --autoscale none.yaml", "none.yaml");
}
