//! A thing has one status, with one word and one colour, on every page and in `tender`.

use serde_json::json;

use super::browser::Browser;
use super::{column, go_to, signed_in};
use crate::harness::{Scratch, until};

/// Checks that each page comes to show the status, in this tone, in the element that is given with it.
#[track_caller]
fn shown(browser: &mut Browser, places: &[(&str, &str)], status: &str, tone: &str) {
    for (page, selector) in places {
        go_to(browser, page);
        let selector = format!("main:not([aria-busy]) {selector}[data-status={status}]");
        browser.await_text(&selector, status);
        assert_eq!(browser.tone(&selector), tone, "{page}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_service_whose_replicas_have_all_gone_is_down() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.write("up", "");
    let check = format!("['test', '-e', '{}']", scratch.path("up").display());
    let health = format!("health = {{ command = {check}, interval = '100ms', failures = 0 }}");
    scratch.write("web.toml", format!("name = 'web'\ncommand = ['sleep', '600']\ncount = 2\n{health}"));
    let _service = scratch.start("tender service web.toml");
    let mut browser = signed_in(&scratch);
    let places =
        [("services", "td .badge"), ("frameworks", "td .badge"), ("frameworks/fw-1", ".facts .badge")];
    shown(&mut browser, &places, "running", "good");
    browser.await_text(".facts", "2 of 2 healthy");
    until(|| column(&mut browser, "Address"), json!(["127.0.0.1", "127.0.0.1"]));

    scratch.shell("rm up");
    shown(&mut browser, &places, "down", "bad");
    browser.await_text("main", "No replica is healthy");
    shown(&mut browser, &[("", ".tile a")], "down", "bad");
    shown(&mut browser, &[("tasks", "td .badge")], "unhealthy", "bad");
    assert_eq!(browser.count("main [data-status=running]"), 0);
    assert_eq!([scratch.cells("services", "STATUS"), scratch.cells("frameworks", "STATUS")], [["down"]; 2]);
}

#[test]
#[ignore = "needs chromium"]
fn a_job_that_waits_says_so_and_its_whole_reason_fits_a_phone() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _job = scratch.sleepers("large", "--cpus 64");
    scratch.ok("tender run --schedule @yearly -- true");
    let mut browser = signed_in(&scratch);
    shown(
        &mut browser,
        &[("frameworks/fw-1", ".facts .badge"), ("frameworks", "td .badge")],
        "waiting",
        "wary",
    );
    assert_eq!(scratch.cells("frameworks", "STATUS"), ["waiting"]);

    browser.resize(360, 740);
    browser.await_text(".reason", "the largest agent has 4 CPUs");
    assert!(browser.is_in_view(".reason small"));
    assert_eq!(
        browser.evaluate("(it => it.scrollHeight - it.clientHeight)(document.querySelector('.reason'))"),
        0
    );
    scratch.write("web.toml", "name = 'web'\ncommand = ['sleep', '600']\nresources = 'cpus:64'");
    let _service = scratch.start("tender service web.toml");
    until(|| scratch.ok("tender services").contains("the largest agent has 4 CPUs"), true);
    go_to(&mut browser, "services");
    browser.await_text("h1", "Services");
    browser.await_text(".reason", "the largest agent has 4 CPUs");

    scratch.ok("tender run -- true");
    let of_one = ["frameworks/fw-3", "agents/ag-1", "tasks/fw-3.1.0"];
    let listings =
        ["", "pools", "frameworks", "services", "schedules", "agents", "tasks?show=all", "scaling", "usage"];
    for page in listings.into_iter().chain(of_one) {
        go_to(&mut browser, page);
        until(|| browser.count("main:not([aria-busy]) h1"), 1);
        let overflows =
            "[...document.querySelectorAll('html, .scroller')].some((it) => it.scrollWidth > it.clientWidth)";
        assert_eq!(browser.evaluate(overflows), false, "{page}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn an_agent_that_is_killed_is_not_active_or_said_to_be_in_service() {
    let scratch = Scratch::new();
    let _master = scratch.master("--agent-timeout 1h");
    let [killed, _other] = ["a1", "a2"].map(|name| scratch.agent(name, ""));
    scratch.write("web.toml", "name = 'web'\ncommand = ['sleep', '600']\nconstraints = ['name=a1']");
    let _service = scratch.start("tender service web.toml");
    until(|| scratch.column("services", "status"), ["running"]);
    let task = scratch.running_task();
    scratch.ok("tender drain a1");
    drop(killed);

    let mut browser = signed_in(&scratch);
    let places = [("", ".tile a"), ("agents/ag-1", ".facts .badge"), ("agents", "td .badge")];
    shown(&mut browser, &places, "reconnecting", "wary");
    assert_eq!(browser.text(".heat-tiles [data-status=reconnecting]"), "a1reconnecting");
    browser.activate("[aria-label='Undo drain a1']");
    until(|| browser.text("#toasts"), "The drain of a1 is undone.");
    assert_eq!(scratch.cells("agents", "STATUS"), ["reconnecting", "active"]);
    scratch.start("tender drain a1 --undo").await_log("the agent is reconnecting");

    browser.press("g o");
    browser.await_text(".tile", "Agents active1 of 2");
    browser.activate(".tile a[data-status=reconnecting]");
    until(|| column(&mut browser, "Agent"), json!(["a1ag-1 · 127.0.0.1"]));
    until(|| scratch.column("services", "status"), ["unconfirmed"]);
    let page = format!("tasks/{task}");
    let places = [
        ("services", "td .badge"),
        ("frameworks/fw-1", ".card-top .badge"),
        ("tasks", "td .badge"),
        (&page, ".facts .badge"),
    ];
    shown(&mut browser, &places, "unconfirmed", "wary");
    assert!(scratch.ok("tender tasks").contains("running, unconfirmed"));
    browser.await_text(".notice", "Its agent a1 is reconnecting");
}

#[test]
#[ignore = "needs chromium"]
fn an_agent_that_is_full_of_disk_says_so() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(""), scratch.agent("a1", "--resources cpus:4;mem:4096;disk:100")];
    let _job = scratch.sleepers("job", "--resources disk:100");
    let mut browser = signed_in(&scratch);
    browser.press("g a");
    browser.await_text(".heat-tiles", "Disk 100%");
    browser.await_text("td.prose", "Disk: 100% allocated");
    assert!(scratch.ok("tender agents").contains("disk 100.0 MiB / 100.0 MiB"));
}

#[test]
#[ignore = "needs chromium"]
fn a_cluster_that_is_scaled_to_zero_does_not_ask_for_an_agent() {
    let scratch = Scratch::new();
    scratch.write("scale.yaml", crate::autoscale::primaries(0, 9));
    let _master =
        scratch.master("--autoscale scale.yaml --provider /bin/true --worker-resources cpus:2;mem:1024");
    let mut browser = signed_in(&scratch);
    for (keys, title) in [("g o", "Overview"), ("g a", "Agents")] {
        browser.press(keys);
        browser.await_text("h1", title);
        browser.await_text(".empty", "The cluster is scaled to zero");
    }
}
