//! What a job is, as the flags of `tender run` or the keys of the HTTP API say it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use serde::{Deserialize, Serialize};
use tender_framework_base::environment::OWN_PREFIX;
use tender_framework_base::fit_for_name;
use tender_framework_base::images::{self, ImageSpec};
use tender_sdk::text::parse_duration;
use tender_sdk::{
    Amount, Bind, Command, Constraint, Demand, FileName, Framework, Gang, ImageName, Invalid, Kind, Login,
    Name, PoolPath, Priority, RemoteFile, Resources, SandboxPath, SecretName, Timetable, User, VolumeId,
    limits, program,
};

use crate::headings::{CONTAINERS, FILES, GANGS, LATER, PLACEMENT, RESOURCES, STREAMS, SWEEPS};
use crate::indexes::Indexes;

/// A job: its command, how many tasks run that, and what each holds.
///
/// Each field but `login` is a flag of `tender run`, and a key of the HTTP API. A flag that reads the submitter's
/// machine belongs in [`Options`](crate::Options) instead.
#[derive(Args, Serialize, Deserialize)]
#[command(about = None, long_about = None)]
#[group(skip)]
#[command(group(ArgGroup::new("together").multiple(true)))]
pub(crate) struct JobSpec {
    /// How many tasks to run. Each task finds its index, from 0, in TENDER_TASK_INDEX [default: 1]
    #[arg(long)]
    pub(super) count: Option<u64>,

    /// The job's name, by which other commands can refer to it [default: the program's name]
    #[arg(long)]
    name: Option<Name>,

    /// How many times to retry a task that fails or is lost
    #[arg(long, default_value_t = 0)]
    pub(super) retries: u32,

    /// Kill a task that has run for this long, and count it as failed. A task with a short limit can borrow resources
    /// that are set aside for a larger job [default: the pool's max_time, if any]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_time: Option<Duration>,

