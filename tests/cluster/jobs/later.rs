use serde_json::json;

use crate::harness::{Scratch, until};
use crate::http::Http;

#[test]
fn a_pipeline_says_what_it_waits_for_and_why_a_step_was_cancelled() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(&format!("--cli {}", scratch.install("tender"))), scratch.agent("a1", "")];
    let first =
        scratch.spawn(scratch.script("--name first", "until [ -e $S/go ]; do sleep 0.01; done; exit 3"));
    scratch.running_task();
    scratch.spawn(scratch.script("--name next --after first", "echo next >> $S/log")).succeeds();
    let job = json!({"name": "last", "after_any": ["next"], "each": ["a b"], "stdin": "c", "command": ["xargs", "echo", "{}"]});
    Http::new(&scratch).send("POST jobs", &job.to_string()).expect(202);
    assert!(scratch.ok("tender why next").starts_with("It waits because it is to run after first (fw-1)."));
    assert_eq!(scratch.tasks(true).len(), 0);
    scratch.fails("tender run --after absent -- true", "no framework absent");

    scratch.write("go", "");
    first.fails("exit code 3");
    scratch.fails("tender wait next", "cancelled, since fw-1 did not succeed");
    scratch.ok("tender wait last");
    assert_eq!((scratch.ok("tender logs last").as_str(), scratch.read("log").as_str()), ("a b c\n", ""));
    let ends = [json!(["failed", null]), json!(["killed", "fw-1"]), json!(["finished", null])];
    assert_eq!(scratch.columns("frameworks --all", &["state", "cancelled_by"]), ends);
    let mut late = scratch.start("tender run --after first -- true");
    assert_eq!((late.exit_code(), late.stderr().contains("was cancelled")), (0, true));
}

#[test]
fn a_schedule_outlasts_its_master_and_each_run_is_a_job() {
    let (scratch, [master, _agent]) = Scratch::with_cluster();
    let schedule = |cron: &str, flags: &str| {
        let mut command = scratch.command(&format!("tender run --name tick {flags} --schedule"));
        command.args([cron, "--", "echo", "tock"]);
        scratch.spawn(command)
    };
    schedule("0 0 30 2 *", "").fails("never fires");
    schedule("* * * * *", "--timezone Mars/Olympus").fails("no time zone");
    assert_eq!(schedule("* * * * * *", "--timezone Asia/Tokyo").succeeds(), "sc-1\n");
    master.signal(rustix::process::Signal::TERM);
    { master }.exit_code();
    let _master = scratch.master("");

    let finished =
        || scratch.column("frameworks --all", "state").iter().filter(|state| *state == "finished").count();
    until(|| finished() >= 2, true);
    assert_eq!(scratch.ok("tender logs fw-2"), "tock\n");
    let http = Http::new(&scratch);
    assert_eq!(http.get("schedules")[0]["timezone"], "Asia/Tokyo");
    assert!(scratch.ok("tender why tick").starts_with("The schedule tick (sc-1)"));
    scratch.ok("tender kill tick");
    assert_eq!((scratch.listing("schedules"), scratch.listing("frameworks")), (vec![], vec![]));
    http.send("DELETE schedules/sc-1", "").expect(404);
}
