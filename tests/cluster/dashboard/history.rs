//! What the dashboard shows of the past: usage, what has ended, and charts that span a change of leader.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::browser::Browser;
use super::{MARKUP, column, go_to, signed_in};
use crate::harness::{Scratch, until};
use crate::http::Http;

const MARKUP_POOL: &str = "<b>p";

fn legend_colours(browser: &mut Browser) -> Value {
    browser.evaluate(
        "Object.fromEntries([...document.querySelectorAll('.legend li:has(bdi)')]
            .map((li) => [li.querySelector('bdi').textContent, li.querySelector('.swatch').style.background]))",
    )
}

fn requests(browser: &Browser, with: &str) -> usize {
    browser.urls.iter().filter(|url| url.contains(with)).count()
}

/// Has the page see these values in place of the master's, wherever its answers have the same keys.
pub(super) fn amend_answers(browser: &mut Browser, values: &Value) {
    browser.evaluate(&format!(
        "Response.prototype.json = async function () {{
            const values = {values};
            return JSON.parse(await this.text(), (key, value) => (Object.hasOwn(values, key) ? values[key] : value));
        }}"
    ));
}

#[test]
#[ignore = "needs chromium"]
fn usage_is_charted_linked_to_and_downloaded() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.ok(&format!("tender run --pool {MARKUP_POOL} --count 2 --cpus 2 --mem 64 -- true"));
    scratch.ok("tender run --pool roomy --cpus 0.1 --mem 4000 -- true");
    let mut browser = signed_in(&scratch);
    browser.press("g u");
    until(|| column(&mut browser, "Tasks"), json!(["3"]));

    browser.focus(".tabs a[href$='by=pool']");
    browser.press("Enter");
    until(|| column(&mut browser, "Pool"), json!([MARKUP_POOL, "roomy"]));
    assert_eq!(column(&mut browser, "Tasks"), json!(["1", "2"]));
    assert_eq!(browser.count("path.stacked[d^=M]"), 2);
    let colours = legend_colours(&mut browser);
    assert_ne!(colours[MARKUP_POOL], colours["roomy"]);
    browser.focus(".plot");
    browser.press("ArrowRight");
    browser.await_text(".legend", "roomy0");
    assert_eq!(browser.count(".cursor"), 1);

    go_to(&mut browser, "usage?by=pool&period=1y&resource=mem");
    browser.await_text(".chart-unit", "GiB-hours held");
    browser.await_text(".tabs [aria-current]", "Pools,Year,Memory");
    assert_eq!(legend_colours(&mut browser), colours);
    let refreshes = requests(&browser, "/summary");
    until(
        || {
            browser.await_text("header", "Live");
            requests(&browser, "/summary") >= refreshes + 3
        },
        true,
    );
    assert_eq!(requests(&browser, "step=168h"), 1, "a year is not asked for at each refresh");

    browser.download_to(&scratch.path("downloads"));
    browser.focus(".card-top button");
    browser.press("Enter");
    until(|| scratch.read("downloads/tender-usage-by-pool.csv").lines().count(), 3);
    assert!(scratch.read("downloads/tender-usage-by-pool.csv").contains("roomy"));

    browser.resize(360, 740);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
}