    /// How long a killed task has between SIGTERM and SIGKILL
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = grace)]
    pub(super) grace: Duration,

    /// CPUs for each task
    #[arg(long, default_value = "1", allow_negative_numbers = true, value_parser = amount_of(Kind::Cpus), help_heading = RESOURCES)]
    cpus: Amount,

    /// Memory for each task, in MiB or with a unit, as in 4GiB
    #[arg(long, default_value = "128", allow_negative_numbers = true, value_parser = amount_of(Kind::Mem), help_heading = RESOURCES)]
    mem: Amount,

    /// GPUs for each task: a whole number, or a fraction of one GPU, as in 0.25. A shared GPU's memory is not divided
    #[arg(long, default_value = "0", allow_negative_numbers = true, value_parser = amount_of(Kind::Gpus), help_heading = RESOURCES)]
    gpus: Amount,

    /// Disk for each task's sandbox, in MiB or with a unit [default: none is allocated, and there is no limit]
    #[arg(long, allow_negative_numbers = true, value_parser = amount_of(Kind::Disk), help_heading = RESOURCES)]
    disk: Option<Amount>,

    /// Other resources for each task, as in 'ports:1;licences:1'
    #[arg(long, value_parser = resource_list, help_heading = RESOURCES)]
    resources: Option<String>,

    /// An environment variable for the tasks; may be repeated. NAME alone copies the value from your environment
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable, help_heading = FILES)]
    pub(super) env: Vec<(String, String)>,

    /// Put this secret, from `tender secret set`, in the environment variable of the same name; may be repeated
    #[arg(long = "secret", value_name = "NAME", help_heading = FILES)]
    secrets: Vec<SecretName>,

    /// Start the tasks in this directory of the agents' machines or of the image [default: the sandbox]
    #[arg(long = "chdir", value_name = "DIR", help_heading = FILES)]
    pub(super) dir: Option<String>,

    /// A URL to download into each task's sandbox; may be repeated. Options follow a # and are joined by &:
    /// sha256=HEX, extract, executable and name=NAME
    #[arg(long = "fetch", value_name = "URL", help_heading = FILES)]
    fetch: Vec<RemoteFile>,

    /// A persistent volume of the pool, which appears in the sandbox as NAME or as PLACE; may be repeated. With --image,
    /// PLACE can be an absolute path
    #[arg(long = "volume", value_name = "NAME[:PLACE]", value_parser = volume, help_heading = FILES)]
    pub(super) volumes: Vec<(FileName, String)>,

    /// A file or directory in each task's sandbox to keep as a result, for --into or `tender get`; may be repeated
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    pub(super) collect: Vec<SandboxPath>,

    /// Run only the tasks with these indexes, as in 7,23,30-39
    #[arg(long, value_name = "LIST", conflicts_with = "together", help_heading = SWEEPS)]
    pub(super) indexes: Option<Indexes>,

    /// Begin each line of output with its task's index
    #[arg(long, help_heading = STREAMS)]
    pub(super) tag: bool,

    /// Run each task in a container of this image. Name an image in a registry, as in debian:12, or an OCI layout or
    /// `docker save` file on the agents' machines, as in oci:/srv/images/app:v1
    #[arg(long, value_name = "REF", value_parser = |text: &str| images::parse_name(text, Path::new("")), help_heading = CONTAINERS)]
    pub(super) image: Option<ImageName>,

    /// Run the program directly, instead of passing it to the image's entrypoint
    #[arg(long, requires = "image", help_heading = CONTAINERS)]
    no_entrypoint: bool,

    /// Mount a path in the container; may be repeated. SOURCE is a path that the agents allow with --allow-bind, or a
    /// path in the sandbox
    #[arg(long = "bind", value_name = "SOURCE[:PLACE][:ro]", requires = "image", help_heading = CONTAINERS)]
    binds: Vec<Bind>,

    /// Log in to the image's registry with this secret, whose value is USER:PASSWORD
    #[arg(long, value_name = "NAME", requires = "image", help_heading = CONTAINERS)]
    registry_secret: Option<SecretName>,

    /// The login for the image's registry, once it has been read from `--registry-auth`.
    #[arg(skip)]
    pub(super) login: Option<Login>,

    /// Start all the tasks together, with each other's addresses in their environment, as PyTorch needs. If one task
    /// fails, the whole gang fails
    #[arg(long, group = "together", default_value_if("mpi", "true", "true"), help_heading = GANGS)]
    pub(super) gang: bool,

    /// Run the tasks as the ranks of one MPI job, using the MPI on the tasks' PATH. Implies --gang
    #[arg(long, group = "together", conflicts_with_all = ["gang_leader", "soft_gang_timeout"], help_heading = GANGS)]
    pub(super) mpi: bool,

    /// When task 0 succeeds, stop the other tasks and count the gang as successful
    #[arg(long, requires = "gang", conflicts_with = "soft_gang_timeout", help_heading = GANGS)]
    pub(super) gang_leader: bool,

    /// Place the gang on agents that have the same value of this attribute, such as rack. The attribute `name` puts the
    /// gang on one agent
    #[arg(long, value_name = "ATTRIBUTE", requires = "together", help_heading = GANGS)]
    same: Option<Name>,

    /// Put each of the gang's tasks on a different agent
    #[arg(long, requires = "together", help_heading = GANGS)]
    one_per_agent: bool,

    /// Fail if the whole gang still does not fit this long after its first task would have fitted
    #[arg(long, value_name = "DURATION", requires = "together", value_parser = parse_duration, help_heading = GANGS)]
    gang_timeout: Option<Duration>,

    /// Like --gang-timeout, but instead of failing, start each task as soon as it fits
    #[arg(long, value_name = "DURATION", requires = "gang", conflicts_with = "gang_timeout", value_parser = parse_duration, help_heading = GANGS)]
    soft_gang_timeout: Option<Duration>,

    /// Start after JOB has succeeded, and cancel the new job if JOB does not; may be repeated. Implies --detach
    #[arg(long, value_name = "JOB", group = "detached", help_heading = LATER)]
    pub(super) after: Vec<Name>,

    /// Start after JOB has ended, whether or not it succeeded; may be repeated. Implies --detach
    #[arg(long, value_name = "JOB", group = "detached", help_heading = LATER)]
    pub(super) after_any: Vec<Name>,

    /// Run the job repeatedly on this cron schedule, as in '30 2 * * *'. Implies --detach
    #[arg(long, value_name = "CRON", group = "detached", conflicts_with_all = ["after", "after_any"], help_heading = LATER)]
    schedule: Option<String>,

    /// The schedule's time zone, as in Europe/Berlin [default: this machine's, or UTC in the HTTP API]
    #[arg(long, value_name = "ZONE", requires = "schedule", help_heading = LATER)]
    pub(super) timezone: Option<String>,

    /// Start a scheduled run even if an earlier run has not ended
    #[arg(long, requires = "schedule", help_heading = LATER)]
    overlap: bool,

    /// The pool to run the job in [default: the policy's choice, usually a pool named after the user]
    #[arg(long, help_heading = PLACEMENT)]
    pool: Option<PoolPath>,

    /// The job's priority within its pool: very-low, low, normal, high or very-high
    #[arg(long, default_value = "normal", help_heading = PLACEMENT)]
    priority: Priority,

    /// Use only agents whose attributes meet this constraint, as in rack=r1,r2, rack!=r1 or gpu_mem>=40GiB; may be repeated
    #[arg(long = "constraint", value_name = "CONSTRAINT", help_heading = PLACEMENT)]
    constraints: Vec<Constraint>,

    /// An agent to use first, if it has enough free resources; may be repeated
    #[arg(long = "prefer", value_name = "AGENT", help_heading = PLACEMENT)]
    prefer: Vec<Name>,

    /// A label that the policy can use to choose the pool; may be repeated
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = program::variable, help_heading = PLACEMENT)]
    labels: Vec<(String, String)>,

    /// For operators: the user to run the tasks as [default: yourself]
    #[arg(long, help_heading = PLACEMENT)]
    pub(super) user: Option<User>,

    /// The program and its arguments [default: those of the image]
    #[arg(
        required_unless_present = "image",
        required_if_eq("mpi", "true"),
        trailing_var_arg = true,
        value_name = "PROGRAM"
    )]
    pub(super) command: Vec<String>,
}

