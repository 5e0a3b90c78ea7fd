//! What a release has stored opens whole in every later one.
//!
//! `tests/fixtures/format-N.tar.gz` is what [`fill`] left when format N was released, and never changes. To freeze a
//! new format, run these tests with `FREEZE` set to the path of its archive.

use std::fs::File;
use std::time::Duration;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::json;
use tender_sdk::{Access, Driver, Framework, Task, TaskState};

use crate::autoscale::primaries;
use crate::harness::{Process, Scratch, until};
use crate::mesos;
use crate::sdk::{Driven, demand, shell};

const FIXTURES: [&[u8]; 1] = [include_bytes!("../../fixtures/format-1.tar.gz")];

const AGENT: &str = "--isolation none --any-user --resources cpus:8;cpus(batch):1;mem:4096;disk:1024";

/// Each listing, with those of its keys that come from the store alone.
const LISTINGS: [(&str, &[&str]); 5] = [
    ("agents", &["id", "name", "host", "deadline", "total", "attributes"]),
    ("frameworks --all", &["id", "name", "user", "pool", "priority", "submitted", "detached", "exit_status"]),
    ("reservations", &["agent", "pool", "kind", "user", "resources"]),
    ("volume list", &["id", "name", "pool", "user", "agent", "size"]),
    ("token list", &["id", "kind", "user", "groups", "created"]),
];

/// All that an operator can see of the store, as lines of text.
fn survey(scratch: &Scratch) -> String {
    let mut lines = vec![scratch.ok("tender policy show"), scratch.ok("tender autoscale show")];
    for (listing, keys) in LISTINGS {
        for values in scratch.columns(listing, keys) {
            lines.push(format!("{listing}: {values}\n"));
        }
    }
    let prod = scratch.listing("pools").into_iter().find(|pool| pool["name"] == "prod").unwrap();
    lines.push(format!("prod: {} {}\n", prod["weight"], prod["order"]));
    lines.concat()
}

/// What the history has of the first job, as lines of text. Release 0.1.0 has left none.
fn records(scratch: &Scratch) -> String {
    let keys = ["id", "user", "agent", "state", "exit_code", "ended", "command", "cpu_seconds", "peak_mem"];
    scratch.columns("tasks --all --framework fw-1", &keys).iter().map(|task| format!("{task}\n")).collect()
}

/// Leaves a killed master's folder, a backup, and the folder of the agent `a1`, with one of everything in them.
async fn fill(scratch: &Scratch) {
    scratch.write("scale.yaml", primaries(1, 1));
    scratch.shell("printf '#!/bin/sh\n' > provider; chmod +x provider");
    let master = mesos::master(
        scratch,
        "--autoscale scale.yaml --provider ./provider --worker-resources cpus:1;mem:64",
    );
    let agent = scratch.agent("a1", &format!("{AGENT} --attributes rack:r1"));
    let access = scratch.access("access.toml");
    administer(scratch);

    let mut driven =
        Driven::connect_as(&access, Framework::new("attached").wait_for_agents(Duration::from_secs(60)))
            .await;
    // So much makes the master take a snapshot. The rest stays in its log.
    for _ in 0..2 {
        driven.events.checkpoint(vec![0; 1 << 20]).unwrap();
        driven.events.checkpointed().await.unwrap();
    }
    submit_drivers(scratch, &access).await;
    let _of_mesos = mesos::subscribe(scratch, "from-mesos");
    scratch.ok("tender move attached prod");
    scratch.ok("tender priority attached high");
    driven.events.checkpoint("so far").unwrap();
    driven.events.checkpointed().await.unwrap();

    let gate = scratch.path("gate");
    let pids = scratch.path("pids");
    let wait = format!("until [ -e {} ]; do sleep 0.02; done; exit 3", gate.display());
    for (name, script) in [("ended", wait.as_str()), ("running", "exec sleep 600")] {
        let script = format!("echo {name}; echo $$ >> {}; {script}", pids.display());
        let task = driven.launch(Task::command(shell(&script)).name(name)).await;
        assert_eq!(driven.status(task).await.state, TaskState::Running);
    }
    until(|| scratch.alive("pids"), 2);
    scratch.write("attached", driven.scheduler.id().to_string());
    scratch.write("survey", survey(scratch));
    scratch.write("records", records(scratch));
    assert!(scratch.read("records").contains("echo kept"));
    scratch.ok("tender backup cluster.backup");

    // With no master to tell, the first task's end is in the journal alone.
    drop(master);
    agent.await_log("the agent keeps trying");
    let journal = || std::fs::read(scratch.path("a1/journal")).unwrap();
    let before = journal();
    scratch.write("gate", "");
    until(|| journal() != before, true);
}

fn administer(scratch: &Scratch) {
    scratch.write("policy.toml", "[pools.prod]\nweight = 3\nmin = 'cpus:2'\n");
    scratch.ok("tender policy apply policy.toml");
    scratch.ok("tender order prod fifo");
    scratch.write("viewer.toml", scratch.ok("tender token create --viewer"));
    scratch.write("revoked.toml", scratch.ok("tender token create --user bo"));
    scratch.ok(&format!("tender token revoke {}", scratch.column("token list", "id").pop().unwrap()));
    scratch.ok("tender token create --user ana --group ops");
    scratch.ok("tender reserve a1 cpus:1 --pool prod");
    scratch.ok("tender volume create db --agent a1 --size 64 --pool prod");
    scratch.spawn(scratch.script("--pool prod --volume db", "echo kept > db/note")).succeeds();
    drop(["drained", "gone"].map(|name| scratch.agent(name, "--isolation none")));
    scratch.ok("tender drain drained");
    scratch.ok("tender gone gone");
}

