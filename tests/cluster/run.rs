//! `tender run`.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Scratch, is_running, until};

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn a_local_run_ships_files_and_folders_and_leaves_nothing() {
    let scratch = Scratch::new();
    scratch.write("data/deep/my notes.txt", "tender\n".repeat(100_000));
    scratch.write(
        "test",
        "#!/bin/sh\nwc -c < 'data/deep/my notes.txt'; echo spoilt > 'data/deep/my notes.txt'; chmod 500 data",
    );
    std::fs::set_permissions(scratch.path("test"), PermissionsExt::from_mode(0o700)).unwrap();

    assert_eq!(
        scratch.ok("tender run --local --count 5 --file data/ --file test -- test"),
        "700000\n".repeat(5)
    );
    let left =
        scratch.path("").read_dir().unwrap().flatten().map(|entry| entry.file_name().into_string().unwrap());
    assert_eq!(left.filter(|name| name.starts_with("tender-")).count(), 0);
}

#[test]
fn a_task_has_an_environment_of_its_own() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(""), scratch.agent("a1", "--env SITE=here --env BOTH=agent")];
    let output = scratch.ok("tender run --env BOTH=task --resources ports:2 -- env");
    let names: Vec<_> = sorted(&output).into_iter().map(|line| line.split_once('=').unwrap().0).collect();
    let expected = "BOTH HOME LOGNAME OMP_NUM_THREADS PATH PORT0 PORT1 SITE TENDER_ATTEMPT TENDER_CPUS TENDER_GPUS TENDER_MEM TENDER_SANDBOX \
        TENDER_TASK_COUNT TENDER_TASK_ID TENDER_TASK_INDEX TMPDIR USER";
    assert_eq!(names.join(" "), expected);
    for line in ["BOTH=task", "PORT1=31001", "TENDER_TASK_COUNT=1", "TENDER_TASK_INDEX=0"] {
        assert!(output.lines().any(|printed| printed == line), "{line} is not in {output}");
    }
    let in_empty_sandbox = "test \"$(pwd -P)\" = \"$TENDER_SANDBOX\" && ls -A && cat";
    assert_eq!(scratch.spawn(scratch.script("", in_empty_sandbox)).succeeds(), "");
}

#[test]
fn every_task_runs_once_and_its_lines_stay_whole() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _second = scratch.agent("a2", "");
    let mut job = scratch
        .spawn(scratch.script("--count 300", "printf $TENDER_TASK_INDEX; echo e >&2; printf ' of 300\\n'"));
    assert_eq!(job.exit_code(), 0);
    let expected: String = (0..300).map(|index| format!("{index} of 300\n")).collect();
    assert_eq!((sorted(&job.stdout()), job.stderr().matches("e\n").count()), (sorted(&expected), 300));
    assert_eq!(scratch.column("agents", "used"), ["{}", "{}"]);
}

#[test]
fn output_is_printed_while_the_task_runs_and_none_is_lost_to_rotation() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master(""), scratch.agent("a1", "--keep-output 256KiB")];
    let job = scratch
        .spawn(scratch.script("", "printf first; until [ -e $S/go ]; do sleep 0.01; done; seq 500000"));
    until(|| job.stdout(), "first");
    scratch.write("go", "");
    let numbers: String = (1..=500_000).map(|number| format!("{number}\n")).collect();
    assert!(job.succeeds() == format!("first{numbers}"), "the output differs");
}

#[test]
fn a_closed_pipe_ends_the_job_quietly() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut job =
        scratch.command("tender run -- yes").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    job.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = job.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(141), &b""[..]));
    until(|| scratch.column("agents", "used"), ["{}"]);
}