fn amount_of(kind: Kind) -> impl Fn(&str) -> Result<Amount, Invalid> + Clone {
    move |text| kind.parse_amount(text)
}

/// Checks a list of resources but keeps its text, which is later read as changes to what the other flags give.
fn resource_list(text: &str) -> Result<String, Invalid> {
    text.parse::<Resources>().map(|_| text.into())
}

/// Parses `NAME=VALUE`, or takes the value of a bare `NAME` from this process's environment.
fn variable(text: &str) -> Result<(String, String)> {
    if text.is_empty() || text.contains('=') {
        return program::variable(text).map_err(anyhow::Error::msg);
    }
    ensure!(
        !text.starts_with(OWN_PREFIX),
        "variables that begin with {OWN_PREFIX} cannot be copied from your environment"
    );
    let value =
        std::env::var_os(text).context("the variable is not set in your environment; write NAME=VALUE")?;
    Ok((text.into(), value.into_string().ok().context("its value is not UTF-8")?))
}

/// Parses `NAME[:PLACE]`.
fn volume(text: &str) -> Result<(FileName, String), Invalid> {
    let (name, path) = text.split_once(':').unwrap_or((text, text));
    Ok((name.parse()?, path.into()))
}

fn grace(text: &str) -> Result<Duration> {
    let grace = parse_duration(text)?;
    let longest = humantime::format_duration(limits::LONGEST_GRACE);
    ensure!(grace <= limits::LONGEST_GRACE, "it can be at most {longest}");
    Ok(grace)
}

impl JobSpec {
    pub(super) fn framework(&self) -> Framework {
        let name = self.name.as_ref().map_or_else(|| self.default_name(), Name::to_string);
        let framework = tender_framework_base::framework(&name, self.pool.as_ref(), self.user.as_ref());
        let framework =
            self.labels.iter().fold(framework, |framework, (name, value)| framework.label(name, value));
        framework.priority(self.priority)
    }

    /// The file name of the program, or else the last part of the image's name.
    fn default_name(&self) -> String {
        let image = self.image.as_ref().map(ImageName::to_string);
        let path = self.command.first().or(image.as_ref()).map(Path::new);
        fit_for_name(path.and_then(|path| path.file_name()?.to_str()).unwrap_or("run"))
    }

