//! `tender`: the command line of a Tender cluster.
//!
//! It has only flags and printing. Requests go through the SDK's client, and `run`, `service` and the engines have crates of their own.

mod autoscale;
mod detached;
mod dev;
mod help;
mod listings;
mod maintenance;
mod masters;
mod pages;
mod policy;
mod pools;
mod print;
mod reservations;
mod sandbox;
mod schedules;
mod secrets;
mod services;
mod simulate;
mod submit;
mod tokens;
mod usage;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tender_engines::{bridge, spark};
use tender_framework_base::unless_pipe_closed;
use tender_run::mpi;
use tender_sdk::client::Client;
use tender_sdk::{Access, AccessError, Name};
use tender_sys::program::{self, Log};
use tracing::level_filters::LevelFilter;

use print::Format;

/// The place in a command's help of the flag that all commands have.
const AFTER_OWN_FLAGS: usize = 900;

/// Run work on a Tender cluster, and see what it is doing.
#[derive(Parser)]
#[command(name = "tender", version)]
struct Arguments {
    /// The access file, with the masters' addresses and your token [default: $TENDER_ACCESS, or else that of `tender dev`]
    #[arg(long, global = true, value_name = "FILE", display_order = AFTER_OWN_FLAGS)]
    access: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

/// The commands of `tender`.
#[derive(Subcommand)]
enum Command {
    /// Run a program as one or more tasks, and print their output
    Run(Box<tender_run::Options>),
    /// Start or update a service, which keeps replicas running
    Service(submit::Service),
    /// Run a Spark application or shell on the cluster
    ///
    /// Each command takes the arguments of Spark's own tool, which `tender spark COMMAND --help` lists. Spark's --queue
    /// names a pool.
    Spark(spark::Options),
    /// Keep worker processes running for an engine of your own
    ///
    /// The engine starts this command, and exchanges lines of JSON with it on standard input and output.
    Workers,
    #[command(hide = true)]
    SparkSession,
    #[command(name = spark::DRIVE, hide = true)]
    DriveSpark,
    #[command(name = mpi::HELP, hide = true, subcommand)]
    HelpMpi(mpi::Helper),
    #[command(name = tender_run::DRIVE, hide = true)]
    DriveJob,
    #[command(name = tender_service::DRIVE, hide = true)]
    DriveService,
    /// Run a whole cluster on this machine, until Ctrl-C
    Dev(Box<dev::Options>),
    /// Check, convert, apply or show the policy that defines the pools
    #[command(subcommand)]
    Policy(policy::Command),
    /// Show the autoscaler's decisions, or change its policy
    ///
    /// The autoscaler starts and stops worker machines to match the demand. Without a command, this shows how many
    /// workers there are, and why.
    Autoscale(autoscale::Options),
    /// Simulate a policy on a scenario or on the cluster's history
    Simulate(simulate::Options),
    /// Run a program inside a running task
    ///
    /// The program gets the task's user, environment and resource limits.
    Exec(sandbox::exec::Options),
    /// Wait for a detached framework to end, and exit with its status
    Wait {
        /// The framework's name or id
        framework: Name,
    },
    /// Print a shell's completion script for these commands
    Completions {
        /// The shell that the script is for
        shell: program::Shell,
    },
    #[command(flatten)]
    Operator(OperatorCommand),
}

/// The commands that need only a connection to the leader, and have no exit status of their own.
#[derive(Subcommand)]
enum OperatorCommand {
    /// Print a link that opens the dashboard and signs in
    Dashboard,
    /// List the agents, with their state and resources
    Agents(listings::agents::Options),
    /// List the frameworks: jobs, services and other applications
    Frameworks(listings::frameworks::Options),
    /// List the tasks, with their state and agent
    Tasks(listings::tasks::Options),
    /// Report the resource-hours of each user or pool
    ///
    /// The report gives the resource-hours that were allocated to tasks, and the CPU-hours that the tasks really used.
    Usage(usage::Options),
    /// List the services, with their state and healthy replicas
    Services(Format),
    /// List the scheduled jobs, with their next and last runs
    Schedules(Format),
    /// List the addresses of a service's healthy replicas
    ///
    /// For any other framework, this lists the addresses of its healthy tasks.
    Addresses {
        /// The service's name or id
        service: Name,
        #[command(flatten)]
        format: Format,
    },
    /// List the pools, with their use, demand, minimum and fair share
    Pools(Format),
    /// List the masters, or remove one
    Masters(masters::Options),
    /// Save the cluster's state and key to a file
    ///
    /// `tender-master --restore FILE` restores the cluster from that file.
    Backup {
        /// The file to write. An earlier backup there is replaced
        file: PathBuf,
    },
    /// Explain why a framework is waiting, and what would help
    Why {
        /// The framework's name or id
        framework: Name,
    },
    #[command(flatten)]
    Change(policy::Change),
    /// Show a task's or a framework's command, usage and outcome
    Inspect {
        /// A task's id, or a framework's name or id
        #[arg(value_name = "FRAMEWORK-OR-TASK")]
        target: Name,
        #[command(flatten)]
        format: Format,
    },
    /// Print the output of a task or a detached framework
    ///
    /// Its standard output goes to standard output, and its standard error to standard error.
    Logs {
        /// Keep printing new output until the task or framework ends
        #[arg(short, long)]
        follow: bool,
        /// A task's id, or a framework's name or id
        #[arg(value_name = "FRAMEWORK-OR-TASK")]
        target: Name,
    },
    /// List the files in a task's sandbox
    Ls(sandbox::files::List),
    /// Print or copy files from a task's sandbox
    ///
    /// Given a detached framework, this reads the sandbox of its driver. Given a job and --into, it copies from each of
    /// the job's tasks.
    Get(sandbox::files::Get),
    /// Kill a task, or a framework or schedule with all its tasks
    Kill {
        /// A task's id, or the name or id of a framework or a schedule
        #[arg(value_name = "FRAMEWORK-OR-TASK")]
        target: Name,
    },
    /// Take an agent out of service, as for maintenance
    ///
    /// The agent gets no new tasks, and the tasks that it has are given until a deadline to end.
    Drain(maintenance::Drain),
    /// Remove an agent from the cluster permanently
    ///
    /// The agent's tasks are reported lost, and it cannot join again. To lose no work, drain it first.
    Gone {
        /// The agent's name or id
        agent: Name,
        /// Remove the agent even if it has volumes, which the cluster then forgets
        #[arg(long)]
        forget_volumes: bool,
    },
    #[command(flatten)]
    Reservations(reservations::Command),
    /// Store keys and passwords for your tasks
    Secret(secrets::Options),
    /// Create, list and revoke the tokens that give access
    #[command(subcommand)]
    Token(tokens::Command),
}

/// The commands and flags, with their help laid out.
fn command() -> clap::Command {
    help::lay_out(Arguments::command())
}

/// The `tender` program.
pub fn main() -> ExitCode {
    let arguments: Arguments = program::parse_with_settings_of(command(), "dev", "TENDER_DEV");
    let log = match &arguments.command {
        Command::Dev(options) => options.log.clone(),
        // The simulated master's log would be in the wrong time.
        Command::Simulate(_) => Log::at(LevelFilter::OFF),
        _ => Log::at(LevelFilter::WARN),
    };

    program::run(log, async { dispatch(arguments).await.or_else(unless_pipe_closed) })
}

async fn dispatch(arguments: Arguments) -> Result<ExitCode> {
    let access_file = arguments.access.as_deref();
    match arguments.command {
        Command::Run(options) => return submit::job(*options, access_file).await,
        Command::Service(options) => return submit::service(options, access_file).await,
        Command::Spark(options) => return spark::run(options, || access(access_file)).await,
        Command::Workers => return bridge::run(access(access_file)).await,
        Command::SparkSession => return spark::serve_session(access(access_file)).await,
        Command::DriveSpark => return spark::drive(access(access_file)?).await,
        Command::HelpMpi(helper) => return helper.run().await,
        Command::DriveJob => return tender_run::drive(access(access_file)?).await,
        Command::DriveService => tender_service::drive(access(access_file)?).await?,
        Command::Wait { framework } => {
            return with_client(access(access_file)?, async |client| detached::wait(client, framework).await)
                .await;
        }
        Command::Exec(options) => {
            return with_client(access(access_file)?, async |client| {
                sandbox::exec::run(client, options).await
            })
            .await;
        }
        Command::Dev(options) => return dev::run(*options).await,
        Command::Completions { shell } => program::print_completions(shell, command())?,
        Command::Autoscale(options) => autoscale::run(options, access_file).await?,
        Command::Simulate(options) => simulate::run(&options, access_file).await?,
        Command::Policy(command) => policy::run(command, access_file).await?,
        Command::Operator(command) => {
            with_client(access(access_file)?, async |client| operate(client, command).await).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads the file that `--access` names, or else finds one. A command calls it only once it needs the cluster.
fn access(file: Option<&Path>) -> Result<Access, AccessError> {
    file.map_or_else(Access::discover, Access::load)
}

/// Connects for the length of `work`, and then closes the connection in good order.
async fn with_client<T>(access: Access, work: impl AsyncFnOnce(&mut Client) -> Result<T>) -> Result<T> {
    let mut client = Client::connect(access).await?;
    let outcome = work(&mut client).await;
    client.hang_up().await;
    outcome
}

async fn operate(client: &mut Client, command: OperatorCommand) -> Result<()> {
    match command {
        OperatorCommand::Dashboard => tokens::print_dashboard_link(client).await,
        OperatorCommand::Agents(options) => listings::agents::list(client, options).await,
        OperatorCommand::Frameworks(options) => listings::frameworks::list(client, options).await,
        OperatorCommand::Tasks(options) => listings::tasks::list(client, options).await,
        OperatorCommand::Usage(options) => usage::run(client, options).await,
        OperatorCommand::Services(format) => services::services(client, format).await,
        OperatorCommand::Addresses { service, format } => services::addresses(client, service, format).await,
        OperatorCommand::Pools(format) => pools::pools(client, format).await,
        OperatorCommand::Masters(options) => masters::run(client, options).await,
        OperatorCommand::Backup { file } => masters::backup(client, &file).await,
        OperatorCommand::Why { framework } => pools::why(client, framework).await,
        OperatorCommand::Change(change) => policy::change(client, change).await,
        OperatorCommand::Inspect { target, format } => listings::inspect(client, target, format).await,
        OperatorCommand::Logs { follow, target } => sandbox::logs(client, target, follow).await,
        OperatorCommand::Ls(options) => sandbox::files::list(client, options).await,
        OperatorCommand::Get(options) => sandbox::files::get(client, options).await,
        OperatorCommand::Kill { target } => kill(client, target).await,
        OperatorCommand::Schedules(format) => schedules::list(client, format).await,
        OperatorCommand::Secret(options) => secrets::run(client, options).await,
        OperatorCommand::Drain(options) => maintenance::drain(client, options).await,
        OperatorCommand::Gone { agent, forget_volumes } => {
            maintenance::mark_gone(client, agent, forget_volumes).await
        }
        OperatorCommand::Reservations(command) => reservations::run(client, command).await,
        OperatorCommand::Token(command) => tokens::run(client, command).await,
    }
}

async fn kill(client: &Client, target: Name) -> Result<()> {
    if let Ok(task) = target.as_str().parse() {
        return Ok(client.kill_task(task).await?);
    }
    Ok(match client.find_schedule(target.clone()).await? {
        Some(schedule) => client.kill_schedule(schedule.id).await,
        None => client.kill_framework(client.find_framework(target).await?).await,
    }?)
}
