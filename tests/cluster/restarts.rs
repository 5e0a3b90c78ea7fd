//! Daemons that die, and come back.

use rustix::process::{Signal, kill_process};

use crate::harness::{Process, Scratch, until};

/// Tasks that record their start, wait for the file `go`, and print their index.
fn gated(scratch: &Scratch, flags: &str, last_command: &str) -> Process {
    let script =
        "echo $TENDER_TASK_INDEX >> $S/ran; echo $$ >> $S/pids; until [ -e $S/go ]; do sleep 0.02; done";
    let job = scratch.spawn(scratch.script(flags, &format!("{script}; {last_command}")));
    until(|| scratch.alive("pids"), 4);
    job
}

#[test]
fn tasks_end_while_their_agent_is_down_and_their_exit_codes_and_output_are_kept() {
    let (scratch, [_master, agent]) = Scratch::with_cluster();
    let mut job = gated(&scratch, "--count 6", "echo out; exit $((TENDER_TASK_INDEX == 2 ? 42 : 0))");
    drop(agent);
    scratch.write("go", "");
    until(|| scratch.alive("pids"), 0);

    let _agent = scratch.agent("a1", "");
    assert_eq!((job.exit_code(), job.stdout()), (42, "out\n".repeat(6)));
    assert_eq!(scratch.numbers("ran"), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_job_rides_out_restarts_of_the_master() {
    let (scratch, [mut master, _agent]) = Scratch::with_cluster();
    scratch.write("data", "x\n");
    let job = gated(&scratch, "--count 200 --file data", "cat data");
    scratch.write("go", "");
    for progress in [20, 100] {
        until(|| scratch.numbers("ran").len() >= progress, true);
        drop(master);
        master = scratch.master("");
    }
    assert_eq!(job.succeeds(), "x\n".repeat(200));
    assert_eq!(scratch.numbers("ran"), (0..200).collect::<Vec<_>>());
}

#[test]
fn a_master_that_has_lost_a_file_gets_it_from_the_scheduler_again() {
    let scratch = Scratch::new();
    let master = scratch.master("");
    scratch.write("data", "x");
    let job = scratch.start("tender run --file data -- cat data");
    job.await_log("waiting");
    drop(master);
    std::fs::remove_dir_all(scratch.path("master/files")).unwrap();
    let _daemons = [scratch.master(""), scratch.agent("a1", "")];
    assert_eq!(job.succeeds(), "x");
}

#[test]
fn work_moves_off_a_silent_agent_and_is_killed_there_when_it_returns() {
    let scratch = Scratch::new();
    let _master = scratch.master("--agent-timeout 5s");
    let silent = scratch.agent("a1", "");
    let _job = scratch.sleepers("job", "--count 2 --retries 1");
    until(|| scratch.alive("job"), 2);
    silent.signal(Signal::STOP);
    let _other = scratch.agent("a2", "");
    until(|| scratch.alive("job"), 4);
    assert_eq!(scratch.column("agents", "state"), ["unreachable", "active"]);

    silent.signal(Signal::CONT);
    until(|| scratch.alive("job"), 2);
    until(|| scratch.column("tasks --all", "state"), ["lost", "lost", "running", "running"]);
}

#[test]
fn a_dead_keeper_leaves_lost_tasks_and_no_processes() {
    let (scratch, [_master, mut agent]) = Scratch::with_cluster();
    for (agent_dies_too, disguise) in [(false, "exec env -i"), (true, "cd /; exec")] {
        let job = scratch.spawn(scratch.script("", &format!("echo $$ >> $S/job; {disguise} sleep 600")));
        until(|| (scratch.alive("job"), scratch.column("tasks", "state")), (1, vec!["running".to_owned()]));
        if agent_dies_too {
            agent.signal(Signal::KILL);
        }
        kill_process(scratch.keepers()[0], Signal::KILL).unwrap();
        if agent_dies_too {
            drop(agent);
            agent = scratch.agent("a1", "");
        }
        job.fails("was lost: its agent's keeper process ended");
        until(|| scratch.alive("job"), 0);
    }
    scratch.ok("tender run -- true");
}

#[test]
fn a_followed_log_goes_on_across_restarts() {
    let (scratch, daemons) = Scratch::with_cluster();
    let _job = scratch
        .spawn(scratch.script("--quiet", "echo one; until [ -e $S/go ]; do sleep 0.02; done; echo two"));
    until(|| scratch.column("tasks", "state"), ["running"]);
    let follower = scratch.start("tender logs -f fw-1.1.0");
    until(|| follower.stdout(), "one\n");
    drop(daemons);
    let _daemons = [scratch.master(""), scratch.agent("a1", "")];
    scratch.write("go", "");
    assert_eq!(follower.succeeds(), "one\ntwo\n");
}

#[test]
fn a_restart_keeps_the_masters_tokens_and_replaces_a_revoked_one() {
    let scratch = Scratch::new();
    let tokens = || ["access.toml", "agent-access.toml"].map(|file| scratch.access(file).token().clone());
    let master = scratch.master("");
    let before = tokens();
    scratch.ok("tender token revoke tk-2");
    drop(master);
    let _daemons = [scratch.master(""), scratch.agent("a1", "")];
    assert_eq!([0, 1].map(|index| tokens()[index] == before[index]), [true, false]);
}

#[test]
fn an_idle_agent_that_stops_takes_its_keeper_along() {
    let (scratch, [master, agent]) = Scratch::with_cluster();
    scratch.ok("tender run -- true");
    assert_eq!(scratch.keepers().len(), 1);
    agent.signal(Signal::TERM);
    agent.succeeds();
    until(|| scratch.keepers().len(), 0);
    until(|| scratch.column("agents", "connected"), ["false"]);
    master.signal(Signal::TERM);
    master.succeeds();
}
