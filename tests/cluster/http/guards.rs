//! Tokens, passes, TLS, other sites, and bad input.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::Http;
use crate::harness::{Scratch, until};
use crate::namespaces::{Namespace, ip};
use crate::several::Masters;

#[test]
fn every_documented_route_is_served_and_needs_a_token() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let http = Http::new(&scratch);
    let (viewer, _) = http.become_holder_of(r#"{"kind": "viewer"}"#);
    let agent = http.with_token(&scratch.access("agent-access.toml").token().0);
    let document = http.get("/api/openapi.json");
    let mut requests = vec!["GET /api/openapi.json".to_owned()];
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path = path.replace(['{', '}'], "");
        requests.extend(
            operations.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())),
        );
    }
    assert!(requests.len() > 40, "{requests:?}");
    for request in requests {
        let statuses =
            [&http.with_token(""), &http.with_token("wrong"), &agent].map(|it| it.send(&request, "").status);
        assert_eq!(statuses, [401, 401, 403], "{request}");
        let answer = viewer.send(&format!("{request}?unheard-of=1"), "");
        assert!(answer.body.contains("no parameter") || request.ends_with(".json"), "{request}: {answer:?}");
    }
    let text = document.to_string();
    for name in text.split("#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document["components"]["schemas"][name].is_object(), "{name}");
    }
    assert_eq!(
        ["/", "/healthz", "/readyz"].map(|path| http.with_token("").send(&format!("GET {path}"), "").status),
        [200; 3]
    );
}

