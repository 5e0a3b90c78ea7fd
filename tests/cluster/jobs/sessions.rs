use rustix::process::Signal;

use crate::harness::{Scratch, until};
use crate::terminal::Terminal;

/// Uses the shell that `command` opens on the cluster as a person would.
fn use_shell(scratch: &Scratch, terminal: &Terminal, command: &str) {
    terminal.resize(30, 100);
    terminal.press(&format!("{command} -- bash --norc; echo status=$?\r"));
    terminal.await_raw(true);
    terminal.enter("echo $TERM $(stty size) ${TENDER_TASK_ID%%-*}", "vt100 30 100 fw");
    terminal.resize(40, 120);
    terminal.enter("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.01; done; echo $((6 * 7))!", "42!");

    let sleeper =
        format!("sh -c 'echo $$ >> {}; echo $((5 * 5))!; exec sleep 600'", scratch.path("jobs").display());
    terminal.enter(&sleeper, "25!");
    terminal.press("\x03");
    terminal.enter("echo code=$?", "code=130");
    terminal.enter(&sleeper, "25!");
    terminal.press("\x1a");
    terminal.await_text("Stopped");
    terminal.enter("bg; jobs", "Running");
    assert_eq!(scratch.alive("jobs"), 1);

    terminal.enter("exit 3", "status=3");
    terminal.await_raw(false);
    until(|| scratch.alive("jobs"), 0);
}

#[test]
fn a_shell_on_the_cluster_has_a_window_signals_and_job_control() {
    let scratch = Scratch::new();
    // Without cgroups, nothing but the keeper ends the shell's jobs.
    let _daemons = [scratch.master(""), scratch.agent("a1", "--isolation none")];
    let terminal = Terminal::open(&scratch);
    use_shell(&scratch, &terminal, "tender run --tty");
    let _job = scratch.sleepers("host", "");
    use_shell(&scratch, &terminal, &format!("tender exec --tty {}", scratch.running_task()));

    // Without --tty what is typed goes to the task too, but a job in the background leaves the terminal alone.
    terminal.press("tender run -- sh -c 'echo $((7 * 7))!; tr a-z A-Z'\r");
    terminal.await_text("49!");
    terminal.enter("typed\r\x04", "TYPED");
    until(|| scratch.column("frameworks", "name"), ["host"]);
    terminal.enter("tender run -- cat & wait $!; echo status=$?", "status=0");
    assert_eq!(
        scratch.feed(scratch.command("tender run --tty -- bash --norc"), "exit 5\n").fails("exit code 5"),
        5
    );
    assert!(scratch.ok("tender run --tty -- sh").len() < 100);
}

#[test]
fn a_guest_runs_as_its_task_does_and_is_audited_and_ends_with_its_client_or_its_task() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let _job = scratch.spawn(
        scratch.script("--env WORD=inside", "cat /proc/self/cgroup > made; mv made ready; exec sleep 600"),
    );
    let task = scratch.running_task();
    let exec = |script: &str| {
        let mut command = scratch.command(&format!("tender exec {task} -- sh -c"));
        command.arg(script);
        command
    };
    until(|| scratch.column(&format!("ls {task}"), "path"), ["ready"]);
    let mut guest =
        scratch.feed(exec("cmp ready /proc/self/cgroup; echo $WORD $(cat); echo e >&2; exit 4"), "piped");
    assert_eq!(
        (guest.exit_code(), guest.stdout(), guest.stderr()),
        (4, "inside piped\n".into(), "e\n".into())
    );
    assert_eq!(scratch.spawn(exec("seq 200000")).succeeds().lines().count(), 200_000);
    scratch.fails(&format!("tender exec {task} -- absent"), "neither in the sandbox nor on the task's PATH");
    scratch.write("bo.toml", scratch.ok("tender token create --user bo"));
    scratch.fails(&format!("tender --access bo.toml exec {task} -- true"), "another user's");
    assert_eq!(scratch.read("master/audit.log").matches("\"exec\"").count(), 4);

    // The first client leaves while its input is held up.
    let sleeper = "exec bash -c 'set -m; sleep 600 & echo $$ $! >> $S/guests; wait'";
    let mut flooding = exec(sleeper);
    flooding.stdin(std::fs::File::open("/dev/zero").unwrap());
    let (left, staying) = (scratch.spawn(flooding), scratch.spawn(exec(sleeper)));
    until(|| scratch.alive("guests"), 4);
    left.signal(Signal::TERM);
    until(|| scratch.alive("guests"), 2);
    scratch.ok(&format!("tender kill {task}"));
    staying.fails("its task has ended");
    until(|| scratch.alive("guests"), 0);
    until(|| scratch.tasks(false).len(), 0);
    scratch.fails(&format!("tender exec {task} -- true"), "is not running");
}
