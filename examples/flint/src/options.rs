//! The settings of a run.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches};
use tender_sdk::text::parse_duration;
use tender_sdk::{Access, Amount, Framework, Kind, Resources};

use crate::Error;
use crate::plan::MAX_PARTITIONS;
use crate::scheduler::Settings;

/// The memory that an executor needs before it holds any record, in MiB.
const MIN_MEMORY: Amount = Amount::whole(32);
/// How many executors to plan for when nothing says how many there will be.
const ASSUMED_EXECUTORS: usize = 8;
const MAX_LOCAL_EXECUTORS: usize = 1024;
const MAX_EXECUTORS: usize = 1_000_000;
const MAX_CPUS: usize = 1024;

// The headings of `--help`, after that of the cluster.
const EXECUTORS: &str = "Executors (the processes that run the job's tasks)";
const TUNING: &str = "Tuning";

/// How a [`Flint`](crate::Flint) uses the cluster. Flatten it into a clap parser to give a program Flint's flags.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None, next_help_heading = "Cluster")]
#[non_exhaustive]
pub struct Options {
    /// Run on a private cluster on this machine, with N executors
    #[arg(long, global = true, value_name = "N", value_parser = up_to(MAX_LOCAL_EXECUTORS), conflicts_with = "access")]
    pub local: Option<usize>,

    /// The cluster's access file; by default $TENDER_ACCESS, or else that of `tender dev`
    #[arg(long, global = true, value_name = "FILE")]
    pub access: Option<PathBuf>,

    /// Run in the background on the cluster: print an id for `tender logs`, `tender wait` and `tender kill`, and exit
    #[arg(long, short, global = true, conflicts_with = "local")]
    pub detach: bool,

    /// With --detach: memory for the driver, which is the task that coordinates the job
    #[arg(long, global = true, value_name = "SIZE", default_value = "512", value_parser = memory)]
    pub driver_mem: Amount,

    /// The patterns that the program gives to [`Flint::text`](crate::Flint::text). If it detaches, their files are
    /// copied to the cluster.
    #[arg(skip)]
    pub inputs: Vec<PathBuf>,

    /// The files and directories that the program writes. If it detaches, those with relative paths are in its
    /// driver's sandbox, and are kept even if the autoscaler stops that agent.
    #[arg(skip)]
    pub results: Vec<PathBuf>,

    /// Ask for N executors at the start, and use no more; by default their number grows and shrinks with the work
    #[arg(long, global = true, value_name = "N", value_parser = up_to(MAX_EXECUTORS), help_heading = EXECUTORS)]
    pub executors: Option<usize>,

    /// Keep at least N executors, even when they are idle or the job is over its fair share
    #[arg(long, global = true, value_name = "N", default_value_t = 0, help_heading = EXECUTORS)]
    pub min_executors: usize,

    /// CPUs for each executor, which is also how many tasks an executor runs at once
    #[arg(long, global = true, value_name = "N", default_value_t = 1, value_parser = up_to(MAX_CPUS), help_heading = EXECUTORS)]
    pub cpus: usize,

    /// Memory for each executor, in MiB or with a unit
    #[arg(long, global = true, value_name = "SIZE", default_value = "1GiB", value_parser = memory, help_heading = EXECUTORS)]
    pub mem: Amount,

    /// Make executors listen on ports that their agents offer, for a firewall that allows only those ports
    #[arg(long, global = true, help_heading = EXECUTORS)]
    pub agent_ports: bool,

    /// The job's name, as `tender frameworks` shows it
    #[arg(long, global = true, default_value = "flint")]
    pub name: String,

    /// The pool to run the job in; by default the cluster's policy chooses
    #[arg(long, global = true)]
    pub pool: Option<String>,

    /// Split each text input into N partitions; by default the number depends on the input's size
    #[arg(long, global = true, value_name = "N", value_parser = up_to(MAX_PARTITIONS), help_heading = TUNING)]
    pub partitions: Option<usize>,

    /// Release an executor that has been idle for this long and stores no data
    #[arg(long, global = true, value_name = "DURATION", default_value = "60s", value_parser = parse_duration, help_heading = EXECUTORS)]
    pub idle_timeout: Duration,

    /// How long a task waits for the executor that has its data, then for that agent, and then for that rack
    #[arg(long, global = true, value_name = "DURATION", default_value = "3s", value_parser = parse_duration, help_heading = TUNING)]
    pub locality_wait: Duration,