#[test]
fn a_failure_is_named_and_becomes_the_exit_status() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.write("text", "not a program");
    assert_eq!(scratch.spawn(scratch.script("", "exit 117")).fails("failed: exit code 117"), 117);
    assert_eq!(scratch.spawn(scratch.script("", "kill -SEGV $$")).fails("signal 11 (SIGSEGV)"), 139);
    scratch
        .spawn(scratch.script("--count 3", "exit $((TENDER_TASK_INDEX == 1))"))
        .fails("1 of 3 tasks did not succeed; the first: task 1");
    scratch.fails(
        "tender run --count 1000000 -- no-such-program",
        "\"no-such-program\" is neither in the sandbox nor",
    );
    scratch.fails("tender run --file text -- ./text", "is it executable?");
    scratch.write("crlf", "#!/bin/sh\r\n");
    std::fs::set_permissions(scratch.path("crlf"), PermissionsExt::from_mode(0o700)).unwrap();
    scratch.fails("tender run --file crlf -- crlf", "ends in CRLF");
    scratch.fails("tender run -- ./crlf", "or be shipped");
    scratch.fails("tender run --quiet -- false", "see `tender logs fw-");
    scratch.fails("tender run --file absent -- true", "cannot ship absent");
    scratch.fails("tender run --file text --file text -- true", "two files are named \"text\"");
    scratch.fails("tender run --cpus 0 --mem 0 -- true", "must ask for some resource");
    scratch.fails("tender run --local --gpus 99 -- true", "a task needs 99 GPUs");
    until(|| scratch.listing("frameworks").len(), 0);
}

#[test]
fn retries_are_counted_for_each_task() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let third_try_works = |file| {
        format!("echo >> $S/{file}$TENDER_TASK_INDEX; test $(wc -l < $S/{file}$TENDER_TASK_INDEX) = 3")
    };
    scratch.spawn(scratch.script("--count 2 --retries 2", &third_try_works("x"))).succeeds();
    scratch.spawn(scratch.script("--count 2 --retries 1", &third_try_works("y"))).fails("2 of 2 tasks");
    assert_eq!(["x0", "x1", "y0", "y1"].map(|file| scratch.read(file).len()), [3, 3, 2, 2]);
}

#[test]
fn it_says_what_it_waits_for_and_runs_once_that_is_there() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let job = scratch.start("tender run --cpus 8 --constraint rack=r2 -- echo done");
    job.await_log("waiting: no agent is connected");
    let _elsewhere = scratch.agent("a1", "--attributes rack:r1");
    job.await_log("waiting: no agent meets the constraint rack=r2");
    let _small = scratch.agent("a2", "--attributes rack:r2");
    job.await_log("a task needs 8 CPUs, and the largest agent has 4 CPUs");
    let _large = scratch.agent("a3", "--attributes rack:r2 --resources cpus:8;mem:128");
    assert_eq!(job.succeeds(), "done\n");
}

#[test]
fn pools_share_by_weight_and_dominant_resource() {
    let scratch = Scratch::new();
    scratch.write("policy.toml", "[pools.b]\nweight = 2");
    let _master = scratch.master("--policy policy.toml");
    let _a = scratch.sleepers("a", "--pool a --count 1000000 --cpus 1 --mem 4GiB");
    let _b = scratch.sleepers("b", "--pool b --count 1000000 --cpus 3 --mem 1GiB");
    let _agent = scratch.agent("a1", "--resources cpus:45;mem:90GiB");
    until(|| [scratch.alive("a"), scratch.alive("b")], [9, 12]);
    assert_eq!(scratch.column("frameworks", "pending"), ["999991", "999988"]);
    assert_eq!(scratch.listing("tasks --all").len(), 21);
}

#[test]
fn ctrl_c_kills_the_tasks_and_hands_the_room_to_the_next() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let mut first = scratch.sleepers("a", "--count 4");
    until(|| scratch.alive("a"), 4);
    let _second = scratch.sleepers("b", "--count 3");
    first.signal(Signal::INT);
    assert_eq!(first.exit_code(), 130);
    until(|| [scratch.alive("a"), scratch.alive("b")], [0, 3]);
}

