//! `--mpi`: one MPI job as a gang, started by the MPI's own `mpirun`.
//!
//! Each task runs a copy of this program, as the keeper of its `rank`. Task 0 also runs `mpirun`, under a `coordinator`,
//! with a [launch agent](Helper::Launch) in place of ssh. That has the first task of each machine run the MPI's daemon.
//!
//! A daemon would start all its ranks in its own task, and send their output through `mpirun`. So it is given a
//! `stand_in` to start, which hands what the daemon has told it to the rank's own task. The program then runs with that
//! task's limits, GPUs, sandbox and streams, and still shares memory with the other ranks of its machine.

mod coordinator;
mod family;
mod launcher;
mod plan;
mod progress;
mod rank;
mod stand_in;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

pub(crate) use family::is_of_launcher;
pub(crate) use plan::Plan;

/// The command that has [`Helper`]'s.
pub const HELP: &str = "help-mpi";
/// Where this program is in each sandbox.
pub(crate) const PROGRAM: &str = ".tender-mpi/tender";

/// The parts that this program plays in the tasks of an MPI job.
#[derive(Subcommand)]
pub enum Helper {
    /// Run a program as this task's rank
    Rank {
        #[arg(required = true, last = true)]
        words: Vec<String>,
    },
    /// Have a node run a command, as ssh would
    Launch {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// Be the rank's process in the daemon's eyes
    StandIn,
}

impl Helper {
    pub async fn run(self) -> Result<ExitCode> {
        let plan = Plan::of_this_task()?;
        let status = match self {
            Helper::Rank { words } => rank::run(&plan, &words).await?,
            Helper::Launch { words } => coordinator::launch(&plan, &words).await.map(|()| 0)?,
            Helper::StandIn => stand_in::run(&plan)?,
        };
        Ok(status.into())
    }
}

/// The words that run a program as a rank.
pub(crate) fn wrap(words: Vec<String>, is_in_image: bool) -> Vec<String> {
    let sandbox = if is_in_image { "/sandbox" } else { "." };
    let own = [format!("{sandbox}/{PROGRAM}"), HELP.into(), "rank".into(), "--".into()];
    own.into_iter().chain(words).collect()
}
