use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use rustix::process::{Signal, kill_process};
use tender_sdk::{Command, Task, TaskState};

use super::{cgroups_of_tasks, confining_cluster};
use crate::harness::{PROGRAMS, Process, Scratch, next_number, until};
use crate::sdk::{Driven, demand};

/// Holds so many MiB for a moment.
fn hog(mib: u32) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={mib}M count=1")
}

/// Leaves a child in a session of its own, with nothing by which to know it, and goes on once that runs.
const DAEMONISE: &str = "(cd /; setsid env -i sh -c \"echo \\$\\$ >> $S/daemon; exec sleep 600\" > /dev/null 2>&1 &); until test -s $S/daemon; do sleep 0.05; done";

/// The content of whichever of these files the only task's cgroups have.
fn setting(scratch: &Scratch, files: [&str; 2]) -> String {
    let paths: Vec<_> =
        cgroups_of_tasks(scratch).iter().flat_map(|dir| files.map(|file| dir.join(file))).collect();
    paths.iter().find_map(|path| fs::read_to_string(path).ok()).unwrap_or_default().trim().into()
}

fn usage(scratch: &Scratch, kind: &str) -> f64 {
    scratch.listing("tasks").first().and_then(|task| task["usage"][kind].as_f64()).unwrap_or(0.0)
}

#[test]
#[ignore = "needs root"]
fn a_task_that_runs_out_of_memory_ends_whole_and_says_so() {
    let (scratch, _daemons) = confining_cluster("");
    let run = |flags, script: &str| scratch.spawn(scratch.script(flags, script));
    run("--mem 64", &hog(40)).succeeds();
    assert_eq!(
        run("--mem 20", &format!("{}; sleep 600", hog(40))).fails("ran out of memory; its limit is 20 MiB"),
        137
    );
    run("--mem 20", &format!("{} || true", hog(40))).fails("out of memory");
    run("--mem 0", &hog(150)).fails("its limit is 128 MiB");
    run("", "kill -9 $$").fails("SIGKILL");
    run("", "exec no-such-program").fails("exit code 127");
    scratch.fails("tender run -- no-such-program", "no-such-program");
    assert_eq!(cgroups_of_tasks(&scratch), [] as [PathBuf; 0]);
}

#[test]
#[ignore = "needs root"]
fn nothing_survives_its_task_even_if_the_keeper_dies() {
    let (scratch, _daemons) = confining_cluster("");
    scratch.spawn(scratch.script("", DAEMONISE)).succeeds();
    assert_eq!((scratch.numbers("daemon").len(), scratch.alive("daemon")), (1, 0));

    scratch.write("daemon", "");
    let job = scratch.spawn(scratch.script("", &format!("{DAEMONISE}; sleep 600")));
    until(|| scratch.alive("daemon"), 1);
    assert!(!cgroups_of_tasks(&scratch).is_empty());
    kill_process(scratch.keepers()[0], Signal::KILL).unwrap();
    job.fails("keeper");
    until(|| (scratch.alive("daemon"), cgroups_of_tasks(&scratch).len()), (0, 0));
}

#[test]
#[ignore = "needs root"]
fn a_task_cannot_have_more_processes_than_its_limit() {
    let (scratch, _daemons) = confining_cluster("--max-pids 5");
    let job = scratch
        .spawn(scratch.script("", "for i in 1 2 3 4 5 6 7 8; do sleep 600 & echo $! >> $S/children; done"));
    job.fails("exit code");
    assert_eq!((scratch.numbers("children").len(), scratch.alive("children")), (4, 0));
}

#[test]
#[ignore = "needs root"]
fn cpus_are_a_weight_and_if_asked_a_cap_and_use_reaches_the_master() {
    for (flag, caps) in [("", ["-1", "max 100000"]), ("--cap-cpus", ["25000", "25000 100000"])] {
        let (scratch, _daemons) = confining_cluster(flag);
        let job = scratch.spawn(scratch.script("--cpus 0.25", "exec dd if=/dev/zero of=/dev/null bs=30M"));
        until(
            || (usage(&scratch, "cpus") > 0.01, (30.0..60.0).contains(&usage(&scratch, "mem"))),
            (true, true),
        );
        assert!(["256", "25"].contains(&&*setting(&scratch, ["cpu.shares", "cpu.weight"])));
        assert!(caps.contains(&&*setting(&scratch, ["cpu.cfs_quota_us", "cpu.max"])));
        assert!(scratch.ok("tender tasks").lines().nth(1).unwrap().contains("MiB"));
        scratch.ok("tender kill fw-1.1.0");
        job.fails("killed");
    }
}

