//! Operators' changes: each does just what it says, can be taken back, and is asked about only on its own page.

use serde_json::json;

use super::{go_to, signed_in};
use crate::harness::{Scratch, until};

#[test]
#[ignore = "needs chromium"]
fn an_order_says_how_far_it_reaches_and_what_it_replaces_and_can_be_cleared() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _jobs =
        [("one", "--pool a/b"), ("two", "--pool c")].map(|(name, flags)| scratch.sleepers(name, flags));
    scratch.ok("tender order a priority");
    let mut browser = signed_in(&scratch);
    browser.press("g p");
    browser.activate("[aria-label='Change the order of a']");
    browser.await_text("dialog", "also applies inside each pool below");
    browser.await_text("dialog", "This replaces priority");
    assert_eq!(browser.evaluate("document.querySelector('dialog select').value"), "priority");
    browser.focus("dialog select");
    browser.press("ArrowUp");
    browser.activate("dialog .danger");
    until(|| scratch.column("pools", "order"), ["capacity", "capacity", "drf"]);

    scratch.ok("tender order / fifo");
    for (subject, orders) in [("a", ["fifo"; 3]), ("the whole cluster", ["drf"; 3])] {
        browser.activate(&format!("[aria-label='Clear the override of the order of {subject}']"));
        until(|| scratch.column("pools", "order"), orders);
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_new_pool_is_made_only_on_purpose_and_overrides_can_be_cleared() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _jobs =
        [("job", "--pool own"), ("other", "--pool prod")].map(|(name, flags)| scratch.sleepers(name, flags));
    let settings = || scratch.columns("frameworks", &["pool", "priority"]).remove(0);
    let mut browser = signed_in(&scratch);
    go_to(&mut browser, "frameworks/fw-1");
    browser.focus("[aria-label='Pool of job']");
    browser.paste("prdo");
    browser.press("Enter");
    browser.await_text("dialog", "Make the pool prdo?");
    browser.press("Enter");
    until(|| browser.count("dialog"), 0);
    assert_eq!(scratch.column("pools", "name"), ["own", "prod"]);

    browser.focus("[aria-label='Pool of job']");
    browser.paste("prod");
    browser.press("Enter");
    scratch.ok("tender priority job low");
    until(settings, json!(["prod", "low"]));
    browser.await_text(".facts", "was own");
    for (subject, expected) in [("pool", ["own", "low"]), ("priority", ["own", "normal"])] {
        browser.activate(&format!("[aria-label='Clear the override of the {subject} of job']"));
        until(settings, json!(expected));
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_dialog_stays_open_on_a_bad_duration_and_closes_with_its_page() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut browser = signed_in(&scratch);
    browser.press("g a");
    browser.activate("[aria-label='Drain a1']");
    browser.evaluate("history.back()");
    until(|| browser.count("dialog"), 0);

    browser.await_text("h1", "Overview");
    browser.press("g a");
    browser.activate("[aria-label='Drain a1']");
    browser.focus("dialog input");
    browser.paste("soon");
    browser.press("Enter");
    browser.await_text("dialog[open] [role=alert]", "soon");
    assert_eq!(browser.evaluate("document.activeElement.value"), "soon");
    assert_eq!(scratch.column("agents", "state"), ["active"]);
    browser.paste("2h");
    browser.press("Enter");
    until(|| browser.count("dialog"), 0);
    assert_eq!(scratch.column("agents", "state"), ["drained"]);
}