#[test]
fn ctrl_c_prints_the_tasks_last_words_and_works_while_the_output_is_not_read() {
    let (scratch, [master, _agent]) = Scratch::with_cluster();
    let mut job = scratch.spawn(
        scratch.script("--grace 1h", "trap 'echo bye; exit' TERM; echo hi; while :; do sleep 0.05; done"),
    );
    until(|| job.stdout(), "hi\n");
    job.signal(Signal::INT);
    assert_eq!((job.exit_code(), job.stdout()), (130, "hi\nbye\n".into()));

    let (_unread, pipe) = std::io::pipe().unwrap();
    let mut command = scratch
        .script("--count 2 --grace 0s", "seq 1000000 >&2; [ $TENDER_TASK_INDEX = 1 ] && exec sleep 600");
    let mut job = command.stderr(pipe).spawn().unwrap();
    until(|| scratch.column("tasks --all", "state").contains(&"failed".into()), true);
    // It warns of this restart, and must not get stuck on the warning.
    drop(master);
    let _master = scratch.master("");
    until(|| scratch.column("frameworks", "state"), ["active"]);
    kill_process(Pid::from_child(&job), Signal::INT).unwrap();
    until(|| job.try_wait().unwrap().map(|status| status.code()), Some(Some(130)));
    until(|| scratch.column("agents", "used"), ["{}"]);
}

#[test]
fn output_that_cannot_be_read_in_full_fails_the_job() {
    let scratch = Scratch::new();
    let _master = scratch.master("--agent-timeout 3s");
    let agent = scratch.agent("a1", "");
    let mut job = scratch
        .command("tender run -- seq 4000000")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    until(|| scratch.column("tasks --all", "state"), ["finished"]);
    drop(agent);
    std::io::copy(&mut job.stdout.take().unwrap(), &mut std::io::sink()).unwrap();
    let output = job.wait_with_output().unwrap();
    assert!(
        !output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("streams are incomplete")
    );
}

#[test]
fn ctrl_c_on_a_local_run_waits_for_its_tasks() {
    let scratch = Scratch::new();
    let mut job = scratch
        .spawn(scratch.script("--local --grace 100ms", "trap '' TERM; echo $$ > $S/pid; exec sleep 600"));
    until(|| scratch.alive("pid"), 1);
    job.signal(Signal::INT);
    assert_eq!((job.exit_code(), scratch.alive("pid")), (130, 0));
}

#[test]
fn a_frozen_scheduler_cannot_hoard() {
    let scratch = Scratch::new();
    let _master = scratch.master("--offer-timeout 1s");
    let frozen = scratch.sleepers("frozen", "--count 4");
    frozen.signal(Signal::STOP);
    let _agent = scratch.agent("a1", "");
    scratch.ok("tender run --cpus 4 -- true");
    frozen.signal(Signal::CONT);
    until(|| scratch.alive("frozen"), 4);
}

#[test]
fn nothing_in_its_group_outlives_a_task_and_nothing_outside_holds_up_its_end() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let script = "sleep 600 & echo $! > $S/inside
        setsid sh -c 'echo $$ > $S/outside; while [ -e $S/outside ]; do sleep 0.05; done' &
        until [ -s $S/outside ]; do sleep 0.01; done; echo bye";
    assert_eq!(scratch.spawn(scratch.script("", script)).succeeds(), "bye\n");
    until(|| is_running(scratch.numbers("inside")[0]), false);
}

#[test]
fn a_signal_at_any_moment_of_the_start_leaves_no_live_framework() {
    let (scratch, _daemons) = Scratch::with_cluster();
    for step in 0..60 {
        let mut job = scratch.command("tender run -- sleep 600").stderr(Stdio::null()).spawn().unwrap();
        // The delay only varies the moment.
        std::thread::sleep(std::time::Duration::from_millis(step));
        // Not SIGINT, which a background job inherits as ignored until it has its own handler.
        kill_process(Pid::from_child(&job), Signal::TERM).unwrap();
        until(|| job.try_wait().unwrap().map(|status| status.success()), Some(false));
    }
    until(
        || scratch.column("frameworks --all", "state").iter().find(|state| *state != "killed").cloned(),
        None,
    );
}
