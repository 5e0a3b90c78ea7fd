//! A master whose machine's clock is set after it has started.

use crate::harness::{Process, Scratch, until};

/// Starts a master whose clock is off by an amount such as `+400d`.
pub(crate) fn master_with_clock(scratch: &Scratch, offset: &str) -> Process {
    set_clock(scratch, offset);
    let mut command = scratch.command(&format!("tender-master --dir master --listen {}", scratch.address));
    command.envs([
        ("LD_PRELOAD", scratch.shell("faketime -m -f +0 printenv LD_PRELOAD").trim()),
        ("FAKETIME_TIMESTAMP_FILE", "clock"),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ]);
    let master = scratch.spawn(command);
    master.await_log("ready; ");
    master
}

pub(crate) fn set_clock(scratch: &Scratch, offset: &str) {
    scratch.shell(&format!("echo {offset} > next-clock; mv next-clock clock"));
}

#[test]
#[ignore = "needs faketime"]
fn a_master_that_started_with_a_wrong_clock_follows_when_that_is_set() {
    for wrong in ["+400d", "-400d"] {
        let scratch = Scratch::new();
        let master = master_with_clock(&scratch, wrong);
        let fetch =
            format!("curl -qsS --noproxy '*' --cacert master/ca.pem https://{}/healthz", scratch.address);
        let is_trusted = || scratch.shell(&format!("{fetch} > /dev/null || echo refused")).is_empty();
        assert!(!is_trusted());

        set_clock(&scratch, "+0");
        until(is_trusted, true);
        master.await_log("leading the cluster, in term 2");
        let before = scratch.shell("date --utc +%FT%T --date '1 hour ago'");
        scratch.ok("tender token create --viewer");
        let after = scratch.shell("date --utc +%FT%T --date '1 hour'");
        let created = scratch.column("token list", "created").pop().unwrap();
        assert!(before < created && created < after, "{created}");
    }
}
