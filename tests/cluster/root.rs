//! What only root can set up. Run these with `cargo test --workspace -- --ignored`.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::harness::{PROGRAMS, Process, Scratch};
use crate::namespaces::{Namespace, ip};

const NOBODY: u32 = 65534;

#[test]
#[ignore = "needs root"]
fn a_root_agent_runs_each_task_as_its_user_and_keeps_users_apart() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.write("nobody.toml", scratch.ok("tender token create --user nobody"));
    scratch.write("data", "shipped\n");
    scratch.spawn(scratch.script("", "echo private > secret")).succeeds();

    let script = "id -un > /dev/stdout; id -G; echo more >> data; cat data
        for file in ../fw-1.1.0/secret ../../identity.toml ../../journal $S/master/agent-access.toml; do
            if cat $file 2> /dev/null; then exit 1; fi
        done";
    let output = scratch.spawn(scratch.script("--access nobody.toml --file data", script)).succeeds();
    assert_eq!(output, format!("nobody\n{NOBODY}\nshipped\nmore\n"));
    assert_eq!(scratch.ok("tender --access nobody.toml get fw-2.1.0 data"), "shipped\nmore\n");
    scratch.fails("tender --access nobody.toml get fw-1.1.0 secret", "token");
    scratch.fails("tender run --user no-such-user -- true", "has no user no-such-user");
    scratch.fails("tender --access nobody.toml run --user root -- true", "token");
    scratch.fails("tender token create --user root", "only operators");
}

#[test]
#[ignore = "needs root"]
fn an_agent_that_is_not_root_serves_only_its_own_user_unless_told_otherwise() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    // By `cp`, as a descriptor open for writing here could leak into another test's child and make it busy.
    assert!(Command::new("cp").arg(PROGRAMS).arg(scratch.path("programs")).status().unwrap().success());
    scratch.write("home/access.toml", scratch.read("master/agent-access.toml"));
    chown(scratch.path("home"), Some(NOBODY), None).unwrap();
    let agent = |flags| {
        let line = format!("tender-agent --dir home/agent --access home/access.toml {flags}");
        let mut command = scratch.command_from(&scratch.path("programs"), &line);
        command.uid(NOBODY).gid(NOBODY);
        scratch.spawn(command)
    };

    let own_only = agent("");
    let of_root = scratch.start("tender run -- id -un");
    assert_eq!(scratch.ok("tender run --user nobody -- id -un"), "nobody\n");
    of_root.await_log("no suitable agent runs tasks for the user root");
    drop(own_only);
    let _agent = agent("--any-user");
    assert_eq!(of_root.succeeds(), "nobody\n");
}

/// With a master in the first, whose agents' access file has been copied to `copy.toml`.
fn two_networks(scratch: &Scratch) -> ([Namespace; 2], Process) {
    let near = Namespace::new();
    let far = Namespace::new();
    ip(&format!("link add wire netns {} type veth peer name wire netns {}", near.0, far.0));
    for (Namespace(name), host) in [(&near, 1), (&far, 2)] {
        ip(&format!("-n {name} address add 192.0.2.{host}/24 dev wire"));
        for link in ["wire", "lo"] {
            ip(&format!("-n {name} link set {link} up"));
        }
    }

    let master = scratch.spawn(
        near.command(scratch, "tender-master --dir master --listen 0.0.0.0:5050 --advertise 192.0.2.1"),
    );
    master.await_log("ready; ");
    std::fs::copy(scratch.path("master/agent-access.toml"), scratch.path("copy.toml")).unwrap();
    ([near, far], master)
}

#[test]
#[ignore = "needs root and iproute2"]
fn an_agent_on_another_network_joins_with_a_copied_file() {
    let scratch = Scratch::new();
    let ([near, far], _master) = two_networks(&scratch);
    let _agent = scratch.spawn(far.command(&scratch, "tender-agent --dir agent --access copy.toml"));

    let client = |line| scratch.spawn(near.command(&scratch, line)).succeeds();
    assert!(client("tender run -- ip -brief address show wire").contains("192.0.2.2/24"));
    assert!(client("tender agents").contains("192.0.2.2"));
}

#[test]
#[ignore = "needs root and iproute2"]
fn flint_needs_no_shared_file_system() {
    let scratch = Scratch::new();
    let ([near, far], _master) = two_networks(&scratch);
    let text: String = (0..200_000).map(|number| format!("{}\n", number * 7919 % 200_000)).collect();
    scratch.write("data/in.txt", &text);
    // `ip netns exec` gives each command mounts of its own.
    let mut blind = scratch.command_from("ip".as_ref(), &format!("ip netns exec {} sh -c", far.0));
    blind.arg(
        "mount -t tmpfs none data && exec ./tender-agent --dir far --access copy.toml --resources cpus:1",
    );
    let seeing =
        near.command(&scratch, "tender-agent --dir near --name near --access copy.toml --resources cpus:1");
    let _far = scratch.spawn(blind);
    let sort = |flags: &str| {
        scratch
            .spawn(near.command(&scratch, &format!("flint sort --partitions 9 -o data/out.txt {flags}")))
            .succeeds();
        assert!(scratch.read("data/out.txt").lines().eq(itertools::sorted(text.lines())));
        std::fs::remove_file(scratch.path("data/out.txt")).unwrap();
    };
    sort("data/in.txt");

    let near_agent = scratch.spawn(seeing);
    near_agent.await_log("joined the cluster");
    sort(&format!("--min-executors 2 --locality-wait 0s --on near {}", scratch.path("data").display()));
}
