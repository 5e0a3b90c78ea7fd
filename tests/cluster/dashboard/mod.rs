//! The dashboard in a real browser, worked by keyboard.

mod browser;
mod changes;
mod history;
mod sessions;
mod statuses;
mod work;

use serde_json::{Value, json};

use crate::bridge::Engine;
use crate::harness::{Scratch, until};
use crate::web::{Server, answer};
use browser::Browser;

const MARKUP: &str = "<img/src=x/onerror=document.title=1><script>document.title=1</script>";

fn signed_in(scratch: &Scratch) -> Browser {
    let mut browser = Browser::start(scratch);
    browser.open(scratch.ok("tender dashboard").trim());
    browser.await_text("h1", "Overview");
    browser
}

/// Goes to another page. Until that has loaded, the old one is marked `aria-busy`.
fn go_to(browser: &mut Browser, page: &str) {
    let hash = json!(format!("#/{page}"));
    browser.evaluate(&format!(
        "location.hash === {hash} || new Promise((done) => {{
            addEventListener('hashchange', () => done(), {{ once: true }});
            location.hash = {hash};
        }})"
    ));
}

/// The texts below a title in the page's table, sorted.
fn column(browser: &mut Browser, title: &str) -> Value {
    let cells = format!("document.querySelectorAll({})", json!(format!("td[data-title='{title}']")));
    browser.evaluate(&format!("[...{cells}].map((cell) => cell.textContent).sort()"))
}

#[test]
#[ignore = "needs chromium"]
fn an_operator_signs_in_sees_who_waits_and_acts_and_markup_stays_text() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let mut browser = signed_in(&scratch);
    assert_eq!(browser.evaluate("location.hash"), "#/");
    browser.await_text("main", "The cluster has no agents");

    let _agent = scratch.agent("a1", &format!("--attributes note:{MARKUP}"));
    let script =
        format!("echo '{MARKUP}'; until test -e $S/go; do sleep 0.05; done; echo later; exec sleep 600");
    let mut job = scratch
        .spawn(scratch.script(&format!("--quiet --name {MARKUP} --pool <b>p --count 2 --cpus 3"), &script));
    browser.await_text("td.prose", "Its own tasks fill the agents");
    browser.await_text(".legend", "<b>p75%");
    let is_all_text = |browser: &mut Browser| {
        browser.count("main :is(img, script)") == 0 && browser.evaluate("document.title") != "1"
    };
    assert!(is_all_text(&mut browser));

    browser.press("g f");
    browser.await_text("td.name", MARKUP);
    browser.focus("td select");
    browser.press("ArrowUp ArrowUp Tab");
    browser.focus("td input");
    browser.press("x Tab");
    browser.focus("td select");
    browser.press("ArrowUp Enter");
    until(|| scratch.column("frameworks", "priority"), ["high"]);
    assert_eq!(scratch.read("master/audit.log").lines().count(), 1, "only Enter changes anything");
    browser.focus("td input");
    browser.paste("no good");
    browser.press("Enter");
    browser.await_text("#toasts", "is not a pool");
    until(|| browser.evaluate("document.activeElement.value"), "<b>p");
    browser.paste("moved/here");
    browser.press("Enter");
    browser.activate("dialog .danger");
    until(|| scratch.column("frameworks", "pool"), ["moved/here"]);
    assert!(is_all_text(&mut browser));

    browser.focus("main");

    browser.press("g t");
    browser.focus("td a[href^='#/tasks/']");
    browser.press("Enter");
    browser.await_text(".log", MARKUP);
    scratch.write("go", "");
    browser.await_text(".log", "later");
    assert!(is_all_text(&mut browser));

    browser.press("g a");
    browser.await_text("td.tags", MARKUP);
    browser.focus("[aria-label='Drain a1']");
    browser.press("Enter");
    browser.focus("dialog input");
    browser.press("Enter");
    browser.await_text(".heat-tiles", "draining");
    assert!(is_all_text(&mut browser));

    browser.open(&format!("http://{}/#/frameworks/fw-1", scratch.address));
    browser.await_text("h1", MARKUP);
    browser.focus(".heading button");
    browser.press("Enter Tab Enter");
    assert_ne!(job.exit_code(), 0);
    browser.await_text(".facts", "killed");
    assert!(is_all_text(&mut browser));
    assert!(
        browser.urls.iter().all(|url| url.starts_with(&format!("http://{}/", scratch.address))),
        "{:?}",
        browser.urls
    );
}

