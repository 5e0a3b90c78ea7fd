//! The operator's commands.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Scratch, until};

fn assert_has(row: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&row[key], value, "{key} of {row}");
    }
}

#[test]
fn listings_show_live_things_and_all_adds_ended_ones() {
    let scratch = Scratch::new();
    let _daemons = [
        scratch.master(""),
        scratch.agent("a1", "--resources cpus:1;mem:1GiB;disk:0;ports:0;fpgas:2 --attributes rack:r1"),
    ];
    scratch.ok("tender run --name before -- true");
    let _job = scratch.sleepers("job", "--pool a/b --cpus 0.4 --count 5");
    until(|| scratch.column("tasks", "state"), ["running", "running"]);

    let total = json!({"cpus": 1, "mem": 1024, "fpgas": 2});
    let used = json!({"cpus": 0.8, "mem": 256});
    let agent =
        json!({"name": "a1", "state": "active", "total": total, "used": used, "attributes": {"rack": "r1"}});
    assert_has(&scratch.listing("agents")[0], agent);
    assert_has(
        &scratch.listing("frameworks")[0],
        json!({"id": "fw-2", "name": "job", "pool": "a/b", "running": 2, "pending": 3}),
    );
    assert_has(
        &scratch.listing("tasks")[1],
        json!({"id": "fw-2.1.1", "framework": "job", "agent": "a1", "name": "1"}),
    );
    assert_eq!(scratch.column("frameworks --all", "state"), ["finished", "active"]);
    assert_eq!(
        ["FINISHED", "FAILED"].map(|title| scratch.cells("frameworks --all", title)),
        [["1", "0"], ["0", "0"]]
    );
    assert_eq!(scratch.column("tasks --all --framework before", "exit_code"), ["0"]);

    let table = scratch.ok("tender agents");
    let row = table.lines().nth(1).unwrap().split("  ").filter(|cell| !cell.is_empty()).map(str::trim);
    assert_eq!(
        row.collect::<Vec<_>>(),
        ["ag-1", "a1", "active", "127.0.0.1", "0.8 / 1", "256.0 MiB / 1.0 GiB", "fpgas 0 / 2", "rack:r1"]
    );
    assert_eq!(
        ["frameworks", "tasks"].map(|what| scratch.ok(&format!("tender {what}")).lines().count()),
        [2, 3]
    );
}

#[test]
fn an_ended_task_can_be_inspected_and_its_sandbox_read_but_nothing_outside_it() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let script = "mkdir d; seq 200000 > d/result; ln -s d/result inside; ln -s $S/master/access.toml outside; mkfifo pipe; exit 3";
    scratch.spawn(scratch.script("", script)).fails("exit code 3");

    let detail: Value = serde_json::from_str(&scratch.ok("tender inspect fw-1.1.0 --json")).unwrap();
    let history: Vec<_> =
        detail["history"].as_array().unwrap().iter().map(|step| step["state"].as_str().unwrap()).collect();
    assert_eq!(history, ["staging", "running", "failed"]);
    assert!(scratch.ok("tender inspect fw-1.1.0").contains("exit code 3"));
    let result =
        std::fs::read_to_string(format!("{}/d/result", detail["sandbox"].as_str().unwrap())).unwrap();
    assert!(
        ["d/result", "inside"]
            .iter()
            .all(|path| scratch.ok(&format!("tender get fw-1.1.0 {path}")) == result)
    );

    for (path, cause) in [
        ("outside", "leads out of the sandbox"),
        ("../../journal", "not a relative path inside"),
        ("pipe", "not a regular file"),
        ("d", "not a regular file"),
        ("absent", "No such file"),
    ] {
        scratch.fails(&format!("tender get fw-1.1.0 {path}"), cause);
    }
    scratch.fails("tender logs fw-1.1.7", "there is no task fw-1.1.7");
    scratch.fails("tender inspect job", "there is no framework job");
}

#[test]
fn logs_can_be_followed_until_the_task_ends() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let job = scratch.spawn(
        scratch
            .script("--quiet", "echo one; until [ -e $S/go ]; do sleep 0.01; done; echo two; echo err >&2"),
    );
    until(|| scratch.column("tasks", "state"), ["running"]);
    let mut follower = scratch.start("tender logs -f fw-1.1.0");
    until(|| follower.stdout(), "one\n");
    assert_eq!(scratch.ok("tender logs fw-1.1.0"), "one\n");
    scratch.write("go", "");
    assert_eq!(
        (follower.exit_code(), follower.stdout(), follower.stderr()),
        (0, "one\ntwo\n".into(), "err\n".into())
    );
    assert_eq!(job.succeeds(), "");
}