    /// The gang of all the job's tasks, with the job's timeout if it has one. `demand` is for so many tasks of a shape.
    ///
    /// Task 0 gets a port at which the others can meet it, unless the flags have a say on ports.
    pub(super) fn gang_of(
        &self,
        count: u64,
        shape: &Resources,
        demand: impl Fn(u64, &Resources) -> Demand,
    ) -> Result<Gang> {
        let with_port = shape.clone().with(Kind::Ports, Amount::whole(1));
        let first = with_port.overridden_by(self.resources.as_deref().unwrap_or_default())?;
        let gang = match count {
            _ if self.mpi || first == *shape => Gang::new(demand(count, shape)),
            ..=1 => Gang::new(demand(count, &first)),
            _ => Gang::new(demand(1, &first)).and(demand(count - 1, shape)),
        };
        let gang = self.same.iter().map(Name::as_str).fold(gang, Gang::same);
        let gang = if self.one_per_agent { gang.one_per_agent() } else { gang };
        Ok(match (self.gang_timeout, self.soft_gang_timeout) {
            (Some(hard), _) => gang.timeout(hard),
            (_, Some(soft)) => gang.soft_timeout(soft),
            (None, None) => gang,
        })
    }

    /// The resources of one task, which has the sole use of `volumes`.
    pub(super) fn shape(&self, volumes: impl IntoIterator<Item = VolumeId>) -> Result<Resources> {
        let shape = volumes
            .into_iter()
            .fold(Resources::default(), Resources::with_volume)
            .with(Kind::Cpus, self.cpus)
            .with(Kind::Mem, self.mem)
            .with(Kind::Disk, self.disk.unwrap_or_default())
            .with(Kind::Gpus, self.gpus);
        Ok(shape.overridden_by(self.resources.as_deref().unwrap_or_default())?)
    }

    /// The demand for so many tasks of this shape, with the job's time limit, constraints and preferences.
    pub(super) fn demand(&self, tasks: u64, shape: &Resources) -> Demand {
        let mut demand = Demand::new(tasks, shape.clone());
        if let Some(max_time) = self.max_time {
            demand = demand.max_time(max_time);
        }
        if !self.collect.is_empty() {
            demand = demand.to_save_files();
        }
        let demand = self.constraints.iter().cloned().fold(demand, Demand::constraint);
        self.prefer.iter().map(Name::as_str).fold(demand, Demand::prefer)
    }

    /// Whether the flags have the job wait on the masters, and so imply `--detach`.
    pub(super) fn starts_later(&self) -> bool {
        self.schedule.is_some() || self.has_dependencies()
    }

    pub(super) fn has_dependencies(&self) -> bool {
        !self.after.is_empty() || !self.after_any.is_empty()
    }

    pub(super) fn timetable(&self) -> Option<Timetable> {
        let timetable = Timetable::new(self.schedule.as_ref()?).overlap(self.overlap);
        Some(self.timezone.iter().fold(timetable, Timetable::zone))
    }

    /// The secrets that the tasks need.
    pub(super) fn all_secrets(&self) -> Vec<SecretName> {
        self.secrets.iter().chain(&self.registry_secret).cloned().collect()
    }

    /// The command that runs these words, with all that the flags say of every task.
    pub(super) fn command(&self, words: &[String]) -> Command {
        let image = self.image.clone().map(|name| ImageSpec {
            name,
            login: self.login.clone(),
            uses_entrypoint: !self.no_entrypoint,
            login_secret: self.registry_secret.clone(),
            binds: self.binds.clone(),
        });
        let mut command = images::command(image.as_ref(), words).grace(self.grace);
        command = self.fetch.iter().cloned().fold(command, Command::fetch);
        command = self.env.iter().fold(command, |command, (name, value)| command.env(name, value));
        command = self.secrets.iter().cloned().fold(command, Command::secret);
        command = self.collect.iter().cloned().fold(command, Command::result);
        command = self.dir.iter().fold(command, Command::current_dir);
        self.max_time.into_iter().fold(command, Command::max_time)
    }
}
