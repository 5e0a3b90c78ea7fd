//! Autoscaling with real agents: those of `tender dev` here, and a provider's in `providers`.

pub(crate) mod providers;

use serde_json::{Value, json};

use crate::harness::{Process, Scratch, until};

/// `groups` is the start of the file.
pub(crate) fn policy(groups: &str) -> String {
    let tuning = "{scaleUpFactor: 1, scaleDownFactor: 1, gracefulDecommissionTimeout: 1h}";
    format!("{groups}\nbasicAlgorithm:\n  cooldownPeriod: 1s\n  yarnConfig: {tuning}\n")
}

pub(crate) fn primaries(min: u32, max: u32) -> String {
    policy(&format!("workerConfig: {{minInstances: {min}, maxInstances: {max}}}"))
}

impl Scratch {
    /// Its policy is in `scale.yaml`.
    pub(crate) fn scaling_dev(&self, flags: &str) -> Process {
        let dev = self.start(&format!(
            "tender dev --dir master --listen {} --resources cpus:1;mem:1024 --autoscale scale.yaml {flags}",
            self.address
        ));
        dev.await_log("The cluster is up");
        dev
    }

    fn autoscale(&self) -> Value {
        serde_json::from_str(&self.ok("tender autoscale --json")).unwrap()
    }

    /// Starts a job whose tasks note their index in `ran`, and print it once there is a file `gate`.
    fn gated(&self, flags: &str) -> Process {
        self.spawn(self.script(flags, GATED))
    }
}

const GATED: &str =
    "echo $TENDER_TASK_INDEX >> $S/ran; until [ -e $S/gate ]; do sleep 0.05; done; echo $TENDER_TASK_INDEX";

#[test]
fn a_dev_cluster_grows_from_zero_and_returns_there_beside_an_agent_of_its_own() {
    let scratch = Scratch::new();
    scratch.write("scale.yaml", include_str!("../../../examples/autoscale/local.yaml"));
    let _dev = scratch.scaling_dev("--agents 1");
    let job = scratch.gated("--count 5 --gang");
    until(|| scratch.numbers("ran"), [0, 1, 2, 3, 4]);
    let is_preemptible = |agent: &&Value| agent["attributes"]["preemptible"] == "true";
    assert_eq!(scratch.listing("agents").iter().filter(is_preemptible).count(), 2);
    scratch.write("gate", "");
    assert_eq!(job.succeeds().lines().count(), 5);
    until(|| scratch.column("agents", "name"), ["local-0"]);
    until(|| scratch.entries("master/workers").len(), 0);

    let decisions = scratch.autoscale()["decisions"].as_array().unwrap().clone();
    let growth =
        decisions.iter().find(|decision| decision["change"] == json!({"primary": 2, "secondary": 2}));
    assert!(
        growth.is_some_and(|it| it["inputs"]["workers"] == 0 && it["inputs"]["needed"] == 4),
        "{decisions:?}"
    );
    assert!(scratch.ok("tender autoscale --all").contains("+2 primary, +2 secondary"));
}

#[test]
fn the_policy_is_reloaded_applied_and_stored_and_a_bad_one_leaves_the_old() {
    let scratch = Scratch::new();
    scratch.write("scale.yaml", primaries(1, 1).replace("UpFactor: 1", "UpFactor: 2"));
    let complaint = "scaleUpFactor is \"2\"; it must be from 0.0 to 1.0";
    for command in ["tender dev --dir master --autoscale", "tender autoscale check"] {
        scratch.fails(&format!("{command} scale.yaml"), complaint);
    }
    std::fs::rename(scratch.path("scale.yaml"), scratch.path("bad.yaml")).unwrap();
    scratch.write("scale.yaml", primaries(1, 9));
    scratch.fails("tender-master --dir master --autoscale scale.yaml", "needs --provider");
    scratch.fails(
        "tender-master --dir master --autoscale scale.yaml --provider ./bad.yaml",
        "neither an executable",
    );
    assert!(!scratch.path("master").exists());

    let dev = scratch.scaling_dev("--agents 0");
    let agents = || scratch.listing("agents").len();
    scratch.write("scale.yaml", primaries(2, 9));
    until(agents, 2);
    scratch.write("scale.yaml", scratch.read("bad.yaml"));
    until(|| scratch.ok("tender autoscale").contains(complaint), true);
    scratch.fails("tender autoscale apply bad.yaml", complaint);
    assert_eq!(scratch.ok("tender autoscale show"), primaries(2, 9));
    scratch.write("three.yaml", primaries(3, 9));
    scratch.ok("tender autoscale apply three.yaml");
    until(agents, 3);

    let names = scratch.column("agents", "name");
    drop(dev);
    scratch.write("scale.yaml", primaries(2, 9));
    let dev = scratch.scaling_dev("--agents 0");
    dev.await_log("scale.yaml is not the cluster's policy");
    assert_eq!(scratch.ok("tender autoscale show"), primaries(3, 9));
    scratch.ok("tender run --count 3 --gang -- true");
    scratch.ok("tender autoscale off");
    assert_eq!((scratch.column("agents", "name"), &scratch.autoscale()["mode"]), (names, &json!("off")));
    let audited = ["apply-autoscale", "stop-autoscaling"]
        .map(|it| scratch.read("master/audit.log").matches(it).count());
    assert_eq!(audited, [3, 1]);
}

#[test]
fn a_dry_run_shows_what_it_would_do() {
    let scratch = Scratch::new();
    scratch.write("scale.yaml", primaries(0, 9));
    let _master =
        scratch.master("--autoscale scale.yaml --autoscale-dry-run --worker-resources cpus:2;mem:1024");
    let _job = scratch.gated("--count 5");
    until(|| scratch.ok("tender autoscale").contains("+3 primary"), true);
    assert_eq!((&scratch.autoscale()["mode"], scratch.listing("agents").len()), (&json!("dry-run"), 0));
}
