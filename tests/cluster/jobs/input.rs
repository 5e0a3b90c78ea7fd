use std::fs::File;
use std::io::Write;

use crate::harness::{Scratch, until};

#[test]
fn the_first_task_gets_the_input_and_a_retry_gets_it_whole_or_does_not_happen() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let tagged =
        scratch.feed(scratch.script("--indexes 4-5 --tag", "wc -l < /dev/stdin"), "a\nb\n").succeeds();
    assert_eq!(Vec::from_iter(itertools::sorted(tagged.lines())), ["[4] 2", "[5] 0"]);
    assert_eq!(scratch.feed(scratch.script("--no-stdin", "wc -l"), "a\n").succeeds(), "0\n");
    let (unread, _open) = scratch.spawn_piped(scratch.script("", "echo done"));
    assert_eq!(unread.succeeds(), "done\n");

    let retried = || scratch.script("--retries 1", "wc -c; test $TENDER_ATTEMPT = 1");
    assert_eq!(scratch.feed(retried(), "abc").succeeds(), "3\n3\n");
    scratch.write("large", vec![0; 17 << 20]);
    let mut from_file = retried();
    from_file.stdin(File::open(scratch.path("large")).unwrap());
    assert_eq!(scratch.spawn(from_file).succeeds(), "17825792\n".repeat(2));
    let mut from_pipe = scratch.feed(retried(), scratch.read("large"));
    assert_eq!((from_pipe.exit_code(), from_pipe.stdout().as_str()), (1, "17825792\n"));
    from_pipe.fails("cannot be given a second time");
}

#[test]
fn each_byte_arrives_once_through_restarts_of_the_master_and_the_agent() {
    let (scratch, [master, agent]) = Scratch::with_cluster();
    let lines = |range: std::ops::Range<u32>| String::from_iter(range.map(|number| format!("{number}\n")));
    let script = "head -c 10 > $S/got; until [ -e $S/go ]; do sleep 0.01; done; cat >> $S/got";
    let (job, mut pipe) = scratch.spawn_piped(scratch.script("", script));
    // That is more than the task's pipe holds, so some is on its way at each restart.
    pipe.write_all(lines(0..100_000).as_bytes()).unwrap();
    until(|| scratch.read("got").len(), 10);
    drop(agent);
    let _agent = scratch.agent("a1", "");
    master.signal(rustix::process::Signal::TERM);
    { master }.exit_code();
    let _master = scratch.master("");

    scratch.write("go", "");
    pipe.write_all(lines(100_000..200_000).as_bytes()).unwrap();
    drop(pipe);
    job.succeeds();
    assert!(scratch.read("got") == lines(0..200_000), "the input differs");
}
