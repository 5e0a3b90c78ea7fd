//! The folder in which a task starts.

use tender_sdk::{Command, Framework, Task};

use crate::harness::Scratch;
use crate::sdk::{Driven, shell};

/// What a command has printed, or else its fate.
pub(crate) async fn outcome(scratch: &Scratch, driven: &mut Driven, command: Command) -> String {
    let task = driven.launch(Task::command(command)).await;
    match driven.fate(task).await {
        fate if fate.starts_with("finished") => scratch.ok(&format!("tender logs {task}")),
        fate => fate,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_starts_in_its_folder_and_still_finds_a_shipped_program() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch
        .shell("mkdir here data; touch here/mine data/shipped; printf '#!/bin/sh\nls' > list; chmod +x list");
    scratch.shell("cp list here/local");
    let mut driven = Driven::connect(&scratch.access("access.toml")).await;
    let list = scratch.path("list");
    let data = scratch.path("data");
    let list = driven.scheduler.ship(list).await.unwrap();
    let data = driven.scheduler.ship(data).await.unwrap();
    let here = scratch.path("here").display().to_string();

    for (command, expected) in [
        (Command::new("ls").current_dir(&here), "local\nmine\n"),
        (Command::new("./local").current_dir(&here), "local\nmine\n"),
        (Command::new("list").files(&list).current_dir(&here), "local\nmine\n"),
        (Command::new("ls").files(&data).current_dir("data"), "shipped\n"),
        (shell("ls $TENDER_SANDBOX").files(&data).current_dir(&here), "data\n"),
        (Command::new("ls").current_dir(""), "invalid: the name of the task's working directory is empty"),
        (
            Command::new("ls").current_dir("/absent"),
            "cannot start in the directory \"/absent\": No such file",
        ),
        (Command::new("ls").current_dir(format!("{here}/mine")), "mine\": Not a directory"),
    ] {
        let outcome = outcome(&scratch, &mut driven, command).await;
        assert!(
            outcome == expected || outcome.starts_with("failed") && outcome.contains(expected),
            "{outcome}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn a_task_cannot_start_in_a_folder_that_its_user_cannot_reach() {
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.shell("mkdir -p private/open; chmod 700 private");
    let mut driven =
        Driven::connect_as(&scratch.access("access.toml"), Framework::new("test").user("nobody")).await;
    let command = Command::new("ls").current_dir(scratch.path("private/open").display().to_string());
    let outcome = outcome(&scratch, &mut driven, command).await;
    assert!(outcome.starts_with("failed") && outcome.contains("open\": Permission denied"), "{outcome}");
}
