//! Logs and results outlive the workers that the autoscaler stops.

use crate::autoscale::providers::{FLAGS, MOODY, Provider};
use crate::autoscale::{policy, primaries};
use crate::harness::{Scratch, until};
use crate::several::Masters;

#[test]
fn logs_and_a_flint_jobs_result_are_there_after_scaling_to_zero_and_after_an_election() {
    let scratch = Scratch::new();
    let groups = "workerConfig: {minInstances: 0, maxInstances: 1, resources: 'cpus:8;mem:16GiB'}";
    let _provider = Provider::new(&scratch, MOODY, &policy(groups));
    scratch.shell("touch mood open; echo to be or not to be > book");
    let mut masters = Masters::new(&scratch, 1, FLAGS);
    for number in 1..3 {
        masters.join(number, FLAGS);
    }
    scratch.write("ana.toml", scratch.ok("tender token create --user ana"));
    let job = scratch.detach("", "echo result; echo remark >&2; echo draft > undeclared");
    let flint = scratch
        .ok("flint --detach --access master/access.toml --executors 1 wordcount --top 2 book -o out/top");
    let flint = flint.trim();
    for id in [&job, flint] {
        scratch.ok(&format!("tender wait {id}"));
    }
    until(|| (scratch.listing("agents").len(), scratch.entries("workers").len()), (0, 0));

    let check = || {
        for source in [job.clone(), format!("-f {job}"), format!("{job}.1.0")] {
            let mut logs = scratch.start(&format!("tender logs {source}"));
            assert_eq!((logs.exit_code(), logs.stdout()), (0, "result\n".into()), "{source}");
            assert!(logs.stderr().starts_with("remark\n"), "{source}");
        }
        assert_eq!(scratch.ok(&format!("tender get {flint} out/top")), "be\t2\nto\t2\n");
        scratch.fails(&format!("tender get {job}.1.0 undeclared"), "not among the task's results");
        scratch.fails(&format!("tender --access ana.toml get {flint} out/top"), "another user's");
    };
    check();
    masters.replace_leader(FLAGS);
    check();
}

#[test]
fn a_worker_whose_output_exceeds_the_quota_stays_and_says_why_until_it_is_given_up() {
    let scratch = Scratch::new();
    scratch.write("scale.yaml", primaries(0, 1));
    let _dev = scratch.scaling_dev("--agents 0 --output-quota 1KiB");
    scratch.ok("tender run --quiet -- seq 10000");
    let [worker] = scratch.column("agents", "name").try_into().unwrap();
    until(|| scratch.ok("tender autoscale").contains(&format!("{worker} is not stopped")), true);
    let report = scratch.ok("tender autoscale");
    assert!(
        report.contains("--output-quota") && report.contains(&format!("tender gone {worker}")),
        "{report}"
    );
    assert_eq!(scratch.ok("tender logs fw-1.1.0").lines().count(), 10_000);

    scratch.ok(&format!("tender gone {worker}"));
    until(|| scratch.entries("master/workers").len(), 0);
    scratch.fails("tender logs fw-1.1.0", "permanently, with its logs");
}