#[test]
#[ignore = "needs root"]
fn only_a_driver_has_a_weight_for_nothing_and_no_cap() {
    let cpu_settings = |scratch: &Scratch| {
        [["cpu.shares", "cpu.weight"], ["cpu.cfs_quota_us", "cpu.max"]].map(|files| setting(scratch, files))
    };
    // No agent has such a resource, so the driver stays the only task.
    let (scratch, _daemons) = confining_cluster("--cap-cpus");
    scratch.detach("--resources absent:1", "true");
    scratch.driver();
    let settings = cpu_settings(&scratch);
    assert!(settings == ["51", "-1"] || settings == ["5", "max 100000"], "{settings:?}");

    let (scratch, _daemons) = confining_cluster("--cap-cpus");
    let _job = scratch.sleepers("job", "--cpus 0");
    until(|| scratch.alive("job"), 1);
    let settings = cpu_settings(&scratch);
    assert!(settings == ["2", "1000"] || settings == ["1", "1000 100000"], "{settings:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn an_executor_grows_and_shrinks_with_its_tasks() {
    let (scratch, _daemons) = confining_cluster("");
    std::os::unix::fs::symlink(PROGRAMS, scratch.path("puppet")).unwrap();
    let mut driven = Driven::connect(&scratch.access("access.toml")).await;
    let executor =
        driven.launch(Task::executor(Command::new(scratch.path("puppet").to_str().unwrap()))).await;
    let limits = || {
        let mib = setting(&scratch, ["memory.limit_in_bytes", "memory.max"]).parse::<u64>().unwrap() >> 20;
        (mib, ["102", "10"].contains(&&*setting(&scratch, ["cpu.shares", "cpu.weight"])))
    };
    driven.scheduler.declare(demand(1, "cpus:2;mem:72")).unwrap();
    let task = driven.offer().await.accept([Task::assigned(executor, "hang")])[0];
    assert_eq!((driven.status(task).await.state, limits()), (TaskState::Running, (200, false)));
    driven.scheduler.kill(task);
    until(limits, (128, true));

    driven.scheduler.declare(demand(1, "mem:200")).unwrap();
    driven.offer().await.accept([Task::assigned(executor, "hoard 200")]);
    assert!(driven.fate(executor).await.contains("memory"), "it keeps what the ledger has released");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn an_executor_keeps_the_memory_of_all_its_tasks_when_the_agent_restarts() {
    let (scratch, [_master, agent]) = confining_cluster("");
    let mut driven = Driven::connect(&scratch.access("access.toml")).await;
    let executor = driven.launch(Task::executor(Command::new(scratch.install("puppet")))).await;
    for (shape, data) in [("mem:1", "hang"), ("mem:200", "hold 200")] {
        driven.scheduler.declare(demand(1, shape)).unwrap();
        let task = driven.offer().await.accept([Task::assigned(executor, data)])[0];
        assert_eq!(driven.status(task).await.state, TaskState::Running);
    }
    until(|| usage(&scratch, "mem") >= 200.0, true);

    drop(agent);
    let _agent = scratch.agent("a1", "--isolation cgroups");
    driven.scheduler.declare(demand(1, "mem:1")).unwrap();
    let task = driven.offer().await.accept([Task::assigned(executor, "pid")])[0];
    assert_eq!(driven.status(task).await.state, TaskState::Running);
    assert_eq!(driven.status(task).await.state, TaskState::Finished);
    assert_eq!(scratch.column("tasks", "state"), ["running"; 3]);
}

/// A child of this test's own cgroup, in the hierarchy that limits memory.
struct OwnCgroup(PathBuf);

impl OwnCgroup {
    fn new() -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let below =
            |label, mount| own.lines().find_map(|line| Some(format!("{mount}{}", line.split_once(label)?.1)));
        let parent =
            below(":memory:", "/sys/fs/cgroup/memory").or_else(|| below("0::", "/sys/fs/cgroup")).unwrap();

        let dir = PathBuf::from(parent).join(format!("test-{}-{}", std::process::id(), next_number()));
        fs::create_dir(&dir).unwrap();
        OwnCgroup(dir)
    }

    /// Starts the agent `a1` in this cgroup.
    fn agent(&self, scratch: &Scratch) -> Process {
        let flags =
            "--access master/agent-access.toml --isolation cgroups --cap-cpus --resources 'cpus:4;mem:4096'";
        let (procs, program) = (self.0.join("cgroup.procs"), scratch.install("tender-agent"));
        let mut inside = scratch.command_from("sh".as_ref(), "sh -c");
        inside.arg(format!("echo $$ > {}; exec {program} --dir a1 --name a1 {flags}", procs.display()));
        scratch.spawn(inside)
    }

    /// Takes the limits from the tasks below it. In version 2 that is what systemd does to start a unit again.
    fn strip_limits(&self, scratch: &Scratch) {
        if self.0.join("cgroup.subtree_control").exists() {
            return fs::write(self.0.join("cgroup.subtree_control"), "-memory -pids -cpu").unwrap();
        }
        let unlimited = [
            ("memory.limit_in_bytes", "-1"),
            ("pids.max", "max"),
            ("cpu.shares", "1024"),
            ("cpu.cfs_quota_us", "-1"),
        ];
        for dir in cgroups_of_tasks(scratch) {
            for (file, value) in unlimited.iter().filter(|(file, _)| dir.join(file).exists()) {
                fs::write(dir.join(file), value).unwrap();
            }
        }
    }
}

impl Drop for OwnCgroup {
    fn drop(&mut self) {
        let _ = [self.0.join("tender-agent"), self.0.clone()].map(fs::remove_dir);
    }
}

#[test]
#[ignore = "needs root"]
fn tasks_lie_below_the_agents_cgroup_and_are_found_after_it_restarts_in_another() {
    let scratch = Scratch::new();
    let own = OwnCgroup::new();
    let _master = scratch.master("");
    let agent = own.agent(&scratch);
    let job = scratch.spawn(scratch.script("", "echo $$ > $S/job; until test -e $S/grow; do sleep 0.1; done; dd if=/dev/zero bs=30M count=1 | sleep 600"));
    until(|| scratch.alive("job"), 1);
    assert!(cgroups_of_tasks(&scratch).iter().any(|dir| dir.parent() == Some(&own.0)));

    drop(agent);
    let agent = scratch.agent("a1", "--isolation cgroups");
    scratch.write("grow", "");
    until(|| usage(&scratch, "mem") > 30.0, true);
    scratch.ok("tender kill fw-1.1.0");
    job.fails("killed");
    drop(agent);
    for keeper in scratch.keepers() {
        let _ = kill_process(keeper, Signal::TERM);
    }
    until(|| (scratch.keepers().len(), cgroups_of_tasks(&scratch).len()), (0, 0));
}

#[test]
#[ignore = "needs root"]
fn tasks_that_have_lost_their_limits_get_them_back_when_the_agent_restarts() {
    let scratch = Scratch::new();
    let own = OwnCgroup::new();
    let _master = scratch.master("");
    let agent = own.agent(&scratch);
    let script = format!("echo $$ > $S/job; until test -e $S/grow; do sleep 0.1; done; {}", hog(40));
    let job = scratch.spawn(scratch.script("--cpus 0.5 --mem 20", &script));
    until(|| scratch.alive("job"), 1);
    let files = [
        ["memory.limit_in_bytes", "memory.max"],
        ["pids.max"; 2],
        ["cpu.shares", "cpu.weight"],
        ["cpu.cfs_quota_us", "cpu.max"],
    ];
    let limits = || files.map(|files| setting(&scratch, files));
    let before = limits();

    drop(agent);
    own.strip_limits(&scratch);
    assert!(limits().iter().zip(&before).all(|(now, before)| now != before));
    let agent = scratch.agent("a1", "--isolation cgroups --cap-cpus");
    assert_eq!(limits(), before);
    scratch.write("grow", "");
    job.fails("ran out of memory; its limit is 20 MiB");
    drop(agent);
    until(|| (scratch.keepers().len(), cgroups_of_tasks(&scratch).len()), (0, 0));
}

#[test]
#[ignore = "needs root"]
fn without_the_right_to_cgroups_auto_says_so_and_cgroups_refuses() {
    const NOBODY: u32 = 65534;
    let scratch = Scratch::new();
    let _master = scratch.master("");
    scratch
        .shell(&format!("mkdir home; cp {PROGRAMS} master/agent-access.toml home; chown -R {NOBODY} home"));
    let agent = |mode| {
        let line =
            format!("tender-agent --dir home/agent --access home/agent-access.toml --isolation {mode}");
        let mut command = scratch.command_from(&scratch.path("home/under-test"), &line);
        command.uid(NOBODY).gid(NOBODY);
        scratch.spawn(command)
    };
    agent("cgroups")
        .fails("cannot enforce CPU shares, memory limits, limits on processes: cannot create /sys/fs/cgroup");
    let lenient = agent("auto");
    lenient.await_log(
        "does not enforce CPU shares, memory limits, limits on processes, the cleanup of tasks' daemonised processes",
    );
    scratch.spawn(scratch.script("--user nobody --mem 20", &hog(40))).succeeds();
    scratch.start("tender run --user nobody --image ./absent").await_log("only an agent that is root");
}

#[test]
#[ignore = "needs root"]
fn a_stream_of_short_tasks_is_held_to_its_limits_and_leaves_nothing() {
    let (scratch, _daemons) = confining_cluster("");
    let script = format!(
        "grep -q $TENDER_TASK_ID /proc/self/cgroup && case $TENDER_TASK_INDEX in 90) {DAEMONISE};; 99) {};; esac",
        hog(40)
    );
    scratch
        .spawn(scratch.script("--count 100 --mem 20", &script))
        .fails("1 of 100 tasks did not succeed; the first: task 99");
    assert_eq!((scratch.numbers("daemon").len(), scratch.alive("daemon")), (1, 0));
    until(|| cgroups_of_tasks(&scratch).len(), 0);
}