#[test]
fn a_kill_gives_the_whole_group_its_grace_and_is_not_retried() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let child = "trap 'sleep 0.2; echo clean > $S/cleaned; exit' TERM; echo $$ > $S/child; while :; do sleep 0.05; done";
    scratch.write("child.sh", child);
    let job =
        scratch.spawn(scratch.script("--retries 5 --grace 1h", "sh $S/child.sh > /dev/null 2>&1 & wait"));
    until(|| scratch.alive("child"), 1);
    scratch.ok("tender kill fw-1.1.0");
    job.fails("was killed: signal 15");
    assert_eq!(scratch.read("cleaned"), "clean\n");

    let job = scratch.spawn(
        scratch
            .script("--name stubborn --grace 100ms", "trap '' TERM; echo $$ > $S/stubborn; exec sleep 600"),
    );
    until(|| scratch.alive("stubborn"), 1);
    scratch.ok("tender kill stubborn");
    job.fails("framework fw-2 was killed");
    until(|| scratch.column("tasks --all --framework fw-2", "reason"), ["signal 9 (SIGKILL)"]);
    scratch.fails("tender kill nobody", "there is no framework nobody");
}

#[test]
fn a_master_that_starts_makes_its_access_files_private_again() {
    let scratch = Scratch::new();
    drop(scratch.master(""));
    let files = ["master/access.toml", "master/agent-access.toml"].map(|file| scratch.path(file));
    for file in &files {
        std::fs::set_permissions(file, PermissionsExt::from_mode(0o644)).unwrap();
    }
    let _master = scratch.master("");
    until(|| files.each_ref().map(|file| file.metadata().unwrap().permissions().mode() & 0o777), [0o600; 2]);
}

#[test]
fn tokens_give_their_own_rights_until_they_are_revoked() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _job = scratch.sleepers("job", "");
    for (file, flags) in
        [("ana", "--user ana --group analysts"), ("viewer", "--viewer"), ("agent", "--agent")]
    {
        scratch.write(file, scratch.ok(&format!("tender token create {flags}")));
    }
    scratch.write("forged", scratch.read("viewer").replace("token = \"", "token = \"0"));
    assert_eq!(scratch.column("token list", "kind"), ["operator", "agent", "user", "viewer", "agent"]);
    let secret = scratch.access("access.toml").token().0.clone();
    assert!(
        !String::from_utf8_lossy(&std::fs::read(scratch.path("master/store.redb")).unwrap())
            .contains(&secret)
    );
    for file in ["access.toml", "agent-access.toml", "authority.toml", "store.redb", "history.redb"] {
        assert_eq!(
            scratch.path("master").join(file).metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{file}"
        );
    }

    assert!(scratch.ok("tender --access viewer frameworks").contains("job"));
    for line in [
        "viewer run -- true",
        "agent run -- true",
        "forged agents",
        "viewer kill job",
        "ana kill fw-1",
        "ana token list",
        "ana run --user root -- true",
    ] {
        scratch.fails(&format!("tender --access {line}"), "token");
    }
    scratch.fails("tender-agent --dir a2 --access ana", "token");

    let agent = scratch.start("tender-agent --dir a2 --name a2 --access agent");
    agent.await_log("joined the cluster");
    scratch.ok("tender token revoke tk-5");
    agent.fails("revoked");
    scratch.fails("tender token revoke tk-5", "there is no token tk-5");
    assert_eq!(scratch.column("frameworks", "running"), ["1"]);
}

#[test]
fn a_dev_cluster_is_found_by_itself_and_leaves_nothing() {
    let scratch = Scratch::new();
    let client = |line| {
        let mut command = scratch.command(line);
        command.env_remove("TENDER_ACCESS");
        scratch.spawn(command)
    };
    client("tender agents").fails("start a local cluster with `tender dev`");
    let line = format!("tender dev --agents 2 --resources cpus:3 --listen {}", scratch.address);
    let dev = scratch.start(&line);
    dev.await_log("The cluster is up");
    scratch.fails(&line, "in use by another process");
    assert_eq!(client("tender agents").succeeds().matches("0 / 3 ").count(), 2);
    assert_eq!(client("hello").succeeds().matches("hello from local-").count(), 10);

    dev.signal(Signal::INT);
    dev.succeeds();
    assert!(!scratch.path("state/tender/dev").exists());
}

#[test]
fn old_sandboxes_logs_and_cached_files_are_collected() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(""), scratch.agent("a1", "--keep-for 200ms")];
    scratch.write("data", "x");
    let _live = scratch.sleepers("live", "");
    scratch.ok("tender run --quiet --count 3 --file data -- cat data");
    let entries = |dir: &str| {
        scratch.path(dir).read_dir().unwrap().flatten().map(|entry| entry.path()).collect::<Vec<_>>()
    };
    let cache = entries("a1/cache").remove(0);
    until(
        || (entries("a1/sandboxes").len(), entries("a1/logs").len(), entries(cache.to_str().unwrap()).len()),
        (1, 0, 0),
    );
    scratch.fails("tender logs fw-2.1.0", "the agent has removed it");
}
