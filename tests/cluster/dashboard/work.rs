//! Finding out what a job did: its failures, its logs, its timeline, and what it waits after.

use serde_json::json;

use super::{column, go_to, signed_in};
use crate::harness::{Scratch, until};

#[test]
#[ignore = "needs chromium"]
fn a_count_of_failures_leads_to_the_task_whose_cause_is_above_its_log() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let script = "test $TENDER_TASK_INDEX != 1 || { echo no such input >&2; exit 3; }";
    assert_eq!(scratch.spawn(scratch.script("--name sweep --count 3", script)).exit_code(), 3);
    let mut browser = signed_in(&scratch);
    browser.resize(1360, 500);
    go_to(&mut browser, "frameworks/fw-1");
    browser.await_text(".notice.bad", "1 task failed. It is fw-1.1.1: Exit code 3.");

    go_to(&mut browser, "frameworks?show=all");
    browser.activate("td[data-title=Failed] a");
    until(|| column(&mut browser, "State"), json!(["failedexit code 3"]));
    browser.activate("td.name a");
    browser.await_text(".notice", "Failed. Exit code 3.");
    assert!(browser.is_in_view(".notice"));
    until(|| browser.text(".log"), ",no such input\n");
    until(
        || browser.text("main [role=status]"),
        "The task has ended, and wrote nothing here.,The task has ended.",
    );

    let _job = scratch.sleepers("next", "");
    go_to(&mut browser, &format!("tasks/{}", scratch.running_task()));
    browser.await_text("h1", "fw-2");
    assert!(!browser.text("main [role=status]").contains("ended"));
}

#[test]
#[ignore = "needs chromium"]
fn a_progress_bar_in_a_log_stays_one_line() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let script =
        r"printf 'dos\r\n10%%\r50%%\r'; until test -e $S/go; do sleep 0.05; done; printf '\033[2K100%%\nend'";
    let _job = scratch.spawn(scratch.script("--quiet", script));
    let mut browser = signed_in(&scratch);
    go_to(&mut browser, &format!("tasks/{}", scratch.running_task()));
    until(|| browser.text(".log"), "dos\n50%,");
    scratch.write("go", "");
    until(|| browser.text(".log"), "dos\n100%\nend,");
}

#[test]
#[ignore = "needs chromium"]
fn logs_wait_while_other_windows_have_all_the_connections_that_they_may() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.ok("tender run -- echo hello");
    let mut browser = signed_in(&scratch);
    browser.evaluate(
        "const taken = new Promise((free) => { window.free = free; });
        for (const slot of [0, 1, 2, 3]) void navigator.locks.request(`tender.log.${slot}`, () => taken);",
    );
    go_to(&mut browser, "tasks/fw-1.1.0");
    browser.await_text("main [role=status]", "too many logs");
    browser.evaluate("free()");
    browser.await_text(".log", "hello");
}

#[test]
#[ignore = "needs chromium"]
fn a_part_of_a_name_finds_the_tasks_of_every_framework_that_has_it() {
    let (scratch, _daemons) = Scratch::with_cluster();
    for name in ["train", "other", "train", "Retrain"] {
        scratch.ok(&format!("tender run --name {name} -- true"));
    }
    let mut browser = signed_in(&scratch);
    go_to(&mut browser, "tasks?show=all");
    for (text, found) in [("TRAI", json!(["Retrain", "train", "train"])), ("fw-2", json!(["other"]))] {
        browser.focus("input[aria-label=Framework]");
        browser.paste(text);
        until(|| column(&mut browser, "Framework"), found);
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_timeline_has_tasks_in_turn_and_marks_one_that_is_near_its_memory_limit() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.ok("tender run --count 2 --cpus 4 --mem 100 -- sleep 0.2");
    let mut browser = signed_in(&scratch);
    go_to(&mut browser, "frameworks/fw-1");
    until(|| browser.text(".timeline a"), "fw-1.1.0,fw-1.1.1");
    let edges = "[...document.querySelectorAll('.track span')].map((it) => it.getBoundingClientRect())";
    let are_in_turn = "([one, other]) => one.width > 3 && other.width > 3 && one.right <= other.left + 1";
    assert_eq!(browser.evaluate(&format!("({are_in_turn})({edges})")), true);
    assert_eq!(browser.count(".timeline .near-limit"), 0);

    super::history::amend_answers(&mut browser, &json!({"peak_mem": 95}));
    until(|| browser.text(".timeline .near-limit"), "95 MiB of 100 MiB,95 MiB of 100 MiB");
}

#[test]
#[ignore = "needs chromium"]
fn a_job_links_to_what_it_waits_after_and_to_what_has_cancelled_it() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _first = scratch.sleepers("prepare", "");
    scratch.ok("tender run --name train --after fw-1 -- true");
    let mut browser = signed_in(&scratch);
    go_to(&mut browser, "frameworks/fw-2");
    browser.await_text(".facts a[href='#/frameworks/fw-1']", "prepare (fw-1)");
    scratch.ok("tender kill fw-1");
    browser
        .await_text(".notice:has(a[href='#/frameworks/fw-1'])", "It never ran, since fw-1 did not succeed.");
}

#[test]
#[ignore = "needs chromium"]
fn a_schedule_leads_to_its_failed_run_and_that_to_its_drivers_log() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut command = scratch.command("tender run --name nightly --schedule");
    command.args(["*/5 * * * * *", "--", "false"]);
    scratch.spawn(command).succeeds();
    let mut browser = signed_in(&scratch);
    browser.press("g c");
    browser.await_text("td code", "*/5 * * * * *");
    browser.activate("td[data-title=Runs] a");
    browser.await_text("td .badge", "failed");
    go_to(&mut browser, "frameworks/fw-1");
    browser.activate(".facts a.bad");
    browser.await_text("h1", "Tasks");
    assert_eq!(
        browser.text("td[data-title=Task] a"),
        "fw-1.1.0",
        "the driver has failed too, but is not counted"
    );
    go_to(&mut browser, "frameworks/fw-1");
    browser.activate(".notice a[href^='#/tasks/fw-1.0.']");
    browser.await_text(".log", "failed: exit code 1");

    browser.press("g c");
    browser.activate("[aria-label='Kill nightly']");
    browser.activate("dialog .danger");
    browser.await_text(".empty", "No schedules");
    assert_eq!(scratch.listing("schedules").len(), 0);
}
