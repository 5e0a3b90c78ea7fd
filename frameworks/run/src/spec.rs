//! The flags of `tender run`: what a job is, which may also come over HTTP, and how this machine runs it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use tender_framework_base::detach::Detach;
use tender_framework_base::images::{self, ImageSpec};
use tender_sdk::text::parse_duration;
use tender_sdk::{
    Amount, Command, Constraint, Demand, FileName, Framework, Gang, ImageName, Invalid, Kind, Login, Name,
    PoolPath, Priority, RemoteFile, Resources, User, VolumeId, limits, program,
};

/// A job, and how it is run. A detached job's driver gets these options from its submitter.
#[derive(Args, Serialize, Deserialize)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// Use a private cluster on this machine, which ends with the command
    #[arg(long, conflicts_with = "detach")]
    pub local: bool,
    #[command(flatten)]
    #[serde(skip)]
    pub detach: Detach,
    #[command(flatten)]
    pub(crate) spec: JobSpec,
    /// A file or directory to copy into each task's sandbox; may be repeated
    #[arg(long = "file", value_name = "PATH")]
    #[serde(skip)]
    pub(crate) files: Vec<PathBuf>,
    /// Log in to the image's registry as this file says, such as ~/.docker/config.json [default: as the agent does]
    #[arg(long, value_name = "FILE", requires = "image")]
    #[serde(skip)]
    registry_auth: Option<PathBuf>,
    /// Print neither the tasks' output nor progress, only errors
    #[arg(short, long)]
    pub(crate) quiet: bool,
    /// Whether this process is the driver of a detached job, and so keeps a checkpoint.
    #[arg(skip)]
    #[serde(skip)]
    pub(crate) is_driver: bool,
}

impl Options {
    /// The options of a job that needs no file of this machine.
    pub fn new(spec: JobSpec, detach: Detach) -> Self {
        Options {
            local: false,
            detach,
            spec,
            files: Vec::new(),
            registry_auth: None,
            quiet: false,
            is_driver: false,
        }
    }

    /// Reads the login for the job's image from the file that `--registry-auth` names, if any.
    pub fn read_registry_login(&mut self) -> Result<()> {
        if let Some(image) = &self.spec.image {
            self.spec.login = images::read_login(image, self.registry_auth.as_deref())?;
        }
        Ok(())
    }
}

/// A job: its command, how many tasks run that, and what each holds.
///
/// Each field but `login` is a flag of `tender run`, and by [`JobSpec::from_json`] a key of the HTTP API. A flag
/// that reads the submitter's machine belongs in [`Options`] instead.
#[derive(Args, Serialize, Deserialize)]
#[command(about = None, long_about = None)]
#[group(skip)]
pub struct JobSpec {
    /// The framework's name [default: the program's]
    #[arg(long)]
    name: Option<Name>,

    /// The pool whose share it uses [default: the master's choice, usually the user's own]
    #[arg(long)]
    pool: Option<PoolPath>,

    /// How urgent it is in its pool: very-low, low, normal, high or very-high
    #[arg(long, default_value = "normal")]
    priority: Priority,

