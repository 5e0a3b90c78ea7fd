//! `tender spark`: Spark's own tools, with Tender as their cluster manager.
//!
//! It finds the user's `installation`, has the `plugin` compiled for that, and runs the tool with the user's `arguments`.
//! Meanwhile its `server` gives the plugin a [bridge] to the executors' worker group. The plugin's source
//! is in the directory `spark`, beside `src`.

mod arguments;
mod detached;
mod installation;
mod plugin;
mod server;

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use rustix::process::{Pid, Signal, getpgrp, kill_process};
use tender_framework_base::shell_status;
use tender_sdk::program::about;
use tender_sdk::{Access, AccessError, Driver, stop_signal};
use tokio::process::{Child, Command};

use crate::bridge::{self, Ending};
use crate::route::Route;
use arguments::{Arguments, MASTER, Tool};
use installation::Installation;
use server::{Server, Verdict};

/// The command that the driver of an application in cluster mode runs.
pub const DRIVE: &str = "drive-spark";

/// The arguments of `tender spark`.
#[derive(Args)]
#[command(about = None, long_about = None, disable_help_subcommand = true, arg_required_else_help = true)]
pub struct Options {
    #[command(subcommand)]
    invocation: Invocation,
}

/// A tool with its arguments. As subcommands, the tools can take `--help` while `tender spark` keeps its own.
#[derive(Subcommand)]
enum Invocation {
    /// Run an application with spark-submit
    Submit(Words),
    /// Open pyspark, the Python shell
    Pyspark(Words),
    /// Open spark-shell, the Scala shell
    Shell(Words),
    /// Run queries with spark-sql
    Sql(Words),
}

#[derive(Args)]
#[command(disable_help_flag = true)]
struct Words {
    /// The tool's own arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARG")]
    words: Vec<String>,
}

/// Runs one of Spark's tools, or hands an application to the cluster, and gives the status to exit with.
pub async fn run(options: Options, access: impl FnOnce() -> Result<Access, AccessError>) -> Result<ExitCode> {
    let (chosen, Words { words }) = match options.invocation {
        Invocation::Submit(words) => (Tool::Submit, words),
        Invocation::Pyspark(words) => (Tool::Pyspark, words),
        Invocation::Shell(words) => (Tool::Shell, words),
        Invocation::Sql(words) => (Tool::Sql, words),
    };
    let arguments = Arguments::parse(chosen, words)?;
    let spark = Installation::find()?;
    if arguments.is_inquiry() {
        return Err(tool(&spark, &arguments).as_std_mut().exec().into());
    }
    let (access, plugin) = (access()?, plugin::compiled_for(&spark)?);
    if arguments.is_detached {
        writeln!(io::stdout(), "{}", detached::submit(arguments, &spark, &plugin, &access).await?)?;
        return Ok(ExitCode::SUCCESS);
    }
    run_tool(&arguments, &spark, &plugin, access).await
}

/// Runs the application whose driver this process is.
pub async fn drive(access: Access) -> Result<ExitCode> {
    let (arguments, plugin) = detached::take_up()?;
    run_tool(&arguments, &Installation::find()?, &plugin, access).await
}

/// Serves a Python program that starts Spark by itself, until its end closes the standard input. It is first told, in a
/// line of JSON, which master and variables to give Spark.
pub async fn serve_session(access: Result<Access, AccessError>) -> Result<ExitCode> {
    let prepared = async {
        let (spark, server) = (Installation::find()?, Server::bind(Route::find(access?).await?)?);
        let env = server.environment(&spark, &plugin::compiled_for(&spark)?);
        Ok((server, env))
    };
    let (server, env) = match prepared.await {
        Ok(prepared) => prepared,
        Err(error) => return Ok(bridge::refuse(error).await),
    };
    writeln!(io::stdout(), "{}", serde_json::json!({"master": MASTER, "env": env}))?;
    let program = async {
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
        Ending::Killed
    };
    server.serve(Verdict::OfContext, program).await;
    Ok(ExitCode::SUCCESS)
}

fn tool(spark: &Installation, arguments: &Arguments) -> Command {
    let mut command = Command::new(spark.home.join("bin").join(arguments.tool.program()));
    command.args(arguments.words()).envs(&spark.env);
    command
}

async fn run_tool(
    arguments: &Arguments,
    spark: &Installation,
    plugin: &Path,
    access: Access,
) -> Result<ExitCode> {
    let (server, mut command) = (Server::bind(Route::find(access).await?)?, tool(spark, arguments));
    command.envs(server.environment(spark, plugin));
    if arguments.is_python() {
        command.env("TENDER_SPARK_PYTHON", "1");
    }
    let mut child = command.spawn().map_err(about("cannot run Spark in", &spark.home))?;
    let verdict = if matches!(arguments.tool, Tool::Submit | Tool::Sql) {
        Verdict::OfProgram
    } else {
        Verdict::OfContext
    };
    server.serve(verdict, wait(&mut child)).await;
    Ok(shell_status(child.wait().await?).into())
}

/// Waits for a tool's end, and passes on the signals that were meant for it.
async fn wait(child: &mut Child) -> Ending {
    let mut is_signalled = false;
    loop {
        // A driver's signal means that another run takes its place, and must end it as it would any program.
        let signal = (!Driver::is_this_process()).then(stop_signal).and_then(Result::ok);
        tokio::select! {
            biased;
            Some(number) = async { Some(signal?.await) } => {
                is_signalled = true;
                pass_on(number, child);
            }
            status = child.wait() => return match status.map_or(1, shell_status) {
                1.. if is_signalled => Ending::Killed,
                status => Ending::Exited(status),
            },
        }
    }
}

fn pass_on(number: u8, child: &Child) {
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let (Some(pid), Some(signal)) = (pid, Signal::from_named_raw(number.into())) else { return };
    // Ctrl-C has reached the tool from the terminal, and a shell would take a second one for another.
    let terminal = std::fs::File::open("/dev/tty");
    let is_in_foreground =
        terminal.is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()));
    if signal != Signal::INT || !is_in_foreground {
        let _ = kill_process(pid, signal);
    }
}
