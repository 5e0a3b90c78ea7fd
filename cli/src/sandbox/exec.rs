//! `exec`, which runs a program in a task.

use std::pin::pin;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use tender_framework_base::signal_status;
use tender_framework_base::stdin::{self, RawMode, Source};
use tender_sdk::client::Client;
use tender_sdk::{GuestEvent, GuestSession, Input, Output, Reason, TaskId, TaskState, stop_signal};
use tender_sys::program;
use tokio::io::{AsyncWrite, AsyncWriteExt, stderr, stdout};

use crate::print::plain;

/// The arguments of `tender exec`.
#[derive(Args)]
pub(crate) struct Options {
    /// Give the program a terminal, as an interactive shell needs
    #[arg(short, long, conflicts_with = "no_stdin")]
    tty: bool,
    /// Do not forward standard input to the program
    #[arg(long)]
    no_stdin: bool,
    /// A task's id, from `tender tasks`
    task: TaskId,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<String>,
}

/// Runs the program, and gives its exit status.
pub(crate) async fn run(
    client: &Client,
    Options { tty, no_stdin, task, command }: Options,
) -> Result<ExitCode> {
    let task = client.inspect(task).await?.task;
    ensure!(task.state == TaskState::Running, "{} is not running; it is {}", task.id, task.state);
    let source = if no_stdin { Source::Empty } else { Source::of_this_process()? };
    let input = Input::new(source.reader()?);
    let input = if tty { stdin::following_window(input)? } else { input };
    let terminal = tty.then(|| (stdin::window_size(), stdin::terminal_kind()));

    let mut signal = pin!(stop_signal()?);
    let session = async {
        let guest = client.sandbox(task.id, task.agent).exec(command, input, terminal).await?;
        let _raw_mode = tty.then(RawMode::enter);
        print_until_end(guest).await
    };
    Ok(tokio::select! {
        reason = session => match reason? {
            reason @ (Reason::Exited(_) | Reason::Signalled(_)) => reason.exit_status().into(),
            reason => program::fail(format_args!("the program was killed, as {}", plain(&reason.to_string())), 1),
        },
        signal = &mut signal => signal_status(signal),
    })
}

async fn print_until_end(mut guest: GuestSession) -> Result<Reason> {
    let (mut out, mut err) = (stdout(), stderr());
    loop {
        let (to, bytes): (&mut (dyn AsyncWrite + Unpin), _) = match guest.next().await? {
            GuestEvent::Wrote(Output::Stdout, bytes) => (&mut out, bytes),
            GuestEvent::Wrote(Output::Stderr, bytes) => (&mut err, bytes),
            GuestEvent::Ended(reason) => return Ok(reason),
        };
        to.write_all(&bytes).await?;
        to.flush().await?;
    }
}