    /// Never start a second attempt at a slow task while the first is running
    #[arg(long, global = true, help_heading = TUNING)]
    pub no_speculation: bool,

    /// Show neither progress nor notes
    #[arg(long, short, global = true)]
    pub quiet: bool,

    /// Leave SIGHUP, SIGINT and SIGTERM to the program. Otherwise they end every [`Flint`](crate::Flint), and then
    /// the process.
    #[arg(skip)]
    pub leave_signals: bool,
}

impl Default for Options {
    /// The cluster that `tender` would use.
    fn default() -> Self {
        let no_flags = Self::augment_args(Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&no_flags).expect("every option has a default")
    }
}

impl Options {
    /// A private cluster on this machine, with so many executors.
    pub fn local(executors: usize) -> Self {
        Options { local: Some(executors), ..Self::default() }
    }

    /// Refuses options that are out of range or contradict each other.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let Settings { min_executors, max_executors, slots, .. } = self.settings();
        let why = if max_executors == 0 || slots == 0 {
            "--local, --executors and --cpus must be at least 1".into()
        } else if self.local > Some(MAX_LOCAL_EXECUTORS) {
            format!("--local can be at most {MAX_LOCAL_EXECUTORS}")
        } else if self.detach && self.local.is_some() {
            "--local ends with the command, so it cannot be used with --detach".into()
        } else if slots > MAX_CPUS {
            format!("--cpus can be at most {MAX_CPUS}")
        } else if min_executors > max_executors {
            format!("--min-executors is {min_executors}, but there can be only {max_executors} executors")
        } else if self.mem < MIN_MEMORY {
            format!("--mem is {} MiB, and an executor needs at least {MIN_MEMORY}", self.mem)
        } else {
            return self.shape(1).check().map_err(Error::new);
        };
        Err(Error(why))
    }

    /// The options that concern the scheduler.
    pub(crate) fn settings(&self) -> Settings {
        let max_executors = self.local.into_iter().chain(self.executors).min();
        Settings {
            slots: self.cpus,
            // Nobody else could use a private cluster.
            min_executors: self.local.and(max_executors).unwrap_or(0).max(self.min_executors),
            max_executors: max_executors.unwrap_or(usize::MAX),
            first_step: max_executors.unwrap_or(1),
            idle_timeout: self.idle_timeout,
            locality_wait: self.locality_wait,
            speculates: !self.no_speculation,
        }
    }

    /// How many tasks are expected to run at once.
    pub(crate) fn parallelism(&self) -> usize {
        let executors = self.local.into_iter().chain(self.executors).min().unwrap_or(ASSUMED_EXECUTORS);
        executors.saturating_mul(self.cpus)
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        ((self.mem.milli() / 1000) << 20) as usize
    }

    /// The resources that so many executors hold.
    pub(crate) fn shape(&self, executors: usize) -> Resources {
        let times = |amount: Amount| Amount::from_milli(amount.milli().saturating_mul(executors as u64));
        Resources::default()
            .with(Kind::Cpus, times(Amount::whole(self.cpus as u64)))
            .with(Kind::Mem, times(self.mem))
            .with(Kind::Ports, times(Amount::whole(self.uses_agent_ports().into())))
    }

    fn uses_agent_ports(&self) -> bool {
        self.agent_ports && self.local.is_none()
    }

    /// Whether this process is the driver that the cluster runs for a detached job.
    pub(crate) fn is_detached(&self) -> bool {
        self.detach && tender_sdk::Driver::is_this_process()
    }

    /// The cluster to connect to. A detached driver uses the one that runs it.
    pub(crate) fn access(&self) -> anyhow::Result<Access> {
        match self.access.as_ref().filter(|_| !self.is_detached()) {
            Some(file) => Ok(Access::load(file)?),
            None => Access::discover().map_err(|error| {
                anyhow::anyhow!("{error}; to run on this machine without a cluster, use --local N")
            }),
        }
    }

    pub(crate) fn framework(&self) -> Framework {
        self.pool.iter().fold(Framework::new(&self.name), Framework::pool)
    }
}

/// A parser of whole numbers from 1 up to a maximum.
fn up_to(max: usize) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        text.parse()
            .ok()
            .filter(|number| (1..=max).contains(number))
            .ok_or_else(|| format!("expected a whole number from 1 to {max}"))
    }
}

fn memory(text: &str) -> Result<Amount, tender_sdk::Invalid> {
    Kind::Mem.parse_amount(text)
}
