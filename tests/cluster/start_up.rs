//! What stops a program from starting gives one clear message.

use itertools::Itertools;

use crate::harness::Scratch;

#[test]
fn a_bad_flag_is_named() {
    let scratch = Scratch::new();
    for (line, naming) in [
        ("tender-agent --dir a --access x --resources cpus:-1", "cpus must be a number from 0"),
        ("tender-agent --dir a --access x --resources ports:5", "must name its ports"),
        ("tender-agent --dir a --access x --attributes rack", "has no value"),
        ("tender-agent --dir a --access x --env X", "NAME=VALUE"),
        ("tender-agent --dir a --access x", "cannot use the access file x"),
        ("tender-master --dir m --listen 5050", "--listen"),
        ("tender-master --dir m --agent-timeout 0s", "above zero"),
        ("tender-master --dir m --policy absent.toml", "cannot use the policy file absent.toml"),
        ("tender run --local --mem lots -- true", "mem must be a size"),
        ("tender run --local --gpus 1.5 -- true", "a part of one GPU or a whole number"),
        ("tender run --local --grace 2h -- true", "at most 1h"),
        ("tender run --local --pool a//b -- true", "is not a pool"),
        ("tender-master --dir m --history-size lots", "--history-size"),
        ("tender tasks --all --state tired", "--state"),
        ("tender usage --since whenever", "--since"),
    ] {
        scratch.fails(line, naming);
    }
    assert!(!scratch.path("a").exists() && !scratch.path("m").exists());
}

#[test]
fn a_port_a_folder_or_a_name_in_use_is_named_and_harms_nobody() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.fails(&format!("tender-master --dir other --listen {}", scratch.address), "the port is in use");
    scratch.fails("tender-master --dir master --listen 127.0.0.1:0", "master is in use by another process");
    scratch
        .fails("tender-agent --dir a1 --access master/agent-access.toml", "a1 is in use by another process");
    scratch.fails("tender-agent --dir a2 --name a1 --access master/agent-access.toml", "give another --name");
    scratch.ok("tender run -- true");
}

#[test]
fn a_client_gives_up_on_an_absent_master_and_an_agent_waits_for_it() {
    let scratch = Scratch::new();
    drop(scratch.master(""));
    let agent = scratch.start("tender-agent --dir a1 --access master/agent-access.toml");
    let clients = ["tender agents", "tender run -- true"].map(|line| scratch.start(line));
    let message = format!("cannot reach the master at {}", scratch.address);
    for client in clients {
        client.fails(&message);
    }
    agent.await_log(&message);

    let _master = scratch.master("");
    agent.await_log("joined the cluster");
    let total = &scratch.listing("agents")[0]["total"];
    assert!(["cpus", "mem", "disk", "ports"].iter().all(|kind| total[kind].as_f64() > Some(0.0)), "{total}");
}

#[test]
fn a_master_of_another_cluster_is_not_trusted() {
    let (scratch, daemons) = Scratch::with_cluster();
    drop(daemons);
    std::fs::rename(scratch.path("master"), scratch.path("former")).unwrap();
    let _master = scratch.master("");
    scratch
        .fails("tender --access former/access.toml agents", "does not belong to this access file's cluster");
    scratch.fails("tender-agent --dir a1 --access master/agent-access.toml", "a1 belongs to another cluster");
}

#[test]
fn a_damaged_store_is_refused_and_the_advice_works() {
    let scratch = Scratch::new();
    let daemons =
        [scratch.master(""), scratch.agent("a1", "--resources cpus:4;mem:64 --attributes rack:r12345")];
    scratch.ok("tender backup cluster.backup");
    drop(daemons);
    let mut store = std::fs::read(scratch.path("master/store.redb")).unwrap();
    let places: Vec<_> = store.windows(6).positions(|bytes| bytes == b"r12345").collect();
    for place in places {
        store[place + 1] ^= 2;
    }
    scratch.write("master/store.redb", store);

    let start = format!("tender-master --dir master --listen {}", scratch.address);
    scratch.fails(&start, "it is damaged");
    // Being opened must not make it look sound.
    scratch.fails(&start, "--restore a backup");
    scratch.shell("mv master damaged");
    scratch.ok("tender-master --dir master --restore cluster.backup");
    let _master = scratch.master("");
    assert_eq!(scratch.listing("--access damaged/access.toml agents")[0]["attributes"]["rack"], "r12345");
}
