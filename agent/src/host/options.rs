//! The agent's settings.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, Command, FromArgMatches};
use tender_protocol::{Attributes, HostPath, Name, Offering};
use tender_sys::program;

use super::isolation::Isolation;
use super::mirror::Mirror;

// The headings of `--help`.
const TASKS: &str = "Tasks and their limits";
const CONTAINERS: &str = "Containers";
const DISK: &str = "Disk space";

/// How an agent is set up, apart from its directory and its access. The defaults are those of the command line.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct Options {
    /// The agent's name, which must be unique in the cluster [default: the host name]
    #[arg(long)]
    pub name: Option<Name>,

    /// The resources to offer, as in 'cpus:4;mem:8GiB'. The agent detects any of cpus, mem, disk, gpus and ports that
    /// you leave out. 'cpus(prod):4' reserves 4 CPUs for the pool prod
    #[arg(long, value_parser = Offering::checked)]
    pub resources: Option<String>,

    /// Attributes of this machine, which tasks' constraints can select, as in 'rack:r1;disk:ssd'
    #[arg(long, default_value = "", hide_default_value = true)]
    pub attributes: Attributes,

    /// An environment variable for every task; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = program::variable, help_heading = TASKS)]
    pub env: Vec<(String, String)>,

    /// The host name or address at which other machines reach this one [default: the address that it uses to reach the
    /// masters]
    #[arg(long, value_name = "HOST")]
    pub advertise: Option<Name>,

    /// If the agent is not root, also accept other users' tasks, and run them all as the agent's own user
    #[arg(long, help_heading = TASKS)]
    pub any_user: bool,

    /// Whether to limit each task to the resources that it asked for
    #[arg(long, value_enum, default_value = "auto", help_heading = TASKS)]
    pub isolation: Isolation,

    /// Limit each task to its CPUs even when the machine has idle CPUs
    #[arg(long, help_heading = TASKS)]
    pub cap_cpus: bool,

    /// How many processes and threads one task may have
    #[arg(long, value_name = "COUNT", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..=1 << 22), help_heading = TASKS)]
    pub max_pids: u32,

    /// The OCI runtime that runs containers [default: runc, or else crun]
    #[arg(long, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandName, help_heading = CONTAINERS)]
    pub runtime: Option<PathBuf>,

    /// A file of registry logins for all users' tasks, in the format of Docker's config.json
    #[arg(long, value_name = "FILE", help_heading = CONTAINERS)]
    pub registry_auth: Option<PathBuf>,

    /// Allow this registry to have no TLS or an invalid certificate; may be repeated. A registry on loopback does not
    /// need this flag
    #[arg(long = "insecure-registry", value_name = "HOST[:PORT]", help_heading = CONTAINERS)]
    pub insecure_registries: Vec<String>,

    /// A mirror to try before Docker Hub, or before REGISTRY if that is given; may be repeated
    #[arg(long = "registry-mirror", value_name = "[REGISTRY=]HOST[/PATH]", help_heading = CONTAINERS)]
    pub registry_mirrors: Vec<Mirror>,

    /// Let containers bind-mount this path or anything below it, with the permissions of the task's user; may be repeated
    #[arg(long = "allow-bind", value_name = "PATH[:ro]", help_heading = CONTAINERS)]
    pub allowed_binds: Vec<HostPath>,

    /// Turn off the seccomp filter, so that containers can make any system call
    #[arg(long, help_heading = CONTAINERS)]
    pub no_seccomp: bool,

    /// The directory in which each task gets a private TMPDIR. Keep the path short, because programs create sockets there
    #[arg(long, value_name = "DIR", default_value = "/tmp", help_heading = TASKS)]
    pub tmp_dir: PathBuf,

    /// How long to keep an ended task's sandbox and logs, and cached files and images that are not in use
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = tender_protocol::text::parse_duration, help_heading = DISK)]
    pub keep_for: Duration,

    /// Remove old sandboxes, files and images before --keep-for has passed while less than this much disk space is free
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = program::size, help_heading = DISK)]
    pub keep_free: ByteSize,

    /// How much of each task's output to keep. The limit applies separately to standard output and standard error
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = program::size, help_heading = DISK)]
    pub keep_output: ByteSize,
}

impl Default for Options {
    fn default() -> Self {
        let no_flags = Self::augment_args(Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&no_flags).expect("every option has a default")
    }
}