    /// A label by which the master's policy may choose the pool; may be repeated
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = program::variable)]
    labels: Vec<(String, String)>,

    /// For operators: the user to run as [default: your own]
    #[arg(long)]
    user: Option<User>,

    /// CPUs for each task
    #[arg(long, default_value = "1", allow_negative_numbers = true, value_parser = amount_of(Kind::Cpus))]
    cpus: Amount,

    /// Memory for each task, in MiB or with a unit, as in 4GiB
    #[arg(long, default_value = "128", allow_negative_numbers = true, value_parser = amount_of(Kind::Mem))]
    mem: Amount,

    /// GPUs for each task
    #[arg(long, default_value = "0", allow_negative_numbers = true, value_parser = amount_of(Kind::Gpus))]
    gpus: Amount,

    /// Disk for each task's sandbox, in MiB or with a unit [default: not counted, and not limited]
    #[arg(long, allow_negative_numbers = true, value_parser = amount_of(Kind::Disk))]
    disk: Option<Amount>,

    /// Other resources for each task, as in 'ports:1;licences:1'
    #[arg(long, value_parser = resource_list)]
    resources: Option<String>,

    /// How many tasks to run; each has its number, from 0, in TENDER_TASK_INDEX
    #[arg(long, default_value_t = 1)]
    pub(super) count: u64,

    /// Start all the tasks together, with their hosts in TENDER_GANG_HOSTS; if one fails, all do
    #[arg(long)]
    pub(super) gang: bool,

    /// Fail if there has been room for only a part of the gang for this long
    #[arg(long, value_name = "DURATION", requires = "gang", value_parser = parse_duration)]
    gang_timeout: Option<Duration>,

    /// Like --gang-timeout, but then run the tasks as they fit
    #[arg(long, value_name = "DURATION", requires = "gang", conflicts_with = "gang_timeout", value_parser = parse_duration)]
    soft_gang_timeout: Option<Duration>,

    /// How often to try a failed or lost task again
    #[arg(long, default_value_t = 0)]
    pub(super) retries: u32,

    /// A URL to fetch into each task's sandbox; may be repeated. After a #, with & between them:
    /// sha256=HEX, extract, executable, name=NAME
    #[arg(long = "fetch", value_name = "URL")]
    fetch: Vec<RemoteFile>,

    /// A persistent volume of the pool, by name. It appears in the sandbox under that name or as PLACE: another
    /// name, or with --image an absolute path; may be repeated
    #[arg(long = "volume", value_name = "NAME[:PLACE]", value_parser = volume)]
    pub(super) volumes: Vec<(FileName, String)>,

    /// Run in this OCI image: from a registry, as in debian:12, or from a layout on the agents' machines, as in
    /// oci:/srv/images/app:v1
    #[arg(long, value_name = "REF", value_parser = |text: &str| images::parse_name(text, Path::new("")))]
    image: Option<ImageName>,

    /// Run the program itself, and not as arguments to the image's entrypoint
    #[arg(long, requires = "image")]
    no_entrypoint: bool,

    /// The login for the image's registry, once it has been read from `--registry-auth`.
    #[arg(skip)]
    login: Option<Login>,

    /// A variable for the tasks' environment; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = program::variable)]
    env: Vec<(String, String)>,

    /// Use only agents whose attributes meet this, as in rack=r1,r2 or rack!=r1; may be repeated
    #[arg(long = "constraint", value_name = "CONSTRAINT")]
    constraints: Vec<Constraint>,

    /// An agent to use first when it has room; may be repeated
    #[arg(long = "prefer", value_name = "AGENT")]
    prefer: Vec<Name>,

    /// Kill a task that has run for this long; it has then failed. A short limit lets it use room that is held for
    /// a larger job [default: the pool's max_time, if any]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_time: Option<Duration>,

    /// How long a killed task has between SIGTERM and SIGKILL
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = grace)]
    pub(super) grace: Duration,

    /// The program and its arguments [default: those of the image]
    #[arg(required_unless_present = "image", trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<String>,
}

fn amount_of(kind: Kind) -> impl Fn(&str) -> Result<Amount, Invalid> + Clone {
    move |text| kind.parse_amount(text)
}

/// Checks a list of resources but keeps its text, which is later read as changes to what the other flags give.
fn resource_list(text: &str) -> Result<String, Invalid> {
    text.parse::<Resources>().map(|_| text.into())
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
        let name = path.and_then(|path| path.file_name()?.to_str()).unwrap_or("run");
        name.chars().filter(|c| !c.is_control()).take(limits::NAME_BYTES / 4).collect()
    }

    /// The gang of these members, with the job's timeout if it has one.
    pub(super) fn gang_of(&self, members: Demand) -> Gang {
        match (Gang::new(members), self.gang_timeout, self.soft_gang_timeout) {
            (gang, Some(hard), _) => gang.timeout(hard),
            (gang, _, Some(soft)) => gang.soft_timeout(soft),
            (gang, None, None) => gang,
        }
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
        let demand = self.constraints.iter().cloned().fold(demand, Demand::constraint);
        self.prefer.iter().map(Name::as_str).fold(demand, Demand::prefer)
    }

    /// The command that every task runs, as yet without the uploaded files, the volumes and the task's index.
    pub(super) fn command(&self, quiet: bool) -> Command {
        let uses_entrypoint = !self.no_entrypoint;
        let image =
            self.image.clone().map(|name| ImageSpec { name, login: self.login.clone(), uses_entrypoint });
        let mut command = images::command(image.as_ref(), &self.command).grace(self.grace);
        command = self.fetch.iter().cloned().fold(command, Command::fetch);
        for (name, value) in &self.env {
            command = command.env(name, value);
        }
        if let Some(max_time) = self.max_time {
            command = command.max_time(max_time);
        }
        if !quiet {
            command = command.announce_output();
        }
        command.env("TENDER_TASK_COUNT", self.count.to_string())
    }
}
