//! What differs between MPICH, with the MPIs that stem from it, and Open MPI.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tokio::process::Command;

use super::Plan;

/// The `mpirun` on the task's `PATH`.
pub(super) struct Mpirun {
    program: PathBuf,
    family: Family,
}

#[derive(Clone, Copy)]
enum Family {
    Hydra,
    OpenMpi,
}

impl Mpirun {
    pub(super) async fn find() -> Result<Self> {
        let program = which::which("mpirun").or_else(|_| which::which("mpiexec")).ok().with_context(|| {
            format!(
                "there is no mpirun on the tasks' PATH, {}; install MPICH or Open MPI on the agents, or bring yours \
                 with --here or --env PATH",
                std::env::var("PATH").unwrap_or_default()
            )
        })?;
        let output = Command::new(&program).arg("--version").output().await?;
        let version = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let family = if ["Open MPI", "OpenRTE"].iter().any(|name| version.contains(name)) {
            Family::OpenMpi
        } else if ["HYDRA", "Intel(R) MPI"].iter().any(|name| version.contains(name)) {
            Family::Hydra
        } else {
            bail!("{} is neither MPICH's nor Open MPI's; it says: {}", program.display(), version.trim());
        };
        Ok(Mpirun { program, family })
    }

    /// The command that has `agent` start the plan's daemons, and those run `stand_in` for each rank.
    pub(super) fn command(&self, plan: &Plan, agent: &Path, stand_in: &[&str]) -> Command {
        let nodes =
            plan.nodes.iter().enumerate().map(|(node, ranks)| format!("{}:{ranks}", Plan::name_of(node)));
        let (nodes, size) = (nodes.collect::<Vec<_>>().join(","), plan.size().to_string());
        let mut command = Command::new(&self.program);
        match self.family {
            Family::Hydra => {
                command.args(["-launcher", "rsh", "-launcher-exec"]).arg(agent);
                command.args(["-rmk", "user", "-localhost", &plan.host, "-hosts", &nodes, "-genvnone"]);
            }
            Family::OpenMpi => {
                // Releases 4 and 5 have other names for the same settings.
                for (prefix, launcher) in [("OMPI_MCA_plm", "rsh"), ("PRTE_MCA_plm", "ssh")] {
                    command.env(prefix, launcher).env(format!("{prefix}_{launcher}_agent"), agent);
                    command.env(format!("{prefix}_{launcher}_no_tree_spawn"), "1");
                    command.env(format!("{prefix}_{launcher}_num_concurrent"), plan.nodes.len().to_string());
                }
                // Release 5 would cut a machine's name at the first dot in some places only, and then miss its slots.
                command.env("PRTE_MCA_prte_keep_fqdn_hostnames", "1");
                command.args(["--allow-run-as-root", "--leave-session-attached", "--bind-to", "none"]);
                command.args(["--map-by", "slot", "--host", &nodes]);
            }
        }
        command.args(["-wdir", "/", "-n", &size]).args(stand_in);
        command
    }
}

/// How the value of each [`guard`] begins.
const GUARD: &str = "this-program-is-for-";

/// Whether a variable is one by which a launcher tells a process of its job, and not one of the user's settings.
pub(crate) fn is_of_launcher(name: &str, value: &str) -> bool {
    let general = ["PMI_", "PMIX_", "MPI_LOCAL", "SLURM_"];
    let of_open_mpi = ["COMM_WORLD_", "UNIVERSE_SIZE", "MCA_ess", "MCA_orte_", "MCA_pmix"];
    let begins = |name: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    (begins(name, &general) && !name.starts_with("PMIX_MCA_"))
        || name.strip_prefix("OMPI_").is_some_and(|rest| begins(rest, &of_open_mpi))
        || value.starts_with(GUARD)
}

/// The variable that makes a program of the other family fail, given a rank's variables. Each of its ranks would
/// otherwise take itself for a whole job, and succeed. The value is what the program's error will quote.
pub(super) fn guard(is_set: impl Fn(&str) -> bool) -> (&'static str, &'static str) {
    if is_set("OMPI_COMM_WORLD_RANK") {
        ("PMI_PORT", "this-program-is-for-MPICH-but-the-mpirun-on-PATH-is-from-Open-MPI:1")
    } else {
        ("OMPI_MCA_pml", "this-program-is-for-Open-MPI-but-the-mpirun-on-PATH-is-MPICH")
    }
}