#[test]
#[ignore = "needs chromium"]
fn a_pool_keeps_its_colour_when_another_appears_that_would_like_the_same() {
    let (scratch, _daemons) = Scratch::with_cluster();
    // These two names hash to the same colour, and the second sorts first.
    let _first = scratch.sleepers("one", "--pool i");
    let mut browser = signed_in(&scratch);
    until(|| legend_colours(&mut browser)["i"].is_string(), true);
    let colour = legend_colours(&mut browser)["i"].take();
    let _second = scratch.sleepers("two", "--pool a");
    for _ in ["as it appears", "after a reload"] {
        until(|| legend_colours(&mut browser)["a"].is_string(), true);
        let colours = legend_colours(&mut browser);
        assert!(colours["i"] == colour && colours["a"] != colour, "{colours}");
        browser.evaluate("document.body.replaceChildren(), location.reload()");
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_sweep_is_shown_after_a_restart_and_its_command_to_no_viewer() {
    let (scratch, [master, _agent]) = Scratch::with_cluster();
    let script = format!("echo \"{MARKUP}\"; test $TENDER_TASK_INDEX != 1");
    let command = format!("sh -c '{script}'");
    assert_ne!(scratch.spawn(scratch.script("--name sweep --count 3 --mem 512", &script)).exit_code(), 0);
    drop(master);
    let _master = scratch.master("");

    let mut browser = signed_in(&scratch);
    go_to(&mut browser, "frameworks?show=all");
    until(|| ["Finished", "Failed"].map(|title| column(&mut browser, title)), [json!(["2"]), json!(["1"])]);
    browser.focus("td.name a");
    browser.press("Enter");
    browser.await_text(".command", &command);
    browser.await_text(".facts", "of what its tasks held");
    until(|| browser.count("tbody tr"), 3);

    browser.focus("td a[href^='#/tasks/']");
    browser.press("Enter");
    browser.await_text(".log", MARKUP);
    browser.await_text(".command", &command);
    browser.await_text(".facts .meter", " of 512 MiB");
    assert_eq!([browser.count(".facts time"), browser.count(".facts .meter")], [2, 2]);
    assert_eq!(browser.count("main :is(img, script)"), 0);

    let task = browser.evaluate("document.querySelector('h1').textContent");
    scratch.write("viewer.toml", scratch.ok("tender token create --viewer"));
    browser.open(scratch.ok("tender --access viewer.toml dashboard").trim());
    browser.await_text("header", "viewer");
    go_to(&mut browser, &format!("tasks/{}", task.as_str().unwrap()));
    browser.await_text("main", "The logs are private");
    assert_eq!(browser.count(".command"), 0);
}

#[test]
#[ignore = "needs chromium"]
fn what_the_history_lacks_is_said_and_never_shown_as_zero() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.ok("tender run -- true");
    let mut browser = signed_in(&scratch);
    let lacks = json!({
        "finished": null, "failed": null, "ended": null, "cpu_seconds": null, "peak_mem": null, "cpu_hours": null,
        "unlisted": 1200, "history_fault": "the disk is full", "warnings": ["a part is an estimate"],
    });
    amend_answers(&mut browser, &lacks);
    browser.await_text(".notice", "The disk is full.");

    go_to(&mut browser, "frameworks?show=all");
    for title in ["Finished", "Failed"] {
        until(|| column(&mut browser, title), json!(["unknown"]));
    }
    go_to(&mut browser, "frameworks/fw-1");
    browser.await_text(".notice", "no details of 1,200 ended tasks");
    for fact in ["Ended", "Finished", "Failed", "CPU time of ended tasks", "Peak memory of an ended task"] {
        browser.await_text(".facts", &format!("{fact}unknown"));
    }
    browser.press("g u");
    browser.await_text(".notice", "The disk is full.,A part is an estimate.");
    for title in ["CPU-hours used", "Used of held"] {
        until(|| column(&mut browser, title), json!(["unknown"]));
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_part_of_what_was_used_is_not_shown_as_the_whole() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.ok("tender run -- true");
    let mut browser = signed_in(&scratch);
    amend_answers(&mut browser, &json!({"running": 1, "cpu_seconds": 1, "peak_mem": 1}));
    go_to(&mut browser, "frameworks/fw-1");
    browser.await_text(".facts", "of what its ended tasks held");

    amend_answers(&mut browser, &json!({"kind": "driver", "cpu_seconds": 1, "peak_mem": 1}));
    until(|| browser.count(".facts small"), 0);
    browser.await_text(".facts", "CPU time of ended tasks1 s");

    amend_answers(&mut browser, &json!({"cpu_hours": 0, "is_cpu_incomplete": true}));
    go_to(&mut browser, "usage");
    for title in ["CPU-hours used", "Used of held"] {
        until(|| column(&mut browser, title), json!(["unknown"]));
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_listing_that_is_not_whole_says_so() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut browser = signed_in(&scratch);
    browser.evaluate(
        "Headers.prototype.get = ((get) => function (name) {
            return name === 'x-warning' ? 'some are left out' : get.call(this, name);
        })(Headers.prototype.get)",
    );
    go_to(&mut browser, "frameworks?show=all&sort=failed");
    browser.await_text(".notice", "Some are left out.");
}

#[test]
#[ignore = "needs chromium"]
fn a_change_of_leader_leaves_a_gap_in_the_charts_and_no_fall() {
    /// Where the top of the chart is 0, and its bottom 1.
    const THREE_QUARTERS: &str = " 0.2500";
    /// The chart joins samples that are up to five seconds apart.
    const GAP_MS: u64 = 6000;

    let (scratch, [master, agent]) = Scratch::with_cluster();
    let _job = scratch.sleepers("job", "--cpus 3");
    let busy_samples = || {
        let samples = Http::new(&scratch).get("history");
        samples.as_array().unwrap().iter().filter(|sample| sample["running"] == 1).count()
    };
    until(|| busy_samples() >= 2, true);
    // The first of them is in the log by now, and so is stored once a later change is.
    scratch.ok("tender token create --viewer");
    agent.signal(Signal::STOP);
    drop(master);
    let _master = scratch.master("");

    let mut browser = signed_in(&scratch);
    browser.await_text(".legend", "CPUs75%");
    let silent_until = browser.evaluate("Date.now()").as_u64().unwrap() + GAP_MS;
    until(|| browser.evaluate(&format!("Date.now() > {silent_until}")), true);
    agent.signal(Signal::CONT);

    let mut curve_since_launch = || {
        let curve = browser.evaluate("document.querySelector('path.curve').getAttribute('d')");
        curve.as_str().unwrap().split_once(THREE_QUARTERS).unwrap().1.to_owned()
    };
    until(|| curve_since_launch().contains('M'), true);
    let curve = curve_since_launch();
    assert!(curve.split(['M', 'L']).skip(1).all(|point| point.contains(THREE_QUARTERS)), "{curve}");
}
