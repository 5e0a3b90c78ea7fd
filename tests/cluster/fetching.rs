//! URLs in sandboxes.

use tender_protocol::Digest;

use crate::harness::{Scratch, until};
use crate::web::{Server, answer};

/// Serves the scratch folder's `www`.
fn server(scratch: &Scratch) -> Server {
    let root = scratch.path("www");
    Server::start(move |path, _| match (path, std::fs::read(root.join(&path[1..]))) {
        ("/moved", _) => answer("302 Found\r\nlocation: /hello.sh", b""),
        ("/stalls", _) => b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf".to_vec(),
        (_, Ok(content)) => answer("200 OK", &content),
        (_, Err(_)) => answer("404 Not Found", b"no"),
    })
}

#[test]
fn files_and_archives_arrive_before_the_task_starts() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let script = "#!/bin/sh\ncat data/*; ls\n";
    let server = server(&scratch);
    scratch.write("www/hello.sh", script);
    scratch.shell("mkdir data; echo one > data/1; tar -czf www/a.tgz data; rm data/1; echo two > data/2; tar -cf www/b data");
    let at = format!("--fetch http://{}", server.address);
    let hash = Digest::of(script.as_bytes());
    let output = scratch.ok(&format!("tender run {at}/moved#name=run&executable&sha256={hash} {at}/a.tgz#extract {at}/b#extract&name=b.tar -- run"));
    assert_eq!(output, "one\ntwo\ndata\nrun\n");
}

#[test]
fn a_fetch_that_fails_or_is_killed_says_why_and_leaves_nothing() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let server = server(&scratch);
    scratch.write("www/large", vec![1; 2 << 20]);
    scratch.shell("mkdir -p a b/link outside; ln -s $PWD/outside a/link; echo x > b/link/x; tar -cf www/evil.tar -C a link -C ../b link/x");
    let run = |path: &str| format!("tender run --fetch http://ana:hunter2@{}/{path} -- true", server.address);
    scratch.fails(
        &run("absent?key=hunter2"),
        &format!("cannot fetch absent from {}: the server answered 404", server.address),
    );
    scratch.fails(&run(&format!("large#sha256={}", Digest([0; 32]))), "the checksum is wrong");
    scratch.fails(&run("large --resources disk:1"), "larger than 1.0 MiB");
    scratch.fails(&run("large#name=large.zip&extract"), "damaged");
    scratch.fails(&run("evil.tar#extract"), "leads out");
    scratch.fails(
        &format!("tender run --fetch http://{}/a?key=hunter2 -- true", scratch.spare_address()),
        "Connection refused",
    );
    scratch.fails("tender run --fetch file:///etc/shadow -- true", "http://");

    let stalled = scratch.start(&run("stalls --name stalled"));
    until(|| scratch.entries("a1/sandboxes/fw-7.1.0"), ["stalls"]);
    scratch.ok("tender kill fw-7.1.0");
    stalled.fails("killed before it started");
    until(|| [scratch.entries("a1/sandboxes"), scratch.entries("outside")].concat().len(), 0);
    for listing in ["tender tasks --all", "tender tasks --all --json"] {
        assert!(!scratch.ok(listing).contains("hunter2"));
    }
}