#[test]
fn a_token_has_the_rights_that_it_has_over_quic_and_its_pass_ends_with_it() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let http = Http::new(&scratch);
    let _job = scratch.sleepers("job", "");
    until(|| scratch.alive("job"), 1);
    let task = &scratch.column("tasks", "id")[0];
    let created = http.send("POST tokens", r#"{"kind": "user", "user": "ana", "groups": ["g"]}"#).expect(201);
    scratch.write("ana.toml", created["access"].as_str().unwrap());
    let link = scratch.ok("tender --access ana.toml dashboard");
    let (page, pass) = link.trim().split_once("#/?pass=").unwrap();
    assert_eq!(page, format!("{}/", http.url));
    assert!(!link.contains(created["token"].as_str().unwrap()));

    let ana = http.with_token(pass);
    let first = ana.send("POST sign-in", "").expect(200);
    let again = ana.send("POST sign-in", "").expect(200);
    assert_eq!([&first["token"]["user"], &first["expires"]], [&"ana".into(), &again["expires"]]);
    assert_eq!(ana.column("frameworks", "name"), ["job"]);
    for (request, body) in [
        (&*format!("GET tasks/{task}/logs"), ""),
        (&format!("DELETE tasks/{task}"), ""),
        ("DELETE frameworks/fw-1", ""),
        ("PUT frameworks/fw-1/priority", r#"{"priority": "low"}"#),
        ("PUT agents/a1/drain", ""),
        ("PUT policy", "order = 'fifo'"),
        ("GET tokens", ""),
        ("POST tokens", r#"{"kind": "operator"}"#),
    ] {
        ana.refuses(request, body, 403, "this user token cannot");
    }
    ana.refuses("DELETE frameworks/job", "", 404, "you have no framework job");
    scratch.write("pass.toml", scratch.read("ana.toml").replace(created["token"].as_str().unwrap(), pass));
    scratch.fails("tender --access pass.toml agents", "does not know this token");
    http.send(&format!("DELETE tokens/{}", created["id"].as_str().unwrap()), "").expect(204);
    ana.refuses("GET agents", "", 401, "revoked");

    let (other, id) = http.become_holder_of(r#"{"kind": "operator"}"#);
    other.send(&format!("DELETE tokens/{id}"), "").expect(204);
    assert_eq!((other.send("GET agents", "").status, scratch.alive("job")), (401, 1));
}

#[test]
fn signing_out_ends_a_link_and_its_passes_on_every_master_and_no_other_link() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    let http = Http::new(&scratch);
    scratch.write("viewer.toml", scratch.ok("tender token create --viewer"));
    let [link, other] = [(); 2].map(|()| {
        let link = scratch.ok("tender --access viewer.toml dashboard");
        http.with_token(link.trim().split_once("pass=").unwrap().1)
    });
    let browser = link.with_token(link.send("POST sign-in", "").expect(200)["pass"].as_str().unwrap());
    let stream = super::events::follow(&link, "");

    let at_follower = browser.at(format!("http://{}", masters.address((masters.leader() + 1) % 3)));
    at_follower.send("POST sign-out", "").expect(204);
    at_follower.refuses("GET agents", "", 401, "ended by signing out");
    stream.succeeds();
    masters.replace_leader("");
    for number in 0..3 {
        let url = format!("http://{}", masters.address(number));
        link.at(url.clone()).refuses("POST sign-in", "", 401, "ended by signing out");
        other.at(url).get("agents");
    }
    http.refuses("POST sign-out", "", 400, "only a pass");
}

#[test]
fn another_site_changes_nothing_even_with_a_token() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let http = Http::new(&scratch);
    let drain = |header: &str| http.with_flags(&["-H", header]).send("PUT agents/a1/drain", "").status;
    let foreign = [
        "Origin: http://other.example",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ];
    assert_eq!((foreign.map(drain), scratch.column("agents", "state")), ([403; 4], vec!["active".into()]));
    assert_eq!([&format!("Origin: {}", http.url), "Sec-Fetch-Site: same-origin"].map(drain), [204; 2]);
    let preflight = http.with_token("").with_flags(&["-H", foreign[0]]).send("OPTIONS agents", "");
    assert_eq!((preflight.status, preflight.header("access-control-allow-origin")), (401, None));
    assert!(
        http.send("GET /", "").header("content-security-policy").unwrap().contains("frame-ancestors 'none'")
    );
}

#[test]
fn bad_input_is_named_and_stalled_clients_hold_nobody_up() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let http = Http::new(&scratch);
    let stall = |bytes: &[u8]| {
        TcpStream::connect(&scratch.address).and_then(|mut it| it.write_all(bytes).map(|()| it)).unwrap()
    };
    let _stalled = [&b""[..], b"\x16\x03", b"GET / HT"].map(stall);
    let mut answer = String::new();
    stall(b"\0\xff\r\n\r\n").read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 400"), "{answer}");

    scratch.write("large", " ".repeat(300 << 10));
    let long = format!("DELETE masters/{}", "x".repeat(20_000));
    for (request, body, status, naming) in [
        ("GET agents?limit=0", "", 400, "from 1 to 10000"),
        ("GET agents?after=fw-1", "", 400, "`Link` header"),
        ("GET agents?state=up", "", 400, "draining"),
        ("GET tasks?state=up", "", 400, "running"),
        ("GET tasks?framework=none", "", 404, "no framework none"),
        ("GET tasks?since=01/05/2027", "", 400, "the day or the month may come first"),
        ("GET frameworks?since=2027-01-05T14:30:00+02:00", "", 400, "%2B"),
        ("GET frameworks?all=true&after=7", "", 400, "`Link` header"),
        ("GET usage?by=agent", "", 400, "`user` or `pool`"),
        ("GET usage?step=1h", "", 400, "needs `since`"),
        ("GET usage?since=1d&step=0s", "", 400, "above zero"),
        ("GET usage?since=1d&step=1s", "", 400, "longer step"),
        ("GET usage?since=1h&until=2h", "", 400, "ends before it begins"),
        ("GET tasks/%00", "", 400, "not a task id"),
        ("GET events?after=x", "", 400, "not an event's id"),
        ("GET nothing", "", 404, "no such path"),
        ("POST agents", "", 405, "other methods"),
        ("PUT agents/a1/drain", r#"{"deadline": "soon"}"#, 400, "deadline"),
        ("POST jobs", "", 400, "needs a `command`"),
        ("PUT agents/a1/drain", "{", 400, "EOF"),
        ("PUT agents/a1/drain", "@large", 413, "limit"),
        ("PUT agents/a1/reservation", r#"{"resources": "cpus:1"}"#, 400, "`pool`"),
        ("PUT policy", "@large", 400, "empty"),
        ("PUT policy", "ordr = 'fifo'", 400, "ordr"),
        ("PUT pools/%2F/order", r#"{"order": "lifo"}"#, 400, "choose one of"),
        (&long, "", 400, "more than 16384 bytes"),
    ] {
        http.refuses(request, body, status, naming);
    }
    assert_eq!(scratch.column("agents", "state"), ["active"]);
}

#[test]
fn the_operators_certificate_is_served_and_followed_and_a_bad_one_changes_nothing() {
    let scratch = Scratch::new();
    let host = scratch.address.split(':').next().unwrap();
    let certify = |name: &str| {
        let certified = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        scratch.write(name, certified.cert.pem());
        scratch.write("cert.pem", format!("\u{feff}{}", certified.cert.pem().replace('\n', " \r\n")));
        scratch.write("key.pem", certified.signing_key.serialize_pem());
    };
    certify("first.pem");
    scratch.fails("tender-master --dir m --listen 127.0.0.1:0 --tls-cert cert.pem", "go together");
    scratch.fails(
        "tender-master --dir m --listen 127.0.0.1:0 --tls-cert key.pem --tls-key key.pem",
        "key.pem holds no certificate",
    );
    let master = scratch.master("--tls-cert cert.pem --tls-key key.pem");
    let https = Http::new(&scratch).at(format!("https://{}", scratch.address));
    let is_trusted_under = |root| {
        scratch.spawn(https.with_flags(&["--cacert", root]).command("GET agents", "")).exit_code() == 0
    };
    assert_eq!(["first.pem", "master/ca.pem"].map(is_trusted_under), [true, false]);
    assert!(scratch.ok("tender dashboard").starts_with(&https.url));

    scratch.write("key.pem", "");
    master.await_log("the old certificate stays in use");
    assert!(is_trusted_under("first.pem"));
    certify("second.pem");
    until(|| is_trusted_under("second.pem"), true);
}

#[test]
#[ignore = "needs root and iproute2"]
fn off_loopback_there_is_only_https_under_the_advertised_name() {
    let scratch = Scratch::new();
    let namespace = Namespace::new();
    ip(&format!("-n {} link set lo up", namespace.0));
    let master = scratch.spawn(
        namespace.command(&scratch, "tender-master --dir master --listen 0.0.0.0:5050 --advertise m.example"),
    );
    master.await_log("ready; ");
    let token = scratch.access("access.toml").token().0.clone();
    let fetch = |url: &str| {
        let flags = "-sS -o /dev/null -w '%{http_code} %{redirect_url}' --noproxy '*' --resolve m.example:5050:127.0.0.1";
        scratch.shell(&format!(
            "ip netns exec {} curl {flags} --cacert master/ca.pem --oauth2-bearer {token} {url}",
            namespace.0
        ))
    };
    let urls = [
        "https://m.example:5050/api/v1/agents",
        "http://m.example:5050/api/v1/agents",
        "http://m.example:5050/",
    ];
    assert_eq!(urls.map(fetch), ["200 ", "400 ", "307 https://m.example:5050/"]);
}

#[test]
fn followers_of_logs_cannot_take_all_of_a_tokens_connection() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let http = Http::new(&scratch);
    let _job = scratch.sleepers("job", "");
    until(|| scratch.column("tasks", "state"), ["running"]);
    let logs = format!("tasks/{}/logs", scratch.column("tasks", "id")[0]);
    let follow = |_| {
        let mut stream = TcpStream::connect(&scratch.address).unwrap();
        let mut status = [0; 12];
        write!(
            stream,
            "GET /api/v1/{logs}?follow=true HTTP/1.1\r\nAuthorization: Bearer {}\r\n\r\n",
            http.token
        )
        .unwrap();
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        stream
    };
    let followers: Vec<_> = (0..tender_protocol::limits::FOLLOWED_STREAMS).map(follow).collect();
    http.refuses(&format!("GET {logs}"), "", 503, "which is the limit");
    assert_eq!(http.column("agents", "name"), ["a1"]);
    drop(followers);
    until(|| http.send(&format!("GET {logs}"), "").status, 200);
}
