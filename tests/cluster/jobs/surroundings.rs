use std::path::Path;

use crate::harness::Scratch;

#[test]
fn here_takes_the_directory_and_the_environment_but_not_tenders_own() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.write(
        "venv/fit",
        "#!/bin/sh\ncat note; echo $WORD $BOTH ${TENDER_ACCESS-none}; test $TMPDIR != $PWD",
    );
    scratch.shell("chmod +x venv/fit; printf 'here ' > note");
    let run = |rest: &str| {
        let mut command = scratch.command(&format!("tender run {rest}"));
        command
            .env("PATH", format!("{}:/usr/bin:/bin", scratch.path("venv").display()))
            .envs([("WORD", "a"), ("BOTH", "b")]);
        scratch.spawn(command)
    };
    assert_eq!(run("--here --env BOTH=own -- fit").succeeds(), "here a own none\n");
    assert_eq!(run("--env WORD -- printenv WORD").succeeds(), "a\n");

    run("-- fit").fails("venv/fit; give --here to run the task with your PATH");
    let mut quoted = scratch.command("tender run --");
    quoted.arg("echo a");
    scratch.spawn(quoted).fails("hint: the command is run without a shell");
    run("-- cat note").fails("give --here, or --file note");
    let mut unrelated = run("--file note -- ls note absent");
    assert_eq!((unrelated.exit_code(), unrelated.stderr().contains("--here")), (2, false));
    run("--env TENDER_ACCESS -- true").fails("cannot be copied from your environment");
    run("--env UNSET -- true").fails("not set in your environment");
}

#[test]
fn a_task_knows_its_size_and_attempt_and_has_a_tmpdir_that_ends_with_it() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let script = "echo $TENDER_CPUS $TENDER_MEM $OMP_NUM_THREADS $TENDER_ATTEMPT $(stat -c %a $TMPDIR) $(ls $TMPDIR)
        mkdir $TMPDIR/closed; touch $TMPDIR/closed/x; chmod 0 $TMPDIR/closed; echo $TMPDIR >> $S/dirs; test $TENDER_ATTEMPT = 1";
    let output = scratch.spawn(scratch.script("--cpus 2.5 --mem 200 --retries 1", script)).succeeds();
    assert_eq!(output, "2.5 200 2 0 700\n2.5 200 2 1 700\n");
    let is_short_and_gone = |dir: &str| dir.len() <= 32 && !Path::new(dir).exists();
    assert_eq!(Vec::from_iter(scratch.read("dirs").lines().map(is_short_and_gone)), [true, true]);

    let flags = "--cpus 0.1 --env OMP_NUM_THREADS=7 --env TMPDIR=/var/tmp";
    assert_eq!(
        scratch.spawn(scratch.script(flags, "echo $OMP_NUM_THREADS $TMPDIR")).succeeds(),
        "7 /var/tmp\n"
    );
}

#[test]
fn a_gang_ends_with_its_leader() {
    let (scratch, _daemons) = Scratch::with_cluster();
    let run = |status| {
        scratch.spawn(scratch.script(
            "--gang --gang-leader --count 3",
            &format!("test $TENDER_TASK_INDEX = 0 && exit {status}; sleep 600"),
        ))
    };
    run(0).succeeds();
    assert_eq!(run(3).fails("the gang failed"), 3);
    assert_eq!(scratch.column("frameworks --all", "state"), ["finished", "failed"]);
}
