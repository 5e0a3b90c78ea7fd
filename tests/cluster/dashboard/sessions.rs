//! A page that stays open: while its master stops, the leader changes, or its pass ends.

use rustix::process::Signal;

use super::browser::Browser;
use super::signed_in;
use crate::harness::{Scratch, until};
use crate::http::Http;
use crate::namespaces::{Lan, address};
use crate::several::Masters;

#[test]
#[ignore = "needs chromium"]
fn figures_from_a_frozen_master_are_shown_as_stale_however_often_one_clicks() {
    let scratch = Scratch::new();
    let masters = Masters::new(&scratch, 3, "");
    let _agent = scratch.agent("a1", "");
    let mut browser = signed_in(&scratch);
    browser.await_text(".freshness", "Live");
    // No request ever fails for being late, so only the age of the figures can turn the badge.
    browser.evaluate("AbortSignal.timeout = () => new AbortController().signal");
    // The Overview asks for the masters at each refresh, so a second time shows that the first answers have come.
    until(
        || {
            browser.count("main") == 1
                && browser.urls.iter().filter(|url| url.ends_with("/masters")).count() > 2
        },
        true,
    );

    masters.running[&0].signal(Signal::STOP);
    let mut sections = ["g p", "g o"].into_iter().cycle();
    until(
        || {
            browser.press(sections.next().unwrap());
            browser.text(".freshness").starts_with("Not updating · ")
        },
        true,
    );
    assert!(browser.text(".freshness").ends_with(" s old"));
    assert_eq!(
        browser.evaluate("getComputedStyle(document.querySelector('main > .heading')).filter"),
        "grayscale(1)"
    );
    for width in [1360, 360] {
        browser.resize(width, 200);
        browser.evaluate("scrollTo(0, 10_000)");
        assert!(browser.evaluate("scrollY") != 0 && browser.is_in_view(".freshness"), "{width}");
    }

    let others = browser.text("main > .alerts a");
    assert_eq!(
        itertools::sorted(others.split(',')).collect::<Vec<_>>(),
        [1, 2].map(|it| masters.address(it))
    );
    assert_eq!(browser.count("a[href*=pass]"), 0);
    browser.activate(&format!("a[href*='{}']", masters.address(1)));
    until(|| browser.evaluate("location.host"), masters.address(1));
    browser.await_text(".freshness", "Live");
    assert_eq!(browser.evaluate("location.hash.includes('pass')"), false);
}

#[test]
#[ignore = "needs chromium"]
fn a_page_and_its_log_go_on_through_a_change_of_leader() {
    let scratch = Scratch::new();
    let mut masters = Masters::new(&scratch, 3, "");
    let _agent = scratch.agent("a1", "");
    let script = "echo before; until test -e $S/go; do sleep 0.05; done; echo after; exec sleep 600";
    let _job = scratch.spawn(scratch.script("--quiet", script));
    let task = scratch.running_task();
    let leader = masters.leader();
    let link =
        scratch.ok("tender dashboard").replace(&masters.address(leader), &masters.address((leader + 1) % 3));
    let mut browser = Browser::start(&scratch);
    browser.open(&link.trim().replace("#/", &format!("#/tasks/{task}")));
    browser.await_text(".log", "before");

    masters.kill(leader);
    scratch.write("go", "");
    until(|| browser.text(".log"), "before\nafter\n,");
    browser.await_text(".freshness", "Live");
    browser.press("g o");
    until(
        || itertools::sorted(browser.text(".master .badge").split(',')).collect::<String>(),
        "followerleaderunreachable",
    );
}

#[test]
#[ignore = "needs chromium"]
fn signing_out_ends_the_link_or_says_that_it_could_not() {
    let (scratch, [master, _agent]) = Scratch::with_cluster();
    let mut browser = Browser::start(&scratch);
    let [replaced, link] = [(); 2].map(|()| scratch.ok("tender dashboard"));
    let status = |link: &str| {
        let holder = Http::new(&scratch).with_token(link.trim().split_once("pass=").unwrap().1);
        holder.send("GET agents", "").status
    };
    browser.open(replaced.trim());
    browser.await_text("h1", "Overview");
    browser.open(&link.trim().replace("#/", "#/agents"));
    browser.await_text("h1", "Agents");
    assert_eq!([status(&replaced), status(&link)], [401, 200]);

    master.signal(Signal::STOP);
    browser.activate("header button:last-child");
    browser.await_text("[role=alert]", "Signing out");
    master.signal(Signal::CONT);
    until(|| browser.text("[role=alert]"), "");
    assert_eq!(status(&link), 401);
    browser.open(link.trim());
    browser.await_text("[role=alert]", "ended by signing out");

    browser.open(scratch.ok("tender dashboard").trim());
    browser.await_text("h1", "Overview");
    drop(master);
    browser.activate("header button:last-child");
    browser.await_text("[role=alert]", "the masters could not end it");
    assert_eq!(browser.evaluate("localStorage.length"), 0);
}

#[test]
#[ignore = "needs chromium and faketime"]
fn a_page_asks_for_a_new_link_once_its_pass_has_expired() {
    let scratch = Scratch::new();
    let _master = crate::clocks::master_with_clock(&scratch, "+0");
    let mut browser = signed_in(&scratch);
    browser.press("g p");
    browser.activate("[aria-label^='Change the order']");
    browser.await_text("dialog", "Change");
    crate::clocks::set_clock(&scratch, "+13h");
    browser.await_text("[role=alert]", "This sign-in has expired");
    until(|| [browser.count("dialog"), browser.evaluate("localStorage.length")], [0, 0]);
}

#[test]
#[ignore = "needs chromium and root"]
fn another_machine_signs_in_and_acts_over_https() {
    let (scratch, lan) = (Scratch::new(), Lan::new(2));
    let start = |line: &str| scratch.spawn(lan.hosts[0].command(&scratch, line));
    let master = start(&format!("tender-master --dir master --listen {}:5050", address(0)));
    master.await_log("ready; ");
    let agent = start("tender-agent --dir a1 --name a1 --access master/agent-access.toml");
    agent.await_log("joined the cluster");
    start("tender run -- echo far away").succeeds();
    let link = start("tender dashboard").succeeds();
    let site = format!("https://{}:5050/", address(0));
    assert!(link.starts_with(&site), "{link}");

    let mut browser = Browser::start_under(&scratch, &format!("ip netns exec {}", lan.hosts[1].0));
    browser.accept_any_certificate();
    browser.open(&link.trim().replace("#/", "#/tasks/fw-1.1.0"));
    browser.await_text(".log", "far away");
    browser.press("g a");
    browser.activate("[aria-label='Drain a1']");
    browser.activate("dialog .danger");
    browser.await_text("td .badge", "drained");
    assert!(browser.urls.iter().all(|url| url.starts_with(&site)), "{:?}", browser.urls);
}
