//! Settings, logs, readiness, completions, and the deployment page.

use std::os::unix::net::UnixDatagram;

use serde_json::Value;

use crate::harness::{PATIENCE, Scratch, until};
use crate::http::Http;
use crate::namespaces::{Namespace, ip};

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let scratch = Scratch::new();
    scratch.write(
        "etc/master.toml",
        format!("dir = '../master'\nlisten = '{}'\nlog_format = 'JSON'\n", scratch.address),
    );
    let master = scratch.start("tender-master --config etc/master.toml");
    master.await_log("ready; ");
    let file = "dir = 'a'\naccess = '../master/agent-access.toml'\nname = 'file'\nattributes = 'from:file'\nresources = 'cpus:7'";
    scratch.write("etc/agent.toml", file);
    let mut agent = scratch.command("tender-agent --name flag");
    let variables = [
        ("CONFIG", "etc/agent.toml"),
        ("NAME", "variable"),
        ("ATTRIBUTES", "from:variable"),
        ("RESOURCES", ""),
        ("ANY_USER", "1"),
    ];
    agent.envs(variables.map(|(name, value)| (format!("TENDER_AGENT_{name}"), value)));
    let _agent = scratch.spawn(agent);
    until(|| scratch.column("agents", "name"), ["flag"]);
    let agent = &scratch.listing("agents")[0];
    assert_eq!(
        (agent["attributes"]["from"].as_str(), agent["total"]["cpus"].as_u64()),
        (Some("variable"), Some(7))
    );

    let mut second = scratch.start("tender-master --config etc/master.toml");
    assert_eq!(second.exit_code(), 1);
    let last_line = |log: String| serde_json::from_str::<Value>(log.lines().last().unwrap()).unwrap();
    assert_eq!(
        [&last_line(master.stderr())["level"], &last_line(second.stderr())["level"]],
        ["INFO", "ERROR"]
    );
    scratch.write("bad.toml", "\nagent_timeout = '0s'");
    assert_eq!(
        scratch
            .start("tender-master --config bad.toml")
            .fails("bad.toml: line 2: `agent_timeout`: it must be above zero"),
        2
    );
    scratch.fails("tender-master", "--dir");
}

#[test]
fn a_daemon_tells_systemd_when_it_is_of_use() {
    let scratch = Scratch::new();
    let systemd = UnixDatagram::bind(scratch.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let start = |line: &str| {
        let mut command = scratch.command(line);
        let mut message = [0; 64];
        command.env("NOTIFY_SOCKET", scratch.path("notify")).env("TENDER_LOG", "inof");
        let daemon = scratch.spawn(command);
        let length = systemd.recv(&mut message).unwrap();
        assert_eq!(&message[..length], b"READY=1\n");
        daemon
    };
    let master = start(&format!("tender-master --dir master --listen {}", scratch.address));
    // Despite the misspelt level.
    master.await_log("ready; ");
    let _agent = start("tender-agent --dir a --name a --access master/agent-access.toml");
    assert_eq!(scratch.column("agents", "name"), ["a"]);
}

#[test]
fn bash_completes_commands_and_flags() {
    let scratch = Scratch::new();
    for (program, flag, typed, expected) in [
        ("tender", "completions", "dash", "dashboard"),
        ("tender-master", "--completions", "--conf", "--config"),
        ("tender-agent", "--completions", "--attr", "--attributes"),
    ] {
        scratch.write("script", scratch.ok(&format!("{program} {flag} bash")));
        let function = format!("$(complete -p {program} | grep -o '_[^ ]*')");
        let complete =
            format!("COMP_WORDS=({program} {typed}) COMP_CWORD=1; {function} {program} {typed} {program}");
        scratch.write("try", format!(". ./script; {complete}; echo ${{COMPREPLY[@]}}"));
        assert_eq!(scratch.shell("bash try").trim(), expected);
    }
}

#[test]
fn dev_prints_a_link_that_signs_in() {
    let scratch = Scratch::new();
    let dev =
        scratch.start(&format!("tender dev --dir master --isolation none --listen {}", scratch.address));
    until(|| dev.stdout().ends_with('\n'), true);
    let link = dev.stdout();
    let pass = link.trim().strip_prefix(&format!("http://{}/#/?pass=", scratch.address)).unwrap();
    assert_eq!(Http::new(&scratch).with_token(pass).get("agents")[0]["name"], "local-0");
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_deployment_page_gives_three_masters() {
    let scratch = Scratch::new();
    let namespace = Namespace::new();
    ip(&format!("-n {} link set lo up", namespace.0));
    for program in ["tender", "tender-master", "tender-agent"] {
        scratch.install(program);
    }
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/deploying.md")).unwrap();
    let section =
        page.split("\n## ").find(|section| section.starts_with("Three masters on one machine")).unwrap();
    let blocks = section.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    scratch.write("steps", blocks.collect::<String>());
    // In a namespace of processes, none outlives the script.
    let shell = "unshare --pid --fork --mount-proc --kill-child bash -e steps";
    let printed =
        scratch.shell(&format!("unset TENDER_ACCESS; PATH=$PWD:$PATH ip netns exec {} {shell}", namespace.0));
    let states = ["leader", "follower", "unreachable", "task "].map(|word| printed.matches(word).count());
    assert_eq!((states[0], states[1] + states[2], states[3]), (2, 4, 8), "{printed}");
}
