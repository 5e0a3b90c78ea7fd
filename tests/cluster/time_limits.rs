//! A pool's time limit, and the held room that a job's own lets it borrow.

use crate::harness::{Process, Scratch, until};

fn cluster_under(policy: &str) -> (Scratch, [Process; 2]) {
    let scratch = Scratch::new();
    scratch.write("policy.toml", policy);
    let daemons = [scratch.master("--policy policy.toml"), scratch.agent("a1", "")];
    (scratch, daemons)
}

#[test]
fn a_task_has_its_pools_time_limit_by_default() {
    let (scratch, _daemons) = cluster_under("pools.brief.max_time = '200ms'");
    scratch.fails("tender run --pool brief -- sleep 600", "maximum run time of 0.2s");
}

#[test]
fn a_job_that_asks_for_more_time_than_its_pool_allows_fails_with_one_line() {
    const CAUSE: &str = "its time limit is 2h, and the max_time of its pool is 1h";
    let (scratch, _daemons) = cluster_under("pools.p.max_time = '1h'");
    for flags in ["--count 1000", "--gang --count 4"] {
        let mut job =
            scratch.start(&format!("tender run --pool p --max-time 2h --retries 5 {flags} -- true"));
        assert_eq!((job.exit_code(), job.stderr().matches(CAUSE).count()), (1, 1), "{flags}");
    }
    let id = scratch.detach("--pool p --max-time 2h --retries 5 --count 1000", "true");
    scratch.fails(&format!("tender wait {id}"), "exit status 1");
    let mut logs = scratch.start(&format!("tender logs {id}"));
    assert_eq!((logs.exit_code(), logs.stderr().matches(CAUSE).count()), (0, 1));
    scratch.ok("tender run --pool p --max-time 1h -- true");

    let _in_the_way = scratch.sleepers("long", "--count 4");
    until(|| scratch.alive("long"), 4);
    for flags in ["", "--gang --count 4"] {
        scratch.fails(&format!("tender run --pool p --max-time 2h {flags} -- true"), CAUSE);
    }
}

#[test]
fn only_jobs_with_a_short_time_limit_run_in_the_room_that_a_gang_holds() {
    let (scratch, _daemons) = cluster_under("hold_after = '0s'\n[pools.big]\n[pools.small]");
    let _in_the_way = scratch.sleepers("long", "--pool small");
    until(|| scratch.alive("long"), 1);
    let _gang = scratch.sleepers("gang", "--pool big --gang --count 4");
    let _unlimited = scratch.sleepers("unlimited", "--pool small");

    scratch.ok("tender run --pool small --max-time 5m -- true");
    scratch.ok("tender run --pool small --max-time 5m --gang --count 2 -- true");
    scratch.ok(&format!("tender wait {}", scratch.detach("--pool small --max-time 5m", "true")));
    assert_eq!(scratch.alive("unlimited"), 0);

    scratch.ok("tender kill long");
    until(|| scratch.alive("gang"), 4);
}