#[test]
#[ignore = "needs chromium"]
fn a_shared_link_opens_after_signing_in_and_a_viewer_only_looks() {
    let (scratch, [master, _agent]) = Scratch::with_cluster();
    let _jobs = ["one", "two"].map(|name| scratch.sleepers(name, ""));
    let mut browser = Browser::start(&scratch);
    let access = scratch.ok("tender token create --viewer");
    browser.open(&format!("http://{}/#/frameworks?search=two", scratch.address));
    browser.focus("input");
    browser.paste("wrong");
    browser.press("Enter");
    browser.await_text("[role=alert]", "does not know this token");
    browser.paste(&access);
    browser.press("Enter");
    browser.await_text("td.name", "two");
    assert_eq!([browser.count("tbody tr"), browser.count("td :is(select, input, button)")], [1, 0]);
    let token = access.parse::<tender_sdk::Access>().unwrap().token().0.clone();
    assert_eq!(browser.evaluate(&format!("JSON.stringify(localStorage).includes('{token}')")), false);

    browser.press("/");
    browser.paste("one");
    browser.await_text("td.name", "one");
    assert_eq!(browser.evaluate("location.hash"), "#/frameworks?search=one");

    let background =
        |browser: &mut Browser| browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background(&mut browser);
    browser.focus("header button");
    browser.press("Enter");
    assert_ne!(background(&mut browser), light);

    drop(master);
    browser.await_text("header", "Not updating");
    let _master = scratch.master("");
    browser.await_text("header", "Live");
    scratch.ok(&format!("tender token revoke {}", scratch.column("token list", "id").pop().unwrap()));
    browser.await_text("h1", "Sign in");
}

#[test]
#[ignore = "needs chromium"]
fn many_agents_are_painted_and_paged() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let _swarm = scratch.swarm("120 cpus:1");
    let mut browser = signed_in(&scratch);
    browser.press("g a");
    browser.await_text(".pager", "50 of 120");
    browser.focus(".pager a");
    browser.press("Enter");
    browser.await_text("tbody tr:first-child", "ag-51");
    browser.focus("canvas");
    browser.press("ArrowRight ArrowRight Enter");
    browser.await_text(".heading", "Agent ag-2");
    scratch.ok("tender drain ag-2");
    browser.await_text(".facts", "drained");
}

#[test]
#[ignore = "needs chromium"]
fn an_agents_page_shows_who_has_each_gpu() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(""), scratch.agent("a1", "--resources cpus:4;mem:4096;gpus:2")];
    let _holder = scratch.sleepers("evaluate", "--gpus 0.25");
    let mut browser = signed_in(&scratch);
    browser.press("g a");
    browser.await_text("tbody tr:first-child", "ag-1");
    browser.focus("tbody a");
    browser.press("Enter");
    browser.await_text("main", "evaluate of root: 0.25");
}

#[test]
#[ignore = "needs chromium"]
fn another_site_can_neither_act_nor_read_through_a_signed_in_browser() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let site = Server::start(|_, _| answer("200 OK\r\ncontent-type: text/html", b"<h1>Elsewhere</h1>"));
    let mut browser = signed_in(&scratch);
    browser.open(&format!("http://{}/", site.address));
    browser.await_text("h1", "Elsewhere");
    let mut fetch = |path: &str, options: &str| {
        let url = format!("http://{}/api/v1/{path}", scratch.address);
        browser.evaluate(&format!(
            "fetch('{url}', {{credentials: 'include', {options}}}).then((it) => it.type, () => 'blocked')"
        ))
    };
    assert_eq!(fetch("tokens", r#"method: 'POST', mode: 'no-cors', body: '{"kind": "operator"}'"#), "opaque");
    assert_eq!([fetch("agents", ""), fetch("agents/a1/drain", "method: 'PUT'")], ["blocked"; 2]);
    assert_eq!(
        (scratch.listing("token list").len(), scratch.column("agents", "state")),
        (2, vec!["active".into()])
    );
}

#[test]
#[ignore = "needs chromium"]
fn the_autoscalers_decisions_are_shown_with_their_inputs() {
    let scratch = Scratch::new();
    let _master = scratch.master("--autoscale-dry-run --worker-resources cpus:2;mem:1024");
    let mut browser = signed_in(&scratch);
    browser.press("g s");
    browser.await_text("main", "Autoscaling is off");
    let _job = scratch.sleepers("job", "--count 6");
    scratch.write("scale.yaml", format!("# {MARKUP}\n{}", crate::autoscale::primaries(0, 9)));
    scratch.ok("tender autoscale apply scale.yaml");
    for text in ["+3 primary", "6 CPUs", "3 lacking", MARKUP] {
        browser.await_text("main", text);
    }
    assert_eq!(browser.count("main :is(img, script)"), 0);
}

#[test]
#[ignore = "needs chromium"]
fn a_framework_links_to_its_own_page_only_by_a_web_address() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut engine = Engine::start(&scratch, "cpus:1;mem:64", "true");
    let mut browser = signed_in(&scratch);
    browser.evaluate(&format!("location.hash = '#/frameworks/{}'", scratch.column("frameworks", "id")[0]));
    for (link, anchors) in [("http://127.0.0.1:4040/jobs", 1), ("javascript:alert(1)", 0)] {
        engine.send(&json!({"type": "publish", "facts": {"link": link}}));
        browser.await_text("main", link);
        assert_eq!(browser.count(&format!("a[href=\"{link}\"]")), anchors);
    }
}