/// One fails at once. The other waits for an agent with the attribute `late`.
async fn submit_drivers(scratch: &Scratch, access: &Access) {
    let driver = |script| Driver::new("sh").args(["drive"]).content("drive", script);
    driver("exit 7").submit(access, Framework::new("failed")).await.unwrap();
    assert_eq!(scratch.start("tender wait failed").exit_code(), 7);
    let late = driver("echo driven").constraint("late".parse().unwrap());
    late.submit(access, Framework::new("queued").service()).await.unwrap();
}

fn pack(scratch: &Scratch) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::best()));
    archive.mode(tar::HeaderMode::Deterministic);
    for file in ["cluster.backup", "viewer.toml", "revoked.toml", "attached", "survey", "records"] {
        archive.append_file(file, &mut File::open(scratch.path(file)).unwrap()).unwrap();
    }
    for dir in ["master", "a1"] {
        for entry in walkdir::WalkDir::new(scratch.path(dir)).sort_by_file_name() {
            let entry = entry.unwrap();
            // A socket cannot be packed.
            if entry.file_type().is_file() || entry.file_type().is_dir() {
                let name = entry.path().strip_prefix(scratch.path("")).unwrap();
                archive.append_path_with_name(entry.path(), name).unwrap();
            }
        }
    }
    archive.into_inner().unwrap().finish().unwrap()
}

/// The access files are pointed at the scratch's address, and the journal is made one of this boot.
fn unpack(archive: &[u8]) -> Scratch {
    let scratch = Scratch::new();
    tar::Archive::new(GzDecoder::new(archive)).unpack(scratch.path("")).unwrap();
    let former = scratch.access("access.toml").masters()[0].clone();
    for file in ["master/access.toml", "master/agent-access.toml", "viewer.toml", "revoked.toml"] {
        scratch.write(file, scratch.read(file).replace(&former, &scratch.address));
    }
    // That is where the agent would look for a master, too.
    let _ = std::fs::remove_file(scratch.path("a1/masters.toml"));
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap();
    let mut journal = std::fs::read(scratch.path("a1/journal")).unwrap();
    let header = journal.iter().position(|&byte| byte == b'\n').unwrap() + 1;
    journal[header - boot.len()..header].copy_from_slice(&boot);
    scratch.write("a1/journal", journal);
    scratch
}

fn restore(scratch: &Scratch) {
    std::fs::rename(scratch.path("master"), scratch.path("former")).unwrap();
    scratch.ok("tender-master --dir master --restore cluster.backup");
    scratch.shell("cp former/access.toml former/agent-access.toml master");
}

async fn check(scratch: &Scratch) {
    let _master: Process = scratch.master("--agent-timeout 1h");
    assert_eq!(survey(scratch), scratch.read("survey"));
    assert_eq!(records(scratch), scratch.read("records"));
    scratch.ok("tender --access viewer.toml agents");
    scratch.fails("tender --access revoked.toml agents", "revoked");
    assert_eq!(scratch.start("tender wait failed").exit_code(), 7);

    let _agent = scratch.agent("a1", &format!("{AGENT} --attributes late:yes"));
    assert_eq!(scratch.ok("tender logs -f queued"), "driven\n");
    assert_eq!(scratch.ok("tender run --pool prod --volume db -- cat db/note"), "kept\n");

    // Or else the successor would wait to hear from that agent.
    scratch.ok("tender gone drained");
    let access = scratch.access("access.toml");
    let id = scratch.read("attached").parse().unwrap();
    let (mut driven, inheritance) = Driven::take_over(&access, id).await;
    driven.scheduler.declare(demand(0, "cpus:1")).unwrap();
    assert_eq!(inheritance.checkpoint.unwrap(), "so far");
    let [ended, running] = inheritance.tasks.as_slice() else { panic!("{:?}", inheritance.tasks) };
    assert_eq!(driven.fate(ended.id).await, "failed: exit code 3");
    assert_eq!(driven.fate(running.id).await, "lost: its agent's keeper process ended");
    assert_eq!(scratch.ok(&format!("tender logs {}", ended.id)), "ended\n");
}

async fn check_folder_and_backup(archive: &[u8]) {
    check(&unpack(archive)).await;
    let scratch = unpack(archive);
    restore(&scratch);
    check(&scratch).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_each_earlier_release_has_stored_opens_whole() {
    for archive in FIXTURES {
        check_folder_and_backup(archive).await;
        let scratch = unpack(archive);
        scratch.master("").await_log("the cluster now has version");
    }
}

#[test]
fn the_counts_of_frameworks_from_before_there_was_a_history_are_unknown_and_not_zero() {
    let scratch = unpack(FIXTURES[0]);
    // The second master has them from the history too.
    for _ in 0..2 {
        let _master = scratch.master("");
        let counts = scratch.columns("frameworks --all", &["finished", "failed"]);
        assert!(!counts.is_empty() && counts.iter().all(|both| *both == json!([null, null])), "{counts:?}");
        for title in ["FINISHED", "FAILED"] {
            assert_eq!(scratch.cells("frameworks --all", title), vec!["unknown"; counts.len()]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_this_release_stores_opens_whole() {
    let scratch = Scratch::new();
    fill(&scratch).await;
    let archive = pack(&scratch);
    drop(scratch);
    check_folder_and_backup(&archive).await;
    if let Some(path) = std::env::var_os("FREEZE") {
        std::fs::write(path, archive).unwrap();
    }
}
