use itertools::sorted;

use crate::harness::{Scratch, until};

/// Each file below a directory, with its content.
fn tree(scratch: &Scratch, dir: &str) -> String {
    scratch.shell(&format!("cd {dir}; find . ! -type d | sort | xargs grep -H ''"))
}

#[test]
fn a_sweep_is_collected_and_its_failures_are_run_again() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.write("grid.csv", "\u{feff}lr;name\r\n0,1;$(a) b\r\n0,2;bad\r\n0,3;c\r\n0,4;bad\r\n");
    scratch.write("fit.sh", "mkdir -p out/deep; echo \"$1 $TENDER_ITEM_name\" > out/deep/score; printf $TENDER_TASK_COUNT; test \"$2\" != \"$BAD\"");
    let run = |flags: &str| {
        let common = "--each-row grid.csv --file fit.sh --collect out --into results --tag";
        scratch.start(&format!("tender run {common} {flags} -- sh fit.sh {{lr}} {{name}}"))
    };
    run("--env BAD=bad").fails("add --indexes 1,3");
    let expected = "./0/out/deep/score:0,1 $(a) b\n./1/out/deep/score:0,2 bad\n./2/out/deep/score:0,3 c\n./3/out/deep/score:0,4 bad\n";
    assert_eq!(tree(&scratch, "results"), expected);
    assert_eq!(Vec::from_iter(sorted(run("--indexes 1,3").succeeds().lines())), ["[1] 4", "[3] 4"]);

    scratch.ok("tender get fw-1 out --into again");
    assert_eq!(tree(&scratch, "again"), expected);
    scratch.ok("tender get fw-1.1.2 out/deep/score --into one");
    assert_eq!(tree(&scratch, "one"), "./out/deep/score:0,3 c\n");
    assert_eq!(scratch.column("ls fw-1.1.2", "path"), ["fit.sh", "out"]);

    run("--indexes 4").fails("there is no index 4");
    scratch.fails("tender run --each-row grid.csv -- echo {rate}", "no column for {rate}");
    scratch.fails("tender run --each grid.csv -- sh -c echo{}", "$TENDER_ITEM");
    assert_eq!(scratch.listing("frameworks --all").len(), 2);
}

#[test]
fn collecting_follows_no_link_and_tells_of_what_is_missing() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.shell("mkdir -p elsewhere results/0/out; echo mine > elsewhere/file; ln -s $PWD/elsewhere/file results/0/out/a");
    let script = "mkdir -p out/empty; echo new > out/a; ln -s a out/inside; ln -s $S/elsewhere out/outside; mkfifo out/pipe";
    let collect = |flags: &str| scratch.spawn(scratch.script(&format!("--into results {flags}"), script));
    let mut job = collect("--collect out");
    assert_eq!((job.exit_code(), job.stderr().contains("\"out/outside\" of fw-1.1.0 is neither")), (0, true));
    assert_eq!(scratch.entries("results/0/out"), ["a", "empty", "inside"]);
    assert_eq!(tree(&scratch, "results"), "./0/out/a:new\n./0/out/inside:new\n");

    scratch.shell("rm -r results/0/out; ln -s $PWD/elsewhere results/0/out");
    for path in ["out", "out/outside", "typo"] {
        collect(&format!("--collect {path}")).fails("could not all be collected");
    }
    assert_eq!(tree(&scratch, "elsewhere"), "./file:mine\n");

    let script = "test $TENDER_TASK_INDEX = 1 || touch made; test $TENDER_TASK_INDEX != 3";
    scratch.spawn(scratch.script("--count 4 --collect made --into more", script)).fails("add --indexes 1,3");
}

#[test]
fn a_detached_sweep_has_its_items_its_input_and_its_results_through_a_crash() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.write("items", "a\n\nb\n");
    let script = "until [ -e $S/go ]; do sleep 0.01; done; echo $TENDER_ITEM $(wc -c) | tee out";
    let command = scratch.script("--detach --each items --collect out --into results --tag", script);
    let id = scratch.feed(command, vec![b'x'; 5_000_000]).succeeds();
    until(|| scratch.tasks(false).iter().filter(|task| task["state"] == "running").count(), 2);
    scratch.crash("fw-1.0.1");
    scratch.write("go", "");
    scratch.ok(&format!("tender wait {id}"));
    assert_eq!(tree(&scratch, "results"), "./0/out:a 5000000\n./1/out:b 0\n");
    assert_eq!(
        Vec::from_iter(sorted(scratch.ok(&format!("tender logs {id}")).lines())),
        ["[0] a 5000000", "[1] b 0"]
    );
}
