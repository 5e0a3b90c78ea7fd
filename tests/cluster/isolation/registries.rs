use serde_json::json;

use super::confining_cluster;
use super::image::{Layout, MANIFEST_TYPE};
use crate::harness::{Process, Scratch};
use crate::web::{Server, answer};

/// Of `ana:secret`.
const BASIC: &str = "YW5hOnNlY3JldA==";

fn write_logins(scratch: &Scratch, file: &str, registry: &str, auth: &str) {
    scratch.write(file, json!({"auths": {registry: {"auth": auth}}}).to_string());
}

/// Debian's registry, on the scratch folder's own address, with the layout as `team/app:v1`.
fn registry_with(scratch: &Scratch, image: &Layout) -> Process {
    let address = scratch.spare_address();
    scratch.write(
        "registry.yml",
        format!(
            "version: 0.1\nhttp: {{addr: '{address}'}}\nstorage: {{filesystem: {{rootdirectory: registry}}}}\n\
             auth: {{htpasswd: {{realm: test, path: htpasswd}}}}\n"
        ),
    );
    scratch.shell("htpasswd -Bbc htpasswd ana secret");
    let registry =
        scratch.spawn(scratch.command_from("docker-registry".as_ref(), "docker-registry serve registry.yml"));
    registry.await_log("listening on");
    let curl = "curl -fsS --noproxy '*' -u ana:secret";
    let base = format!("http://{address}/v2/team/app");
    for digest in &image.blobs {
        scratch.shell(&format!(
            "place=$({curl} -X POST -o /dev/null -w '%header{{location}}' {base}/blobs/uploads/)
            {curl} -T {} \"$place&digest=sha256:{digest}\"",
            image.blob(*digest).display()
        ));
    }
    scratch.shell(&format!(
        "{curl} -H 'Content-Type: {MANIFEST_TYPE}' -T {} {base}/manifests/v1",
        image.blob(image.manifest).display()
    ));
    registry
}

#[test]
#[ignore = "needs root, runc, a static busybox, docker-registry, htpasswd and curl"]
fn many_tasks_cause_one_pull_with_the_tasks_login_or_the_agents() {
    let (scratch, _daemons) = confining_cluster("");
    let image = Layout::busybox(&scratch, "plain");
    let registry = registry_with(&scratch, &image);
    write_logins(&scratch, "good.json", &scratch.spare_address(), BASIC);
    write_logins(&scratch, "bad.json", &scratch.spare_address(), "YW5hOndyb25n");
    let run = |rest: &str| format!("tender run --image {}/team/{rest}", scratch.spare_address());
    let gets = |what: &str| {
        registry
            .stdout()
            .lines()
            .filter(|line| line.contains("GET") && line.contains(what) && line.contains("\" 200 "))
            .count()
    };

    assert_eq!(scratch.ok(&run("app:v1 --registry-auth good.json --count 8 -- echo hi")), "hi\n".repeat(8));
    scratch.ok(&run(&format!("app@sha256:{} --registry-auth good.json -- true", image.manifest)));
    assert_eq!([gets("manifests/v1"), gets(&image.blobs[1].to_string())], [1, 1]);

    // Layers that are cached give no right to the image.
    scratch.fails(&run("app:v1 -- true"), "needs credentials");
    scratch.fails(&run("app:v1 --registry-auth bad.json -- true"), "refuses the credentials of ana");
    scratch.fails(
        &run("absent --registry-auth good.json -- true"),
        "team/absent: the tag or digest latest was not found",
    );
    let _trusted = scratch.agent("a2", "--registry-auth good.json");
    scratch.ok(&run("app:v1 --constraint name=a2 -- true"));
}

#[test]
#[ignore = "needs root, runc and a static busybox"]
fn a_registry_may_ask_for_a_token_and_send_blobs_from_elsewhere_but_not_without_end() {
    let (scratch, _daemons) = confining_cluster("");
    let image = Layout::busybox(&scratch, "plain");
    let dir = image.dir.clone();
    let store = Server::start(move |path, head| {
        if head.contains("authorization") {
            answer("400 Bad Request", b"")
        } else {
            answer("200 OK", &std::fs::read(dir.join(format!("blobs/sha256{path}"))).unwrap())
        }
    });
    let tokens = Server::start(|path, head| {
        if path.contains("service=test&scope=repository%3Aapp%3Apull") && head.contains(BASIC) {
            answer("200 OK", br#"{"token": "t0ken"}"#)
        } else {
            answer("401 Unauthorized", b"")
        }
    });
    let realm = tokens.address.clone();
    let elsewhere = store.address.clone();
    let manifest = std::fs::read(image.blob(image.manifest)).unwrap();
    let registry = Server::start(move |path, head| match path.rsplit_once("sha256:") {
        _ if !head.contains("Bearer t0ken") => answer(
            &format!("401 No\r\nwww-authenticate: Bearer realm=\"http://{realm}/t\",service=\"test\""),
            b"",
        ),
        Some((_, digest)) => answer(&format!("307 Moved\r\nlocation: http://{elsewhere}/{digest}"), b""),
        None if path.ends_with("huge") => answer("200 OK", &vec![b' '; 5 << 20]),
        None => answer("200 OK", &manifest),
    });
    write_logins(&scratch, "logins.json", &registry.address, BASIC);
    let run = |rest| format!("tender run --image {}/{rest} -- true", registry.address);
    scratch.ok(&run("app --registry-auth logins.json"));
    assert_eq!([tokens.requests(""), store.requests("")], [1, 2]);
    scratch.feed(scratch.command("tender secret set LOGIN"), "ana:secret\n").succeeds();
    scratch.ok(&run("app --registry-secret LOGIN"));
    scratch.fails(&run("app"), "needs credentials");
    scratch.fails(&run("app:huge --registry-auth logins.json"), "larger than 4.0 MiB");
}
