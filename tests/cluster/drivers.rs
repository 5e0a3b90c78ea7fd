//! Drivers keep out of the way of their own jobs, and of other users'.

use serde_json::json;

use crate::harness::{Process, Scratch, until};

/// A cluster of four CPUs on which the users `daemon` and `nobody`, whom every machine knows, have access files of
/// their names.
fn shared_cluster(policy: &str) -> (Scratch, [Process; 2]) {
    let scratch = Scratch::new();
    scratch.write("policy.toml", policy);
    let master = scratch.master("--policy policy.toml");
    // A tenth of this memory holds two drivers.
    let agent = scratch.agent("a1", "--any-user --resources cpus:4;mem:1280");
    for user in ["daemon", "nobody"] {
        scratch.write(&format!("{user}.toml"), scratch.ok(&format!("tender token create --user {user}")));
    }
    (scratch, [master, agent])
}

#[test]
fn a_detached_job_can_have_every_cpu() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let id = scratch.detach("--cpus 4", "until test -e $S/go; do sleep 0.05; done");
    assert_eq!(scratch.driver()["resources"], json!({"mem": 64}));
    scratch.write("go", "");
    scratch.ok(&format!("tender wait {id}"));
}

#[test]
fn one_users_stuck_drivers_leave_room_for_anothers() {
    let (scratch, _daemons) = shared_cluster("order = 'drf'");
    for _ in 0..3 {
        scratch.detach("--access daemon.toml --resources absent:1", "true");
    }
    until(|| scratch.column("frameworks", "state"), ["active", "active", "queued"]);
    scratch.ok(&format!("tender wait {}", scratch.detach("--access nobody.toml", "true")));
}

#[test]
fn one_small_job_gets_past_a_detached_flood() {
    let policy = "order = 'fair'\npreempt_grace = '200ms'\n[pools.'*']\nfair_preempt_after = '100ms'";
    let (scratch, _daemons) = shared_cluster(policy);
    scratch.detach("--access daemon.toml --count 200", "exec sleep 600");
    until(|| scratch.tasks(false).len(), 4);
    scratch.ok(&format!("tender wait {}", scratch.detach("--access nobody.toml", "true")));
}
