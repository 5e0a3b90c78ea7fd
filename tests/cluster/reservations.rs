//! Reservations and persistent volumes.

use crate::harness::{Scratch, until};

#[test]
fn static_and_dynamic_reservations_keep_room_for_their_pools() {
    let scratch = Scratch::new();
    let agent = || scratch.agent("a1", "--resources cpus(prod):2;cpus:2;mem:4096");
    let daemons = [scratch.master(""), agent()];
    scratch.ok("tender reserve a1 cpus:1 --pool web");
    scratch.fails("tender reserve a1 cpus:2 --pool other", "no room");
    drop(daemons);
    let _master = scratch.master("");
    scratch.fails(
        "tender-agent --dir a1 --name a1 --access master/agent-access.toml --resources cpus:0.5",
        "reservations",
    );
    let _agent = agent();
    assert_eq!(scratch.column("reservations", "kind"), ["static", "dynamic"]);

    let _batch = scratch.sleepers("batch", "--count 9");
    until(|| scratch.alive("batch"), 1);
    assert!(scratch.ok("tender why batch").contains("reserved for other pools"));
    scratch.ok("tender run --pool prod/etl --cpus 2 -- true");
    scratch.ok("tender run --pool web -- true");
    scratch.ok("tender unreserve a1 --pool web");
    scratch.fails("tender unreserve a1 --pool prod", "no dynamic reservation");
    until(|| scratch.alive("batch"), 2);
    assert_eq!(scratch.column("frameworks", "running"), ["2"]);
}

#[test]
fn the_example_keeps_its_state_across_restarts() {
    let (scratch, daemons) = Scratch::with_cluster();
    assert_eq!([scratch.ok("counter"), scratch.ok("counter")], ["1 on a1\n", "2 on a1\n"]);
    drop(daemons);
    let _daemons = [scratch.master(""), scratch.agent("a0", ""), scratch.agent("a1", "--keep-for 1ms")];
    scratch.ok("tender run --quiet --volume counter -- test -f counter/count");
    until(|| scratch.entries("a1/sandboxes").len(), 0);
    assert_eq!(scratch.read("a1/volumes/vol-1/count"), "2\n");
    scratch.ok("counter --reset");
    until(|| scratch.entries("a1/volumes").len(), 0);
}

#[test]
fn a_volume_has_one_task_at_a_time_and_is_erased_even_if_its_agent_is_away() {
    let (scratch, [_master, agent]) = Scratch::with_cluster();
    for _ in 0..2 {
        assert_eq!(scratch.ok("tender volume create db --agent a1 --size 10 --pool p"), "vol-1\n");
    }
    scratch.fails("tender volume create db --agent a1 --size 20 --pool p", "another volume named db");
    scratch.fails("tender run --volume db -- true", "no volume db");
    scratch.fails("tender run --pool p --volume db:/data -- true", "with an image");

    let holder = scratch.sleepers("holder", "--pool p/x --volume db");
    until(|| scratch.column("volume list", "task"), ["fw-3.1.0"]);
    let next = scratch.spawn(scratch.script("--pool p --volume db:data", "echo kept > data/file"));
    next.await_log("another task is using the volume vol-1");
    scratch.fails("tender volume destroy db --pool p", "fw-3.1.0 is using");
    scratch.ok("tender kill fw-3.1.0");
    holder.fails("was killed");
    next.succeeds();

    drop(agent);
    scratch.ok("tender volume destroy vol-1");
    assert_eq!(scratch.read("a1/volumes/vol-1/file"), "kept\n");
    let _agent = scratch.agent("a1", "");
    until(|| scratch.entries("a1/volumes").len(), 0);
}

#[test]
fn a_sandbox_or_a_volume_that_outgrows_its_size_stops_its_task() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.ok("tender volume create db --agent a1 --size 1");
    let fill =
        |flags, file| {
            scratch.spawn(scratch.script(
                flags,
                &format!("trap '' TERM; head -c 2000000 /dev/urandom > {file}; exec sleep 600"),
            ))
        };
    let sandbox = fill("--disk 1 --grace 1h", "file");
    let volume = fill("--volume db", "db/file");
    sandbox.fails("grew past its disk limit of 1 MiB");
    volume.fails("vol-1 grew past its size of 1 MiB");
    let briefly = |script| scratch.spawn(scratch.script("--volume db", script));
    briefly("head -c 99999 /dev/urandom >> db/file").fails("grew past");
    briefly("truncate -s 1500000 db/file").succeeds();
}

#[test]
fn a_pool_that_a_user_names_is_beneath_their_own_for_every_command() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(""), scratch.agent("a1", "--resources cpus:4;mem:4096;disk:1000")];
    scratch.write("ana.toml", scratch.ok("tender token create --user ana"));
    let as_ana = |command: &str| scratch.ok(&format!("tender --access ana.toml {command} --pool etl"));
    as_ana("reserve a1 cpus:1");
    as_ana("volume create db --agent a1 --size 10");
    // No agent has so many CPUs, so the job waits, and the machine needs no such account.
    let job = scratch.sleepers("job", "--access ana.toml --pool etl --volume db --cpus 99");
    for listing in ["reservations", "volume list", "frameworks"] {
        assert_eq!(scratch.column(listing, "pool"), ["ana/etl"]);
    }
    drop(job);

    as_ana("unreserve a1");
    as_ana("volume destroy db");
    assert!(scratch.listing("reservations").is_empty() && scratch.listing("volume list").is_empty());
}
